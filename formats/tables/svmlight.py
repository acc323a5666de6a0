"""SVMlight and LIBSVM: on each line a target, perhaps qid:N, and then INDEX:VALUE pairs."""

import re
from typing import NamedTuple

import numpy as np

from spcli.formats.buffers import map_within_scratch
from spcli.formats.stored import Entries
from spcli.formats.tables.backlog import Backlog
from spcli.formats.tables.cells import TextCells
from spcli.formats.tables.listed import Listed
from spcli.formats.tables.text_file import THREAD_BYTES, Chunk, TextFile
from spcli.formats.text.lines import PADDING
from spcli.formats.text.numbers import quoted
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import AxisLabels, Column
from spcli.kernels.tensor import Shape

NEWLINE, SPACE, COLON = b"\n :"
ROW_BYTES = 48  # for its target and its query, as text and as numbers
TARGETS = r"^[-+.,0-9eE]*$"  # one number, or several classes


class _Samples(NamedTuple):
    entries: Entries
    targets: Column
    queries: Column


class _Words:
    """Of a chunk without its comments. Blanks and colons separate them."""

    def __init__(self, chunk: Chunk) -> None:
        content = re.sub(rb"#.*", b"", chunk.text) if b"#" in chunk.text else chunk.text
        text = np.frombuffer(b"".join((b"\n", content, b"\n" * PADDING)), np.uint8)
        is_gap = (text <= SPACE) | (text == COLON)
        edges = np.flatnonzero(is_gap[1:] != is_gap[:-1]).astype(np.int32) + 1
        self.starts, self.ends = edges[::2], edges[1::2]
        self.is_key, self.is_value = text[self.ends] == COLON, text[self.starts - 1] == COLON
        firsts = self.starts.searchsorted(np.flatnonzero(text == NEWLINE).astype(np.int32))
        self.lines = chunk.first_line + np.repeat(np.arange(firsts.size - 1), np.diff(firsts))
        self.text = text.copy()
        self.text[self.ends] = NEWLINE

    def cells(self, are_chosen: Array) -> TextCells:
        chosen = np.flatnonzero(are_chosen)
        spans = self.starts[chosen], self.ends[chosen]
        return TextCells(self.text, *spans, lambda cell: f"line {self.lines[chosen[cell]]}")

    def check(self, are_wrong: Array, cause: str) -> None:
        if are_wrong.any():
            cells = self.cells(are_wrong)
            raise cells.refusal(0, f"{quoted(cells.word(0))} {cause}")


def _for_each_row(cells: TextCells, rows: Array, count: int) -> Column:
    """Null for the rows that have no such cell."""
    chosen = np.full(count, -1)
    chosen[rows] = np.arange(rows.size)
    return cells.column().take(pa.array(chosen, mask=chosen < 0))


def _samples(chunk: Chunk, base: int, width: int | None) -> _Samples:
    words = _Words(chunk)
    is_key, is_value = words.is_key, words.is_value
    is_first = np.diff(words.lines, prepend=0) > 0
    is_target = is_first & ~is_key & ~is_value
    has_value = (
        is_key & np.roll(is_value & ~is_key, -1) & (np.roll(words.starts, -1) == words.ends + 1)
    )
    is_paired = (has_value & ~is_value) | np.roll(has_value, 1)
    words.check(~(is_target | is_paired), "is not part of a pair INDEX:VALUE")
    is_query = is_key & (words.ends - words.starts == len(b"qid"))
    for place, letter in enumerate(b"qid"):
        is_query &= words.text[words.starts + place] == letter
    is_index = is_key & ~is_query

    rows, count = np.cumsum(is_first) - 1, int(is_first.sum())
    targets, queries = words.cells(is_target), words.cells(np.roll(is_query, 1))
    queries.whole_numbers()
    are_targets = pc.match_substring_regex(targets.column(), TARGETS)
    if (wrong := are_targets.index(False).as_py()) >= 0:
        raise targets.refusal(wrong, f"the target {quoted(targets.word(wrong))} is not a number")
    coords = rows[is_index], words.cells(is_index).indices(base, width)
    return _Samples(
        (coords, words.cells(np.roll(is_index, 1)).values().astype(FLOAT64)),
        _for_each_row(targets, rows[is_target], count),
        _for_each_row(queries, rows[is_query], count),
    )


def _as_numbers(parts: list[Column]) -> Column:
    """Lists of classes, such as 1,3, stay text."""
    texts = pa.chunked_array(parts, TEXT).combine_chunks()
    for dtype in (pa.int64(), pa.float64()):
        try:
            return pc.ascii_ltrim(texts, "+").cast(dtype)
        except pa.ArrowInvalid:
            continue
    return texts


def read(file: TextFile, base: int, shape: Shape | None) -> Listed:
    def parse(chunk: Chunk) -> _Samples:
        return _samples(chunk, base, shape[1] if shape else None)

    backlog, targets, queries, height = Backlog(2), [], [], 0
    for samples in map_within_scratch(parse, file.chunks(file.first_line), 2 * THREAD_BYTES):
        (rows, columns), values = samples.entries
        backlog.append((rows + height, columns), values)
        targets.append(samples.targets)
        queries.append(samples.queries)
        height += len(samples.targets)
        cpu.claim(ROW_BYTES * height, f"keeping its first {height:,} targets")
    if not height:
        raise Refusal("it has no rows")
    if shape and shape[0] != height:
        raise Refusal(f"it has {height:,} rows, but --shape gives {shape[0]:,}")
    found = {"target": _as_numbers(targets), "qid": _as_numbers(queries)}
    annotations = {name: own for name, own in found.items() if own.null_count < height}
    masked = [x for x, own in annotations.items() if own.null_count and own.type == pa.int64()]
    axis = AxisLabels(height, None, annotations, masked=frozenset(masked)) if annotations else None
    return Listed(backlog, shape or (height, backlog.ends[1]), (axis, None))
