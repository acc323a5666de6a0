"""Writing a result as CSV, formatted in parts on all threads."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spcli.formats.buffers import map_within_scratch
from spcli.formats.tables.print_kernels import NO_LABELS, TRUTH, row_printer
from spcli.formats.tables.quoting import as_field, as_fields
from spcli.formats.tables.results import Part, axis_names, is_wide, long_header, parts
from spcli.formats.text.powers import SINGLE, UNSIGNED, power_table, value_kind
from spcli.formats.text.print_kernels import SLACK, quad_table
from spcli.formats.text.printer import PIECE, PIECES_PER_THREAD, VALUE_WIDTH
from spcli.kernels.cpu.device import cpu
from spcli.kernels.kernel import Array
from spcli.kernels.stream import Stream

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import Column

TEXT_BYTES = 1 << 21  # of a part, unless one row is longer
INDEX_WIDTH = 20  # characters, with the delimiter


class _Fields(NamedTuple):
    """The labels of some axes as they are written, one after the other."""

    first_labels: Array
    offsets: Array
    letters: Array
    width: int  # of a row's labels and indices, at most


def _fields(axes: Sequence["Column | None"]) -> _Fields:
    first_labels, offsets, letters, width = [], [np.zeros(1, np.int64)], [], 0
    count = size = 0
    for names in axes:
        first_labels.append(NO_LABELS if names is None else count)
        if names is None or not len(names):
            width += INDEX_WIDTH
            continue
        fields = as_fields(names)
        _, bounds, content = fields.buffers()
        own = np.frombuffer(bounds, np.int64)[fields.offset :][: len(fields) + 1]
        offsets.append(own[1:] + (size - own[0]))
        letters.append(np.frombuffer(content, np.uint8)[own[0] : own[-1]])
        count, size = count + len(fields), size + letters[-1].size
        width += int(np.diff(own).max()) + 1
    letters.append(np.zeros(SLACK, np.uint8))
    return _Fields(
        np.array(first_labels, np.int64), np.concatenate(offsets), np.concatenate(letters), width
    )


def _wide_header(stream: Stream, delimiter: str) -> Iterator[bytes]:
    """Its corner is empty, which shows that the first row and column are labels."""
    names, width = axis_names(stream)[1], stream.shape[1]
    for first in range(0, width, PIECE):
        if names is None:
            fields = map(str, range(first, min(first + PIECE, width)))
        else:
            fields = as_fields(names[first : first + PIECE]).to_pylist()
        yield (delimiter + delimiter.join(fields)).encode()
    yield b"\n"


def chunks(stream: Stream, delimiter: str = ",") -> Iterator[bytes | memoryview]:
    """Each chunk is valid until the next is asked for."""
    if is_wide(stream):
        yield from _wide_header(stream, delimiter)
        fields, width = _fields(axis_names(stream)[:1]), stream.shape[1]
    else:
        yield (delimiter.join(map(as_field, long_header(stream))) + "\n").encode()
        fields, width = _fields(axis_names(stream)), 1
    kind = TRUTH if stream.dtype.kind == "b" else value_kind(stream.dtype)
    is_complex = stream.dtype.kind == "c"
    row_bytes = fields.width + width * (2 * VALUE_WIDTH + 1 if is_complex else VALUE_WIDTH)
    most_rows = max(1, min(PIECE, TEXT_BYTES // row_bytes))
    text_bytes, tables = most_rows * row_bytes + SLACK, (power_table(round_up=True), quad_table())
    spare: list[Array] = []  # buffers are reused, since fresh memory costs page faults

    def render(part: Part) -> tuple[Array, int]:
        values = np.ascontiguousarray(part.values, np.int64 if kind <= UNSIGNED else None)
        bits = values.ravel().view(np.uint32 if kind == SINGLE else np.uint64)
        try:
            text = spare.pop()
        except IndexError:
            text = np.empty(text_bytes, np.uint8)
        rows, size = len(values), np.zeros(1, np.int64)
        cpu.launch(
            row_printer(kind, is_complex), rows, len(part.coords), part.coords,
            fields.first_labels, fields.offsets, fields.letters,
            width, bits, ord(delimiter), *tables, text, size, step=rows,
        )  # fmt: skip
        return text, int(size[0])

    rendered = map_within_scratch(render, parts(stream, most_rows), PIECES_PER_THREAD * text_bytes)
    for text, size in rendered:
        yield text[:size].data
        spare.append(text)
