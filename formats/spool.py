"""Nameless temporary files, which vanish however the process ends."""

from collections.abc import Iterator
from typing import BinaryIO

CHUNK = 1 << 22


class Spool:
    folder: str | None = None  # the output's, where it has one: it has room for data of that size

    @classmethod
    def open(cls) -> BinaryIO:
        import tempfile

        return tempfile.TemporaryFile(dir=cls.folder)


def replay(file: BinaryIO) -> Iterator[bytes]:
    """A file's content from its start. The file is then closed."""
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(CHUNK), b"")
