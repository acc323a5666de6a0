"""out[s] = values[indptr[s]] (+) ... (+) values[indptr[s + 1] - 1], in 64 bits."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import INT64, is_integral, widest
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.rows import expand_ranges, row_lengths, running_total
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.primitives.search import row_at
from spcli.kernels.primitives.strands import Strands, locate_strand, split_sums

# The CPU reduces longer segments in pieces, which shares them between threads and keeps rounding
# errors small. It is a constant, so that the thread count changes no result.
LONGEST_PIECE = 1 << 12
SERIAL_STRANDS = 4  # on a GPU, a segment no longer than so many strands does not repay a pass


class Reductions(NamedTuple):
    of_slice: Kernel
    of_strand: Kernel
    of_segment: Kernel


@cache
def _reductions(combine: Kernel) -> Reductions:
    @kernel
    def reduce_terms(values: Array, p: int, last: int, stride: int, out: Array, at: int) -> None:
        out[at] = 0
        if p < last:
            out[at] = values[p]
            total = out[at]  # so it has the wide type
            p += stride
            while p < last:
                total = combine(total, values[p])
                p += stride
            out[at] = total

    @kernel
    def reduce_slice(
        begin: int, end: int, count: int, indptr: Array, values: Array, out: Array
    ) -> None:
        for segment in range(row_at(indptr, count, begin), row_at(indptr, count, end)):
            reduce_terms(values, indptr[segment], indptr[segment + 1], 1, out, segment)

    @kernel
    def reduce_strand(
        strand: int, _: int, strand_indptr: Array, owners: Array,
        indptr: Array, values: Array, out: Array,
    ) -> None:  # fmt: skip
        segment, first, stride = locate_strand(strand, strand_indptr, owners)
        reduce_terms(values, indptr[segment] + first, indptr[segment + 1], stride, out, strand)

    @kernel
    def reduce_segment(segment: int, _: int, indptr: Array, values: Array, out: Array) -> None:
        reduce_terms(values, indptr[segment], indptr[segment + 1], 1, out, segment)

    return Reductions(reduce_slice, reduce_strand, reduce_segment)


def _reduce_by_strands(kernels: Reductions, indptr: Array, values: Array) -> Array:
    """Replace segments by the totals of their strands, until one thread can take each."""
    device, dtype = device_of(values), widest(values.dtype)
    while int((lengths := row_lengths(indptr)).max()) > SERIAL_STRANDS * device.strand_length:
        strands = split_sums(lengths)
        totals = device.empty(strands.size, dtype)
        device.launch(kernels.of_strand, *strands, indptr, values, totals, step=1)
        indptr, values = strands.indptr, totals
    out = device.empty(lengths.size, dtype)
    device.launch(kernels.of_segment, out.size, indptr, values, out, step=1)
    return out


def _reduce_in_order(kernels: Reductions, indptr: Array, values: Array) -> Array:
    device, count = device_of(values), indptr.size - 1
    out = device.empty(count, widest(values.dtype))
    device.launch(kernels.of_slice, count + values.size, count, indptr, values, out)
    return out


def reduce_segments(combine: Kernel, indptr: Array, values: Array) -> Array:
    """An empty segment gives 0."""
    device, count = device_of(values), indptr.size - 1
    kernels = _reductions(combine)
    if is_integral(values.dtype):
        values = values.astype(INT64, copy=False)
    if count and device.strand_length:
        return _reduce_by_strands(kernels, indptr, values)

    if values.size > LONGEST_PIECE and int((lengths := row_lengths(indptr)).max()) > LONGEST_PIECE:
        # Pieces count from a segment's own start, so its sum does not depend on its neighbours.
        pieces = (lengths + (LONGEST_PIECE - 1)) // LONGEST_PIECE
        owners, numbers = expand_ranges(np.zeros_like(pieces), pieces)
        cuts = np.append(indptr[owners] + numbers * LONGEST_PIECE, values.size)
        indptr, values = running_total(pieces), _reduce_in_order(kernels, cuts, values)
    return _reduce_in_order(kernels, indptr, values)


def segment_sums(indptr: Array, values: Array) -> Array:
    return reduce_segments(plus, indptr, values)


def strand_sums(strands: Strands, totals: Array) -> Array:
    """Each sum, from the totals of its strands and in their type."""
    return segment_sums(strands.indptr, totals).astype(totals.dtype, copy=False)


def run_starts(keys: Sequence[Array]) -> Array:
    """Pointers to the runs of entries that are equal in every key."""
    xp, entries = device_of(keys[0]).xp, keys[0].size
    is_start = xp.zeros(entries + 1, np.bool_)
    for key in keys:
        is_start[1:-1] |= key[1:] != key[:-1]
    is_start[:1] = is_start[entries:] = True
    starts: Array = xp.flatnonzero(is_start)
    return starts
