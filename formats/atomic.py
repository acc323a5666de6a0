"""Replacing a file all at once, or not at all."""

import contextlib
import ctypes
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE
_fallocate = getattr(ctypes.CDLL(None), "fallocate64", None)  # Linux only, and never emulated
_drafts: set[str] = set()


class _Draft(io.FileIO):
    failure: OSError | None = None  # kept, since h5py may swallow or disguise it

    def write(self, chunk: Any) -> int:
        """Blocks are reserved first. ext4 otherwise stalls the rename until it has placed them."""
        if _fallocate:
            span = self.tell(), memoryview(chunk).nbytes
            _fallocate(self.fileno(), KEEP_SIZE, *map(ctypes.c_int64, span))
        try:
            return super().write(chunk)
        except OSError as error:
            self.failure = self.failure or error
            raise


def _raise_failure(file: Any) -> None:
    if file.raw.failure:
        raise file.raw.failure


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder that goes even if the process is told to stop."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="spcli-", ignore_cleanup_errors=True) as folder:
        _drafts.add(folder)
        yield folder
    _drafts.discard(folder)


def remove_drafts() -> None:
    """For a process that is told to stop."""
    for draft in list(_drafts):
        if os.path.isdir(draft):
            import shutil

            shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(draft)


@contextlib.contextmanager
def draft_beside(target: str) -> Iterator[BinaryIO]:
    """A new file in the target's folder. It is removed afterwards, unless it was renamed."""
    draft = os.path.join(os.path.dirname(target), f".spcli-{os.urandom(6).hex()}.tmp")
    # A private file's content must not be readable while it is written, either.
    mode = 0o600 if os.path.exists(target) else 0o666
    _drafts.add(draft)
    try:
        raw = _Draft(draft, "x+", opener=lambda path, flags: os.open(path, flags, mode))
        with io.BufferedRandom(raw) as file:
            try:
                yield file
            finally:
                _raise_failure(file)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        _drafts.discard(draft)


@contextlib.contextmanager
def replacing(target: str, durable: bool) -> Iterator[BinaryIO]:
    """A file that takes the target's place, owner and permissions once it is written.

    If `durable`, it is on the disk by then, so that not even a power cut loses both.
    """
    with draft_beside(target) as file:
        yield file
        _raise_failure(file)
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(target)
            for owner in (-1, old.st_uid):  # only root may give a file away
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), owner, old.st_gid)
            with contextlib.suppress(OSError):  # some file systems have no permissions
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        if durable:
            file.flush()
            os.fsync(file.fileno())
        file.close()  # a full disk may show only now
        os.replace(file.name, target)
