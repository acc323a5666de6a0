"""A result as a table, in any format: its header, and its rows a few at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spcli.formats.text.printer import pieces_of
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import unravel
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Dense, Tensor

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import Column

VALUE = "value"
AXIS_TITLES = {1: ["index"], 2: ["row", "column"]}


class Part(NamedTuple):
    """Some rows."""

    coords: Array  # for each leading axis, each row's index
    values: Array  # for each row, its values


def is_wide(stream: Stream) -> bool:
    return stream.layout == "dense" and len(stream.shape) == 2


def axis_names(stream: Stream) -> list["Column | None"]:
    return [axis and axis.names for axis in stream.labels or [None] * len(stream.shape)]


def long_header(stream: Stream) -> list[str]:
    """A title that is there twice gets its axis's number."""
    rank = len(stream.shape)
    titles = list(AXIS_TITLES.get(rank) or (f"axis{axis}" for axis in range(rank)))
    for axis, own in enumerate(stream.labels):
        if own and own.names is not None and own.title:
            titles[axis] = own.title
    header = [*titles, VALUE]
    while len(set(header)) < len(header):
        numbered = enumerate(header[:-1])
        header = [*(f"{x}_{axis}" if header.count(x) > 1 else x for axis, x in numbered), VALUE]
    return header


def _dense_parts(block: Dense, offset: int, most_rows: int, is_grid: bool) -> Iterator[Part]:
    sizes = block.shape[:1] if is_grid else block.shape
    count = block.shape[0] if is_grid else block.cells
    cells = block.values if is_grid else block.values.reshape(count, 1)
    for first in range(0, count, most_rows):
        rows = np.arange(first, min(first + most_rows, count))
        coords = np.array(unravel(rows, sizes), np.int64).reshape(len(sizes), rows.size)
        coords[:1] += offset
        yield Part(coords, cells[first : first + most_rows])


def _sparse_parts(block: Tensor, offset: int, most_rows: int) -> Iterator[Part]:
    for piece in pieces_of(block, offset, transposed=False, length=most_rows):
        coords = np.empty((block.ndim, piece.values.size), np.int64)
        for axis, indices in enumerate(piece.leading):
            coords[axis] = np.repeat(indices, np.diff(piece.indptr))
        assert piece.columns is not None
        coords[-1] = piece.columns
        yield Part(coords, piece.values[:, None])


def parts(stream: Stream, most_rows: int) -> Iterator[Part]:
    """A dense matrix has a row for each of its own. Anything else has one for each entry."""
    for offset, block in stream.placed():
        if isinstance(block, Dense):
            yield from _dense_parts(block, offset, most_rows, is_wide(stream))
        else:
            yield from _sparse_parts(block, offset, most_rows)
