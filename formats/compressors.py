"""Compressing on all threads, into a single stream.

Each format also allows a sequence of whole streams, which would be simpler to write. But many
readers stop after the first without a word: R's gzcon, libbz2's bzread, and the one-call decoders.
So pieces are compressed apart, and then joined inside one header and trailer.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from isal import isal_zlib

from spcli.formats.buffers import affordable_threads, map_within_scratch
from spcli.formats.compression import codec

DEFLATE_PIECE = 1 << 21
DEFLATE_THREAD_BYTES = 12 << 20
DEFLATE_LEVEL = 2  # of ISA-L's 0 to 3
LAST_DEFLATE_BLOCK = b"\x03\x00"  # empty, and marked as final
GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # deflate; no name, time or system

BZIP2_PIECE = 719_000  # fits one block of 900 kB, even if the run-length step adds a quarter
BZIP2_THREAD_BYTES = 12 << 20
BZIP2_HEADER = b"BZh9"
BZIP2_END = 0x177245385090  # the trailer is this and a checksum
BZIP2_TRAILER_BITS = 48 + 32

XZ_PIECE = 3 << 20  # three times the dictionary, as xz cuts its own
XZ_THREAD_BYTES = 28 << 20
XZ_HEADER_BYTES = XZ_FOOTER_BYTES = 12

ZSTD_PIECE = 1 << 21
ZSTD_THREAD_BYTES = 12 << 20


def regroup(chunks: Iterable[Any], size: int) -> Iterator[bytearray]:
    """The same bytes in pieces of this size. The last may be shorter, and none is empty."""
    piece = bytearray()
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(piece) + len(rest) > size:
            room = size - len(piece)
            piece += rest[:room]
            yield piece
            piece, rest = bytearray(), rest[room:]
        piece += rest
    if piece:
        yield piece


class Tally:
    """The CRC-32 and the size of the chunks that have passed through `count`."""

    checksum = size = 0

    def count(self, chunks: Iterable[Any]) -> Iterator[Any]:
        for chunk in chunks:
            self.checksum = isal_zlib.crc32(chunk, self.checksum)
            self.size += len(chunk)
            yield chunk


def _deflate_piece(piece: bytearray) -> bytes:
    """The flush ends it on a whole byte with no final block, so that another piece can follow."""
    deflater = isal_zlib.compressobj(DEFLATE_LEVEL, wbits=-isal_zlib.MAX_WBITS)
    return deflater.compress(piece) + deflater.flush(isal_zlib.Z_SYNC_FLUSH)


def deflated(chunks: Iterable[Any]) -> Iterator[bytes]:
    """Raw deflate, as gzip and zip hold it."""
    yield from map_within_scratch(
        _deflate_piece, regroup(chunks, DEFLATE_PIECE), DEFLATE_THREAD_BYTES
    )
    yield LAST_DEFLATE_BLOCK


def _gzip(chunks: Iterable[Any]) -> Iterator[bytes]:
    plain = Tally()
    yield GZIP_HEADER
    yield from deflated(plain.count(chunks))
    yield struct.pack("<II", plain.checksum, plain.size % 2**32)


def _bzip2_block(piece: bytearray) -> tuple[int, int, int]:
    """A piece as one block: its bits as an integer, their number, and its checksum."""
    stream = codec("bz2").compress(piece)[len(BZIP2_HEADER) :]
    checksum = int.from_bytes(stream[6:10])  # it follows the block's magic number
    trailer, ending = BZIP2_END << 32 | checksum, int.from_bytes(stream[-11:])
    padding = next(n for n in range(8) if (ending >> n) % 2**BZIP2_TRAILER_BITS == trailer)
    dropped = BZIP2_TRAILER_BITS + padding
    return int.from_bytes(stream) >> dropped, 8 * len(stream) - dropped, checksum


def _bzip2(chunks: Iterable[Any]) -> Iterator[bytes]:
    """Blocks follow each other bit by bit, so those short of a byte wait for the next block."""
    yield BZIP2_HEADER
    waiting = waiting_bits = combined = 0
    blocks = map_within_scratch(_bzip2_block, regroup(chunks, BZIP2_PIECE), BZIP2_THREAD_BYTES)
    for block, block_bits, checksum in blocks:
        joined = waiting << block_bits | block
        whole_bytes, waiting_bits = divmod(waiting_bits + block_bits, 8)
        yield (joined >> waiting_bits).to_bytes(whole_bytes)
        waiting = joined & (2**waiting_bits - 1)
        combined = (combined << 1 | combined >> 31) % 2**32 ^ checksum
    ending = waiting << BZIP2_TRAILER_BITS | BZIP2_END << 32 | combined
    bits = waiting_bits + BZIP2_TRAILER_BITS
    padding = -bits % 8
    yield (ending << padding).to_bytes((bits + padding) // 8)


def _xz_number(number: int) -> bytes:
    """Seven bits a byte, lowest first. The eighth bit says that more follow."""
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _xz_number(number >> 7)


def _xz_checksum(content: bytes) -> bytes:
    return struct.pack("<I", isal_zlib.crc32(content))


def _xz_block(piece: bytearray) -> tuple[bytes, bytes]:
    """A piece as one block, and the record of its sizes for the index."""
    stream = codec("xz").compress(piece, preset=1)
    (index_words,) = struct.unpack("<4xI4x", stream[-XZ_FOOTER_BYTES:])
    index_start = -XZ_FOOTER_BYTES - 4 * (index_words + 1)
    # The index is a zero, the count of blocks, the record, zeros as padding, and a checksum.
    record = stream[index_start + 2 : -XZ_FOOTER_BYTES - 4].rstrip(b"\0")
    return stream[XZ_HEADER_BYTES:index_start], record


def _xz(chunks: Iterable[Any]) -> Iterator[bytes]:
    header = codec("xz").compress(b"", preset=0)[:XZ_HEADER_BYTES]
    yield header
    records = []
    for block, record in map_within_scratch(_xz_block, regroup(chunks, XZ_PIECE), XZ_THREAD_BYTES):
        records.append(record)
        yield block
    index = b"\0" + _xz_number(len(records)) + b"".join(records)
    index += bytes(-len(index) % 4)
    footer = struct.pack("<I", len(index) // 4) + header[6:8]  # the header's flags again
    yield index + _xz_checksum(index) + _xz_checksum(footer) + footer + b"YZ"


def _zstandard(chunks: Iterable[Any]) -> Iterator[bytes]:
    """The library has threads of its own, unless it was built without."""
    zstd = codec("zst")
    option = zstd.CompressionParameter
    workers = min(affordable_threads(ZSTD_THREAD_BYTES), option.nb_workers.bounds()[1])
    options = {option.checksum_flag: 1}
    if workers:
        options |= {option.nb_workers: workers, option.job_size: ZSTD_PIECE}
    compressor = zstd.ZstdCompressor(options=options)
    yield from map(compressor.compress, regroup(chunks, ZSTD_PIECE))
    yield compressor.flush()


COMPRESSORS = {"gz": _gzip, "bz2": _bzip2, "xz": _xz, "zst": _zstandard}
