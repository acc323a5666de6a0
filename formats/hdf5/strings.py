"""Datasets of strings, as one array of bytes and the offsets into it.

A string of variable length lies in a heap, and its dataset holds a reference to it. libhdf5 takes
ten times as long to follow a million of those as the kernel here, which leaves it anything unusual.
"""

from typing import Any, NamedTuple

import h5py
import numpy as np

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
STEPS_PER_STRING = 64  # through heaps, on average, after which the kernel gives up
AT_ONCE = 1 << 15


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

    def raw(self) -> Array | None:
        if not (start := self.dataset.id.get_offset()):
            return self.inflated()
        is_whole = self.is_plain() and start + self.nbytes <= self.content.size
        return self.content.read_at(start, self.nbytes).view(REFERENCE) if is_whole else None


@kernel
def _length_at(file: Array, header: int) -> Scalar:
    """Of a heap, or of an object in it."""
    return np.int64(load_word(file, header + 8))


@kernel
def copy_strings(
    _: int, count: int, size: int, file: Array, heaps: Array, numbers: Array,
    offsets: Array, out: Array, copied: Array,
) -> None:  # fmt: skip
    """It stops at the first string that is not where its reference says."""
    heap, at, end, steps = -1, 0, 0, 0
    for n in range(count):
        length = offsets[n + 1] - offsets[n]
        if length and heaps[n] != heap:
            heap = heaps[n]
            if heap < 0 or heap > size - HEAP_HEADER or load_word(file, heap) != HEAP_SIGNATURE:
                return
            at = heap + HEAP_HEADER
            end = heap + min(_length_at(file, heap), size - heap)
        is_found = length == 0
        while not is_found:
            steps += 1
            if at + OBJECT_HEADER > end or steps > STEPS_PER_STRING * count:
                return
            start, held = at + OBJECT_HEADER, _length_at(file, at)
            if held < 0 or held > end - start:
                return
            is_found = load_word(file, at) & U64(0xFFFF) == U64(numbers[n]) and held >= length
            for k in range(length if is_found else 0):
                out[offsets[n] + k] = file[start + k]
            at = start + (held + ALIGNMENT - 1 & -ALIGNMENT)
        copied[0] = n + 1


def _from_heaps(dataset: _References) -> Strings | None:
    if dataset.cells < MANY or (references := dataset.raw()) is None:
        return None
    offsets, content = running_total(references["length"]), dataset.content
    if offsets[-1] > content.size:
        return None
    file = np.frombuffer(content.view(0, content.size), np.uint8)
    heaps = references["heap"] + dataset.dataset.file.userblock_size
    out, copied = cpu.empty(int(offsets[-1]), np.uint8), np.zeros(1, np.int64)
    arrays = file, heaps, references["number"].copy(), offsets, out, copied
    cpu.launch(copy_strings, heaps.size, file.size, *arrays, step=heaps.size)
    return Strings(offsets, out) if copied[0] == heaps.size else None


def read_strings(dataset: Any, content: Seekable) -> Strings:
    if not (kind := h5py.check_string_dtype(dataset.dtype)) or dataset.ndim != 1:
        raise Refusal(f"{dataset.name} is not a list of strings")
    if kind.length:
        return of_fixed_length(Dataset(dataset, content).read())
    references = _References(dataset, content)
    references.check_filters()
    references.check_written()
    return _from_heaps(references) or of_objects(dataset[()])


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
    begin: int, end: int, offsets: Array, content: Array, found: Array
) -> None:
    for n in range(begin, end):
        rest, at = n, offsets[n + 1] - 1
        while at > offsets[n] and rest >= 10 and content[at] == 48 + rest % 10:
            rest, at = rest // 10, at - 1
        if at != offsets[n] or rest >= 10 or content[at] != 48 + rest:
            found[0] = 1
            return


def are_row_numbers(strings: Strings) -> bool:
    """Whether they are "0", "1" and so on, which AnnData has where nothing is named."""
    count, found = strings.offsets.size - 1, np.zeros(1, np.int64)
    if count < MANY:  # not worth loading a kernel
        find_other_than_numbers(0, count, *strings, found)
    else:
        cpu.launch(find_other_than_numbers, count, *strings, found)
    return not found[0]


def create_strings(group: Any, name: str, count: int, compress: bool) -> Any:
    filters = {"compression": "gzip"} if compress and count else {}
    return group.create_dataset(name, (count,), h5py.string_dtype(), **filters)
