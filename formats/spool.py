"""Nameless temporary files, which vanish however the process ends."""

from collections.abc import Iterator
from typing import BinaryIO

from spcli.kernels.errors import Explained, show_bytes

CHUNK = 1 << 22


class Spool:
    folder: str | None = None  # the output's, where it has one: it has room for data of that size

    @classmethod
    def open(cls) -> BinaryIO:
        import tempfile

        return tempfile.TemporaryFile(dir=cls.folder)

    @classmethod
    def require(cls, size: int, what: str) -> None:
        """Refuse before writing more than the disk has room for."""
        import shutil
        import tempfile

        folder = cls.folder or tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            sizes = f"{show_bytes(size)} of disk, but {show_bytes(free)} is free"
            raise Explained(f"{what} needs at least {sizes} in {folder}")


def replay(file: BinaryIO) -> Iterator[bytes]:
    """A file's content from its start. The file is then closed."""
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(CHUNK), b"")
