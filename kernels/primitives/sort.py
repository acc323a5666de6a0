"""Sorting the entries within each row by column, stably."""

from functools import cache

import numpy as np

from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.gather import as_bits
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

RUN = 24  # entries sorted by insertion before merging starts


@kernel
def inspect_slice(
    begin: int, end: int, rows: int, indptr: Array, columns: Array, found: Array
) -> None:
    """Compare all neighbours in one plain loop, and take back the pairs that are in two rows."""
    top = row_at(indptr, rows, begin)
    bottom = row_at(indptr, rows, end)
    descents = 0
    repeats = 0
    for p in range(indptr[top] + 1, indptr[bottom]):
        descents += columns[p] < columns[p - 1]
        repeats += columns[p] == columns[p - 1]
    for row in range(top, bottom):
        p = indptr[row + 1]
        if p < indptr[bottom] and p > indptr[top]:
            descents -= (p > indptr[row]) & (columns[p] < columns[p - 1])
            repeats -= (p > indptr[row]) & (columns[p] == columns[p - 1])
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


@kernel
def merge_runs(
    first: int, middle: int, last: int,
    columns: Array, values: Array, spare_columns: Array, spare_values: Array,
) -> None:  # fmt: skip
    for p in range(first, middle):
        spare_columns[p] = columns[p]
        spare_values[p] = values[p]
    left = first
    right = middle
    while left < middle:
        at = left + right - middle
        if right < last and columns[right] < spare_columns[left]:
            columns[at] = columns[right]
            values[at] = values[right]
            right += 1
        else:
            columns[at] = spare_columns[left]
            values[at] = spare_values[left]
            left += 1


@kernel
def insertion_sort(
    first: int, last: int, old_columns: Array, old_values: Array, columns: Array, values: Array
) -> None:
    for p in range(first, last):
        at = p
        while at > first and columns[at - 1] > old_columns[p]:
            columns[at] = columns[at - 1]
            values[at] = values[at - 1]
            at -= 1
        columns[at] = old_columns[p]
        values[at] = old_values[p]


@cache
def _row_sorter(sort_run: Kernel, run: int) -> Kernel:
    @kernel
    def sort_slice(
        begin: int, end: int, rows: int, indptr: Array, old_columns: Array, old_values: Array,
        columns: Array, values: Array, spare_columns: Array, spare_values: Array,
    ) -> None:  # fmt: skip
        """Bottom-up merge sort. Only long rows touch the spare arrays."""
        for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
            first = indptr[row]
            last = indptr[row + 1]
            start = first
            while start < last:
                sort_run(start, min(start + run, last), old_columns, old_values, columns, values)
                start += run
            length = run
            while length < last - first:
                middle = first + length
                while middle < last:
                    stop = min(middle + length, last)
                    merge_runs(
                        middle - length, middle, stop, columns, values, spare_columns, spare_values
                    )
                    middle += 2 * length
                length *= 2

    return sort_slice


def sort_by_runs(matrix: Csr, sort_run: Kernel = insertion_sort, run: int = RUN) -> Csr:
    """`Device.sort_rows`, given what sorts up to `run` entries."""
    device, rows = matrix.device, matrix.rows
    old = matrix.columns, as_bits(matrix.values)
    columns, values, *spare = (device.empty(matrix.nnz, array.dtype) for array in old * 2)
    arrays = matrix.indptr, *old, columns, values, *spare
    device.launch(_row_sorter(sort_run, run), rows + matrix.nnz, rows, *arrays)
    return Csr(matrix.shape, matrix.indptr, columns, values.view(matrix.dtype))


def sort_rows(matrix: Csr) -> Csr:
    return matrix.device.sort_rows(matrix)
