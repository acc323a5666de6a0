"""Storing each edge of a graph both ways, once.

The edge from i to j is listed at (i, 2j) and its mirror image at (j, 2i + 1). Once those are
sorted, and duplicates summed, an edge lies next to the image of the edge that runs the other way.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from spcli.formats.stored import Entries, Stored, in_batches, sorting_bytes
from spcli.formats.tables.backlog import Backlog
from spcli.formats.tables.listed import Listed, joined
from spcli.formats.text.numbers import quoted, show_number
from spcli.kernels.canonical import canonical
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import INDEX_LIMIT, Tensor, index_dtype

AT_ONCE = 1 << 17  # entries


class WithImages(Stored):
    layout, has_batches = "csr", True

    def __init__(self, edges: Listed) -> None:
        if 2 * (nodes := edges.shape[0]) >= INDEX_LIMIT:
            raise Refusal("with --undirected, indices must be below 2^62")
        self.edges, self.shape, self.size = edges, (nodes, 2 * nodes), 2 * edges.size
        self.count = 2 * edges.backlog.count

    def spec(self) -> Spec:
        return Spec.sparse(self.shape, self.edges.dtype, self.count)

    def loading_bytes(self) -> int:
        listed = working_bytes(Spec(self.shape, self.edges.dtype, False, self.count))
        return listed + sorting_bytes(self.shape, self.edges.dtype, self.count)

    def batches(self, entries: int) -> Iterator[Entries]:
        wide = index_dtype(self.shape[1])
        for (sources, targets), values in self.edges.batches(entries):
            yield (sources, 2 * targets.astype(wide)), values
            yield (targets, 2 * sources.astype(wide) + 1), values

    def load(self) -> Tensor:
        return canonical(joined(self.batches(AT_ONCE), self.shape, self.edges.dtype, self.count))


def _unequal(edges: Listed, base: int, ends: Iterable[int], values: Array) -> Refusal:
    labels = edges.axes[0] if edges.axes else None
    names = None if labels is None else labels.names
    one, other = (str(x + base) if names is None else quoted(names[x].as_py()) for x in ends)
    return Refusal(
        f"the edge from {one} to {other} has the value {show_number(values[0])}, but the other "
        f"way {show_number(values[1])}; without --undirected, both are kept"
    )


def merged(edges: Listed, batches: Iterable[Entries], base: int) -> tuple[Listed, int]:
    """The graph, and its count of distinct listed edges, from the sorted entries of WithImages."""
    backlog, count = Backlog(2), 0
    previous: list[Array] = []  # the last entry of the batch before
    for coords, values in (part for batch in batches for part in in_batches(batch, AT_ONCE)):
        arrays = [*coords, values]
        count += values.size
        if previous:
            arrays = [np.concatenate(pair) for pair in zip(previous, arrays, strict=True)]
        rows, columns, values = arrays[0], arrays[1] >> 1, arrays[2]
        is_repeat = (rows[1:] == rows[:-1]) & (columns[1:] == columns[:-1])
        are_nan = values != values
        differs = is_repeat & (values[1:] != values[:-1]) & ~(are_nan[1:] & are_nan[:-1])
        if differs.any():
            at = int(differs.argmax())
            raise _unequal(edges, base, (int(rows[at]), int(columns[at])), values[at : at + 2])
        is_kept = np.concatenate([[not previous], ~is_repeat])
        backlog.append((rows[is_kept], columns[is_kept]), values[is_kept])
        previous = [array[-1:] for array in arrays]
    return Listed(backlog, edges.shape, edges.axes, empty_type=edges.dtype), count // 2
