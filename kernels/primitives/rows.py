"""Row pointers: to and from row numbers, and blocks of rows."""

from collections.abc import Sequence

from spcli.kernels.device import Device, device_of
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.search import share_of
from spcli.kernels.tensor import Csr, index_dtype

SHORT_ROW = 16


def running_total(lengths: Array) -> Array:
    return device_of(lengths).running_total(lengths)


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
    top, _, first, last = share_of(indptr, rows, begin, end)
    row = top - 1
    while first < last:
        stop = min(indptr[row + 1], last)
        if stop <= first + SHORT_ROW and first + SHORT_ROW <= last:
            # A fixed count needs no branch. Later rows overwrite the rest.
            for n in range(SHORT_ROW):
                out[first + n] = row
        else:
            for p in range(first, stop):
                out[p] = row
        first = stop
        row += 1


def expand_rows(indptr: Array, entries: int) -> Array:
    """The row of each entry."""
    device, rows = device_of(indptr), indptr.size - 1
    out = device.empty(entries, index_dtype(rows))
    device.launch(expand_slice, rows + entries, rows, indptr, out)
    return out


def compress_rows(rows: Array, count: int) -> Array:
    return device_of(rows).compress_rows(rows, count)


def expand_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """List the ranges [start, start + length) in turn: each member's range, and the member."""
    device = device_of(starts)
    indptr = running_total(lengths)
    total = int(indptr[-1])
    owners = expand_rows(indptr, total)
    return owners, device.xp.arange(total) + gather(starts - indptr[:-1], owners)


def cut_into_pieces(indptr: Array, longest: int) -> tuple[Array, Array, Array]:
    """Pointers to pieces of the rows, each piece's row, and pointers to each row's pieces.

    Pieces count from their row's own start, so they do not depend on its neighbours.
    """
    xp, counts = device_of(indptr).xp, (row_lengths(indptr) + (longest - 1)) // longest
    owners, numbers = expand_ranges(xp.zeros_like(counts), counts)
    cuts = xp.concatenate([gather(indptr, owners) + numbers * longest, indptr[-1:]])
    return cuts, owners, running_total(counts)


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
