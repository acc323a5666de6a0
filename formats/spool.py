"""Nameless temporary files, which vanish however the process ends."""

from collections.abc import Iterator
from typing import BinaryIO

from spcli.kernels.errors import Explained, show_bytes
from spcli.kernels.limits import limits

CHUNK = 1 << 20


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
        raise Explained(f"{what} needs at least {sizes} in {folder}")


def replay(file: BinaryIO) -> Iterator[bytes]:
    """A file's content from its start. The file is then closed."""
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(CHUNK), b"")
