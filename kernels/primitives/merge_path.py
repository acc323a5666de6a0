"""The merge path of two matrices (Merrill and Garland, 2016), along which both devices add them.

Each step takes an entry of A, an entry of B or the end of a row. Of two entries at one position,
A's comes first. A slice is a number of steps, so a long row is shared between threads.
"""

import numpy as np

from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.tensor import Csr


@kernel
def locate(
    step: int, rows: int, a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array
) -> tuple[int, int]:
    """The row, and the place i in A, before a step. The place in B is step - row - i."""
    row = 0
    high = rows - 1
    while row < high:
        middle = (row + high + 1) >> 1
        if a_indptr[middle] + b_indptr[middle] + middle <= step:
            row = middle
        else:
            high = middle - 1
    taken = step - row
    i = max(a_indptr[row], taken - b_indptr[row + 1])
    high = min(a_indptr[row + 1], taken - b_indptr[row])
    while i < high:
        middle = (i + high) >> 1
        if a_columns[middle] <= b_columns[taken - middle - 1]:
            i = middle + 1
        else:
            high = middle
    return row, i


@kernel
def next_key(columns: Array, p: int, row_end: int, last: int) -> Scalar:
    """The column of entry p; from the row's end on, a number above any column."""
    return np.uint64(columns[min(p, last)] | (row_end - 1 - p) >> 63)


@kernel
def split(
    step: int, rows: int, a_indptr: Array, a: Array, b_indptr: Array, b: Array
) -> tuple[int, int, int]:
    """A step's row, and its places in the columns `a` and `b`. Equal columns stay together."""
    if step == rows + a_indptr[rows] + b_indptr[rows]:
        return rows, a_indptr[rows], b_indptr[rows]
    row, i = locate(step, rows, a_indptr, a, b_indptr, b)
    j = step - row - i
    return row, i, j + (i > a_indptr[row] and j < b_indptr[row + 1] and a[i - 1] == b[j])


def readable_entries(matrix: Csr) -> tuple[Array, Array]:
    """Its columns and values. The kernels read the last of each, even where there is none."""
    arrays = matrix.columns, matrix.values
    columns, values = (x if x.size else matrix.device.zeros(1, x.dtype) for x in arrays)
    return columns, values


def unfilled(like: Csr, entries: int) -> Csr:
    device = like.device
    columns, values = device.empty(entries, like.columns.dtype), device.empty(entries, like.dtype)
    return Csr(like.shape, device.zeros(like.rows + 1, np.int64), columns, values)
