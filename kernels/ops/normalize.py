"""y = scale * x / norm(x), for each slice along an axis."""

from typing import Any

from spcli.kernels.dtypes import astype, inexact, widest
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.axes import Axis, checked_axis, coupled
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.ops.map import direction
from spcli.kernels.primitives.reduce import Slices, SparseSlices, slices_along
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.primitives.scalars import larger, plus
from spcli.kernels.primitives.terms import Terms, absolute_value, square
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Tensor

SAFE_TO_SQUARE = 1e-140, 1e140
BOOST = 2.0**620  # brings any other float into that range
ORDINARY = 1e120  # a total between this and its inverse has a peak in that range
NEAR_TIE = 1 - 1e-3


class Normalize(Op):
    """Scale each slice along an axis to a given norm.

    A slice of norm zero stays as it is.
    """

    example = "spcli normalize counts.mtx --axis 0 --norm l1 --scale 1e4 -o x.npz"
    gradient_workspace = 7
    axis: int = option("int", "K", "The axis along which norms are taken.", default=-1)
    norm: str = option(("l1", "l2", "max"), "", "The norm.", default="l2")
    scale: float = option("real", "X", "The norm that each slice gets.", default=1)

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        checked_axis(self.axis, a.ndim)
        if self.scale < 0:
            raise Refusal(f"--scale is a norm, and cannot be {self.scale}")
        return like(a, a.shape, inexact(a.dtype))

    def totals(self, slices: Slices, x: Array) -> Array:
        """Each slice's norm; for l2, its square."""
        if isinstance(slices, SparseSlices) and x.dtype.kind == "f":  # with no array of terms
            combine = larger if self.norm == "max" else plus
            return slices.reduce(combine, x, Terms(square if self.norm == "l2" else absolute_value))

        def terms(part: Array) -> Array:
            sizes: Array = abs(part.astype(widest(inexact(x.dtype)), copy=False))
            return sizes * sizes if self.norm == "l2" else sizes

        reduce = slices.max if self.norm == "max" else slices.sum
        return reduce(slices.device.map_values(terms, x))

    def measured(self, a: Tensor) -> tuple[Array, Array, Any, Slices]:
        """The values and each slice's norm, both times a power of two that keeps them in range."""
        xp, x, slices = a.xp, a.values, slices_along(a, (self.axis % a.ndim,))
        totals = self.totals(slices, x)
        boost: Any = 1.0
        may_be_extreme = ~((totals > 1 / ORDINARY) & (totals < ORDINARY))
        if isinstance(slices, SparseSlices):
            may_be_extreme &= slices.lengths > 0
        if a.dtype == widest(inexact(a.dtype)) and bool(may_be_extreme.any()):
            peaks, (low, high) = slices.max(abs(x)), SAFE_TO_SQUARE
            boosts = xp.where(
                peaks > high, 1 / BOOST, xp.where((peaks < low) & (peaks > 0), BOOST, 1.0)
            )
            if bool((boosts != 1).any()):
                x = x * (boost := slices.spread(boosts))
                totals = self.totals(slices, x)
        return x, xp.sqrt(totals) if self.norm == "l2" else totals, boost, slices

    def forward(self, operands: Operands) -> Tensor:
        (a,), scale = operands, float(self.scale)
        if not a.nnz:
            return astype(a, inexact(a.dtype))

        def scaled(x: Array, divisors: Array) -> Array:
            y: Array = x / divisors * scale
            return y.astype(inexact(a.dtype), copy=False)

        x, norms, _, slices = self.measured(a)
        return a.with_values(slices.apply(scaled, x, a.xp.where(norms == 0, 1.0, norms)))

    def axes(self, operands: Specs) -> list[Axis]:
        return coupled(super().axes(operands), self.axis)

    def keeps_pattern(self, operands: Specs) -> bool:
        return True

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """scale / n * (g - Re(sum(conj(g) x)) / n * dn/dx). Ties for the max share it equally."""
        (a,) = operands
        x, norms, boost, slices = self.measured(a)
        x, norms, weights = x.astype(widest(x.dtype)), slices.spread(norms), restrict(g, a).values
        units = x / norms
        slopes = units if self.norm == "l2" else direction(a.xp, x)
        if self.norm == "max":
            is_peak = abs(x) == norms
            slopes = slopes * is_peak / slices.spread(slices.sum(is_peak))
        along = slices.spread(slices.sum((weights.conj() * units).real))
        scaled = (weights - along * slopes) / norms * boost * float(self.scale)
        return a.with_values(a.xp.where(norms == 0, weights, scaled))

    def kinks(self, wrt: int, operands: Operands) -> Array:
        x, norms, _, slices = self.measured(operands[0])
        norms = slices.spread(norms)
        kinks: Array = (x == 0) & ((norms == 0) | (self.norm == "l1"))
        if self.norm == "max":
            near_peak = abs(x) >= NEAR_TIE * norms
            kinks |= near_peak & (slices.spread(slices.sum(near_peak)) > 1)
        return kinks
