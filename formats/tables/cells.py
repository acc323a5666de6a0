"""Some cells of a table, as text or as numbers, and their meaning as values, indices or labels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, SupportsInt

import numpy as np

from spcli.formats.stored import checked_values
from spcli.formats.tables.cell_kernels import cell_parser, join_cells
from spcli.formats.text.lines import PADDING
from spcli.formats.text.numbers import field_value, nearest, quoted, typed_number
from spcli.formats.text.parse_kernels import LOWER_CASE, UNDECIDED
from spcli.formats.text.powers import DOUBLE, SIGNED, UNSIGNED, power_table
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import INDEX_LIMIT, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import Column

Place = Callable[[int], str]  # of a cell, such as "line 7"
SWAP_POINT_AND_COMMA = bytes.maketrans(b".,", b",.")
ALL_GOOD = -1
THOUSANDS = r"[-+]?[0-9]{1,3}([^0-9][0-9]{3})+([.,][0-9]+)?"
NO_INDEX = "is not a whole number, so it is no index; without --base, ids are labels"


class Cells(ABC):
    place: Place

    @abstractmethod
    def values(self) -> Array: ...

    @abstractmethod
    def whole_numbers(self) -> Array: ...

    @abstractmethod
    def as_text(self) -> "TextCells": ...

    def refusal(self, cell: SupportsInt, cause: str) -> Refusal:
        return Refusal(f"{self.place(int(cell))}: {cause}")

    def indices(self, base: int, size: int | None) -> Array:
        """From 0, of ids that count from `base` along an axis of at most this size."""
        ids = self.whole_numbers()
        if not ids.size:
            return ids.astype(np.int32)
        if (least := int(ids.min())) < base:
            raise self.refusal(ids.argmin(), f"the id {least} is below --base {base}")
        if (largest := int(ids.max())) - base >= (INDEX_LIMIT - 1 if size is None else size):
            limit = "the largest size" if size is None else f"the size {size} of --shape"
            raise self.refusal(ids.argmax(), f"the id {largest} is past {limit}")
        indices: Array = ids.astype(index_dtype(largest + 1))
        indices -= base
        return indices


class TextCells(Cells):
    """Cell p is text[starts[p] : ends[p]], in UTF-8. A newline follows each, and padding all."""

    def __init__(
        self, text: Array, starts: Array, ends: Array, place: Place, decimal: str = "."
    ) -> None:
        self.text, self.place, self.decimal = text, place, decimal
        self.starts, self.ends = (np.ascontiguousarray(x, np.int32) for x in (starts, ends))
        self.size = self.starts.size

    @classmethod
    def of(cls, column: "Column", place: Place) -> "TextCells":
        """Of an Arrow array with no nulls, whose type can be written as text."""
        from spcli.kernels.labels.arrow import TEXT, pa, pc

        lines = pc.binary_join_element_wise(column.cast(TEXT), *pa.array(["", "\n"], TEXT))
        _, offsets, letters = lines.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(lines) + 1)
        if bounds[-1] > np.iinfo(np.int32).max - PADDING:
            raise Refusal(f"{place(0)}: the texts from here on are too long for labels")
        text = np.frombuffer(letters.to_pybytes() + bytes(PADDING), np.uint8)
        return cls(text, bounds[:-1], bounds[1:] - 1, place)

    def as_text(self) -> "TextCells":
        return self

    def column(self) -> "Column":
        from spcli.kernels.labels.arrow import pa

        offsets = np.zeros(self.size + 1, np.int64)
        np.cumsum(self.ends - self.starts, out=offsets[1:])
        joined = np.empty(offsets[-1], np.uint8)
        cpu.launch(join_cells, self.size, self.text, self.starts, offsets, joined)
        return pa.LargeStringArray.from_buffers(self.size, *map(pa.py_buffer, (offsets, joined)))

    def word(self, cell: int) -> str:
        return self.text[self.starts[cell] : self.ends[cell]].tobytes().decode(errors="replace")

    def check_filled(self, what: str) -> None:
        if (is_empty := self.starts == self.ends).any():
            raise self.refusal(is_empty.argmax(), f"{what} is empty")

    def _parse(self, kind: int, only_digits: bool = False) -> tuple[Array, int]:
        """The numbers' bits, and the first cell that holds no such number."""
        bits, bad_cell = np.empty(self.size, np.uint64), np.full(1, ALL_GOOD)
        arrays = self.text, self.starts, self.ends, power_table(round_up=False), bits, bad_cell
        cpu.launch(cell_parser(kind, only_digits), self.size, *arrays, step=self.size)
        return bits, int(bad_cell[0])

    def _with_points(self) -> "TextCells":
        if self.decimal == ".":
            return self
        text = np.frombuffer(self.text.tobytes().translate(SWAP_POINT_AND_COMMA), np.uint8)
        return TextCells(text, self.starts, self.ends, self.place)

    def whole_numbers(self) -> Array:
        bits, bad_cell = self._with_points()._parse(SIGNED)
        if bad_cell != ALL_GOOD:
            self.check_filled("an id")
            raise self.refusal(bad_cell, f"the id {quoted(self.word(bad_cell))} {NO_INDEX}")
        return bits.view(np.int64)

    def values(self) -> Array:
        """Integers if all are typed as such; else floats, complex numbers, or true and false."""
        cells = self._with_points()
        for kind, dtype in ((SIGNED, np.int64), (UNSIGNED, np.uint64)):
            bits, bad_cell = cells._parse(kind, only_digits=True)
            if bad_cell == ALL_GOOD:
                return bits.view(dtype)
        bits, bad_cell = cells._parse(DOUBLE)
        if bad_cell == ALL_GOOD:
            floats = bits.view(FLOAT64)
            for cell in np.flatnonzero(bits == UNDECIDED).tolist():
                floats[cell] = nearest(cells.word(cell), FLOAT64)
            return floats
        if self.word(0).lower() in ("true", "false"):
            return self._truths()
        if typed_number(cells.word(bad_cell)) is None:
            raise self._no_number(bad_cell)
        numbers = [typed_number(cells.word(cell)) for cell in range(self.size)]
        if None in numbers:
            raise self._no_number(numbers.index(None))
        return np.array(numbers, np.complex128)

    def _spell(self, word: bytes) -> Array:
        """Which cells are this word, in any letter case."""
        are_it: Array = self.ends - self.starts == len(word)
        for place, letter in enumerate(word):
            are_it &= self.text[self.starts + place] | LOWER_CASE == letter
        return are_it

    def _truths(self) -> Array:
        truths = self._spell(b"true")
        if not (are_known := truths | self._spell(b"false")).all():
            cell = int(are_known.argmin())
            raise self.refusal(cell, f"{quoted(self.word(cell))} is neither true nor false")
        return truths

    def _no_number(self, cell: int) -> Refusal:
        if not (word := self.word(cell)):
            return self.refusal(cell, "a value is empty")
        advice = ""
        if self.decimal == "." and field_value(word.replace(",", ".")) is not None:
            advice += "; if its comma marks decimals, add --decimal ,"
        if self.decimal == "," and field_value(word) is not None:
            advice += " under --decimal ,"
        if re.fullmatch(THOUSANDS, word):
            advice += "; if it has separators between thousands, save it without them"
        return self.refusal(cell, f"the value {quoted(word)} is not a number{advice}")


