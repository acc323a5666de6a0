"""Replacing a file all at once, or not at all."""

import contextlib
import ctypes
import io
import os
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

from spcli.formats import permissions

OPEN_FILES = "/proc/self/fd"
FLUSH_STEP = 1 << 23  # bytes
START_WRITING = 2  # SYNC_FILE_RANGE_WRITE
_libc = ctypes.CDLL(None)

_temporary_paths: set[str] = set()
_naming = threading.RLock()  # held while a temporary path comes into being


def remove_temporary_paths() -> None:
    """For a process that is about to die. Its other threads can make no more of them."""
    _naming.acquire()
    for path in list(_temporary_paths):
        _remove(path)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)
    _temporary_paths.discard(path)


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder that goes even if the process is told to stop."""
    import tempfile

    with _naming:
        _temporary_paths.add(folder := tempfile.mkdtemp(prefix="spcli-"))
    try:
        yield folder
    finally:
        _remove(folder)


def _open_nameless(folder: str, mode: int) -> int | None:
    """A file that vanishes however the process ends. None where it could not be named later."""
    if os.path.isdir(OPEN_FILES):
        with contextlib.suppress(OSError):  # NFS and FAT have no such files
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    return None


class _Draft(io.FileIO):
    """The target's successor, in the target's folder.

    Its blocks are not reserved ahead. That would be a little faster, but ext4 would no longer flush
    a new file that the user then moves over an old one.
    """

    def __init__(self, target: str) -> None:
        folder = os.path.dirname(target)
        self.target, self.replaces = target, os.path.exists(target)
        self.path = os.path.join(folder, f".spcli-{os.urandom(6).hex()}.tmp")
        self.failure: OSError | None = None  # kept, since h5py may swallow or disguise it
        self.unflushed = 0
        # A private file's content must not be readable while it is written, either.
        mode = 0o600 if self.replaces else 0o666
        descriptor = _open_nameless(folder, mode)
        self.is_nameless = descriptor is not None
        if descriptor is None:
            with _naming:
                descriptor = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
                _temporary_paths.add(self.path)
        super().__init__(descriptor, "r+")

    def write(self, chunk: Any) -> int:
        """Write at most one step. The buffered file above this one comes back with the rest."""
        step = memoryview(chunk).cast("B")[:FLUSH_STEP]
        try:
            written = super().write(step)
        except OSError as error:
            self.failure = self.failure or error
            raise
        self.unflushed += written
        if self.replaces and self.unflushed >= FLUSH_STEP:
            # The disk works while we go on, which leaves little for the sync at the end.
            whole_file = ctypes.c_int64(0), ctypes.c_int64(0)
            _libc.sync_file_range(self.fileno(), *whole_file, START_WRITING)
            self.unflushed = 0
        return written

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def _link(self, path: str) -> None:
        # Only when it is given a descriptor does Python call linkat, which follows the link.
        os.link(f"{OPEN_FILES}/{self.fileno()}", path, src_dir_fd=self.fileno())

    def publish(self) -> None:
        """Take the target's name. If that is in use, first get the content onto the disk."""
        self.raise_failure()
        if self.is_nameless:
            with contextlib.suppress(FileExistsError):
                return self._link(self.target)
        with contextlib.suppress(FileNotFoundError):
            permissions.inherit(self.fileno(), self.target)
            os.fsync(self.fileno())
        if self.is_nameless:  # a link cannot replace a file, so it goes by a second name
            with _naming:
                self._link(self.path)
                _temporary_paths.add(self.path)
        self.close()  # on NFS, a full disk may show only now
        os.replace(self.path, self.target)


def check_creatable(target: str) -> None:
    with _Draft(target) as draft:
        _remove(draft.path)


def check_written(file: BinaryIO) -> None:
    """Of a file from `replacing`: raise now what would keep it from taking its name."""
    file.flush()
    file.raw.raise_failure()  # type: ignore[attr-defined]


@contextlib.contextmanager
def replacing(target: str) -> Iterator[BinaryIO]:
    """A file that takes the target's place once it is written. A crash leaves one or the other."""
    draft = _Draft(target)
    try:
        with io.BufferedRandom(draft) as file:
            yield file
            file.flush()
            draft.publish()
    finally:
        _remove(draft.path)
        draft.raise_failure()
