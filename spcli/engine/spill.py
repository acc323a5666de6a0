"""Tensors in temporary files."""

import math
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from spcli.engine.blocks import Piece, Rows, placed_entries, widened
from spcli.formats.blame import blamed
from spcli.formats.npy import raw_bytes
from spcli.formats.spool import open_spool
from spcli.formats.stored import Entries
from spcli.kernels.dtypes import checked_cast
from spcli.kernels.kernel import Array
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Coo, Dense, DType, Shape, Tensor, index_dtype

STRIDE = 1 << 10  # entries between those whose position is also kept in memory
COPIED_AT_ONCE = 1 << 17  # values

Key = tuple[int, ...]  # a position, or its first indices


class ArrayFile:
    """A flat array that grows at its end."""

    def __init__(self, dtype: DType) -> None:
        with blamed("a temporary file", "write"):
            self.file, self.dtype, self.size = open_spool(), dtype, 0
        weakref.finalize(self, self.file.raw.close)  # type: ignore[attr-defined]  # with no flush

    def append(self, part: Array) -> None:
        with blamed("a temporary file", "write"):
            self.file.write(raw_bytes(part.astype(self.dtype, copy=False)))
            self.file.flush()
        self.size += part.size

    def read(self, first: int, last: int) -> Array:
        part = np.empty(last - first, self.dtype)
        rest, offset = raw_bytes(part), first * part.itemsize
        while rest:
            count = os.preadv(self.file.fileno(), [rest], offset)
            rest, offset = rest[count:], offset + count
        return part

    def converted(self, dtype: DType) -> "ArrayFile":
        copy = ArrayFile(dtype)
        for first in range(0, self.size, COPIED_AT_ONCE):
            copy.append(
                checked_cast(self.read(first, min(first + COPIED_AT_ONCE, self.size)), dtype)
            )
        return copy


def _count_below(coords: Sequence[Array], key: Key) -> int:
    """Of sorted entries, those that come before a position."""
    low, high = 0, coords[0].size
    for indices, index in zip(coords, key, strict=False):
        own = indices[low:high]
        low, high = (low + int(own.searchsorted(index, side)) for side in ("left", "right"))
    return low


class EntryFile:
    """Entries in sorted runs: a file for the indices along each of `sizes`, and one of values."""

    def __init__(self, sizes: Shape, dtype: DType) -> None:
        self.coords = [ArrayFile(index_dtype(size)) for size in sizes]
        self.values = ArrayFile(dtype)
        self.all_true = dtype.kind == "b"
        self._samples = [[np.zeros(0, np.int64)] for _ in sizes]

    @property
    def size(self) -> int:
        return self.values.size

    def append(self, coords: Sequence[Array], values: Array) -> None:
        """Values of a wider type widen those before them."""
        if (dtype := widened(self.values.dtype, values.dtype)) != self.values.dtype:
            self.values = self.values.converted(dtype)
        for file, samples, indices in zip(self.coords, self._samples, coords, strict=False):
            file.append(indices)
            samples.append(indices[-self.size % STRIDE :: STRIDE].astype(np.int64))
        self.values.append(checked_cast(values, dtype))
        self.all_true = self.all_true and bool(values.all())

    @cached_property
    def samples(self) -> list[Array]:
        """The position of every STRIDE-th entry. Ask only once all are there."""
        return list(map(np.concatenate, self._samples))

    def read(self, first: int, last: int) -> Entries:
        return tuple(file.read(first, last) for file in self.coords), self.values.read(first, last)

    def find(self, key: Key, run: range) -> int:
        """The first entry of a sorted run that does not come before a position."""
        low, high = -(-run.start // STRIDE), -(-run.stop // STRIDE)
        after = STRIDE * (low + _count_below([own[low:high] for own in self.samples], key))
        first, last = max(run.start, after - STRIDE), min(run.stop, after)
        window = [file.read(first, last) for file in self.coords[: len(key)]]
        return first + _count_below(window, key)


class SpilledRows(Rows):
    """A canonical tensor. Of a dense one, only the values are read."""

    def __init__(self, entries: EntryFile, spec: Spec) -> None:
        self.entries, self.spec = (
            entries,
            like(spec, spec.shape, entries.values.dtype, entries.size),
        )

    def entries_before(self, row: int) -> int:
        if self.spec.is_dense:
            return row * math.prod(self.spec.shape[1:])
        return self.entries.find((row,), range(self.entries.size))

    def _sparse(self, part: range, entries: Entries) -> Tensor:
        (rows, *others), values = entries
        rows -= part.start
        return Coo((len(part), *self.spec.shape[1:]), (rows, *others), values)

    def block(self, part: range) -> Tensor:
        span = self.entries_before(part.start), self.entries_before(part.stop)
        if self.spec.is_dense:
            return Dense(self.entries.values.read(*span).reshape(len(part), *self.spec.shape[1:]))
        return self._sparse(part, self.entries.read(*span))

    def pieces(self, entries: int) -> Iterator[Piece]:
        """Of a sparse tensor, so many entries at a time, however long its rows are."""
        for first in range(0, self.entries.size, entries):
            coords, values = self.entries.read(first, min(first + entries, self.entries.size))
            part = range(int(coords[0][0]), int(coords[0][-1]) + 1)
            yield part.start, self._sparse(part, (coords, values))


def spill(pieces: Iterable[Piece], spec: Spec) -> SpilledRows:
    entries = EntryFile(() if spec.is_dense else spec.shape, spec.dtype)
    for first, piece in pieces:
        entries.append(*(((), piece.values) if spec.is_dense else placed_entries(first, piece)))
    return SpilledRows(entries, spec)
