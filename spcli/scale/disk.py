"""Tensors kept in a temporary file, and sorting entries that do not fit in memory."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from spcli.formats.npy import raw_bytes
from spcli.formats.reading import blamed
from spcli.formats.spool import Spool
from spcli.formats.stored import Entries
from spcli.kernels.canonical import canonical
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import checked_cast
from spcli.kernels.kernel import Array
from spcli.kernels.ops.concat import Concat
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.take import take
from spcli.kernels.tensor import Coo, Csr, Dense, DType, Shape, Tensor, index_dtype
from spcli.scale.rows import Marks, Rows, cuts_between

SAMPLES_PER_RUN = 1 << 12  # rows noted from each sorted run, by which the runs are cut
# Every sorted block reads from every run, so neither may be tiny, whatever the budget.
SHORTEST_RUN = 1 << 17  # entries
MERGED_PER_RUN = 1 << 11  # entries that a block takes from each run, at least
ROOM_PER_RUN_ENTRY = 96  # bytes, with the batch before it and the sort's own arrays


def run_entries(budget: int) -> int:
    return max(SHORTEST_RUN, budget // ROOM_PER_RUN_ENTRY)


def _joined(batches: Iterable[Entries]) -> Iterator[Entries]:
    """With short batches put together."""
    held: list[tuple[Array, ...]] = []
    count = 0
    for batch in chain(batches, [None]):
        if batch:
            held.append((*batch[0], batch[1]))
            count += batch[1].size
        if held and (batch is None or count >= SHORTEST_RUN):
            *coords, values = (
                held[0] if len(held) == 1 else map(np.concatenate, zip(*held, strict=True))
            )
            held, count = [], 0
            yield tuple(coords), values


class Saved(NamedTuple):
    """Where a flat array lies in a shelf."""

    offset: int
    length: int
    dtype: DType


class Shelf:
    """Arrays in one temporary file."""

    def __init__(self) -> None:
        self.file = Spool.open()

    def put(self, array: Array) -> Saved:
        saved = Saved(self.file.tell(), array.size, array.dtype)
        with blamed("a temporary file", "write"):
            self.file.write(raw_bytes(array))
            self.file.flush()
        return saved

    def get(self, saved: Saved, first: int = 0, last: int | None = None) -> Array:
        array = np.empty(
            min(saved.length, saved.length if last is None else last) - first, saved.dtype
        )
        rest, offset = raw_bytes(array), saved.offset + first * array.itemsize
        while rest:
            count = os.preadv(self.file.fileno(), [rest], offset)
            rest, offset = rest[count:], offset + count
        return array


class DiskRows(Rows):
    """Blocks, written one after another and read back by any range of rows."""

    def __init__(self, blocks: Iterable[Tensor]) -> None:
        self.shelf, self.starts, self.all_true = Shelf(), [0], True
        self.saved: list[tuple[str, list[Saved]]] = []
        for block in blocks:
            pattern = block.coords if isinstance(block, Coo) else ()
            arrays = block.arrays if isinstance(block, Csr) else (*pattern, block.values)
            self.saved.append((block.layout, list(map(self.shelf.put, arrays))))
            self.starts.append(self.starts[-1] + block.shape[0])
            self.all_true &= block.dtype.kind == "b" and bool(block.values.all())
        self.shape, self.nbytes = (self.starts[-1], *block.shape[1:]), self.shelf.file.tell()
        self.lengths = [arrays[-1].length for _, arrays in self.saved]
        self.nnz = sum(self.lengths)
        # Duplicates may have widened some blocks, and the unsigned type alone holds them all.
        dtypes = {arrays[-1].dtype for _, arrays in self.saved}
        self.dtype = (
            np.dtype(np.uint64) if np.dtype(np.uint64) in dtypes else np.result_type(*dtypes)
        )

    def stored_block(self, number: int) -> Tensor:
        layout, saved = self.saved[number]
        shape = (self.starts[number + 1] - self.starts[number], *self.shape[1:])
        *pattern, values = map(self.shelf.get, saved)
        values = checked_cast(values, self.dtype)
        if layout == "csr":
            return Csr(shape, pattern[0], pattern[1], values)
        return Coo(shape, tuple(pattern), values) if pattern else Dense(values.reshape(shape))

    def blocks(self) -> Iterator[Tensor]:
        return map(self.stored_block, range(len(self.saved)))

    def marks(self, granule: int) -> Marks:
        return Marks(np.array(self.starts[1:]), np.array(self.lengths))

    def block(self, first: int, last: int) -> Tensor:
        low = min(bisect_right(self.starts, first), len(self.saved)) - 1
        parts = []
        for number in range(low, max(low + 1, bisect_left(self.starts, last))):
            whole, start = self.stored_block(number), self.starts[number]
            parts.append(
                take(whole, 0, range(whole.shape[0])[max(first - start, 0) : last - start])
            )
        return Concat(*parts).forward() if len(parts) > 1 else parts[0]


class Run(NamedTuple):
    """A batch of entries on a shelf, sorted by row, with the row of every `stride`th."""

    arrays: list[Saved]
    samples: Array
    stride: int


def _sorted_run(shelf: Shelf, shape: Shape, coords: tuple[Array, ...], values: Array) -> Run:
    typed = [x.astype(index_dtype(size), order="C") for x, size in zip(coords, shape, strict=True)]
    order = cpu.argsort(typed[0], shape[0])
    stride = max(1, values.size // SAMPLES_PER_RUN)
    saved = [shelf.put(gather(array, order)) for array in (*typed, values)]
    return Run(saved, typed[0][order[::stride]].astype(np.int64), stride)


def _entries_between(shelf: Shelf, run: Run, first: int, last: int) -> list[Array]:
    low, high = (int(x) for x in np.searchsorted(run.samples, (first, last)))
    start = max(low - 1, 0) * run.stride
    rows = shelf.get(run.arrays[0], start, high * run.stride)
    low, high = (start + int(x) for x in np.searchsorted(rows, (first, last)))
    return [shelf.get(saved, low, high) for saved in run.arrays]


def sort_on_disk(
    batches: Iterable[Entries], outline: Coo, granule: int, is_bounded: bool = False
) -> DiskRows:
    """The canonical tensor of entries in any order, in blocks of about `granule` entries.

    Each batch is sorted into a run. A block takes its rows from all runs in turn, so duplicates
    are summed in the order in which they came, as they are in memory.
    """
    shelf, shape, largest = Shelf(), outline.shape, np.zeros(outline.ndim, np.int64)
    runs = [_sorted_run(shelf, shape, outline.coords, outline.values)]
    for coords, values in _joined(batches):
        runs.append(_sorted_run(shelf, shape, coords, values))
        if is_bounded and values.size:
            largest = np.maximum(largest, [indices.max() for indices in coords])
    shape = tuple((largest + 1).tolist()) if is_bounded else shape
    marks = [Marks(run.samples, np.full(run.samples.size, run.stride)) for run in runs]

    def blocks() -> Iterator[Tensor]:
        for first, last in pairwise(
            cuts_between(marks, shape[0], max(granule, len(runs) * MERGED_PER_RUN))
        ):
            parts = (_entries_between(shelf, run, first, last) for run in runs)
            rows, *others, values = map(np.concatenate, zip(*parts, strict=True))
            yield canonical(Coo((last - first, *shape[1:]), (rows - first, *others), values))

    return DiskRows(blocks())
