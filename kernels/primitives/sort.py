"""Sorting the entries within each row by column, stably."""

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.search import share_of
from spcli.kernels.tensor import Csr


@kernel
def inspect_slice(
    begin: int, end: int, rows: int, indptr: Array, columns: Array, found: Array
) -> None:
    """Compare all neighbours in one plain loop, and take back the pairs that are in two rows."""
    top, bottom, first, last = share_of(indptr, rows, begin, end)
    first = max(first, 1)
    descents = 0
    repeats = 0
    for p in range(first, last):
        descents += columns[p] < columns[p - 1]
        repeats += columns[p] == columns[p - 1]
    for row in range(max(top - 1, 0), bottom):
        p = indptr[row]
        if p >= first and p < last:
            descents -= (p < indptr[row + 1]) & (columns[p] < columns[p - 1])
            repeats -= (p < indptr[row + 1]) & (columns[p] == columns[p - 1])
    if descents > 0:
        found[0] = 1
    if repeats > 0:
        found[1] = 1


def inspect_rows(matrix: Csr) -> tuple[bool, bool]:
    """Whether some row is out of order, and whether some neighbours share a column."""
    device, rows = matrix.device, matrix.rows
    found = device.zeros(2, np.int64)
    device.launch(inspect_slice, rows + matrix.nnz, rows, matrix.indptr, matrix.columns, found)
    unsorted, repeated = device.download(found)
    return bool(unsorted), bool(repeated)


def sort_rows(matrix: Csr) -> Csr:
    return matrix.device.sort_rows(matrix)
