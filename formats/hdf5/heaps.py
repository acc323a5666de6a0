"""Opening an HDF5 file so that a damaged global heap is refused.

Variable-length strings, such as most attributes, live in these heaps. libhdf5 walks one without
checking that it advances, and loops for ever on a single wrong byte.
"""

import io
import struct
from typing import Any

import h5py

from spcli.kernels.errors import Refusal

HEAP = struct.Struct("<8sQ")  # signature and version, size
OBJECT = struct.Struct("<H6xQ")  # number, size; number 0 is the free space, header included
SIGNATURE = b"GCOL\x01"
ALIGNMENT = 8


def _check_heap(rest: memoryview) -> None:
    at, (_, size) = HEAP.size, HEAP.unpack_from(rest)
    while at + OBJECT.size <= size <= len(rest):
        number, length = OBJECT.unpack_from(rest, at)
        step = OBJECT.size + length + -length % ALIGNMENT if number else length
        if not 0 < step <= size - at:
            raise Refusal("it is damaged: a heap of strings is inconsistent")
        at += step


class _CheckedFile(io.RawIOBase):
    def __init__(self, buffer: memoryview) -> None:
        self.buffer, self.position = buffer, 0
        self.checks = False

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, len(self.buffer))[whence]
        return self.position

    def readinto(self, target: Any) -> int:
        rest = self.buffer[self.position :]
        if self.checks and rest[: len(SIGNATURE)] == SIGNATURE:
            _check_heap(rest)
        count = min(len(target), len(rest))
        memoryview(target).cast("B")[:count] = rest[:count]
        self.position += count
        return count


def open_checked(buffer: memoryview) -> Any:
    file = h5py.File(raw := _CheckedFile(buffer), "r")
    raw.checks = file.id.get_create_plist().get_sizes()[1] == 8  # as every common writer has it
    return file
