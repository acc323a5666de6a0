"""A table with a row for each entry: its ids along the axes, and perhaps its value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spcli.formats.tables.backlog import Backlog
from spcli.formats.tables.listed import Listed
from spcli.formats.tables.table import Rows, Table, find_column
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType, Shape


class Columns(NamedTuple):
    axes: Sequence[int]
    value: int | None

    @classmethod
    def of(cls, table: Table, axes: Sequence[str], value: str | None) -> "Columns":
        numbers = [find_column(word, table.names, table.width) for word in axes]
        if len(set(numbers)) < len(numbers):
            raise Refusal("--axes names one column twice")
        return cls(numbers, None if value is None else find_column(value, table.names, table.width))

    @property
    def used(self) -> Sequence[int]:
        return self.axes if self.value is None else [*self.axes, self.value]

    @property
    def empty_type(self) -> DType:
        return np.dtype(bool) if self.value is None else FLOAT64

    def values(self, rows: Rows, count: int) -> Array:
        return np.ones(count, bool) if self.value is None else rows.cells(self.value).values()


def by_indices(
    table: Table, columns: Columns, base: int, shape: Shape | None, is_graph: bool
) -> Listed:
    """With no shape, each axis ends at its largest index."""
    sizes = shape or [None] * len(columns.axes)

    def entries(rows: Rows) -> tuple[list[Array], Array]:
        coords = [
            rows.cells(column).indices(base, size)
            for column, size in zip(columns.axes, sizes, strict=True)
        ]
        return coords, columns.values(rows, coords[0].size)

    backlog = Backlog(len(columns.axes))
    for batch in table.map(entries, columns.used):
        backlog.append(*batch)
    ends = (max(backlog.ends),) * 2 if is_graph else tuple(backlog.ends)
    return Listed(backlog, shape or ends, empty_type=columns.empty_type)


def by_labels(table: Table, columns: Columns, is_graph: bool) -> Listed:
    from spcli.formats.tables.vocabulary import Keyed, Vocabulary, keyed, release_memory
    from spcli.kernels.labels.axis import AxisLabels

    def entries(rows: Rows) -> tuple[list[Keyed], Array]:
        ids = [keyed(rows.cells(column)) for column in columns.axes]
        return ids, columns.values(rows, ids[0].keys.size)

    distinct = [Vocabulary() for _ in (columns.axes[:1] if is_graph else columns.axes)]
    vocabularies, backlog = distinct * 2 if is_graph else distinct, Backlog(len(columns.axes))
    for ids, values in table.map(entries, columns.used):
        backlog.append([x.codes(own) for x, own in zip(vocabularies, ids, strict=True)], values)
        needed, count = sum(x.peak_bytes for x in distinct), sum(x.size for x in distinct)
        cpu.claim(needed, f"numbering its first {count:,} labels")
    finished = list(cpu.map(lambda own: own.finish(table.has_apostrophes), distinct))
    release_memory()
    names, renumberings = zip(*(finished * 2 if is_graph else finished), strict=True)
    labels = tuple(
        AxisLabels(len(own), own, title=table.title(column))
        for own, column in zip(names, columns.axes, strict=True)
    )
    return Listed(backlog, tuple(map(len, names)), labels, renumberings, columns.empty_type)
