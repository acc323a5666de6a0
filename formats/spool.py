"""Nameless temporary files, which vanish however the process ends."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import DiskFull, show_bytes
from spcli.kernels.limits import limits

CHUNK = 1 << 20
FREE_SHARE = 4  # queues share the free memory divided by this, if the scratch space is larger


def open_spool() -> BinaryIO:
    import tempfile

    return tempfile.TemporaryFile(dir=limits().spill_folder)


def require_disk(size: int, what: str, folder: str | None = None) -> None:
    """Refuse before writing more than there is room for, by default among the temporary files."""
    import shutil
    import tempfile

    folder = folder or limits().spill_folder or tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        sizes = f"{show_bytes(size)} of disk, but {show_bytes(free)} is free"
        raise DiskFull(f"{what} needs at least {sizes} in {folder}")


def replay(file: BinaryIO) -> Iterator[bytes]:
    """A file's content from its start. The file is then closed."""
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(CHUNK), b"")


class Queue:
    """Chunks that wait to be read once: in memory, or on disk from when they outgrow their room."""

    def __init__(self, share: int) -> None:
        """Its room is the scratch space divided by `share`. The latest chunk is not counted."""
        self._room = min(limits().scratch, cpu.free_memory() // FREE_SHARE) // share
        self._held: list[Any] = []
        self._spool: BinaryIO | None = None

    def append(self, chunk: Any) -> None:
        if self._room < 0:
            self._spool = self._spool or open_spool()
            self._spool.writelines(self._held)
            self._held.clear()
        self._held.append(chunk)
        self._room -= len(chunk)

    def __iter__(self) -> Iterator[Any]:
        if self._spool:
            yield from replay(self._spool)
        yield from self._held
