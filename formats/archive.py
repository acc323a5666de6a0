"""Reading zip archives: the arrays of an .npz, or files of any format."""

import importlib.util
import struct
from typing import TYPE_CHECKING, Any

import numpy as np
from isal import isal_zlib

from spcli.formats import bundle
from spcli.formats.bundle import is_litter, is_named_as_tensor
from spcli.formats.npy import Content, NpyArray
from spcli.formats.seekable import Seekable
from spcli.formats.source import Source, suffix_of
from spcli.formats.stored import Contents
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal

if TYPE_CHECKING:
    import zipfile
else:
    # ISA-L has zlib's interface and several times its speed, but zipfile cannot be told to use it.
    # So it goes into a private copy of the module, which leaves other users of zipfile alone.
    _spec = importlib.util.find_spec("zipfile")
    _spec.loader.exec_module(zipfile := importlib.util.module_from_spec(_spec))
    vars(zipfile).update(zlib=isal_zlib, crc32=isal_zlib.crc32)

CHUNK = 1 << 20
INFLATED_AT_ONCE = 1 << 18  # zipfile copies it twice, which is cheap while it is in cache
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
BEST_DEFLATE_RATIO = 1032


class _Plain(Content):
    """A stored member, which is mapped, not copied."""

    def __init__(self, file: Seekable, entry: zipfile.ZipInfo) -> None:
        if not 0 <= entry.header_offset < file.size:
            raise Refusal(f"{entry.filename} is damaged: it starts outside the file")
        lengths = LOCAL_HEADER.unpack(file.read_at(entry.header_offset, LOCAL_HEADER.size).data)
        start = entry.header_offset + LOCAL_HEADER.size + sum(lengths)
        if start + entry.file_size > file.size:
            raise Refusal(f"{entry.filename} is cut off")
        super().__init__(file, start, entry.file_size)
        self.entry = entry

    def check(self, checksum: int) -> None:
        if checksum != self.entry.CRC:
            raise Refusal(f"{self.entry.filename} is damaged: its checksum is wrong")

    def whole(self) -> Any:
        self.check(isal_zlib.crc32(content := super().whole()))
        return content

    def verify(self) -> None:
        checksum = 0
        for offset in range(0, self.size, CHUNK):
            checksum = isal_zlib.crc32(self.read_at(offset, CHUNK), checksum)
        self.check(checksum)


class _Packed(Content):
    """A compressed member. zipfile checks its checksum on reaching its end."""

    seeks = False

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self.archive, self.entry, self.size = archive, entry, entry.file_size
        self.inflater = archive.open(entry)

    def read_at(self, offset: int, count: int) -> Any:
        while offset - self.inflater.tell() > CHUNK and self.inflater.read(CHUNK):
            pass  # zipfile would skip in far larger steps
        self.inflater.seek(offset)
        inflated, at = cpu.empty(min(count, self.size - offset), np.uint8), 0
        while chunk := self.inflater.read(min(INFLATED_AT_ONCE, inflated.size - at)):
            inflated[at : (at := at + len(chunk))] = np.frombuffer(chunk, np.uint8)
        if at != inflated.size:
            raise Refusal(f"{self.entry.filename} is cut off")
        return inflated

    def whole(self) -> Any:
        return self.read_at(0, self.size)

    def reopened(self) -> Content:
        return _Packed(self.archive, self.entry)


def _open(source: Source) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(source.seekable.file)
    except zipfile.BadZipFile as error:
        raise Refusal("its zip directory is missing or damaged: is it cut off?") from error


def _files(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    entries = {entry.filename: entry for entry in archive.infolist()}
    return {x: entry for x, entry in entries.items() if not (x.endswith("/") or is_litter(x))}


def is_npz(source: Source) -> bool:
    """Whether its tensors are all in .npy files. Beside those, an .npz may hold anything."""
    paths = _files(_open(source))
    others = [path for path in paths if not path.endswith(".npy")]
    if len(others) == len(paths):
        return not paths
    return suffix_of(source.name) == "npz" or not any(map(is_named_as_tensor, others))


def contents(source: Source) -> Contents:
    """Of an archive that is no .npz."""
    from spcli.formats import foreign

    files = _files(archive := _open(source))
    if not any(map(is_named_as_tensor, files)):
        foreign.check_zip(files)
    return bundle.contents(source, files, lambda entry: (archive.open(entry), entry.file_size))


class Archive:
    """The arrays of an .npz, by name."""

    def __init__(self, source: Source) -> None:
        self.file, self.zip = source.seekable, _open(source)
        self.entries = {
            path.removesuffix(".npy"): entry
            for path, entry in _files(self.zip).items()
            if path.endswith(".npy")
        }

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def __getitem__(self, name: str) -> NpyArray:
        if (entry := self.entries.get(name)) is None:
            raise Refusal(f"it lacks the array '{name}'")
        if entry.compress_type == zipfile.ZIP_DEFLATED and (
            entry.file_size > BEST_DEFLATE_RATIO * (min(entry.compress_size, self.file.size) + 1)
        ):
            raise Refusal(f"the array '{name}' declares more bytes than the file can hold")
        if entry.compress_type == zipfile.ZIP_STORED:
            return NpyArray(_Plain(self.file, entry))
        return NpyArray(_Packed(self.zip, entry))
