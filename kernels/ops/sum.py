"""Sums along axes."""

from spcli.kernels.ops.base import Op, RowPlan, checked_axes, option
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.reduce import sum_axes
from spcli.kernels.tensor import Axes, Shape, Tensor


class Sum(Op):
    """Sum along axes, by default all.

    Sums are taken in 64 bits. A sparse operand gives a sparse result.
    """

    example = "spcli sum a.mtx --axis 1 -o row-totals.npy"
    axis: Axes | None = option("ints", "K,...", "The axes to sum along.")
    keepdims: bool = option("flag", "", "Keep the summed axes, with size 1.", default=False)

    def axes(self) -> Axes:
        ndim = self.operands[0].ndim
        return checked_axes(range(ndim) if self.axis is None else self.axis, ndim)

    def shape(self) -> Shape:
        axes, sizes = self.axes(), enumerate(self.operands[0].shape)
        return tuple(
            1 if n in axes else size for n, size in sizes if self.keepdims or n not in axes
        )

    def forward(self) -> Tensor:
        return sum_axes(self.operands[0], self.axes(), self.keepdims)

    def row_plan(self) -> RowPlan | None:
        """A sum across rows is taken along the rows of the transpose, which keeps its order."""
        (a,), axes = self.operands, sorted(self.axes())
        if 0 not in axes or len(axes) == a.ndim:
            return RowPlan(self, [0]) if a.ndim else None
        kept = [axis for axis in range(a.ndim) if axis not in axes]
        return RowPlan(Sum(a, axis=tuple(range(len(kept), a.ndim))), [0], (*kept, *axes))

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        if self.keepdims:
            return g
        sizes, axes = iter(g.shape), self.axes()
        return reshape(g, tuple(1 if n in axes else next(sizes) for n in range(g.ndim + len(axes))))
