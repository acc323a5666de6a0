"""Commands that rewrite the same file take turns."""

import contextlib
import fcntl
import os
import random
import struct
import time
import zlib
from collections.abc import Iterator

LOCK = struct.Struct("hhqqi0q")  # struct flock: kind, whence, start, length, process
LONGEST_PAUSE = 0.05  # seconds


def _lock_call(folder: int, command: int, kind: int, byte: int) -> int:
    answer = fcntl.fcntl(folder, command, LOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
    return int(LOCK.unpack(answer)[0])


def _claim(folder: int, byte: int) -> bool:
    """A folder allows only shared locks. So take one, and keep it if nobody else has one too."""
    _lock_call(folder, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)
    if _lock_call(folder, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) == fcntl.F_UNLCK:
        return True
    _lock_call(folder, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)
    return False


@contextlib.contextmanager
def turn_at(path: str) -> Iterator[None]:
    """Wait until no other process has its turn at this path.

    The lock is on a byte of the folder that stands for the name: the file may not exist yet, and a
    lock file could be left behind. It is a record lock, which a user's `flock` does not block.
    """
    parent, name = os.path.split(path)
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # some file systems have no locks
            folder = os.open(parent, os.O_RDONLY)
            held.callback(os.close, folder)
            while not _claim(folder, zlib.crc32(os.fsencode(name))):
                time.sleep(random.uniform(0, LONGEST_PAUSE))
        yield
