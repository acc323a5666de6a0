"""Counting and parsing the lines of a piece of text. Blank lines and comments are no entries."""

from functools import cache

import numpy as np

from spcli.formats.text.parse_kernels import (
    NEWLINE,
    SPACE,
    UNDECIDED,
    is_blank,
    scan_index,
    scan_value,
)
from spcli.formats.text.powers import UNSIGNED
from spcli.kernels.cpu.intrinsics import U64
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel

PERCENT, HASH = b"%#"
BYTE_COUNTER = 128  # bytes whose newlines one byte can count


@kernel
def skip_blanks(text: Array, at: int) -> int:
    while text[at] <= SPACE and is_blank(text[at]):
        at += 1
    return at


@kernel
def ends_entry(byte: Scalar) -> Scalar:
    return (byte == NEWLINE) | (byte == PERCENT) | (byte == HASH)


@kernel
def next_line(text: Array, at: int) -> int:
    while text[at] != NEWLINE:
        at += 1
    return at + 1


@kernel
def tally(text: Array, start: int, length: int) -> tuple[int, int]:
    """The newlines, and whether a blank or a comment follows any."""
    ends = odd = np.uint8(0)
    for n in range(length):
        is_end = text[start + n] == NEWLINE
        ends = np.uint8(ends + is_end)
        odd = np.uint8(odd | is_end & (text[start + n + 1] <= PERCENT))
    return int(ends), int(odd)


@kernel
def count_lines(piece: int, _: int, text: Array, cuts: Array, lines: Array, entries: Array) -> None:
    """A piece's lines, and those that are neither blank nor a comment."""
    first, last = cuts[piece], cuts[piece + 1]
    newlines, doubtful, at = 0, int(text[first] <= PERCENT), first
    while at < last - 1:
        # With a constant length, the compiler unrolls the loop into whole vector registers.
        whole = at + BYTE_COUNTER < last
        ends, odd = tally(text, at, BYTE_COUNTER) if whole else tally(text, at, last - 1 - at)
        newlines, doubtful, at = newlines + ends, doubtful | odd, at + BYTE_COUNTER
    lines[piece] = count = newlines + 1
    while doubtful and first < last:
        first = skip_blanks(text, first)
        count -= ends_entry(text[first])
        first = next_line(text, first)
    entries[piece] = count


@cache
def line_parser(rank: int, fields: int, kind: int) -> Kernel:
    """Each kind of line gets code of its own, with no loops over its fields."""

    @kernel
    def parse_lines(
        piece: int, _: int, text: Array, cuts: Array, offsets: Array, sizes: Array,
        powers: Array, stride: int, coords: Array, bits: Array,
        bad_entries: Array, undecided: Array,
    ) -> None:  # fmt: skip
        """Parse `rank` 1-based indices and `fields` values a line. Stop at the first bad line."""
        at, entry = cuts[piece], offsets[piece]
        while entry < offsets[piece + 1]:
            at = skip_blanks(text, at)
            if ends_entry(text[at]):
                at = next_line(text, at)
                continue
            good = True
            for axis in range(rank):
                at, index = scan_index(text, at)
                good &= index - U64(1) < sizes[axis]
                coords[axis * stride + entry] = index - U64(1)
                at = skip_blanks(text, at)
            for field in range(fields):
                at, parsed, value = scan_value(text, at, kind, powers)
                good &= parsed
                bits[entry * fields + field] = value
                if value == UNDECIDED and kind > UNSIGNED:
                    undecided[0] = 1
                at = skip_blanks(text, at)
            if not (good and ends_entry(text[at])):
                bad_entries[piece] = entry
                return
            at = next_line(text, at)
            entry += 1

    return parse_lines
