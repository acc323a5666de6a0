"""Tensors as lines of text, formatted in pieces on all threads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spcli.formats.buffers import map_within_scratch
from spcli.formats.text.powers import SINGLE, UNSIGNED, power_table, value_kind
from spcli.formats.text.print_kernels import SLACK, line_printer, quad_table
from spcli.kernels.cpu.device import cpu
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import coordinates, unravel
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Csr, Dense, Tensor

PIECE = 1 << 15  # entries; their text should still be in cache when it is written
PIECES_PER_THREAD = 4  # two wait as text, and their indices take as much again
VALUE_WIDTH = 25  # characters, with the blank after it
NO_COLUMNS = np.zeros(0, np.int32)


class Piece(NamedTuple):
    """Runs of entries that share all indices but the last."""

    indptr: Array
    leading: tuple[Array, ...]
    columns: Array | None
    values: Array


def pieces_of(tensor: Tensor, offset: int, transposed: bool, length: int) -> Iterator[Piece]:
    """`offset` is added to the first index. Dense values come in column-major order."""
    if isinstance(tensor, Dense):
        values = tensor.values.ravel("F")
        for first in range(0, values.size, length):
            part = values[first : first + length]
            yield Piece(np.array([0, part.size]), (), None, part)
        return
    by_rows = isinstance(tensor, Csr) and not transposed
    coords = () if by_rows else coordinates(tensor)
    for first in range(0, tensor.nnz, length):
        last = min(first + length, tensor.nnz)
        if isinstance(tensor, Csr) and by_rows:
            top, bottom = np.searchsorted(tensor.indptr, (first + 1, last))
            if bottom - top < length:
                rows = np.arange(top - 1, bottom)
            else:  # most of them are empty
                rows = np.unique(tensor.indptr.searchsorted(np.arange(first, last), "right") - 1)
            indptr = np.append(np.maximum(tensor.indptr[rows], first), last) - first
            own = [*unravel(rows, tensor.shape[:-1])]
            own.append(tensor.columns[first:last])
        else:
            indptr = np.arange(last - first + 1) if len(coords) > 1 else np.array([0, last - first])
            own = [indices[first:last] for indices in coords]
        if offset:
            own[0] = own[0] + np.int64(offset)
        *leading, columns = reversed(own) if transposed else own
        yield Piece(indptr, tuple(leading), columns, tensor.values[first:last])


def lines_of(stream: Stream, with_values: bool = True) -> Iterator[memoryview]:
    """Each chunk is valid until the next is asked for."""
    kind, tables = value_kind(stream.dtype), (power_table(round_up=True), quad_table())
    fields = with_values * (1 + (stream.dtype.kind == "c"))
    index_width = sum(len(str(size)) + 1 for size in stream.shape)
    text_bytes = PIECE * (index_width + fields * VALUE_WIDTH) + SLACK
    spare: list[Array] = []  # buffers are reused, since fresh memory costs page faults

    def render(piece: Piece) -> tuple[Array, int]:
        values = piece.values.astype(np.int64, copy=False) if kind <= UNSIGNED else piece.values
        bits = values.view(np.uint32 if kind == SINGLE else np.uint64)
        try:
            text = spare.pop()
        except IndexError:
            text = np.empty(text_bytes, np.uint8)
        runs, size = piece.indptr.size - 1, np.zeros(1, np.int64)
        leading = len(piece.leading), np.array(piece.leading, np.int64)
        last = (0, NO_COLUMNS) if piece.columns is None else (1, piece.columns)
        out = text, np.zeros(index_width + SLACK, np.uint8), size
        arguments = piece.indptr, *leading, *last, bits, *tables, *out
        cpu.launch(line_printer(fields, kind), runs, *arguments, step=runs)
        return text, int(size[0])

    for offset, block in stream.placed():
        pieces = pieces_of(block, offset, stream.layout == "csc", PIECE)
        for text, size in map_within_scratch(render, pieces, PIECES_PER_THREAD * text_bytes):
            yield text[:size].data
            spare.append(text)
