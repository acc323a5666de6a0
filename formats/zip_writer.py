"""Writing zip archives of .npy members, in the plainest form that the sizes allow.

Readers that go from front to back, such as cnpy and Java's ZipInputStream, need a member's sizes
in front of its data, and some know nothing of zip64. Python's zipfile cannot promise either for
data of unknown size.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spcli.formats.compressors import Tally, deflated
from spcli.formats.gaps import Filling, Gap

ALIGNMENT = 64
ZIP64_FROM = 0xFFFFFFFF  # the least size or offset that needs zip64
IN_ZIP64 = 0xFFFFFFFF  # stands in a field whose value is in the zip64 record
STORED, DEFLATED = 0, 8
PLAIN_VERSION, ZIP64_VERSION = 20, 45
MADE_ON_UNIX, PERMISSIONS = 3 << 8, 0o100644 << 16
FIRST_DATE = 1 << 5 | 1  # 1980-01-01, so that equal tensors give equal files
ZIP64_ID, PADDING_ID = 1, 0xD935  # the second as Android's zipalign uses it

# Version needed, flags, method, time, date, checksum, packed size, size, name and extra lengths.
DESCRIPTION = struct.Struct("<5H3I2H")
FIELD_HEADER = struct.Struct("<HH")  # of an extra field: its kind and length
LOCAL_SIGNATURE = b"PK\3\4"
LEAST_EXTRA = 2 * FIELD_HEADER.size + 16  # room for the padding field and two zip64 sizes


def _field(kind: int, content: bytes) -> bytes:
    return FIELD_HEADER.pack(kind, len(content)) + content


def _zip64_field(numbers: list[int]) -> bytes:
    return _field(ZIP64_ID, struct.pack(f"<{len(numbers)}Q", *numbers)) if numbers else b""


def _narrow(number: int) -> int:
    return number if number < ZIP64_FROM else IN_ZIP64


class _Entry(NamedTuple):
    name: bytes
    method: int
    offset: int
    checksum: int
    size: int
    packed_size: int

    def zip64_sizes(self) -> list[int]:
        sizes = [self.size, self.packed_size]
        return sizes if max(sizes) >= ZIP64_FROM else []

    def description(self, extra_length: int) -> bytes:
        """The part that the local header and the directory share."""
        is_large = bool(self.zip64_sizes())
        version = ZIP64_VERSION if is_large or self.offset >= ZIP64_FROM else PLAIN_VERSION
        sizes = (IN_ZIP64, IN_ZIP64) if is_large else (self.packed_size, self.size)
        return DESCRIPTION.pack(
            version, 0, self.method, 0, FIRST_DATE, self.checksum, *sizes, len(self.name),
            extra_length,
        )  # fmt: skip

    def local_header(self, extra_length: int) -> bytes:
        extra = _zip64_field(self.zip64_sizes())
        extra += _field(PADDING_ID, bytes(extra_length - len(extra) - FIELD_HEADER.size))
        return LOCAL_SIGNATURE + self.description(extra_length) + self.name + extra

    def directory_record(self) -> bytes:
        far_offset = [self.offset] if self.offset >= ZIP64_FROM else []
        extra = _zip64_field(self.zip64_sizes() + far_offset)
        opening = struct.pack("<4sH", b"PK\1\2", MADE_ON_UNIX | ZIP64_VERSION)
        place = struct.pack("<6xII", PERMISSIONS, _narrow(self.offset))
        return opening + self.description(len(extra)) + place + self.name + extra


def _directory(entries: list[_Entry], offset: int) -> Iterator[bytes]:
    records = b"".join(entry.directory_record() for entry in entries)
    yield records
    totals = len(entries), len(entries), len(records)  # on this disk, on all disks, bytes
    if offset >= ZIP64_FROM:
        rest = struct.pack("<HH8x4Q", ZIP64_VERSION, ZIP64_VERSION, *totals, offset)
        yield struct.pack("<4sQ", b"PK\6\6", len(rest)) + rest
        yield struct.pack("<4s4xQI", b"PK\6\7", offset + len(records), 1)
    yield struct.pack("<4s4xHHII2x", b"PK\5\6", *totals, _narrow(offset))


def zipped(members: Iterable[tuple[str, Iterable[Any]]], compress: bool) -> Iterator[Any]:
    """The chunks and gaps of an archive whose members are aligned, so that they can be mapped."""
    entries, offset = [], 0
    for stem, chunks in members:
        name = f"{stem}.npy".encode("ascii")
        fixed_length = len(LOCAL_SIGNATURE) + DESCRIPTION.size + len(name)
        extra_length = LEAST_EXTRA + -(offset + fixed_length + LEAST_EXTRA) % ALIGNMENT
        yield Gap(fixed_length + extra_length)
        plain, packed_size = Tally(), 0
        for chunk in deflated(plain.count(chunks)) if compress else plain.count(chunks):
            packed_size += len(chunk)
            yield chunk
        method = DEFLATED if compress else STORED
        entry = _Entry(name, method, offset, plain.checksum, plain.size, packed_size)
        yield Filling(entry.local_header(extra_length))
        entries.append(entry)
        offset += fixed_length + extra_length + packed_size
    yield from _directory(entries, offset)
