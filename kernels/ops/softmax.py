"""y = exp(x) / sum(exp(x)), over the stored entries of each slice."""

from operator import truediv

from spcli.kernels.dtypes import astype, inexact
from spcli.kernels.ops.axes import Axis, checked_axis, coupled
from spcli.kernels.ops.base import Op, Operands, Specs, check_real, option
from spcli.kernels.primitives.reduce import slices_along
from spcli.kernels.primitives.sample import sample
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Tensor


class Softmax(Op):
    """Take the softmax of the stored entries along an axis.

    Absent entries take no part and stay absent; stored zeros do take part.
    """

    example = "spcli softmax scores.npz -o weights.npz"
    gradient_uses_result = True
    axis: int = option("int", "K", "The axis along which the result sums to 1.", default=-1)

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        check_real(a, "softmax")
        checked_axis(self.axis, a.ndim)
        return like(a, a.shape, inexact(a.dtype))

    def forward(self, operands: Operands) -> Tensor:
        a = astype(operands[0], inexact(operands[0].dtype))
        if not a.nnz:
            return a
        slices, x = slices_along(a, (self.axis % a.ndim,)), a.values
        powers = slices.apply(lambda x, peak: a.xp.exp(x - peak), x, slices.max(x).astype(x.dtype))
        return a.with_values(slices.apply(truediv, powers, slices.sum(powers).astype(x.dtype)))

    def axes(self, operands: Specs) -> list[Axis]:
        return coupled(super().axes(operands), self.axis)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """y (g - sum(g y))"""
        _, result = operands
        slices, y = slices_along(result, (self.axis % result.ndim,)), result.values
        weight = sample(g, result)
        terms = weight.only_stored(weight.values.real * y)
        return result.with_values(terms - y * slices.spread(slices.sum(terms).astype(y.dtype)))

    def keeps_pattern(self, operands: Specs) -> bool:
        return True
