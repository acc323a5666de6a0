"""A tensor whose entries have all been read from a table, and wait in memory or on disk."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from spcli.formats.blame import blamed
from spcli.formats.spool import open_spool
from spcli.formats.stored import Entries, Stored, in_batches, sorting_bytes
from spcli.kernels.canonical import canonical
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels import Labels
from spcli.kernels.limits import limits
from spcli.kernels.primitives.gather import gather_slice
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Coo, DType, Shape, Tensor, check_shape, index_dtype

HELD_SHARE = 2  # of the scratch space, for entries that wait in memory


class Backlog:
    """Batches of entries, which are read back once. The first stay in memory."""

    def __init__(self, rank: int) -> None:
        self.rank, self.count = rank, 0
        self.ends = [0] * rank  # one more than the largest index
        self.dtypes: set[DType] = set()
        self._has_negatives = False
        self._held, self._room = deque[Entries](), limits().scratch // HELD_SHARE
        self._spool: BinaryIO | None = None
        self._spooled = 0

    def append(self, coords: Sequence[Array], values: Array) -> None:
        if not values.size:
            return
        self.count += values.size
        self.ends = [max(end, int(x.max()) + 1) for end, x in zip(self.ends, coords, strict=True)]
        self.dtypes.add(values.dtype)
        self._has_negatives |= values.dtype.kind == "i" and bool(values.min() < 0)
        self._room -= sum(array.nbytes for array in (*coords, values))
        if self._room >= 0:
            self._held.append((tuple(coords), values))
            return
        with blamed("a temporary file", "write"):
            self._spool = self._spool or open_spool()
            for array in (*coords, values):
                np.save(self._spool, array)
        self._spooled += 1

    def dtype(self, default: DType) -> DType:
        """The type that holds the values of all batches."""
        kinds = {dtype.kind for dtype in self.dtypes}
        if "b" in kinds and len(kinds) > 1:
            raise Refusal("some of its values are numbers, and others are true or false")
        if kinds == {"i", "u"} and not self._has_negatives:
            return np.dtype(np.uint64)
        return np.result_type(*self.dtypes) if kinds else default

    def drain(self) -> Iterator[Entries]:
        while self._held:
            yield self._held.popleft()
        if self._spool:
            with self._spool as spool:
                spool.seek(0)
                for _ in range(self._spooled):
                    *coords, values = (np.load(spool) for _ in range(self.rank + 1))
                    yield tuple(coords), values


class Listed(Stored):
    has_batches = True

    def __init__(
        self, backlog: Backlog, shape: Shape, labels: Labels = (),
        renumberings: Sequence[Array] = (), empty_type: DType = FLOAT64,
    ) -> None:  # fmt: skip
        """With `renumberings`, the backlog has codes, and each of those has an axis's indices."""
        self.backlog, self.shape, self.renumberings = backlog, check_shape(shape), renumberings
        self.axes, self.dtype = labels, backlog.dtype(empty_type)
        self.labels = labels.__getitem__ if any(labels) else None
        self.layout = "csr" if len(shape) == 2 else "coo"
        indices = sum(index_dtype(size).itemsize for size in shape)
        self.size = backlog.count * (indices + self.dtype.itemsize)

    @property
    def label_bytes(self) -> int:
        """Of what stays in memory beside the entries."""
        names = {id(x.names): x.names.nbytes for x in self.axes if x and x.names is not None}
        return int(sum(names.values()) + sum(indices.nbytes for indices in self.renumberings))

    def spec(self) -> Spec:
        return Spec.sparse(self.shape, self.dtype, self.backlog.count)

    def loading_bytes(self) -> int:
        return self.size + sorting_bytes(self.shape, self.dtype, self.backlog.count)

    def _arrays(self, count: int) -> Entries:
        coords = tuple(cpu.empty(count, index_dtype(size)) for size in self.shape)
        return coords, cpu.empty(count, self.dtype)

    def _copy(self, batch: Entries, target: Entries, first: int = 0) -> None:
        count = batch[1].size
        target[1][first : first + count] = batch[1]
        for axis, (ids, indices) in enumerate(zip(batch[0], target[0], strict=True)):
            part = indices[first : first + count]
            if self.renumberings:
                cpu.launch(gather_slice, count, self.renumberings[axis], ids, part, step=count)
            else:
                part[:] = ids

    def batches(self, entries: int) -> Iterator[Entries]:
        for batch in self.backlog.drain():
            self._copy(batch, finished := self._arrays(batch[1].size))
            yield from in_batches(finished, entries)

    def load(self) -> Tensor:
        whole = self._arrays(self.backlog.count)

        def placed() -> Iterator[tuple[Entries, int]]:
            first = 0
            for batch in self.backlog.drain():
                yield batch, first
                first += batch[1].size

        deque(cpu.map(lambda work: self._copy(work[0], whole, work[1]), placed()), maxlen=0)
        return canonical(Coo(self.shape, *whole))
