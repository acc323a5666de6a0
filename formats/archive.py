"""Zip archives of .npy members."""

import io
import struct
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from isal import isal_zlib

from spcli.formats.npy import NpyArray
from spcli.formats.source import Source
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal

# ISA-L has zlib's interface, and is several times as fast. zipfile offers no other way to use it.
vars(zipfile).update(zlib=isal_zlib, crc32=isal_zlib.crc32)

CHUNK = 1 << 22
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
ZIP64_FIELD = 20  # bytes that zipfile appends to the extra field
PADDING_FIELD = struct.Struct("<HH")
PADDING_ID = 0xD935  # as Android's zipalign uses it
ALIGNMENT = 64
BEST_DEFLATE_RATIO = 1032


class Archive:
    def __init__(self, source: Source) -> None:
        self.source, self.buffer = source, source.buffer
        try:
            self.zip = zipfile.ZipFile(source.file)
        except zipfile.BadZipFile as error:
            raise Refusal("its zip directory is missing or damaged: is it cut off?") from error
        self.entries = {
            entry.filename.removesuffix(".npy"): entry
            for entry in self.zip.infolist()
            if entry.filename.endswith(".npy")
        }

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def __getitem__(self, name: str) -> NpyArray:
        if (entry := self.entries.get(name)) is None:
            raise Refusal(f"it lacks the array '{name}'")
        if entry.compress_type == zipfile.ZIP_DEFLATED and (
            entry.file_size > BEST_DEFLATE_RATIO * (min(entry.compress_size, len(self.buffer)) + 1)
        ):
            raise Refusal(f"the array '{name}' declares more bytes than the file can hold")
        opener: Any = self.zip.open
        return NpyArray(lambda: opener(entry), entry.file_size, lambda: self._whole(entry))

    def _whole(self, entry: zipfile.ZipInfo) -> Any:
        if entry.compress_type == zipfile.ZIP_STORED:  # mapped, not copied
            lengths = LOCAL_HEADER.unpack_from(self.buffer, entry.header_offset)
            start = entry.header_offset + LOCAL_HEADER.size + sum(lengths)
            content = self.buffer[start : start + entry.file_size]
            if len(content) != entry.file_size or isal_zlib.crc32(content) != entry.CRC:
                raise Refusal(f"{entry.filename} is damaged: its checksum is wrong")
            return content
        inflated, at = cpu.empty(entry.file_size, np.uint8), 0
        with self.zip.open(entry) as member:
            while chunk := member.read(CHUNK):
                inflated[at : (at := at + len(chunk))] = np.frombuffer(chunk, np.uint8)
        if at != entry.file_size:
            raise Refusal(f"{entry.filename} is cut off")
        return inflated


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
