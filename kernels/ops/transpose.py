"""Permuting axes."""

from spcli.kernels.errors import Refusal
from spcli.kernels.ops.base import Op, RowPlan, checked_axes, option
from spcli.kernels.ops.convert import Convert
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.tensor import Axes, Shape, Tensor


class Transpose(Op):
    """Permute the axes; by default, reverse them."""

    example = "spcli transpose t.npz --axes 2,0,1 -o moved.npz"
    axes: Axes | None = option("ints", "2,0,1", "For each axis of the result, the axis of A.")

    def order(self) -> Axes:
        ndim = self.operands[0].ndim
        if self.axes is None:
            return tuple(reversed(range(ndim)))
        if len(self.axes) != ndim:
            raise Refusal(f"--axes names {len(self.axes)} axes, but the tensor has {ndim}")
        return checked_axes(self.axes, ndim)

    def shape(self) -> Shape:
        return tuple(self.operands[0].shape[axis] for axis in self.order())

    def forward(self) -> Tensor:
        return permute(self.operands[0], self.order())

    def row_plan(self) -> RowPlan | None:
        return RowPlan(Convert(*self.operands), [0], self.order()) if self.order() else None

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        return permute(g, tuple(map(self.order().index, range(g.ndim))))
