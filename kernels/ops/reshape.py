"""Reshaping in C order."""

import math

from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.ops.axes import NEW, Axis, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Shape, Tensor, check_shape


class Reshape(Op):
    """Give the cells another shape, in C order.

    One size may be -1, and is inferred. A 0 copies A's size on that axis, unless A has no cells.
    """

    example = "spcli reshape a.mtx --shape 4,-1 -o wide.mtx"
    moves_entries = True
    sizes: Shape = option("ints", "4,-1", "The new shape.", required=True, name="shape")

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        problem = f"cannot reshape {show_shape(a.shape)} to {','.join(map(str, self.sizes))}"
        if min(self.sizes, default=0) < -1 or self.sizes.count(-1) > 1:
            raise Refusal(f"{problem}: only one size may be negative, and it must be -1")
        if a.cells and 0 in self.sizes[a.ndim :]:
            raise Refusal(f"{problem}: a 0 copies a size, but that axis does not exist")
        sizes = [a.shape[n] if size == 0 and a.cells else size for n, size in enumerate(self.sizes)]
        if -1 in sizes:
            if not (known := -math.prod(sizes)):
                raise Refusal(f"{problem}: beside a size of 0, the -1 could be anything")
            sizes[sizes.index(-1)] = a.cells // known
        if math.prod(sizes) != a.cells:
            raise Refusal(f"{problem}: its {a.cells:,} cells do not fit that shape")
        return like(a, check_shape(tuple(sizes)), a.dtype)

    def forward(self, operands: Operands) -> Tensor:
        return reshape(operands[0], self.infer(operands).shape)

    def axes(self, operands: Specs) -> list[Axis]:
        """An axis is kept where it has the same size, after the same number of cells."""
        old, new = operands[0].shape, self.infer(operands).shape
        places = {(math.prod(old[:axis]), size): axis for axis, size in enumerate(old)}
        sources = [places.get((math.prod(new[:axis]), size)) for axis, size in enumerate(new)]
        return [NEW if source is None else kept((0, source)) for source in sources]

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        shape = self.infer(operands).shape
        return Reshape(sizes=(*shape[:axis], len(part), *shape[axis + 1 :]))

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        (a,) = operands
        if g.cells == 1:
            return reshape(g, ())
        return a.with_values(restrict(g, self.forward(operands)).values.reshape(a.values.shape))
