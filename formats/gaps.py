"""Output in which a header comes before the data that it describes, but is known only after it.

A format yields a `Gap`, the data, and then the `Filling` of that gap. Gaps do not nest.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from spcli.formats.spool import Queue


class Gap(NamedTuple):
    size: int


class Filling(NamedTuple):
    content: bytes


def _filling_first(chunks: Iterator[Any]) -> Iterator[Any]:
    """The next filling, and then the data before it."""
    waiting = Queue(share=2)
    while not isinstance(chunk := next(chunks), Filling):
        waiting.append(chunk)
    yield chunk.content
    yield from waiting


def in_order(chunks: Iterable[Any]) -> Iterator[Any]:
    """Plain bytes, for a pipe or a compressor."""
    rest = iter(chunks)
    for chunk in rest:
        if isinstance(chunk, Gap):
            yield from _filling_first(rest)
        else:
            yield chunk


def _can_go_back(file: BinaryIO) -> bool:
    """After a shell's `>>`, a seek succeeds but every write still goes to the end."""
    return file.seekable() and not fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND


def write_all(file: BinaryIO, chunks: Iterable[Any]) -> None:
    gap_start = 0
    for chunk in chunks if _can_go_back(file) else in_order(chunks):
        if isinstance(chunk, Gap):
            gap_start = file.tell()
            file.write(bytes(chunk.size))
        elif isinstance(chunk, Filling):
            end = file.tell()
            file.seek(gap_start)
            file.write(chunk.content)
            file.seek(end)
        else:
            file.write(chunk)
