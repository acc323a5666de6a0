"""Text with no banner: one number is a scalar, and one column of numbers a dense vector."""

import re
from collections.abc import Iterator

import numpy as np

from spcli.formats.recognition import lone_number
from spcli.formats.source import Source, suffix_of
from spcli.formats.stored import Contents, Entries, Stored, Whole
from spcli.formats.text.entries import EntryReader, Fields
from spcli.formats.text.lines import Lines, Slab, words_of
from spcli.formats.text.numbers import field_value, quoted
from spcli.kernels.dtypes import INT64
from spcli.kernels.errors import Refusal
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Dense, Number, Tensor

FROSTT_ADVICE = "if its lines are indices from 1 and a value (FROSTT), name the file .tns"
TABLE_ADVICE = (
    "; a vector is one column of numbers, with any header after a #. Any other table needs "
    f"`spcli assemble`; {FROSTT_ADVICE}"
)
ERROR_CELL = r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)"
# pandas names a column 0, and writes every float so that it cannot be taken for an integer.
ZERO_ABOVE_FLOATS = rb"0\r?\n(?:-?(?:[0-9]+[.e][0-9e+-]+|inf)\r?\n)++.*"


class _Cells(Lines):
    """A spreadsheet's error, such as #N/A, looks like a comment. Skipping it would lose a row."""

    def __iter__(self) -> Iterator[str]:
        for line in super().__iter__():
            if re.fullmatch(ERROR_CELL, line):
                raise self.refusal(f"{quoted(line)} is not a number")
            yield line

    def slabs(self) -> Iterator[Slab]:
        pattern = re.compile(ERROR_CELL.encode())
        for slab in super().slabs():
            if cell := pattern.search(slab.buffer, 0, slab.size):
                raise slab.refusal_at(cell.start(), f"{quoted(cell[0].decode())} is not a number")
            yield slab


def _table_refusal(source: Source) -> Refusal | None:
    from spcli.formats.tables.advice import for_text

    if (line := for_text(source)) is None:
        return None
    advice = f"say what it holds, as in {line}"
    if "--axes 0" in line:  # it has no header
        advice += ", with --base 0 or 1 if the ids are indices, or --wide for a grid of numbers"
        advice += f"; {FROSTT_ADVICE}"
    return Refusal(f"it is a table; {advice}")


class Column(Stored):
    layout = "dense"

    def __init__(self, source: Source) -> None:
        self.lines = _Cells(source.stream())
        if (first := next((line for line in self.lines if words_of(line)), None)) is None:
            raise Refusal("it is empty but for comments")
        word, *others = words_of(first)
        if others or field_value(word) is None:
            raise _table_refusal(source) or self.lines.refusal(
                f"{quoted(first)} is not one number{TABLE_ADVICE}"
            )
        if suffix_of(source.name) in ("csv", "tsv") and re.fullmatch(
            ZERO_ABOVE_FLOATS, source.head
        ):
            raise self.lines.refusal(
                "0 may be a value, or the header that pandas gives a column. For a value, write "
                "0.0 or name the file .txt; for a header, put a # before it or save with "
                "header=False"
            )
        self.lines.put_back(first)
        fields = Fields((), INT64, real_by_notation=True, advice=TABLE_ADVICE)
        self.reader = EntryReader(self.lines, fields, source.size)
        self.reader.look_ahead()
        self.size = self.reader.most_entries * fields.entry_bytes
        self.has_batches = self.reader.most_entries > 1  # one value is a number
        self.is_bounded = not self.reader.is_at_end

    def spec(self) -> Spec | None:
        shape = (self.reader.most_entries,)
        return Spec.dense(shape, self.reader.dtype) if self.has_batches else None

    def loading_bytes(self) -> int:
        return self.reader.reading_bytes

    def batches(self, entries: int) -> Iterator[Entries]:
        first = 0
        for _, values in self.reader.batches(entries):
            yield (np.arange(first, first + values.size),), values
            first += values.size

    def load(self) -> Tensor:
        _, values = self.reader.read()
        return Number(values.item()) if values.size == 1 else Dense(values)


def contents(source: Source) -> Contents:
    if (number := lone_number(source)) is not None:
        return Contents.single(Whole("dense", lambda: Number(number), spec=None, peak=0))
    return Contents.single(Column(source))
