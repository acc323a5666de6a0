"""The least or greatest value of each slice of a tally, and where it first occurs.

`combine` is `smaller` or `larger`. As in NumPy, NaN beats any number, and complex numbers are
ordered by their real parts first.
"""

import math

import numpy as np

from spcli.kernels.dtypes import INT64
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.coordinates import is_ascending
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.partition import Batch
from spcli.kernels.primitives.rows import compress_rows, row_lengths
from spcli.kernels.primitives.scalars import larger, neutral, smaller
from spcli.kernels.primitives.segments import reduce_segments, segment_sums
from spcli.kernels.primitives.tally import Tally

NOWHERE = (1 << 63) - 1  # after any position
TOP_BIT = np.uint64(1 << 63)


@kernel
def mark_peaks(begin: int, end: int, values: Array, slots: Array, best: Array, out: Array) -> None:
    """A NaN is always its slice's peak."""
    for p in range(begin, end):
        out[p] = (values[p] == best[slots[p]]) | (values[p] != values[p])


@kernel
def mark_within(
    begin: int, end: int, positions: Array, slots: Array, reach: Array, out: Array
) -> None:
    for p in range(begin, end):
        out[p] = positions[p] < reach[slots[p]]


def _with_zeros(tally: Tally, combine: Kernel, stored: Array, has_zeros: Array) -> Array:
    zero = stored.dtype.type(0)
    zero_wins = has_zeros & (stored < zero if combine is larger else stored > zero)
    peaks: Array = tally.device.xp.where(zero_wins, zero, stored)
    peaks += zero  # so that a tie of 0.0 and -0.0 always gives 0.0
    return peaks


def _complex_peaks(tally: Tally, combine: Kernel) -> Array:
    xp, loser = tally.device.xp, float(neutral(combine, np.dtype(np.float64)))

    def real_parts(batch: Batch) -> Array:
        parts: Array = xp.where(batch.values != batch.values, math.nan, batch.values.real)
        return parts

    def imaginary_parts(batch: Batch) -> Array:
        """Of the entries that have the best real part."""
        is_best = batch.values.real == gather(real, batch.slots)
        parts: Array = xp.where(is_best, batch.values.imag, loser)
        return parts

    real = tally.reduce(combine, real_parts)
    real = _with_zeros(tally, combine, real, tally.absent > 0)
    imag = tally.reduce(combine, imaginary_parts)
    imag = _with_zeros(tally, combine, imag, (tally.absent > 0) & (real == 0))
    parts = tally.device.empty((real.size, 2), np.float64)
    parts[:, 0], parts[:, 1] = real, xp.where(real != real, real, imag)
    return parts.view(np.complex128).ravel()


def peaks(tally: Tally, combine: Kernel) -> Array:
    """In the tensor's own type. A slice with no values gives 0."""
    if tally.dtype.kind == "c":
        return _complex_peaks(tally, combine).astype(tally.dtype, copy=False)
    if tally.dtype == np.uint64:  # as int64, its upper half would come first
        shifted = tally.reduce(combine, lambda batch: (batch.values - TOP_BIT).view(INT64))
        stored = (shifted.view(np.uint64) + TOP_BIT) * (tally.lengths > 0)
    else:
        stored = tally.reduce(combine, lambda batch: batch.values)
    has_zeros = tally.lengths < tally.sizes
    return _with_zeros(tally, combine, stored, has_zeros).astype(tally.dtype, copy=False)


def _marked(batch: Batch, mark: Kernel, own: Array, per_slice: Array) -> tuple[Array, ...]:
    """The few entries that `mark` picks, by slice: pointers, slots and positions."""
    device, marks = batch.device, batch.device.empty(own.size, np.bool_)
    device.launch(mark, own.size, own, batch.slots, per_slice, marks, step=device.bulk_size)
    chosen = device.xp.flatnonzero(marks)
    slots, positions = gather(batch.slots, chosen), gather(batch.positions, chosen)
    if is_ascending(slots):
        return compress_rows(slots, per_slice.size), slots, positions
    return device.group(slots, per_slice.size, slots, positions)


def _first_peaks(tally: Tally, best: Array) -> Array:
    """The first stored position of each slice's best value, or NOWHERE."""
    xp = tally.device.xp
    first: Array = xp.full(best.size, NOWHERE)
    for batch in tally.batches():
        indptr, _, positions = _marked(batch, mark_peaks, batch.values, best)
        is_first = (first == NOWHERE) & (row_lengths(indptr) > 0)
        first = xp.where(is_first, reduce_segments(smaller, indptr, positions), first)
    return first


def _first_absent(tally: Tally, wanted: Array) -> Array:
    """For the wanted slices, how many of their first cells are all stored."""
    xp, leading = tally.device.xp, tally.device.zeros(wanted.size, INT64)
    reach = xp.where(wanted, tally.lengths, 0)  # no later entry can be among those cells
    for batch in tally.batches():
        indptr, slots, positions = _marked(batch, mark_within, batch.positions, reach)
        # Positions ascend, so after a gap none is ever the next one again.
        expected = gather(leading - indptr[:-1], slots) + xp.arange(slots.size)
        leading += segment_sums(indptr, positions == expected)
    return leading


def peak_positions(tally: Tally, combine: Kernel) -> Array:
    """In each slice, or along the axis if that is grouped. A slice with no values gives -1."""
    xp, best = tally.device.xp, peaks(tally, combine)
    first = xp.where(tally.lengths > 0, _first_peaks(tally, best), 0)
    zero_is_best = (best == 0) & (tally.lengths > 0) & (tally.lengths < tally.sizes)
    if bool(zero_is_best.any()):
        first = xp.where(zero_is_best, xp.minimum(first, _first_absent(tally, zero_is_best)), first)
    if grouping := tally.partition.grouping:
        members = tally.device.upload(grouping.members)
        first = gather(members, tally.of_groups(grouping.starts) + first)
    found: Array = xp.where(tally.sizes > 0, first, -1)
    return found
