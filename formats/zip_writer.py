"""Writing zip archives of .npy members."""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from spcli.formats.archive import CHUNK, LOCAL_HEADER, zipfile

ZIP64_FIELD = 20  # bytes that zipfile appends to the extra field
PADDING_FIELD = struct.Struct("<HH")
PADDING_ID = 0xD935  # as Android's zipalign uses it
ALIGNMENT = 64


class _Chunks(io.RawIOBase):
    """Collects what zipfile writes. It cannot seek, so the same bytes suit files and pipes."""

    def __init__(self) -> None:
        self.pending: list[Any] = []
        self.position = 0

    def write(self, chunk: Any) -> int:
        self.pending.append(chunk)
        self.position += len(chunk)
        return len(chunk)

    def take(self) -> list[Any]:
        taken, self.pending = self.pending, []
        return taken


def zipped(members: Iterable[tuple[str, Iterable[Any]]], compress: bool) -> Iterator[Any]:
    """The chunks of an archive whose plain members are aligned, so that they can be mapped."""
    out = _Chunks()
    with zipfile.ZipFile(out, "w") as archive:
        for name, chunks in members:
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            fixed = LOCAL_HEADER.size + len(entry.filename) + PADDING_FIELD.size + ZIP64_FIELD
            padding = -(out.position + fixed) % ALIGNMENT
            entry.extra = PADDING_FIELD.pack(PADDING_ID, padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=True) as member:
                for chunk in chunks:
                    for at in range(0, len(chunk), CHUNK):
                        member.write(chunk[at : at + CHUNK])
                        yield from out.take()
    yield from out.take()
