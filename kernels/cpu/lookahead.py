"""Prefetching the rows of B that the coming entries of A will need."""

import numpy as np

from spcli.kernels.cpu.intrinsics import prefetch
from spcli.kernels.kernel import Array, kernel

LOOKAHEAD = 8  # entries of A between the prefetch of a row of B and its use
PER_LINE = 8  # values in a line of the cache
PREFETCHED = 64  # entries at the start of a row
WINDOW = 1 << 11  # entries in a sample


def stays_local(indices: Array) -> bool:
    """Whether entries that follow each other go to few places, as in a banded matrix."""
    starts = range(0, indices.size, indices.size // 3 + 1)
    windows = [np.sort(indices[at : at + WINDOW] >> 3) for at in starts]
    return all(np.count_nonzero(np.diff(near)) < WINDOW // 4 for near in windows)


def prefetch_limit(a_columns: Array) -> int:
    """For `prefetch_rows`. Where the rows of B stay in cache, prefetching only takes time."""
    return 0 if stays_local(a_columns) else a_columns.size


@kernel
def prefetch_row(indptr: Array, array: Array, row: int) -> None:
    """A short row needs no loop, and the processor follows the rest of a long one by itself."""
    first, last = indptr[row], indptr[row + 1] - 1
    prefetch(array, first)
    prefetch(array, (first + last) >> 1)
    prefetch(array, last)
    if last - first > 2 * PER_LINE:
        stop = min(last, first + PREFETCHED)
        while first + PER_LINE < stop:
            first += PER_LINE
            prefetch(array, first)


@kernel
def prefetch_rows(p: int, limit: int, a_columns: Array, b_indptr: Array, array: Array) -> None:
    """Of one of B's arrays, for an entry of A that is after p and before `limit`."""
    if p + 2 * LOOKAHEAD < limit:
        prefetch(b_indptr, a_columns[p + 2 * LOOKAHEAD])
        prefetch_row(b_indptr, array, a_columns[p + LOOKAHEAD])
