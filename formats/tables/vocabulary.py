"""The distinct ids of a column, numbered as they come, and sorted at the end."""

import contextlib
from typing import NamedTuple

import numpy as np

from spcli.formats.tables.cells import Cells, TextCells
from spcli.formats.tables.formulas import without_apostrophes
from spcli.formats.tables.vocabulary_kernels import fill_slots, find_codes, make_keys
from spcli.formats.text.lines import PADDING
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import pa, pc
from spcli.kernels.labels.axis import Column, sorting_order

MOST_IDS = (1 << 31) - 2
FULLEST = 2 / 3  # share of the slots that are used
SORTING_BYTES = 16  # for each id, beside two copies of its text


class Keyed(NamedTuple):
    cells: TextCells
    keys: Array
    length: int  # of all the texts


def keyed(ids: Cells) -> Keyed:
    """The part of the work that any thread can do."""
    cells = ids.as_text()
    cells.check_filled("an id")
    keys = np.empty(cells.size, np.uint64)
    cpu.launch(make_keys, cells.size, cells.text, cells.starts, cells.ends, keys, step=cells.size)
    return Keyed(cells, keys, int((cells.ends - cells.starts).sum()))


def _with_room(array: Array, used: int, needed: int) -> Array:
    if needed <= array.size:
        return array
    longer = np.empty(2 * needed, array.dtype)
    longer[:used] = array[:used]
    return longer


def release_memory() -> None:
    """The allocator keeps what is freed, where the large arrays that come next cannot use it."""
    pa.system_memory_pool().release_unused()


def _order(names: Column) -> Array:
    """As `sorting_order`, which is slower for plain integers since it takes any length."""
    with contextlib.suppress(pa.ArrowInvalid):
        if pc.ascii_is_decimal(names).false_count == 0:
            numbers = names.cast(pa.int64()).to_numpy()
            order: Array = numbers.argsort()
            if np.diff(numbers[order]).all():
                return order
    return sorting_order(names)


class Vocabulary:
    def __init__(self) -> None:
        self._bits, self._slots = 1, np.zeros(4, np.uint64)
        self._offsets, self._letters = np.zeros(1, np.int64), np.zeros(0, np.uint8)
        self._known = np.zeros(1, np.int64)

    @property
    def size(self) -> int:
        return int(self._known[0])

    @property
    def peak_bytes(self) -> int:
        """Now, or while the ids are sorted."""
        texts = int(self._offsets[self.size]) + self._offsets.itemsize * self.size
        return texts + max(self._slots.nbytes, texts + SORTING_BYTES * self.size)

    def _make_room(self, count: int, length: int) -> None:
        if (most := self.size + count) > MOST_IDS:
            raise Refusal(f"an axis may have at most {MOST_IDS:,} labels; --base needs none")
        if most > FULLEST * (1 << self._bits):
            del self._slots  # so that the old table and the new are never both there
            self._bits = int(most / FULLEST).bit_length()
            self._slots = cpu.zeros(2 << self._bits, np.uint64)
            arguments = self._offsets, self._letters, self._bits, self._slots
            cpu.launch(fill_slots, self.size, *arguments, step=self.size)
        used = int(self._offsets[self.size])
        self._offsets = _with_room(self._offsets, self.size + 1, most + 1)
        self._letters = _with_room(self._letters, used, used + length + PADDING)

    def codes(self, ids: Keyed) -> Array:
        cells, keys, length = ids
        self._make_room(cells.size, length)
        codes = np.empty(cells.size, np.int32)
        table = self._bits, self._slots, self._offsets, self._letters, self._known
        arguments = cells.text, cells.starts, cells.ends, keys, *table, codes
        cpu.launch(find_codes, cells.size, *arguments, step=cells.size)
        return codes

    def finish(self, has_apostrophes: bool) -> tuple[Column, Array]:
        """The sorted labels, and for each code the index of its label."""
        del self._slots
        release_memory()
        buffers = map(pa.py_buffer, (self._offsets, self._letters))
        names = typed = pa.LargeStringArray.from_buffers(self.size, *buffers)
        del self._offsets, self._letters
        typed.validate(full=True)
        merged: Array | slice = slice(None)
        if has_apostrophes and (names := without_apostrophes(typed)) is not typed:
            encoded = names.dictionary_encode()  # one label may come with and without
            names, merged = encoded.dictionary, encoded.indices.to_numpy()
        order = _order(names)
        indices = np.empty(order.size, np.int32)
        indices[order] = np.arange(order.size, dtype=np.int32)
        return names.take(pa.array(order)), indices[merged]
