"""Lines of 1-based indices and values -> arrays, or a refusal that names the line and the cause."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from spcli.formats.stored import Entries, in_batches
from spcli.formats.text.line_kernels import line_parser
from spcli.formats.text.lines import Lines, Slab
from spcli.formats.text.numbers import field_value, is_whole, nearest, quoted, whole_field
from spcli.formats.text.powers import SINGLE, UNSIGNED, power_table, value_kind
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64, INT64, is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.limits import limits
from spcli.kernels.tensor import DType, Shape, index_dtype

GROWTH = 16  # of the arrays, when the file's size does not tell how long they will be
UNCOUNTED_SHARE = 2  # of the scratch space, for entries that are read to count them
COMMA_ADVICE = "; write decimals with a point, and separate fields by blanks"

# Given some entries' coordinates and values: which are wrong, and why.
Check = Callable[[Array, Array], tuple[Array, str]]


class Fields(NamedTuple):
    """What each line holds."""

    sizes: Shape  # an index for each
    dtype: DType
    has_values: bool = True  # if not, every value is 1
    declared: int | None = None  # the number of lines, where a header gives it
    may_be_real: bool = False  # a fraction turns integers into float64
    real_by_notation: bool = False  # so does any number that is not typed as an integer
    check: Check | None = None
    advice: str = ""  # ends the refusal of a line that is not so many numbers

    @property
    def width(self) -> int:
        return self.has_values * (1 + (self.dtype.kind == "c"))

    def most_lines(self, text_size: int) -> int:
        return text_size // (2 * (len(self.sizes) + self.width)) + 1

    @property
    def entry_bytes(self) -> int:
        """As it is parsed: with indices of one type, and integers in 64 bits."""
        index = index_dtype(max(self.sizes, default=0)).itemsize
        return len(self.sizes) * index + max(self.dtype.itemsize, INT64.itemsize)


def _index_fault(word: str, axis: int, sizes: Shape) -> str | None:
    name = ("the row", "the column")[axis] if len(sizes) == 2 else "the index"
    try:
        index = whole_field(word, name)
    except Refusal as refusal:
        return str(refusal)
    if index == 0:
        return "index 0, but indices in this format start at 1"
    return f"{name} {index} is past the size {sizes[axis]}" if index > sizes[axis] else None


def _fault(words: list[str], fields: Fields) -> str:
    """Why the parser refused a line."""
    rank, expected = len(fields.sizes), len(fields.sizes) + fields.width
    for word in words:
        if field_value(word) is None:
            advice = fields.advice or (COMMA_ADVICE if "," in word else "")
            return f"{quoted(word)} is not a number{advice}"
    if len(words) != expected:
        hint = "an extra column" if len(words) > expected else "is the file cut off?"
        return f"{len(words)} columns, where {expected} are expected ({hint}){fields.advice}"
    for axis, word in enumerate(words[:rank]):
        if fault := _index_fault(word, axis, fields.sizes):
            return fault
    return f"the value {quoted(words[-1])} does not fit {fields.dtype}"


class _Arrays:
    """The entries so far. Room is made only for lines that are there."""

    def __init__(self, fields: Fields, likely: int) -> None:
        self.fields, self.used = fields, 0
        dtype = fields.dtype
        self.dtype = INT64 if is_integral(dtype) and value_kind(dtype) != UNSIGNED else dtype
        self.coords = np.empty((len(fields.sizes), 0), index_dtype(max(fields.sizes, default=0)))
        self.values = np.empty(0, self.dtype)
        self.likely = likely

    def make_room(self, more: int) -> None:
        if self.used + more <= self.coords.shape[1]:
            return
        needed = self.used + more
        each = self.fields.entry_bytes
        cpu.require(needed * each, f"reading {needed:,} entries")
        # Pages that are never touched cost nothing.
        likely = min(self.likely, self.fields.declared or self.likely)
        if likely > needed:
            likely = min(likely, cpu.free_memory() // each)
        size = max(needed, likely, GROWTH * self.used)
        size = min(size, self.fields.declared or size)
        coords = np.empty((len(self.coords), size), self.coords.dtype)
        values = np.empty(size * self.fields.has_values, self.dtype)
        coords[:, : self.used] = self.coords[:, : self.used]
        values[: self.used] = self.values[: self.used]
        self.coords, self.values = coords, values

    def parse(self, slab: Slab) -> None:
        if self.fields.real_by_notation and not slab.has_only_integers():
            self.turn_real()
        self.make_room(slab.entries)
        fields, first, kind = self.fields, self.used, value_kind(self.dtype)
        bits = self.values.view(np.uint32 if kind == SINGLE else np.uint64)
        bad_entries, undecided = np.full(slab.pieces, -1), np.zeros(1, np.int64)
        cpu.launch(
            line_parser(len(fields.sizes), fields.width, kind), slab.pieces,
            slab.text, slab.cuts, slab.offsets + first,
            np.array(fields.sizes, np.uint64), power_table(round_up=False),
            self.coords.shape[1], self.coords, bits, bad_entries, undecided, step=1,
        )  # fmt: skip
        if bad_entries.max() >= 0:
            return self.recover(slab, int(bad_entries[bad_entries >= 0][0]) - first)
        if undecided[0]:
            own = bits[first * fields.width : (first + slab.entries) * fields.width]
            floats = own.view(f"f{own.itemsize}")
            for at in np.flatnonzero(own == np.iinfo(own.dtype.name).max).tolist():
                word = slab.words(at // fields.width)[len(fields.sizes) + at % fields.width]
                floats[at] = nearest(word, floats.dtype)
        self.check(slab, slice(first, first + slab.entries))
        self.used += slab.entries

    def recover(self, slab: Slab, entry: int) -> None:
        words = slab.words(entry)
        value = field_value(words[-1])
        if not self.fields.may_be_real or value is None or is_whole(value):
            raise slab.refusal(entry, _fault(words, self.fields))
        self.turn_real()
        self.parse(slab)

    def turn_real(self) -> None:
        self.fields = self.fields._replace(dtype=FLOAT64, may_be_real=False, real_by_notation=False)
        integers, self.dtype = self.values, FLOAT64
        self.values = np.empty(integers.size, FLOAT64)
        self.values[: self.used] = integers[: self.used]

    def check(self, slab: Slab, new: slice) -> None:
        fields, values = self.fields, self.values[new]
        faults = [fields.check(self.coords[:, new], values)] if fields.check else []
        if fields.dtype != self.dtype:
            faults.append(
                (values.astype(fields.dtype) != values, f"the value is no {fields.dtype}")
            )
        for wrong, cause in faults:
            if wrong.any():
                raise slab.refusal(int(wrong.argmax()), cause)

    def finished(self) -> Entries:
        values = self.values[: self.used].astype(self.fields.dtype, copy=False)
        ones = not self.fields.has_values
        return tuple(self.coords[:, : self.used]), np.ones(
            self.used, values.dtype
        ) if ones else values


class EntryReader:
    """Coordinates and values in the file's order. Integers may turn to floats between batches."""

    def __init__(self, lines: Lines, fields: Fields, text_size: int) -> None:
        """`text_size` is the file's size, or 0 if unknown."""
        self.fields, self.text_size, self.slabs = fields, text_size, lines.slabs()
        self.arrays = _Arrays(fields, fields.most_lines(text_size))
        self.parsed, self.is_at_end = 0, False

    def look_ahead(self) -> None:
        """Where no header counts the entries, read them all if they are few enough to hold."""
        if self.fields.declared is None:
            self._parse(max(2, limits().scratch // (UNCOUNTED_SHARE * self.fields.entry_bytes)))

    @property
    def dtype(self) -> DType:
        return self.arrays.fields.dtype

    @property
    def most_entries(self) -> int:
        if self.is_at_end:
            return self.parsed
        most = self.fields.most_lines(self.text_size) if self.text_size else sys.maxsize
        return most if self.fields.declared is None else min(most, self.fields.declared)

    @property
    def reading_bytes(self) -> int:
        """For `read`. The values may be converted, and the arrays copied as they grow."""
        each = self.fields.entry_bytes
        return self.most_entries * (each + (INT64.itemsize if self.text_size else each))

    def _parse(self, entries: int) -> None:
        """Until so many entries are held, or the text ends."""
        declared = self.fields.declared
        while self.arrays.used < entries and not self.is_at_end:
            if (slab := next(self.slabs, None)) is None:
                self.is_at_end = True
                break
            if declared is not None and (room := declared - self.parsed) < slab.entries:
                cause = f"more entries than the {declared:,} that the header declares"
                words = slab.words(room)
                is_text = field_value(words[0]) is None
                raise slab.refusal(room, _fault(words, self.fields) if is_text else cause)
            self.arrays.parse(slab)
            self.parsed += slab.entries
        if self.is_at_end and self.parsed < (declared or 0):
            raise Refusal(
                f"it ends after {self.parsed:,} of the {declared:,} entries that its header "
                "declares: it is cut off, or the count is wrong"
            )

    def _take(self) -> Entries:
        held, self.arrays = self.arrays, _Arrays(self.arrays.fields, 0)
        return held.finished()

    def read(self) -> Entries:
        self._parse(sys.maxsize)
        return self._take()

    def batches(self, entries: int) -> Iterator[Entries]:
        while self.arrays.used or not self.is_at_end:
            self._parse(1)
            yield from in_batches(self._take(), entries)


def read_batches(lines: Lines, fields: Fields, text_size: int) -> Iterator[Entries]:
    """All the entries, as one batch."""
    yield EntryReader(lines, fields, text_size).read()
