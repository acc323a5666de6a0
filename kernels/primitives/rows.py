"""Row pointers: to and from row numbers, and blocks of rows."""

from collections.abc import Sequence

import numpy as np

from spcli.kernels.device import Device, device_of
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.search import lower_bound, row_holding
from spcli.kernels.tensor import Csr, index_dtype

SHORT_ROW = 16


def running_total(lengths: Array) -> Array:
    """The row pointers for rows of these lengths."""
    device = device_of(lengths)
    indptr = device.zeros(lengths.size + 1, np.int64)
    device.xp.cumsum(lengths, dtype=np.int64, out=indptr[1:])
    return indptr


def row_lengths(indptr: Array) -> Array:
    lengths: Array = indptr[1:] - indptr[:-1]
    return lengths


def entry_bytes(like: Csr) -> int:
    return int(like.columns.dtype.itemsize + like.dtype.itemsize)


def claim_entries(like: Csr, entries: int, device: Device | None = None) -> None:
    size = entries * entry_bytes(like)
    (device or like.device).claim(size, f"a result of at least {entries:,} entries")


@kernel
def expand_slice(begin: int, end: int, rows: int, indptr: Array, out: Array) -> None:
    row = row_holding(indptr, rows, begin)
    while begin < end:
        stop = min(indptr[row + 1], end)
        if stop <= begin + SHORT_ROW and begin + SHORT_ROW <= end:
            # A fixed count needs no branch. Later rows overwrite the rest.
            for n in range(SHORT_ROW):
                out[begin + n] = row
        else:
            for p in range(begin, stop):
                out[p] = row
        begin = stop
        row += 1


def expand_rows(indptr: Array, entries: int) -> Array:
    """The row of each entry."""
    device, rows = device_of(indptr), indptr.size - 1
    out = device.empty(entries, index_dtype(rows))
    device.launch(expand_slice, entries, rows, indptr, out)
    return out


@kernel
def compress_slice(begin: int, end: int, rows: Array, indptr: Array) -> None:
    """Set the rows after that of entry begin - 1, up to that of entry end - 1, with no branch."""
    top = 0
    if begin > 0:
        top = rows[begin - 1] + 1
    first = lower_bound(rows, begin, end, top)
    count = rows[end - 1] + 1 - top
    for n in range(count):
        indptr[top + n] = end
    for n in range(end - first):
        indptr[rows[end - 1 - n]] = end - 1 - n
    start = end
    for n in range(count):  # an empty row starts where the next does
        start = min(start, indptr[top + count - 1 - n])
        indptr[top + count - 1 - n] = start


def compress_rows(rows: Array, count: int) -> Array:
    """The pointers to `count` rows, given each entry's row in ascending order."""
    device = device_of(rows)
    indptr = device.empty(count + 1, np.int64)
    device.launch(compress_slice, rows.size, rows, indptr)
    indptr[int(rows[-1]) + 1 if rows.size else 0 :] = rows.size
    return indptr


def expand_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """List the ranges [start, start + length) in turn: each member's range, and the member."""
    device = device_of(starts)
    indptr = running_total(lengths)
    total = int(indptr[-1])
    owners = expand_rows(indptr, total)
    return owners, device.xp.arange(total) + gather(starts - indptr[:-1], owners)


def balanced_cuts(work: Array, budget: int) -> list[int]:
    """Row numbers, from 0 to the last, between which lie `budget` units of work or one more row."""
    device, rows = device_of(work), work.size - 1
    cuts = device.xp.searchsorted(work, device.xp.arange(budget, int(work[-1]), budget))
    return [0, *sorted(set(device.download(cuts).tolist()) - {0, rows}), rows]


def row_block(matrix: Csr, first: int, last: int) -> Csr:
    indptr = matrix.indptr[first : last + 1]
    entries = slice(int(indptr[0]), int(indptr[-1]))
    shape = (last - first, matrix.width)
    return Csr(shape, indptr - entries.start, matrix.columns[entries], matrix.values[entries])


def stack_rows(blocks: Sequence[Csr]) -> Csr:
    """One matrix of all the blocks' rows."""
    if len(blocks) == 1:
        return blocks[0]
    xp = blocks[0].xp
    indptr = running_total(xp.concatenate([row_lengths(block.indptr) for block in blocks]))
    columns = xp.concatenate([block.columns for block in blocks])
    values = xp.concatenate([block.values for block in blocks])
    return Csr((indptr.size - 1, blocks[0].width), indptr, columns, values)