class NumberCells(Cells):
    """Of a binary file."""

    def __init__(self, numbers: Array, place: Place) -> None:
        self.numbers, self.place = checked_values(numbers), place

    def values(self) -> Array:
        return self.numbers

    def whole_numbers(self) -> Array:
        ids = self.numbers
        if ids.dtype.kind in "iu":
            return ids
        if not (are_whole := self._are_whole()).all():
            raise self.refusal(are_whole.argmin(), f"the id {ids[are_whole.argmin()]} {NO_INDEX}")
        return ids.real.astype(np.int64)

    def _are_whole(self) -> Array:
        ids = self.numbers.astype(np.result_type(self.numbers, FLOAT64))
        are_whole: Array = (np.floor(ids.real) == ids) & (abs(ids) < INDEX_LIMIT)
        return are_whole

    def as_text(self) -> TextCells:
        """pandas turns integers into floats where one is missing, so 7.0 is the label 7."""
        from spcli.kernels.labels.arrow import TEXT, pa, pc

        ids = self.numbers
        if ids.dtype.kind not in "fc":
            return TextCells.of(pa.array(ids), self.place)
        if (are_unfit := np.isnan(ids) | (ids.dtype.kind == "c")).any():
            raise self.refusal(are_unfit.argmax(), f"{ids[are_unfit.argmax()]} is no id")
        integers, floats = (pa.array(x).cast(TEXT) for x in (ids.astype(np.int64), ids))
        return TextCells.of(pc.if_else(pa.array(self._are_whole()), integers, floats), self.place)
