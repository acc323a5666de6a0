"""A short look at a result, for a terminal."""

import numpy as np

from spcli.commands.output.tables import render, table
from spcli.commands.output.text import index_name, show_position
from spcli.formats.text.numbers import show_number
from spcli.kernels.labels import Labels
from spcli.kernels.primitives.coordinates import positions_of
from spcli.kernels.tensor import Tensor

MOST_ROWS, MOST_COLUMNS = 12, 8
ABSENT = ("·", "dim")


def _short(value: np.generic) -> str:
    return f"{value:.6g}" if value.dtype.kind in "fc" else show_number(value)


def preview(tensor: Tensor, nnz: int, title: str, labels: Labels = ()) -> str:
    """A small matrix whole; otherwise the first of its `nnz` entries, by label or index from 0."""
    if (
        tensor.nnz == nnz
        and tensor.ndim == 2
        and 0 < tensor.shape[0] <= MOST_ROWS
        and 0 < tensor.shape[1] <= MOST_COLUMNS
    ):
        values = tensor.values.ravel()
        stored = dict(
            zip(positions_of(tensor, np.arange(tensor.nnz)), map(_short, values), strict=True)
        )
        height, width = tensor.shape
        cells = [[stored.get((i, j), ABSENT) for j in range(width)] for i in range(height)]
        if not labels:
            return render(table([">"] * width, cells, title))
        rows = [[index_name(labels, 0, i), *row] for i, row in enumerate(cells)]
        headings = ["", *(f">{index_name(labels, 1, j)}" for j in range(width))]
        return render(table(headings, rows, title))
    shown = min(tensor.nnz, MOST_ROWS)
    positions = positions_of(tensor, np.arange(shown))
    entries = [
        (show_position(at, labels), _short(tensor.values.flat[p])) for p, at in enumerate(positions)
    ]
    more = f"and {nnz - shown:,} more; write them with -o PATH or a redirect"
    first = table(["", ">"], entries, title)
    return render(first, (more, "dim")) if nnz > shown else render(first)
