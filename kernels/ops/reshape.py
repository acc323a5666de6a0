"""Reshaping in C order."""

import math

from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.ops.base import Op, option
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import Shape, Tensor, check_shape


class Reshape(Op):
    """Give the cells another shape, in C order.

    One size may be -1, and is inferred. A 0 copies A's size on that axis, unless A has no cells.
    """

    example = "spcli reshape a.mtx --shape 4,-1 -o wide.mtx"
    sizes: Shape = option("ints", "4,-1", "The new shape.", required=True, name="shape")

    def shape(self) -> Shape:
        (a,) = self.operands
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
        return check_shape(tuple(sizes))

    def forward(self) -> Tensor:
        return reshape(self.operands[0], self.shape())

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        (a,) = self.operands
        if g.cells == 1:
            return reshape(g, ())
        return a.with_values(restrict(g, self.forward()).values.reshape(a.values.shape))
