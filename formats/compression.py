"""Recognising and opening gzip, bzip2, xz and Zstandard around a whole file."""

from importlib import import_module
from typing import Any

# pzstd starts with a frame that readers skip. Such a frame has one of 16 magic numbers.
ZSTD_SKIPPABLE = tuple(bytes([first, 0x2A, 0x4D, 0x18]) for first in range(0x50, 0x60))

# Suffix -> the bytes that a file may start with, and the module that reads it.
CODECS: dict[str, tuple[tuple[bytes, ...], str]] = {
    "gz": ((b"\x1f\x8b",), "isal.igzip"),
    "bz2": ((b"BZh",), "bz2"),
    "xz": ((b"\xfd7zXZ\x00",), "lzma"),
    "zst": ((b"\x28\xb5\x2f\xfd", *ZSTD_SKIPPABLE), "compression.zstd"),
}


def recognise(head: bytes) -> str | None:
    return next((kind for kind, (magic, _) in CODECS.items() if head.startswith(magic)), None)


def codec(kind: str) -> Any:
    return import_module(CODECS[kind][1])
