"""A random sparse tensor, as an op with no operand."""

from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.generate import KINDS, random_tensor
from spcli.kernels.ops.axes import NEW, Axis
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import DType, Shape, Tensor, check_shape


class Random(Op):
    """The draws are the CPU's, so a seed gives the same tensor on any device."""

    operand_names = ()
    workspace = 5
    sizes: Shape = option("ints", "", "", required=True)
    entries: int = option("int", "", "", required=True)
    kind: str = option(tuple(KINDS), "", "", required=True)
    dtype: DType = option("dtype", "", "", required=True)
    seed: int = option("int", "", "", required=True)

    def infer(self, operands: Specs) -> Spec:
        if not check_shape(self.sizes):
            raise Refusal("the shape needs at least one axis")
        spec = Spec.sparse(self.sizes, self.dtype, self.entries)
        if self.entries > spec.cells:
            raise Refusal(
                f"{self.entries:,} entries do not fit into {show_shape(self.sizes)} cells"
            )
        return spec

    def forward(self, operands: Operands) -> Tensor:
        return random_tensor(self.sizes, self.entries, self.kind, self.dtype, self.seed)

    def axes(self, operands: Specs) -> list[Axis]:
        return [NEW] * len(self.sizes)
