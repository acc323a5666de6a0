"""Reading a Parquet file as a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from spcli.formats.buffers import map_within_scratch
from spcli.formats.source import Source
from spcli.formats.stored import complex_of
from spcli.formats.tables.cells import Cells, NumberCells, TextCells
from spcli.formats.tables.headers import starts_with_labels
from spcli.formats.tables.table import Grid, Rows, Table
from spcli.formats.tables.text_file import CHUNK, SAMPLE_LINES, THREAD_BYTES
from spcli.formats.text.numbers import quoted
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import pa
from spcli.kernels.labels.axis import decoded

CELLS_AT_ONCE = 1 << 18
LEAST_ROWS = 256  # at once, since each column of a batch has a fixed cost
COLUMN_BYTES = 48 << 10  # that Arrow keeps for each column that it reads or writes
UNNAMED_INDEX = "__index_level_0__"  # of pandas


def holds_numbers(dtype: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    return any(test(dtype) for test in tests)


def _is_complex(dtype: Any) -> bool:
    return pa.types.is_struct(dtype) and [field.name for field in dtype] == ["real", "imag"]


class _BatchRows(Rows):
    def __init__(self, batch: Any, first: int, names: Sequence[str]) -> None:
        self.batch, self.first, self.names = batch, first, names

    def cells(self, column: int) -> Cells:
        name = self.names[column]

        def place(cell: int) -> str:
            return f"row {self.first + cell + 1} of the column {quoted(name)}"

        (cells := self.batch.column(name)).validate(full=True)
        parts = cells.flatten() if _is_complex(cells.type) else [decoded(cells)]
        for part in parts:
            if part.null_count:
                raise Refusal(f"{place(part.is_null().index(True).as_py())}: it is empty")
        if all(holds_numbers(part.type) for part in parts):
            arrays = [part.to_numpy(zero_copy_only=False) for part in parts]
            return NumberCells(complex_of(*arrays) if arrays[1:] else arrays[0], place)
        if parts[1:] or pa.types.is_nested(cells.type):
            raise Refusal(f"the column {quoted(name)} holds {cells.type}, not numbers or text")
        return TextCells.of(parts[0], place)

    def grid(self, columns: Sequence[int]) -> Array:
        chosen = self.batch.select([self.names[column] for column in columns])
        types = set(chosen.schema.types)
        is_plain = len(types) == 1 and types <= {pa.int64(), pa.float32(), pa.float64()}
        if is_plain and not any(cells.null_count for cells in chosen.columns):
            return np.asarray(chosen.to_tensor(row_major=True))  # with no call for each column
        values = [self.cells(column).values() for column in columns]
        return np.stack(values, axis=1) if values else np.zeros((len(self.batch), 0))


class ParquetTable(Table):
    names: Sequence[str]

    def __init__(self, source: Source) -> None:
        from pyarrow.parquet import ParquetFile

        self.file = ParquetFile(source.seekable.file, buffer_size=CHUNK, pre_buffer=False)
        self.schema = self.file.schema_arrow
        self.names, self.width = self.schema.names, len(self.schema)
        if len(set(self.names)) < self.width or not self.width:
            raise Refusal("it has no columns, or several with one name")

    def title(self, column: int) -> str:
        return "" if self.names[column] == UNNAMED_INDEX else self.names[column]

    def _rows(self, columns: Sequence[int], count: int) -> Iterator[Rows]:
        first, names = 0, list(dict.fromkeys(self.names[column] for column in columns))
        for batch in self.file.iter_batches(count, columns=names, use_threads=False):
            yield _BatchRows(batch, first, self.names)
            first += len(batch)

    def map[Result](
        self, function: Callable[[Rows], Result], columns: Sequence[int]
    ) -> Iterator[Result]:
        cpu.claim(COLUMN_BYTES * len(columns), f"reading {len(columns):,} columns of Parquet")
        rows = self._rows(columns, max(LEAST_ROWS, CELLS_AT_ONCE // len(columns)))
        return map_within_scratch(function, rows, THREAD_BYTES)

    def index_of_pandas(self) -> int | None:
        """pandas saves its index as the last column."""
        facts = self.schema.pandas_metadata
        indices = facts.get("index_columns") if isinstance(facts, dict) else None
        match indices:
            case [str(name)] if name == self.names[-1]:
                return self.width - 1
            case [_, _, *_]:
                cause = "pandas saved several columns as its index; use --axes, or keep only one"
            case [{"start": start, "step": step}] if (start, step) != (0, 1):
                cause = "pandas saved its index as a range, and no column; save it with index=True"
            case _:
                return None
        raise Refusal(f"{cause}. With --no-row-labels, all its columns are values")

    def _starts_with_labels(self) -> bool:
        dtype = self.schema.types[0]
        if not self.names[0] or not (holds_numbers(dtype) or _is_complex(dtype)):
            return True
        if not pa.types.is_integer(dtype) or not (
            rows := next(self._rows([0], SAMPLE_LINES), None)
        ):
            return False
        return starts_with_labels(list(map(str, rows.cells(0).values())), self.names[0])

    def grid(self, row_labels: bool | None) -> Grid:
        labels = None if row_labels is False else self.index_of_pandas()
        if labels is None and (self._starts_with_labels() if row_labels is None else row_labels):
            labels = 0
        return Grid(labels, [column for column in range(self.width) if column != labels])
