"""A table's entries, while the rest of it is read."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from spcli.formats.blame import blamed
from spcli.formats.spool import open_spool
from spcli.formats.stored import Entries
from spcli.formats.text.entries import GROWTH
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.limits import limits
from spcli.kernels.tensor import DType, index_dtype

HELD_SHARE = 2  # of the scratch space, for entries that wait in memory


class Backlog:
    """The first entries stay in memory, and the others go to disk. They are read back once."""

    def __init__(self, rank: int) -> None:
        self.rank, self.count = rank, 0
        self.ends = [0] * rank  # one more than the largest index
        self.dtypes: set[DType] = set()  # in which values have come
        self._has_negatives = False
        self._arrays = [np.empty(0, bool)] * (rank + 1)  # the coordinates, and the values
        self._held, self._room = 0, limits().scratch // HELD_SHARE
        self._spool: BinaryIO | None = None
        self._spooled_batches = 0

    def dtype(self, default: DType) -> DType:
        """The type that holds all the values."""
        kinds = {dtype.kind for dtype in self.dtypes}
        if "b" in kinds and len(kinds) > 1:
            raise Refusal("some of its values are numbers, and others are true or false")
        if kinds == {"i", "u"} and not self._has_negatives:
            return np.dtype(np.uint64)
        return np.result_type(*self.dtypes) if kinds else default

    def append(self, coords: Sequence[Array], values: Array) -> None:
        if not values.size:
            return
        self.count += values.size
        self.ends = [max(end, int(x.max()) + 1) for end, x in zip(self.ends, coords, strict=True)]
        self.dtypes.add(values.dtype)
        self._has_negatives |= values.dtype.kind == "i" and bool(values.min() < 0)
        types = [*map(index_dtype, self.ends), self.dtype(values.dtype)]
        most = self._room // sum(dtype.itemsize for dtype in types)
        if self.count <= most:
            self._hold([*coords, values], types, most)
            return
        with blamed("a temporary file", "write"):
            self._spool = self._spool or open_spool()
            for array in (*coords, values):
                np.save(self._spool, array)
        self._spooled_batches += 1

    def _hold(self, batch: Sequence[Array], types: Sequence[DType], most: int) -> None:
        """In a few long arrays, whose pages are cheaper to get than those of many short ones."""
        for number, (part, dtype) in enumerate(zip(batch, types, strict=True)):
            array = self._arrays[number]
            if array.size < self.count or array.dtype != dtype:
                old, array = array, np.empty(min(GROWTH * self.count, most), dtype)
                array[: self._held] = old[: self._held]
                self._arrays[number] = array
            array[self._held : self.count] = part
        self._held = self.count

    @property
    def is_in_memory(self) -> bool:
        return self._held == self.count

    def _take_held(self) -> Entries:
        (*coords, values), self._arrays = (array[: self._held] for array in self._arrays), []
        return tuple(coords), values

    def drain(self) -> Iterator[Entries]:
        """The first batch is all that is in memory. Whoever takes a batch may change it."""
        if self._held:
            yield self._take_held()
        if self._spool:
            with self._spool as spool:
                spool.seek(0)
                for _ in range(self._spooled_batches):
                    *coords, values = (np.load(spool) for _ in range(self.rank + 1))
                    yield tuple(coords), values
