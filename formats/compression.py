"""gzip, bzip2, xz and Zstandard around a whole file."""

import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from spcli.kernels.cpu.device import cpu

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"

# Suffix -> first bytes, module, bytes per piece and the options for writing.
CODECS: dict[str, tuple[bytes, str, int, dict[str, int]]] = {
    "gz": (b"\x1f\x8b", "isal.igzip", 1 << 21, {"compresslevel": 2, "mtime": 0}),
    "bz2": (b"BZh", "bz2", 1 << 21, {}),
    "xz": (b"\xfd7zXZ\x00", "lzma", 1 << 23, {"preset": 1}),
    "zst": (b"\x28\xb5\x2f\xfd", ZSTD, 1 << 22, {}),
}


def recognise(head: bytes) -> str | None:
    return next((kind for kind, (magic, *_) in CODECS.items() if head.startswith(magic)), None)


def codec(kind: str) -> Any:
    return import_module(CODECS[kind][1])


def regroup(chunks: Iterable[Any], size: int) -> Iterator[bytearray]:
    """The same bytes in pieces of this size, and a last one that may be shorter or empty."""
    piece = bytearray()
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(piece) + len(rest) > size:
            room = size - len(piece)
            piece += rest[:room]
            yield piece
            piece, rest = bytearray(), rest[room:]
        piece += rest
    yield piece


def compressed(chunks: Iterable[Any], kind: str) -> Iterator[bytes]:
    """All four formats allow a sequence of complete streams, so pieces compress in parallel."""
    _, _, size, options = CODECS[kind]
    compress = codec(kind).compress
    return cpu.map(lambda piece: compress(piece, **options), regroup(chunks, size))
