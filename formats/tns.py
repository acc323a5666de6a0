"""FROSTT: lines of 1-based indices and a value, with no header."""

import re
from collections.abc import Iterator

import numpy as np

from spcli.formats.source import Source
from spcli.formats.stored import Contents, Entries, Stored, sorting_bytes
from spcli.formats.text.entries import EntryReader, Fields
from spcli.formats.text.lines import Lines, words_of
from spcli.formats.text.numbers import show_number, whole_field
from spcli.kernels.canonical import canonical
from spcli.kernels.dtypes import DTYPE_NAMES
from spcli.kernels.errors import Refusal
from spcli.kernels.spec import Spec
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import INDEX_LIMIT, Coo, Shape, Tensor, check_shape

# Without this comment, each axis is as long as its largest index, and values are float64.
COMMENT = re.compile(rf"# spcli shape=([0-9,]+) dtype=({'|'.join(DTYPE_NAMES)}) entries=([0-9]+)")


class Frostt(Stored):
    has_batches = True

    def __init__(self, source: Source) -> None:
        self.lines = Lines(source.stream())
        self.shape: Shape | None = None
        for line in self.lines:
            try:
                if self.read_header(line):
                    break
            except Refusal as refusal:
                raise self.lines.refusal(refusal) from None
        else:
            raise Refusal("it is empty but for comments")
        self.layout = "csr" if len(self.fields.sizes) == 2 else "coo"
        self.reader = EntryReader(self.lines, self.fields, source.size)
        self.reader.look_ahead()
        self.size = self.reader.most_entries * self.fields.entry_bytes
        self.is_bounded = self.shape is None

    def read_header(self, line: str) -> bool:
        """Whether this line tells what the entries look like."""
        if known := COMMENT.fullmatch(line):
            self.shape = check_shape(tuple(whole_field(x, "the size") for x in known[1].split(",")))
            count = whole_field(known[3], "the count")
            self.fields = Fields(self.shape, np.dtype(known[2]), declared=count)
            return True
        if line.startswith("# spcli shape="):
            raise Refusal("it is not of the form '# spcli shape=4,5 dtype=int8 entries=3'")
        if not (words := words_of(line)):
            return False
        if len(words) < 2:
            raise Refusal("an entry is indices and a value, separated by blanks and not by commas")
        self.fields = Fields(check_shape((INDEX_LIMIT - 1,) * (len(words) - 1)), np.dtype(float))
        self.lines.put_back(line)
        return True

    def spec(self) -> Spec:
        return Spec.sparse(self.fields.sizes, self.fields.dtype, self.reader.most_entries)

    def loading_bytes(self) -> int:
        sorting = sorting_bytes(self.fields.sizes, self.fields.dtype, self.reader.most_entries)
        return self.reader.reading_bytes + sorting

    def batches(self, entries: int) -> Iterator[Entries]:
        return self.reader.batches(entries)

    def load(self) -> Tensor:
        coords, values = self.reader.read()
        shape = self.shape or tuple(int(indices.max()) + 1 for indices in coords)
        return canonical(Coo(shape, coords, values))


def contents(source: Source) -> Contents:
    return Contents.single(Frostt(source))


def chunks(stream: Stream) -> Iterator[bytes | memoryview]:
    if not stream.shape:
        yield from (
            f"{show_number(block.values[()], point=True)}\n".encode() for block in stream.blocks
        )
        return
    from spcli.formats.text.printer import lines_of

    shape = ",".join(map(str, stream.shape))
    yield f"# spcli shape={shape} dtype={stream.dtype} entries={stream.nnz}\n".encode()
    yield from lines_of(stream)
