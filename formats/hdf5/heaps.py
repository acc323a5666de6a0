"""Opening an HDF5 file so that a damaged heap is refused.

Strings live in global heaps, and the names in a group in a local one. libhdf5 walks both without
checking that it advances, and loops for ever on a single wrong byte.
"""

import io
import struct
from typing import Any

import h5py

from spcli.formats.seekable import Seekable
from spcli.formats.source import Source
from spcli.kernels.errors import Refusal
from spcli.kernels.limits import limits

HEAP = struct.Struct("<8sQ")  # signature and version, size
OBJECT = struct.Struct("<H6xQ")  # number, size; number 0 is the free space, header included
LOCAL_HEAP = struct.Struct("<8x3Q")  # size, first free block, address
FREE_BLOCK = struct.Struct("<Q8x")  # the next one
NO_BLOCK = 1
DAMAGED = "it is damaged: a heap of strings is inconsistent"
ALIGNMENT = 8
SMALLEST_CHUNK_CACHE, LARGEST_CHUNK_CACHE = 1 << 20, 1 << 23  # bytes, for each dataset


def _check_heap(content: Seekable, start: int) -> None:
    at, (_, size) = HEAP.size, HEAP.unpack(content.read_at(start, HEAP.size).data)
    heap = content.view(start, size)
    while at + OBJECT.size <= size <= len(heap):
        number, length = OBJECT.unpack_from(heap, at)
        step = OBJECT.size + length + -length % ALIGNMENT if number else length
        if not 0 < step <= size - at:
            raise Refusal(DAMAGED)
        at += step


def _check_local_heap(content: Seekable, start: int, base: int) -> None:
    size, block, address = LOCAL_HEAP.unpack(content.read_at(start, LOCAL_HEAP.size).data)
    heap, seen = content.view(base + address, size), set()
    while block != NO_BLOCK and block + FREE_BLOCK.size <= len(heap):
        if block in seen:
            raise Refusal(DAMAGED)
        seen.add(block)
        (block,) = FREE_BLOCK.unpack_from(heap, block)


class _CheckedFile(io.RawIOBase):
    def __init__(self, content: Seekable) -> None:
        self.content, self.position = content, 0
        self.base: int | None = None  # from where addresses count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.content.size)[whence]
        return self.position

    def readinto(self, target: Any) -> int:
        target = memoryview(target).cast("B")
        count = self.content.read_into(self.position, target)
        if self.base is not None and bytes(target[:5]) == b"GCOL\x01":
            _check_heap(self.content, self.position)
        elif self.base is not None and bytes(target[:5]) == b"HEAP\0":
            _check_local_heap(self.content, self.position, self.base)
        self.position += count
        return count


def open_checked(source: Source) -> Any:
    cache = max(SMALLEST_CHUNK_CACHE, min(limits().scratch // 4, LARGEST_CHUNK_CACHE))
    file = h5py.File(raw := _CheckedFile(source.seekable), "r", rdcc_nbytes=cache)
    if file.id.get_create_plist().get_sizes() == (8, 8):  # as every common writer has it
        raw.base = file.userblock_size
    return file
