"""A tensor whose entries have all been read from a table, and wait in memory or on disk."""

from collections.abc import Iterable, Iterator, Sequence

from spcli.formats.stored import Entries, Stored, in_batches, sorting_bytes
from spcli.formats.tables.backlog import Backlog
from spcli.kernels.canonical import canonical
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.labels import Labels
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Coo, DType, Shape, Tensor, check_shape, index_dtype


@kernel
def renumber(begin: int, end: int, index_of: Array, ids: Array) -> None:
    for p in range(begin, end):
        ids[p] = index_of[ids[p]]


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

    def _finished(self, batch: Entries) -> Entries:
        for index_of, ids in zip(self.renumberings, batch[0], strict=False):
            cpu.launch(renumber, ids.size, index_of, ids)
        coords = zip(batch[0], map(index_dtype, self.shape), strict=True)
        values = batch[1].astype(self.dtype, copy=False)
        return tuple(indices.astype(dtype, copy=False) for indices, dtype in coords), values

    def batches(self, entries: int) -> Iterator[Entries]:
        for batch in self.backlog.drain():
            yield from in_batches(self._finished(batch), entries)

    def load(self) -> Tensor:
        count, batches = self.backlog.count, map(self._finished, self.backlog.drain())
        if count and self.backlog.is_in_memory:
            return canonical(Coo(self.shape, *next(batches)))
        return canonical(joined(batches, self.shape, self.dtype, count))


def joined(batches: Iterable[Entries], shape: Shape, dtype: DType, count: int) -> Coo:
    """Of so many entries in all, in their order."""
    coords = tuple(cpu.empty(count, index_dtype(size)) for size in shape)
    values, end = cpu.empty(count, dtype), 0
    for own_coords, own_values in batches:
        first, end = end, end + own_values.size
        for whole, part in zip((*coords, values), (*own_coords, own_values), strict=True):
            whole[first:end] = part
    return Coo(shape, coords, values)
