"""y = scale * x / norm(x), for each slice along an axis."""

from spcli.kernels.dtypes import FLOAT64, inexact
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op, checked_axis, option
from spcli.kernels.ops.map import direction
from spcli.kernels.primitives.reduce import Slices, slices_along
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import Shape, Tensor

SAFE_TO_SQUARE = 1e-140, 1e140
NEAR_TIE = 1 - 1e-3


class Normalize(Op):
    """Scale each slice along an axis to a given norm.

    A slice of norm zero stays as it is.
    """

    example = "spcli normalize counts.mtx --axis 0 --norm l1 --scale 1e4 -o x.npz"
    axis: int = option("int", "K", "The axis along which norms are taken.", default=-1)
    norm: str = option(("l1", "l2", "max"), "", "The norm.", default="l2")
    scale: float = option("real", "X", "The norm that each slice gets.", default=1)

    def shape(self) -> Shape:
        (a,) = self.operands
        checked_axis(self.axis, a.ndim)
        if self.scale < 0:
            raise Refusal(f"--scale is a norm, and cannot be {self.scale}")
        return a.shape

    def values(self) -> tuple[Array, Slices]:
        (a,) = self.operands
        return a.values.astype(inexact(a.dtype), copy=False), slices_along(a, (self.axis % a.ndim,))

    def norms(self, x: Array, slices: Slices) -> Array:
        sizes, xp = abs(x), slices.xp
        if self.norm != "l2":
            return slices.sum(sizes) if self.norm == "l1" else slices.max(sizes)
        sizes = sizes.astype(FLOAT64, copy=False)
        low, high = SAFE_TO_SQUARE
        if not bool(((sizes > high) | (sizes < low) & (sizes > 0)).any()):
            return xp.sqrt(slices.sum(sizes * sizes))  # type: ignore[no-any-return]
        peaks = slices.max(sizes)
        peaks = xp.where((peaks > 0) & xp.isfinite(peaks), peaks, 1.0)
        ratios = sizes / slices.spread(peaks)
        return peaks * xp.sqrt(slices.sum(ratios * ratios))  # type: ignore[no-any-return]

    def forward(self) -> Tensor:
        x, slices = self.values()
        norms = self.norms(x, slices)
        y = x / slices.spread(slices.xp.where(norms == 0, 1.0, norms))
        if self.scale != 1:
            y *= float(self.scale)
        return self.operands[0].with_values(y.astype(x.dtype, copy=False))

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """scale / n * (g - Re(sum(conj(g) x)) / n * dn/dx). Ties for the max share it equally."""
        (a,), (x, slices) = self.operands, self.values()
        weights, norms = restrict(g, a).values, slices.spread(self.norms(x, slices))
        units = x / norms
        slopes = units if self.norm == "l2" else direction(a.xp, x)
        if self.norm == "max":
            is_peak = abs(x) == norms
            slopes = slopes * is_peak / slices.spread(slices.sum(is_peak))
        along = slices.spread(slices.sum((weights.conj() * units).real))
        scaled = (weights - along * slopes) / norms * float(self.scale)
        return a.with_values(a.xp.where(norms == 0, weights, scaled))

    def kinks(self, wrt: int) -> Array:
        x, slices = self.values()
        norms = slices.spread(self.norms(x, slices))
        kinks: Array = (x == 0) & ((norms == 0) | (self.norm == "l1"))
        if self.norm == "max":
            near_peak = abs(x) >= NEAR_TIE * norms
            kinks |= near_peak & (slices.spread(slices.sum(near_peak)) > 1)
        return kinks
