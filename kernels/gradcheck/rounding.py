"""How far rounding may move each entry of a gradient, measured from outside the function.

    allowance = MARGIN * eps * (sqrt(count) * terms + cancelled)

An entry is a sum of `count` terms, and each addition rounds. `terms` is the size of the sum or, if
that is larger, of its terms. `cancelled` is the size of what a formula subtracts from itself.
"""

import math

import numpy as np

from spcli.kernels.gradcheck.point import EPSILON, SHAKE, Point, largest
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType, Tensor

MARGIN = 4
ONE_ROUNDING = EPSILON / 4  # the typical relative error of one operation
MOST_TRIALS = 24
MOST_GROWTH = 1e4  # of an allowance after its first trial: more takes very bad luck
THINNING = 4  # each round of counting marks one input in this many of the round before
SHRINKING = 16  # takes tanh and expm1 from where they saturate in float32 to a slope near 1


class Rounding:
    """The estimates come from random trials, and only grow. More are made while they matter."""

    def __init__(self, point: Point) -> None:
        self.point, self.xp = point, point.xp
        # One value for each term, so that a cotangent that broadcasts is shaken term by term.
        self.cotangent = point.on_result(point.weights, point.weights != 0)
        self.kinks = [point.function.kinks(point.operands, n) for n in range(len(point.operands))]
        self.terms = self._finite_sizes(point.gradient)
        self.cancelled = self.xp.zeros_like(self.terms)
        self.counts: Array | None = None
        self.trials = 0
        self._make_trial()

    def allowance(self, dtype: DType) -> Array:
        """For a gradient that was computed in this type, by the trials so far."""
        limits = np.finfo(dtype)
        summed = self.terms if self.counts is None else self.xp.sqrt(self.counts) * self.terms
        underflow = float(limits.smallest_normal)
        allowance: Array = MARGIN * (float(limits.eps) * (summed + self.cancelled) + underflow)
        return allowance

    def unexplained(self, errors: Array, dtype: DType) -> Array:
        """Which of these errors, one for each entry, are too large to come from rounding."""
        too_large: Array = errors > self.allowance(dtype)
        while bool(too_large.any()) and self.trials < MOST_TRIALS:
            if self.counts is None:
                self.counts = self._count_inputs()
                self.cancelled = self.xp.maximum(self.cancelled, self._saturated_slopes())
            self._make_trial()
            too_large = errors > self.allowance(dtype)
        vanishes = abs(self.point.gradient) <= MARGIN * EPSILON * largest(self.point.weights)
        zeros = self.xp.flatnonzero(too_large & vanishes)
        if zeros.size:
            allowed = MARGIN * float(np.finfo(dtype).eps) * self._exactly_cancelled(zeros)
            too_large[zeros] = errors[zeros] > allowed
        return too_large

    def explains_all(self, errors: Array, dtype: DType) -> bool:
        """As `unexplained`, but it makes no trials where they could not change the answer."""
        if bool((errors > MOST_GROWTH * self.allowance(dtype)).any()):
            return False
        return not bool(self.unexplained(errors, dtype).any())

    def _finite_sizes(self, values: Array) -> Array:
        sizes: Array = self.xp.where(self.xp.isfinite(values), abs(values), 0)
        return sizes

    def _make_trial(self) -> None:
        point, xp = self.point, self.xp
        # Shaking the inputs changes each term on its own, so terms that cancel show their size.
        operands = [self._shaken_off_kinks(n) for n in range(len(point.operands))]
        shaken = point.gradient_at(operands, point.shaken(self.cotangent))
        self.terms = xp.maximum(self.terms, self._finite_sizes(shaken - point.gradient) / SHAKE)

        # The gradient is linear in the cotangent, so scaling that changes only the roundings.
        factor = float(point.rng.uniform(0.5, 1))
        scaled = self.cotangent.with_values(factor * self.cotangent.values)
        noise = point.gradient_at(point.operands, scaled) / factor - point.gradient
        self.cancelled = xp.maximum(self.cancelled, self._finite_sizes(noise) / ONE_ROUNDING)
        self.trials += 1

    def _shaken_off_kinks(self, number: int) -> Tensor:
        """An entry at a kink stays: the jump of the gradient there is no rounding."""
        operand, kinks = self.point.operands[number], self.kinks[number]
        shaken = self.point.shaken(operand)
        if kinks is None:
            return shaken
        return operand.with_values(self.xp.where(kinks, operand.values, shaken.values))

    def _count_inputs(self) -> Array:
        """Roughly how many input values each entry depends on.

        Ever fewer of them are made NaN. An entry with n inputs is hit in about log(n) rounds.
        """
        point, xp = self.point, self.xp
        counts: Array = xp.ones_like(self.terms)
        inputs = sum(tensor.nnz for tensor in (self.cotangent, *point.operands))
        share = 1 / THINNING
        while share * inputs >= 1:
            operands = [self._poisoned(operand, share) for operand in point.operands]
            gradient = point.gradient_at(operands, self._poisoned(self.cotangent, share))
            counts = xp.where(xp.isfinite(gradient), counts, THINNING * counts)
            share /= THINNING
        return counts

    def _poisoned(self, tensor: Tensor, share: float) -> Tensor:
        chosen = np.asarray(self.point.rng.random(tensor.values.shape) < share)
        values = self.xp.where(tensor.device.upload(chosen), math.nan, tensor.values)
        return tensor.with_values(values)

    def _saturated_slopes(self) -> Array:
        """The gradient nearer to x = 0, where a function that levels off is still steep.

        Frameworks take such a slope from the result, as in 1 - tanh(x)^2, which leaves an error
        in proportion to the steep slope. A slope that has a pole at 0 is not of this kind.
        """
        point = self.point
        at_zero, nearer = (
            self._finite_sizes(point.gradient_at(point.operands_with(x), self.cotangent))
            for x in (self.xp.zeros_like(point.x), point.x / SHRINKING)
        )
        slopes: Array = 2 * self.xp.minimum(at_zero, nearer)
        return slopes

    def _exactly_cancelled(self, entries: Array) -> Array:
        """The size of terms that cancel exactly, and so show in no trial: |G f(x)| / min(|x|, 1).

        The gradient of x / |x| is 0, but another formula gives G / |x| - G x^2 / |x|^3.
        """
        point = self.point
        fed = self.xp.where(point.results_fed_by(entries), point.weights * point.center, 0)
        sizes: Array = largest(fed) / self.xp.minimum(point.sizes(entries), 1.0)
        return sizes
