"""The functions of `reduce`: for each, its type, its values and its derivative."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from spcli.kernels.dtypes import FLOAT64, INT64, inexact, is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.ops.map import NEARBY, direction
from spcli.kernels.primitives.extremes import peak_positions, peaks
from spcli.kernels.primitives.moments import (
    degrees_of_freedom,
    means,
    nonzeros,
    norms,
    reals,
    variances,
)
from spcli.kernels.primitives.partition import Partition
from spcli.kernels.primitives.scalars import larger, plus, smaller
from spcli.kernels.primitives.tally import Tally, WholeTally
from spcli.kernels.tensor import INDEX_LIMIT, DType

MOST_CELLS = 1 << 1000  # of a slice, since their number must be a float


class Statistic(ABC):
    """Where a method takes `stored`, that is the flag --stored."""

    settings: ClassVar[tuple[str, ...]] = ()  # the options that it is made with
    is_differentiable: ClassVar[bool] = True
    sorting_bytes: ClassVar[int] = 0  # for each entry, beyond what any statistic needs

    def check(self, partition: Partition, stored: bool) -> None:
        """Refuse slices for which it has no value."""
        if math.prod(partition.reduced_sizes) > MOST_CELLS:
            raise Refusal("a slice may have at most 2^1000 cells; reduce fewer axes at a time")

    def dtype(self, operand: DType, stored: bool) -> DType:
        return np.finfo(inexact(operand)).dtype

    def empty_is_zero(self, partition: Partition, stored: bool) -> bool:
        """Whether every slice with no stored entries gives 0, so that the result can be sparse."""
        return True

    @abstractmethod
    def values(self, tally: Tally) -> Array: ...

    def pulled_back(self, tally: WholeTally, weights: Array) -> Array:
        """The gradient for each entry, given the cotangent of its slice."""
        raise NotImplementedError

    def kinks(self, tally: WholeTally) -> Array | None:
        """The entries at or next to which it has no derivative."""
        return None


class Mean(Statistic):
    def dtype(self, operand: DType, stored: bool) -> DType:
        return inexact(operand)

    def empty_is_zero(self, partition: Partition, stored: bool) -> bool:
        return not stored and partition.fewest_cells > 0

    def values(self, tally: Tally) -> Array:
        return means(tally)

    def pulled_back(self, tally: WholeTally, weights: Array) -> Array:
        shares: Array = weights / tally.spread(tally.sizes)
        return shares


class Variance(Statistic):
    settings = ("ddof",)

    def __init__(self, ddof: int = 0) -> None:
        if not 0 <= ddof < INDEX_LIMIT:
            raise Refusal(f"--ddof is from 0 to 2^63 - 1, not {ddof}")
        self.ddof = ddof

    def empty_is_zero(self, partition: Partition, stored: bool) -> bool:
        return not stored and partition.fewest_cells > self.ddof

    def values(self, tally: Tally) -> Array:
        return variances(tally, means(tally), self.ddof)

    def pulled_back(self, tally: WholeTally, weights: Array) -> Array:
        """2 (x - mean) / (n - ddof)"""
        distances = tally.batch.values - tally.spread(means(tally))
        degrees = tally.spread(degrees_of_freedom(tally, self.ddof))
        terms: Array = 2 * weights.real * distances / degrees
        return terms


class Deviation(Variance):
    def values(self, tally: Tally) -> Array:
        roots: Array = tally.device.xp.sqrt(super().values(tally))
        return roots

    def pulled_back(self, tally: WholeTally, weights: Array) -> Array:
        return _quotient(tally, super().pulled_back(tally, weights), 2 * self.values(tally))

    def kinks(self, tally: WholeTally) -> Array:
        is_flat: Array = tally.spread(self.values(tally)) == 0
        return is_flat


class Norm(Statistic):
    settings = ("ord",)

    def __init__(self, ord: float = 2) -> None:
        if ord not in (1, 2, math.inf):
            raise Refusal(f"--ord is 1, 2 or inf, not {ord}")
        self.order = ord

    def values(self, tally: Tally) -> Array:
        return norms(tally, self.order)

    def pulled_back(self, tally: WholeTally, weights: Array) -> Array:
        x = tally.batch.values
        if self.order == 2:
            slopes = _quotient(tally, x, self.values(tally))
        else:
            slopes = direction(tally.device.xp, x)
        if self.order == math.inf:
            is_peak = abs(reals(tally.batch)) == tally.spread(self.values(tally))
            slopes = slopes * is_peak / tally.spread(_count(tally, is_peak))
        terms: Array = weights.real * slopes
        return terms

    def kinks(self, tally: WholeTally) -> Array:
        sizes, own_norms = abs(tally.batch.values), tally.spread(self.values(tally))
        kinks: Array = (sizes if self.order == 1 else own_norms) == 0
        if self.order == math.inf:
            is_near = sizes >= (1 - NEARBY) * own_norms
            kinks |= is_near & (tally.spread(_count(tally, is_near)) > 1)
        return kinks


class Count(Statistic):
    is_differentiable = False

    def dtype(self, operand: DType, stored: bool) -> DType:
        return INT64

    def values(self, tally: Tally) -> Array:
        return nonzeros(tally)


class Max(Statistic):
    combine: ClassVar[Kernel] = staticmethod(larger)

    def check(self, partition: Partition, stored: bool) -> None:
        super().check(partition, stored)
        if not (stored or partition.fewest_cells):
            raise Refusal("an axis of size 0 has no least or greatest value")

    def dtype(self, operand: DType, stored: bool) -> DType:
        return inexact(operand) if stored else operand

    def empty_is_zero(self, partition: Partition, stored: bool) -> bool:
        return not stored

    def values(self, tally: Tally) -> Array:
        best = peaks(tally, self.combine)
        if not tally.stored_only:
            return best
        if is_integral(best.dtype):
            best = _exact_floats(best)
        found: Array = tally.device.xp.where(tally.lengths > 0, best, best.dtype.type(math.nan))
        return found

    def _rivals(self, tally: WholeTally, is_tied: Array, best: Array) -> Array:
        """For each entry, how many values of its slice are tied, absent zeros included."""
        return tally.spread(_count(tally, is_tied) + tally.absent * (best == 0))

    def pulled_back(self, tally: WholeTally, weights: Array) -> Array:
        best = peaks(tally, self.combine)
        is_tied = tally.batch.values == tally.spread(best)
        shares: Array = weights * is_tied / self._rivals(tally, is_tied, best)
        return shares

    def kinks(self, tally: WholeTally) -> Array:
        best = peaks(tally, self.combine).real.copy()
        own_best = tally.spread(best)
        is_near = abs(tally.batch.values.real - own_best) <= NEARBY * abs(own_best)
        kinks: Array = is_near & (self._rivals(tally, is_near, best) > 1)
        return kinks


class Min(Max):
    combine = staticmethod(smaller)


class Argmax(Max):
    is_differentiable = False
    sorting_bytes = 32  # to find the first absent cell

    def check(self, partition: Partition, stored: bool) -> None:
        super().check(partition, stored)
        if math.prod(partition.reduced_sizes) >= INDEX_LIMIT:
            raise Refusal("a position among so many cells does not fit int64; reduce fewer axes")

    def dtype(self, operand: DType, stored: bool) -> DType:
        return INT64

    def empty_is_zero(self, partition: Partition, stored: bool) -> bool:
        """An empty slice gives its group's first index."""
        return not (stored or partition.grouping)

    def values(self, tally: Tally) -> Array:
        return peak_positions(tally, self.combine)


