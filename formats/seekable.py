"""Bytes that can be read in any order: a file on disk, or a copy of a stream."""

import io
import mmap
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from spcli.formats.spool import open_spool
from spcli.kernels.cpu.device import cpu
from spcli.kernels.kernel import Array
from spcli.kernels.limits import limits

COPIES_IN_SCRATCH = 8  # a command may have several pipes, and archives inside them
LARGEST_COPY_IN_MEMORY = 1 << 26
WORTH_MAPPING = 1 << 16  # bytes


class Seekable:
    def __init__(self, file: Any, size: int) -> None:
        self.file, self.size = file, size

    @classmethod
    def copy_of(cls, chunks: Iterable[bytes]) -> "Seekable":
        """In memory, or if large in a temporary file."""
        room = min(limits().scratch, cpu.free_memory()) // COPIES_IN_SCRATCH
        room = min(room, LARGEST_COPY_IN_MEMORY)
        copy: Any = io.BytesIO()
        for chunk in chunks:
            if isinstance(copy, io.BytesIO) and copy.tell() > room:
                held, copy = copy, open_spool()
                copy.write(held.getbuffer())
                del held
            copy.write(chunk)
        copy.flush()
        return cls(copy, copy.tell())

    def _count_within(self, offset: int, count: int) -> int:
        return max(0, min(count, self.size - offset))

    def read_into(self, offset: int, target: memoryview) -> int:
        if not (target := target[: self._count_within(offset, len(target))]):
            return 0
        if isinstance(self.file, io.BytesIO):
            target[:] = self.file.getbuffer()[offset : offset + len(target)]
            return len(target)
        done = 0
        while count := os.preadv(self.file.fileno(), [target[done:]], offset + done):
            done += count
        return done

    def read_at(self, offset: int, count: int) -> Array:
        """A copy of so many bytes, or of as many as there are."""
        part = cpu.empty(self._count_within(offset, count), np.uint8)
        return part[: self.read_into(offset, part.data)]

    def view(self, offset: int, count: int) -> memoryview:
        """As `read_at`, with no copy. Each view has its own mapping, whose pages go with it."""
        if (count := self._count_within(offset, count)) < WORTH_MAPPING:
            return self.read_at(offset, count).data
        if isinstance(self.file, io.BytesIO):
            return self.file.getbuffer()[offset : offset + count]
        before = offset % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(
            self.file.fileno(), before + count, access=mmap.ACCESS_READ, offset=offset - before
        )
        return memoryview(pages)[before:]
