"""y = exp(x) / sum(exp(x)), over the stored entries of each slice."""

from operator import truediv

from spcli.kernels.dtypes import astype, inexact
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op, RowPlan, check_real, checked_axis, option
from spcli.kernels.primitives.reduce import Slices, slices_along
from spcli.kernels.primitives.sample import sample
from spcli.kernels.tensor import Shape, Tensor


class Softmax(Op):
    """Take the softmax of the stored entries along an axis.

    Absent entries take no part and stay absent; stored zeros do take part.
    """

    example = "spcli softmax scores.npz -o weights.npz"
    axis: int = option("int", "K", "The axis along which the result sums to 1.", default=-1)

    def shape(self) -> Shape:
        (a,) = self.operands
        check_real(a, "softmax")
        checked_axis(self.axis, a.ndim)
        return a.shape

    def weights(self) -> tuple[Array, Slices]:
        (a,) = self.operands
        slices = slices_along(a, (self.axis % a.ndim,))
        x = a.values.astype(inexact(a.dtype), copy=False)
        powers = slices.apply(lambda x, peak: a.xp.exp(x - peak), x, slices.max(x).astype(x.dtype))
        return slices.apply(truediv, powers, slices.sum(powers).astype(x.dtype)), slices

    def forward(self) -> Tensor:
        (a,) = self.operands
        return a.with_values(self.weights()[0]) if a.nnz else astype(a, inexact(a.dtype))

    def row_plan(self) -> RowPlan | None:
        return self.row_by_row() if self.axis % self.operands[0].ndim else None

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """y (g - sum(g y))"""
        (a,) = self.operands
        (y, slices), weight = self.weights(), sample(g, a)
        terms = weight.only_stored(weight.values.real * y)
        return a.with_values(terms - y * slices.spread(slices.sum(terms).astype(y.dtype)))
