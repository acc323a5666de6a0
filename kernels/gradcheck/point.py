"""The point at which a gradient is checked, in double precision, and the function near it."""

import math
from collections.abc import Sequence

import numpy as np

from spcli.kernels.dtypes import astype, inexact, widest
from spcli.kernels.gradcheck.function import Function
from spcli.kernels.kernel import Array
from spcli.kernels.layout import stored_where
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import Tensor

EPSILON = float(np.finfo(np.float64).eps)
SHAKE = 1e-12  # a relative change that is small, but well above rounding


def largest(values: Array) -> float:
    return float(abs(values).max()) if values.size else 0.0


def widened(tensor: Tensor) -> Tensor:
    return astype(tensor, widest(inexact(tensor.dtype)))


class Point:
    """A function's operands and a cotangent, which is random unless it is given.

    `x`, `gradient`, `kinks` and `usable` are flat, with a value for each entry of operand `wrt`.
    `weights`, `center` and `finite` have the shape of the result's values.
    """

    def __init__(
        self, function: Function, wrt: int, cotangent: Tensor | None, rng: np.random.Generator
    ) -> None:
        self.function, self.wrt, self.rng = function, wrt, rng
        self.operands = [widened(operand) for operand in function.operands]
        self.operand = self.operands[wrt]
        self.xp = xp = self.operand.xp
        self.x = self.operand.values.ravel()
        self.result = function.forward(self.operands)
        self.finite = xp.isfinite(self.result.values)
        if cotangent is None:
            cotangent = self.on_result(self.random(self.result.values), self.finite)
        self.cotangent = widened(cotangent)
        self.gradient = self.gradient_at(self.operands, self.cotangent)

        weights = restrict(self.cotangent, self.result).values
        self.finite = self.finite & xp.isfinite(weights)
        self.weights = xp.where(self.finite, weights, 0)
        self.center = xp.where(self.finite, self.result.values, 0)
        kinks = function.kinks(self.operands, wrt)
        self.kinks = xp.zeros(self.x.size, np.bool_) if kinks is None else kinks.ravel()
        self.usable = self._finite_entries()

    def _finite_entries(self) -> Array:
        usable: Array = self.xp.isfinite(self.x) & self.xp.isfinite(self.gradient)
        if not bool(self.finite.all()):  # NaN flows back to every entry that feeds such a result
            poison = self.on_result(self.result.values * math.nan, ~self.finite)
            usable &= self.xp.isfinite(self.gradient_at(self.operands, poison))
        return usable

    def on_result(self, values: Array, stored: Array) -> Tensor:
        """A cotangent with these values, on the chosen entries of the result."""
        cotangent = self.result.with_values(values)
        return cotangent if bool(stored.all()) else stored_where(cotangent, stored)

    def random(self, like: Array) -> Array:
        """Either sign, and never close to zero."""

        def draw() -> Array:
            offsets = self.rng.uniform(-0.5, 0.5, like.shape)
            return np.asarray(offsets + np.copysign(0.5, offsets))

        values = draw() + 1j * draw() if like.dtype.kind == "c" else draw()
        return self.operand.device.upload(np.asarray(values))

    def shaken(self, tensor: Tensor) -> Tensor:
        """Each value changed at random, by about `SHAKE` times its size."""
        return tensor.with_values(tensor.values * (1 + SHAKE * self.random(tensor.values)))

    def sizes(self, entries: Array) -> Array:
        """|x| of these entries, and 1 for a zero."""
        sizes: Array = self.xp.where(self.x[entries] == 0, 1.0, abs(self.x[entries]))
        return sizes

    def operands_with(self, x: Array) -> list[Tensor]:
        operands = list(self.operands)
        operands[self.wrt] = self.operand.with_values(x.reshape(self.operand.values.shape))
        return operands

    def gradient_at(self, operands: Sequence[Tensor], cotangent: Tensor) -> Array:
        return self.function.gradient(operands, self.wrt, cotangent).values.ravel()

    def result_at(self, operands: Sequence[Tensor]) -> Array:
        values = restrict(self.function.forward(operands), self.result).values
        finite_values: Array = self.xp.where(self.finite, values, 0)
        return finite_values

    def result_after(self, entries: Array, steps: Array) -> Array:
        """The result, with these entries moved."""
        x = self.x.copy()
        x[entries] += steps
        return self.result_at(self.operands_with(x))

    def results_fed_by(self, entries: Array) -> Array:
        """Which results depend on these entries. NaN shows it."""
        fed: Array = self.result_after(entries, self.x[entries] * math.nan) != self.center
        return fed
