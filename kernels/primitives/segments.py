"""out[s] = values[indptr[s]] (+) ... (+) values[indptr[s + 1] - 1], in 64 bits."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import INT64, is_integral, widest
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.primitives.search import row_at

# Longer segments are reduced in pieces, which shares them between threads and keeps rounding
# errors small. It is a constant, so that the thread count changes no result.
LONGEST_PIECE = 1 << 12


@cache
def _reduction(combine: Kernel) -> Kernel:
    @kernel
    def reduce_slice(
        begin: int, end: int, count: int, indptr: Array, values: Array, out: Array
    ) -> None:
        for segment in range(row_at(indptr, count, begin), row_at(indptr, count, end)):
            first = indptr[segment]
            out[segment] = 0
            if first < indptr[segment + 1]:
                out[segment] = values[first]
                total = out[segment]  # so it has the wide type
                for p in range(first + 1, indptr[segment + 1]):
                    total = combine(total, values[p])
                out[segment] = total

    return reduce_slice


def reduce_segments(combine: Kernel, indptr: Array, values: Array) -> Array:
    """An empty segment gives 0."""
    device, count = device_of(values), indptr.size - 1
    xp = device.xp
    if is_integral(values.dtype):
        values = values.astype(INT64, copy=False)

    def reduce(bounds: Array, terms: Array) -> Array:
        out = device.empty(bounds.size - 1, widest(terms.dtype))
        device.launch(_reduction(combine), out.size + terms.size, out.size, bounds, terms, out)
        return out

    if count and values.size > LONGEST_PIECE and int(row_lengths(indptr).max()) > LONGEST_PIECE:
        cuts = xp.sort(xp.concatenate([indptr, xp.arange(0, values.size, LONGEST_PIECE)]))
        cuts = cuts[run_starts([cuts])[:-1]]
        return reduce(xp.searchsorted(cuts, indptr), reduce(cuts, values))
    return reduce(indptr, values)


def segment_sums(indptr: Array, values: Array) -> Array:
    return reduce_segments(plus, indptr, values)


def run_starts(keys: Sequence[Array]) -> Array:
    """Pointers to the runs of entries that are equal in every key."""
    xp, entries = device_of(keys[0]).xp, keys[0].size
    is_start = xp.zeros(entries + 1, np.bool_)
    for key in keys:
        is_start[1:-1] |= key[1:] != key[:-1]
    is_start[:1] = is_start[entries:] = True
    starts: Array = xp.flatnonzero(is_start)
    return starts
