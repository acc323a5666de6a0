"""Datasets of strings, as one array of bytes and the offsets into it.

A string of variable length lies in a heap, and its dataset holds a reference to it. libhdf5 takes
ten times as long to follow a million of those as the kernel here, which leaves it anything unusual.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import h5py
import numpy as np

from spcli.formats.file_arrays import RawArray
from spcli.formats.hdf5.heaps import ALIGNMENT, HEAP, OBJECT
from spcli.formats.hdf5.nodes import Dataset
from spcli.formats.seekable import Seekable
from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.intrinsics import U64, load_word
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.rows import running_total

REFERENCE = np.dtype([("length", "<u4"), ("heap", "<i8"), ("number", "<u4")])
HEAP_SIGNATURE = U64(int.from_bytes(b"GCOL\x01", "little"))
HEAP_HEADER, OBJECT_HEADER = HEAP.size, OBJECT.size
MANY = 1 << 14  # strings
AT_ONCE = 1 << 15
MOST_STEPS = 64 * AT_ONCE  # through heaps, after which the kernel gives up
LAST_NUMBER = 0xFFFF  # of an object in a heap


class Strings(NamedTuple):
    offsets: Array
    content: Array


class _References(Dataset):
    def __init__(self, dataset: Any, content: Seekable) -> None:
        self.check_is_inside(dataset)
        self.dataset, self.content, self.shape = dataset, content, dataset.shape
        self.dtype = REFERENCE

    def is_plain(self) -> bool:
        return bool(self.dataset.file.id.get_create_plist().get_sizes() == (8, 8))

    @cached_property
    def _unpacked(self) -> Array | None:
        return self.inflated()

    def raw(self, first: int, last: int) -> Array | None:
        if not (start := self.dataset.id.get_offset()):
            return None if self._unpacked is None else self._unpacked[first:last]
        if not self.is_plain() or start + self.nbytes > self.content.size:
            return None
        return RawArray(self.content, start, self.cells, REFERENCE).part(first, last)


@kernel
def _length_at(file: Array, header: int) -> Scalar:
    """Of a heap, or of an object in it."""
    return np.int64(load_word(file, header + 8))


@kernel
def copy_strings(
    _: int, count: int, size: int, file: Array, heaps: Array, numbers: Array,
    offsets: Array, out: Array, places: Array, copied: Array,
) -> None:  # fmt: skip
    """It stops at the first string that is not where its reference says.

    `places` has the position of each object of the latest heap, by number.
    """
    heap, end, steps = -1, 0, 0
    for n in range(count):
        length = offsets[n + 1] - offsets[n]
        if length and heaps[n] != heap:
            heap = heaps[n]
            if heap < 0 or heap > size - HEAP_HEADER or load_word(file, heap) != HEAP_SIGNATURE:
                return
            at, end = heap + HEAP_HEADER, heap + min(_length_at(file, heap), size - heap)
            while at + OBJECT_HEADER <= end and 0 <= _length_at(file, at) <= end - at:
                places[load_word(file, at) & U64(LAST_NUMBER)] = at
                at += OBJECT_HEADER + (_length_at(file, at) + ALIGNMENT - 1 & -ALIGNMENT)
                steps += 1
        if length:
            at = places[numbers[n] & LAST_NUMBER]
            is_inside = heap < at <= end - OBJECT_HEADER - length and numbers[n] > 0
            if not is_inside or _length_at(file, at) < length or steps > MOST_STEPS:
                return
            for k in range(length):
                out[offsets[n] + k] = file[at + OBJECT_HEADER + k]
        copied[0] = n + 1


def _from_heaps(dataset: _References, first: int, last: int) -> Strings | None:
    if dataset.cells < MANY or (references := dataset.raw(first, last)) is None:
        return None
    offsets, content = running_total(references["length"]), dataset.content
    if offsets[-1] > content.size:
        return None
    file = np.frombuffer(content.view(0, content.size), np.uint8)
    heaps = references["heap"] + dataset.dataset.file.userblock_size
    out, copied = cpu.empty(int(offsets[-1]), np.uint8), np.zeros(1, np.int64)
    places = np.zeros(LAST_NUMBER + 1, np.int64)
    arrays = file, heaps, references["number"].copy(), offsets, out, places, copied
    cpu.launch(copy_strings, heaps.size, file.size, *arrays, step=heaps.size)
    return Strings(offsets, out) if copied[0] == heaps.size else None


def read_strings(dataset: Any, content: Seekable) -> Iterator[Strings]:
    """In parts of AT_ONCE."""
    if not (kind := h5py.check_string_dtype(dataset.dtype)) or dataset.ndim != 1:
        raise Refusal(f"{dataset.name} is not a list of strings")
    array = (Dataset if kind.length else _References)(dataset, content)
    array.check_written()
    for first in range(0, array.cells, AT_ONCE):
        last = min(first + AT_ONCE, array.cells)
        if isinstance(array, _References):
            yield _from_heaps(array, first, last) or of_objects(array.part(first, last))
        else:
            yield of_fixed_length(array.part(first, last))


def of_fixed_length(strings: Array) -> Strings:
    strings = np.ascontiguousarray(strings)
    lengths = np.strings.str_len(strings)
    cells = strings.view(np.uint8).reshape(strings.size, strings.itemsize)
    return Strings(running_total(lengths), cells[np.arange(strings.itemsize) < lengths[:, None]])


def of_objects(strings: Array) -> Strings:
    lengths = np.fromiter(map(len, strings), np.int64, strings.size)
    return Strings(running_total(lengths), np.frombuffer(b"".join(strings), np.uint8))


@kernel
def find_other_than_numbers(
    begin: int, end: int, first: int, offsets: Array, content: Array, found: Array
) -> None:
    for n in range(begin, end):
        rest, at = first + n, offsets[n + 1] - 1
        while at > offsets[n] and rest >= 10 and content[at] == 48 + rest % 10:
            rest, at = rest // 10, at - 1
        if at != offsets[n] or rest >= 10 or content[at] != 48 + rest:
            found[0] = 1
            return


def are_row_numbers(dataset: Any, content: Seekable) -> bool:
    """Whether its strings are "0", "1" and so on, which AnnData has where nothing is named."""
    found = np.zeros(1, np.int64)
    for number, strings in enumerate(read_strings(dataset, content)):
        count, first = strings.offsets.size - 1, number * AT_ONCE
        if dataset.size < MANY:  # not worth loading a kernel
            find_other_than_numbers(0, count, first, *strings, found)
        else:
            cpu.launch(find_other_than_numbers, count, first, *strings, found, step=count)
        if found[0]:
            return False
    return True


def create_strings(group: Any, name: str, count: int, compress: bool) -> Any:
    filters = {"compression": "gzip"} if compress and count else {}
    return group.create_dataset(name, (count,), h5py.string_dtype(), **filters)
