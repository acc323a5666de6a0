"""Text as numbered lines: singly for a header, then in large slabs for the entries."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import numpy as np

from spcli.formats.text.line_kernels import count_lines
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.limits import limits
from spcli.kernels.primitives.rows import running_total

LONGEST_LINE = 1 << 20
PIECE = 1 << 17  # bytes that a thread parses at a time
PIECES_PER_THREAD = 16
LARGEST_SLAB = 1 << 25
SLABS_IN_SCRATCH = 16  # there are two, and an entry may take eight times the bytes of its line
PADDING = 16  # the parser reads whole words


def _too_long(line: int) -> Refusal:
    return Refusal(f"line {line}: it is longer than {LONGEST_LINE:,} bytes")


def words_of(line: str) -> list[str]:
    """The fields of a line, up to a comment."""
    return re.findall(r"[^ \t\r\n]+", re.split(r"(?:^|[ \t\r])[%#]", line, maxsplit=1)[0])


class Slab:
    """Whole lines, cut into pieces for the threads, with their entries counted."""

    def __init__(self, buffer: bytearray, size: int, first_line: int) -> None:
        self.buffer, self.size, self.first_line = buffer, size, first_line
        self.text = np.frombuffer(buffer, np.uint8)
        cuts = [0]
        while (start := cuts[-1]) < size:
            end = buffer.find(b"\n", min(start + PIECE, size) - 1, size) + 1
            last_line = max(start, buffer.rfind(b"\n", start, end - 1) + 1)
            if end - last_line > LONGEST_LINE:
                raise _too_long(first_line + buffer.count(b"\n", 0, last_line))
            cuts.append(end)
        self.cuts, self.pieces = np.array(cuts), len(cuts) - 1
        lines, entries = np.zeros((2, self.pieces), np.int64)
        cpu.launch(count_lines, self.pieces, self.text, self.cuts, lines, entries, step=1)
        self.lines, self.offsets = int(lines.sum()), running_total(entries)
        self.entries = int(self.offsets[-1])

    @cached_property
    def _entry_starts(self) -> list[int]:
        entry_line = re.compile(rb"^[ \t\r]*+[^\n%#]", re.MULTILINE)
        return [match.start() for match in entry_line.finditer(self.buffer, 0, self.size)]

    def has_only_integers(self) -> bool:
        """Whether nothing but digits and signs is typed outside comments."""
        text = self.buffer[: self.size]
        if not text.translate(None, b"0123456789+- \t\r\n"):  # far quicker than the search
            return True
        return not re.search(rb"(?m)^[-+0-9 \t\r]*+[^\n%#]", text)

    def words(self, entry: int) -> list[str]:
        start = self._entry_starts[entry]
        line = self.buffer[start : self.buffer.index(b"\n", start)]
        return words_of(line.decode(errors="replace"))

    def refusal(self, entry: int, cause: str) -> Refusal:
        return self.refusal_at(self._entry_starts[entry], cause)

    def refusal_at(self, offset: int, cause: str) -> Refusal:
        line = self.first_line + self.buffer.count(b"\n", 0, offset)
        return Refusal(f"line {line}: {cause}")


class Lines:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.number = 0  # of the last line read
        self.unread = b""

    def __iter__(self) -> Iterator[str]:
        """The lines that are not blank, stripped."""
        while line := self.file.readline(LONGEST_LINE + 1):
            self.number += 1
            if len(line) > LONGEST_LINE:
                raise _too_long(self.number)
            if text := line.decode("utf-8-sig", errors="replace").strip():
                if "\r" in text:
                    raise self.refusal("lines end in a bare CR; convert them to LF or CRLF")
                yield text

    def put_back(self, line: str) -> None:
        self.unread = line.encode() + b"\n"
        self.number -= 1

    def refusal(self, cause: object) -> Refusal:
        return Refusal(f"line {self.number}: {cause}")

    def slabs(self) -> Iterator[Slab]:
        """The rest of the text. A slab's buffer is reused once the next slab is asked for."""
        largest = min(PIECE * PIECES_PER_THREAD * cpu.threads, LARGEST_SLAB)
        largest = max(PIECE, min(largest, limits().scratch // SLABS_IN_SCRATCH))
        for buffer, size in cpu.ahead(self._fill(largest)):
            if not size:
                raise _too_long(self.number + 1)
            slab = Slab(buffer, size, self.number + 1)
            self.number += slab.lines
            yield slab

    def _fill(self, largest: int) -> Iterator[tuple[bytearray, int]]:
        """Two buffers in turn, each with the length of its whole lines. They start small."""
        rest, wanted = self.unread, PIECE
        buffer, other = bytearray(), bytearray()
        while len(rest) <= LONGEST_LINE:
            if len(buffer) < len(rest) + wanted + PADDING:
                buffer = bytearray(len(rest) + wanted + PIECE)
            buffer[: len(rest)] = rest
            got = self.file.readinto(memoryview(buffer)[len(rest) :][:wanted])  # type: ignore[attr-defined]
            size = len(rest) + got
            if got < wanted:
                buffer[size] = ord("\n")  # at worst, one more blank line
                yield buffer, size + 1
                return
            whole = buffer.rfind(b"\n", 0, size) + 1
            rest, wanted = bytes(buffer[whole:size]), min(8 * wanted, largest)
            if whole:
                yield buffer, whole
                buffer, other = other, buffer
        yield buffer, 0
