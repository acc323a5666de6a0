"""CSV, TSV and blank-separated text: the rows of a table whose start is known."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spcli.formats.buffers import map_within_scratch
from spcli.formats.tables import split_kernels
from spcli.formats.tables.cells import TextCells
from spcli.formats.tables.dialect import Dialect
from spcli.formats.tables.table import Advised, Rows, Table
from spcli.formats.tables.text_file import THREAD_BYTES, Chunk, TextFile
from spcli.formats.text.lines import PADDING
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array

MARKED_LINES = {
    True: split_kernels.COMMENT,
    False: split_kernels.ROW,
    None: split_kernels.COMMENT_UNLESS_LIKE_A_ROW,
}
QUOTE_ADVICE = "if quotes are part of the labels, add --no-quotes"
FAULTS = {
    split_kernels.OPEN_QUOTE: ("a quote is never closed", QUOTE_ADVICE),
    split_kernels.STRAY_QUOTE: ("a quote is not closed at the end of its field", QUOTE_ADVICE),
    split_kernels.COMMENT_OR_ROW: (
        "it may be a comment or a row",
        "add --comments or --no-comments",
    ),
}


class Body(NamedTuple):
    """Where the rows start, and what they look like."""

    line: int
    delimiter: str
    least: int  # fields in a row
    most: int  # after these, only empty ones may follow
    model_line: int  # which has so many


class _Split(NamedTuple):
    text: Array
    starts: Array  # of each row's fields
    ends: Array
    lines: Array  # of each row, within the chunk
    fault: int
    stop: int  # the offset of the record that has the fault
    refusal: Refusal | None


class TextRows(Rows):
    """A chunk. It is split when it is first used, which is mostly on another thread."""

    def __init__(self, chunk: Chunk, body: Body, dialect: Dialect, kept: int) -> None:
        """Only the first `kept` columns are asked for."""
        self.chunk, self.body, self.dialect, self.kept = chunk, body, dialect, kept
        self._found: _Split | None = None

    def split(self) -> _Split:
        if self._found:
            return self._found
        chunk, body, size = self.chunk, self.body, len(self.chunk.text)
        text = np.empty(size + PADDING, np.uint8)
        text[:size], text[size:] = np.frombuffer(chunk.text, np.uint8), 0
        least = max(body.least, self.kept)
        room = min(chunk.lines, size // least) + 1
        starts, ends = np.empty((2, room, self.kept), np.int32)
        lines, outcome = np.empty(room, np.int32), np.zeros(5, np.int64)
        quote = ord('"') if self.dialect.quotes else split_kernels.NO_BYTE
        cpu.launch(
            split_kernels.split_records, size, text,
            ord(body.delimiter), quote, MARKED_LINES[self.dialect.comments],
            self.kept, least, body.most, starts, ends, lines, outcome, step=size,
        )  # fmt: skip
        fault, rows, stop, line, fields = outcome.tolist()
        cause, advice = FAULTS.get(fault) or self._wrong_width(fields)
        refusal = Advised(f"line {chunk.first_line + line}: {cause}", advice) if fault else None
        self._found = _Split(text, starts[:rows], ends[:rows], lines, fault, stop, refusal)
        return self._found

    def _wrong_width(self, fields: int) -> tuple[str, str]:
        body = self.body
        cause = f"{fields} field{'s' if fields > 1 else ''}"
        cause += f", where line {body.model_line} has {body.most}"
        if fields < body.most:
            return cause, "if it is a note, put a # before it"
        return cause, "quote any field that holds the delimiter, or see --delimiter and --skip"

    def _cells(self, columns: slice) -> TextCells:
        found = self.split()
        starts, ends = found.starts[:, columns], found.ends[:, columns]

        def place(cell: int) -> str:
            return f"line {self.chunk.first_line + int(found.lines[cell // starts.shape[1]])}"

        return TextCells(found.text, starts.ravel(), ends.ravel(), place, self.dialect.decimal)

    def cells(self, column: int) -> TextCells:
        return self._cells(slice(column, column + 1))

    def grid(self, columns: Sequence[int]) -> Array:
        """The columns are the last of those that are kept."""
        values = self._cells(slice(self.kept - len(columns), self.kept)).values()
        return values.reshape(len(self.split().starts), len(columns))


class TextTable(Table):
    def __init__(
        self, file: TextFile, dialect: Dialect, body: Body, names: Sequence[str] | None
    ) -> None:
        self.file, self.dialect, self.body, self.names = file, dialect, body, names
        self.width, self.has_apostrophes = body.most, not dialect.exact_labels

    def _rows(self, kept: int) -> Iterator[TextRows]:
        unclosed = None
        for chunk in self.file.chunks(self.body.line):
            rows, unclosed = TextRows(chunk, self.body, self.dialect, kept), None
            # A line break inside quotes ends no row, so the next chunk has to wait for this one.
            has_quotes = self.dialect.quotes and b'"' in chunk.text
            if has_quotes and (found := rows.split()).fault == split_kernels.OPEN_QUOTE:
                unclosed = found.refusal
                self.file.put_back(chunk.text[found.stop :])
            yield rows
        if unclosed:
            raise unclosed

    def map[Result](
        self, function: Callable[[Rows], Result], columns: Sequence[int]
    ) -> Iterator[Result]:
        def checked(rows: TextRows) -> Result:
            result, found = function(rows), rows.split()  # an earlier line's fault comes first
            if found.refusal and found.fault != split_kernels.OPEN_QUOTE:
                raise found.refusal
            return result

        return map_within_scratch(checked, self._rows(max(columns) + 1), THREAD_BYTES)
