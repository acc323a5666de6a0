"""An input file or pipe, decompressed, for reading once in order or at random."""

import contextlib
import fcntl
import io
import os
import stat
from functools import cached_property
from typing import Any, BinaryIO

from spcli.formats import compression
from spcli.formats.seekable import Seekable
from spcli.kernels.errors import Refusal

HEAD = 1 << 16  # bytes from which the format is recognised
PIPE_BUFFER = 1 << 20
MOST_COMPRESSIONS = 8  # one around the other
FARTHEST_PEEK = 1 << 27  # into a pipe, whose bytes are held in memory meanwhile


def suffix_of(path: str) -> str:
    """The last suffix that is not a compression's, in lower case: `tns` for a.tns.gz."""
    _, *suffixes = os.path.basename(path).lower().split(".")
    return next((x for x in reversed(suffixes) if x not in compression.CODECS), "")


def widen_pipe(descriptor: int) -> None:
    """A larger buffer means fewer switches between the two processes."""
    with contextlib.suppress(OSError, AttributeError):  # no pipe, or not Linux
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BUFFER)


class _Replay(io.RawIOBase):
    """Bytes that were already taken from a stream, and then the rest of it."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self.head, self.rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.head.readinto(buffer) or int(self.rest.readinto(buffer))


class Source:
    def __init__(self, file: BinaryIO, name: str, size: int = 0, depth: int = 0) -> None:
        """`size` is given for a seekable file at its start. `depth` counts the archives around."""
        self.name, self.size, self.depth = name, size, depth
        self._file, self._taken = file, file.read(HEAD)
        layers: list[str] = []
        while kind := compression.recognise(self._taken):
            if len(layers) == MOST_COMPRESSIONS:
                raise Refusal(f"it is compressed more than {MOST_COMPRESSIONS} times over")
            layers.append(kind)
            self._file = compression.codec(kind).open(self.stream(), "rb")
            self._taken, self.size = self._file.read(HEAD), 0
        self.head, self.compression = self._taken, ", ".join(layers)
        self._is_on_disk = bool(self.size) and not depth

    @classmethod
    def of_file(cls, file: BinaryIO, name: str) -> "Source":
        status = os.fstat(file.fileno())
        widen_pipe(file.fileno())
        whole = stat.S_ISREG(status.st_mode) and file.tell() == 0
        return cls(file, name, status.st_size if whole else 0)

    def peek(self, offset: int, count: int) -> bytes:
        """Bytes further on, before the content is read. There are none past the end, or too far."""
        if self._is_on_disk:
            return os.pread(self._file.fileno(), count, offset)
        if offset <= FARTHEST_PEEK and (missing := offset + count - len(self._taken)) > 0:
            self._taken += self._file.read(missing)
        return self._taken[offset : offset + count]

    def stream(self) -> BinaryIO:
        """The content from its start. Unless its size is known, this works only once."""
        if self.size:
            self._file.seek(0)
            return self._file
        return io.BufferedReader(_Replay(self._taken, self._file), HEAD)

    @cached_property
    def seekable(self) -> Seekable:
        """The content. All but a plain file on disk is copied for this."""
        if self._is_on_disk:
            return Seekable(self._file, self.size)
        stream = self.stream()
        return Seekable.copy_of(iter(lambda: stream.read(PIPE_BUFFER), b""))