class Argmin(Argmax):
    combine = staticmethod(smaller)


def _count(tally: WholeTally, marks: Array) -> Array:
    """Of the marked entries in each slice."""
    return tally.reduce(plus, lambda _: marks)


def _quotient(tally: WholeTally, per_entry: Array, per_slice: Array) -> Array:
    """0 where the divisor is."""
    divisors = tally.spread(per_slice)
    quotients: Array = tally.device.xp.where(divisors == 0, 0.0, per_entry / divisors)
    return quotients


def _exact_floats(integers: Array) -> Array:
    floats = integers.astype(FLOAT64)
    if integers.dtype.itemsize == FLOAT64.itemsize:
        is_too_large = floats == float(np.iinfo(integers.dtype).max)  # which rounds up
        if bool((is_too_large | (floats.astype(integers.dtype) != integers)).any()):
            raise Refusal(
                "--stored gives float64, for its NaN, and that cannot hold these integers exactly; "
                "to round them, convert the operand with --dtype float64"
            )
    return floats


STATISTICS: dict[str, type[Statistic]] = {
    "mean": Mean,
    "var": Variance,
    "std": Deviation,
    "min": Min,
    "max": Max,
    "argmin": Argmin,
    "argmax": Argmax,
    "count": Count,
    "norm": Norm,
}
