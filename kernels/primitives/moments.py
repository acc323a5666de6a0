"""Sums, means, variances, norms and counts, for each slice of a tally and in 64 bits."""

import math
from typing import cast

import numpy as np

from spcli.kernels.dtypes import (
    FLOAT64,
    OVERFLOW,
    WRAP,
    agrees,
    inexact,
    is_integral,
    magnitude,
    widest,
)
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.partition import Batch
from spcli.kernels.primitives.scalars import larger, plus
from spcli.kernels.primitives.tally import Tally, Values, WholeTally
from spcli.kernels.primitives.terms import (
    Terms,
    absolute_value,
    one_if_nonzero,
    scaled_square,
    square,
    squared_distance,
)

LEAST_SQUARES = 1e-280  # a smaller sum of squares may have lost terms to underflow
BOOST = 2.0**620  # it, or its inverse, makes the square of any extreme float an ordinary one


def floats(batch: Batch) -> Array:
    """The values, with integers as float64."""
    if not is_integral(batch.values.dtype):
        return batch.values
    return batch.device.map_values(lambda part: part.astype(FLOAT64), batch.values)


def reals(batch: Batch) -> Array:
    """Real numbers that have the absolute values of the entries."""
    if batch.values.dtype.kind != "c":
        return floats(batch)
    return batch.device.map_values(lambda part: abs(part.astype(widest(part.dtype))), batch.values)


def sums(tally: Tally) -> Array:
    """Integers give int64. Only if they could overflow are they summed again, to compare."""
    if not is_integral(tally.dtype):
        return tally.reduce(plus, floats)
    bounds = []

    def noting_bound(batch: Batch) -> Array:
        bounds.append(batch.values.size * magnitude(batch.entries))
        return batch.values

    totals = tally.reduce(plus, noting_bound)
    if sum(bounds) >= WRAP // 2 and not agrees(totals, tally.reduce(plus, floats)):
        raise Refusal(OVERFLOW)
    return totals


def means(tally: Tally) -> Array:
    totals, partition = tally.reduce(plus, floats), tally.partition
    if partition.grouping and not tally.stored_only and totals.size == math.prod(partition.shape):
        # The groups' sizes broadcast, where `tally.sizes` would be as large as the totals.
        by_group = totals.reshape(partition.shape)
        by_group /= tally.along_groups(partition.grouping.sizes.astype(np.float64))
    else:
        totals /= tally.sizes
    return totals


def degrees_of_freedom(tally: Tally, ddof: int) -> Array:
    degrees: Array = tally.device.xp.maximum(tally.sizes - float(ddof), 0.0)
    return degrees


def variances(tally: Tally, centers: Array, ddof: int) -> Array:
    """From the distances to the means, which stay exact where squares of values would cancel."""

    def squares(values: Values, center: Array) -> Array:
        stored = tally.reduce(plus, values, Terms(squared_distance, center))
        total: Array = tally.absent * center * center + stored
        return total

    if inexact(tally.dtype).kind == "c":
        total = squares(lambda batch: batch.values.real, centers.real.copy())
        total += squares(lambda batch: batch.values.imag, centers.imag.copy())
    else:
        total = squares(floats, centers)
    total /= degrees_of_freedom(tally, ddof)
    return total


def norms(tally: Tally, order: float) -> Array:
    """Of order 1, 2 or inf."""
    xp = tally.device.xp
    if order != 2:
        return tally.reduce(plus if order == 1 else larger, reals, Terms(absolute_value))
    squares = tally.reduce(plus, reals, Terms(square))
    is_huge, is_tiny = xp.isinf(squares), (squares < LEAST_SQUARES) & (tally.lengths > 0)
    if tally.dtype == widest(inexact(tally.dtype)) and bool((is_huge | is_tiny).any()):
        scales = xp.where(is_huge, 1 / BOOST, xp.where(is_tiny, BOOST, 1.0))
        squares = tally.reduce(plus, reals, Terms(scaled_square, scales))
        return cast(Array, xp.sqrt(squares) / scales)
    return cast(Array, xp.sqrt(squares))


@kernel
def find_zero(begin: int, end: int, values: Array, found: Array) -> None:
    zeros = 0
    for p in range(begin, end):
        zeros += values[p] == 0
    if zeros > 0:
        found[0] = 1


def _stores_zeros(batch: Batch) -> bool:
    found = batch.device.zeros(1, np.int64)
    batch.device.launch(find_zero, batch.values.size, batch.values, found)
    return bool(found[0])


def nonzeros(tally: Tally) -> Array:
    has_pointers = isinstance(tally, WholeTally) and tally.slices.are_segments
    if has_pointers and tally.dtype.kind != "c" and not any(map(_stores_zeros, tally.batches())):
        return tally.lengths
    return tally.reduce(plus, reals, Terms(one_if_nonzero)).astype(np.int64)
