"""A table's text: a sample of its first lines, and then all of it in chunks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from spcli.formats.source import Source
from spcli.kernels.errors import Refusal, show_bytes
from spcli.kernels.limits import limits

CHUNK = 1 << 20  # bytes that a thread works on at a time
THREAD_BYTES = 24 * CHUNK  # with the arrays that are made of a chunk, and the chunks that wait
SAMPLE_LINES = 200  # beside comments and empty ones
SAMPLE_BYTES = 1 << 18
LEAST_SAMPLE_LINES = 12  # however long they are
LONGEST_ROW = 1 << 28
ENCODING_ADVICE = "add --encoding, such as cp1252 or utf-16"
STAND_IN = "\x1f"  # ASCII's unit separator
MARKS = ("#", "%")  # with which comments start


class Chunk(NamedTuple):
    text: bytes  # it ends in a newline
    first_line: int
    lines: int


def _longest_row() -> int:
    return min(LONGEST_ROW, max(4 * CHUNK, limits().scratch // 2))


def _line_count(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def decoded(text: bytes, first_line: int = 1, advice: str = ENCODING_ADVICE) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        line = first_line + text.count(b"\n", 0, error.start)
        raise Refusal(f"line {line}: it is not UTF-8; {advice}") from None


class _Recoded:
    """Text in another encoding, or whose lines end in a bare CR, read as UTF-8 with LF."""

    def __init__(self, source: Source, encoding: str, ends_in_cr: bool) -> None:
        self.text = io.TextIOWrapper(
            source.stream(), encoding, newline=None if ends_in_cr else "\n"
        )

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode()

    def readline(self, size: int) -> bytes:
        return self.text.readline(size).encode()


class TextFile:
    def __init__(
        self, source: Source, encoding: str | None = None, skip: int = 0, long_delimiter: str = ""
    ) -> None:
        """`sample` has the lines from number `skip + 1` on. A long delimiter becomes STAND_IN."""
        self._long_delimiter = long_delimiter.encode()
        self.file: Any
        ends_in_cr = b"\r" in source.head and b"\n" not in source.head
        if encoding or ends_in_cr:
            self.file = _Recoded(source, encoding or "utf-8", ends_in_cr)
        else:
            self.file = source.stream()
        self.first_line = skip + 1
        self.sample: list[str] = []
        self._rest, self._line = b"", self.first_line  # text for the next chunk, and its line
        counted = size = 0
        for number, line in self._lines():
            if number <= skip:
                continue
            self.sample.append(text := decoded(self._shortened(line), number))
            if "\0" in text:
                raise Refusal(f"line {number}: it is binary, or not UTF-8; {ENCODING_ADVICE}")
            if "\r" in "".join(text.rstrip().split('"')[::2]) and text.count('"') % 2 == 0:
                raise Refusal(f"line {number}: it has a bare CR; end all lines in the same way")
            counted += bool(text.strip()) and not text.startswith(MARKS)
            size += len(line)
            is_long = size > SAMPLE_BYTES and counted >= LEAST_SAMPLE_LINES
            if counted == SAMPLE_LINES or is_long or size > _longest_row():
                break

    def _shortened(self, text: bytes) -> bytes:
        return (
            text.replace(self._long_delimiter, STAND_IN.encode()) if self._long_delimiter else text
        )

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        number = 0
        while line := self.file.readline(_longest_row()):
            number += 1
            if len(line) >= _longest_row():
                raise self._too_long(number)
            line = line.removeprefix(codecs.BOM_UTF8) if number == 1 else line
            yield number, line if line.endswith(b"\n") else line + b"\n"

    def _too_long(self, line: int) -> Refusal:
        limit = show_bytes(_longest_row())
        return Refusal(f"line {line}: its row is longer than {limit}; is a quote not closed?")

    def chunks(self, first_line: int) -> Iterator[Chunk]:
        """From a line of the sample on."""
        self._rest = "".join(self.sample[first_line - self.first_line :]).encode()
        self._line = first_line
        while more := self.file.read(max(CHUNK, len(self._rest))):
            if len(self._rest) > 2 * _longest_row():
                raise self._too_long(self._line)
            if end := more.rfind(b"\n") + 1:
                text, self._rest = b"".join((self._rest, memoryview(more)[:end])), more[end:]
                yield self._chunk(text)
            else:
                self._rest += more
        if self._rest:
            text, self._rest = self._rest.removesuffix(b"\n") + b"\n", b""
            yield self._chunk(text)

    def _chunk(self, text: bytes) -> Chunk:
        chunk = Chunk(self._shortened(text), self._line, _line_count(text))
        if not text.isascii():
            decoded(text, self._line)
        self._line += chunk.lines
        return chunk

    def put_back(self, text: bytes) -> None:
        """The last lines of the latest chunk, with which the next is to start."""
        self._rest, self._line = text + self._rest, self._line - _line_count(text)
