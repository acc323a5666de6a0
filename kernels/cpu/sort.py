"""Sorting rows on the CPU, stably: short runs by their ranks, which are then merged."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spcli.kernels.cpu.all_pairs import MOST_KEYS, sort_by_ranks
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.gather import as_bits
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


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
def sort_slice(
    begin: int, end: int, rows: int, indptr: Array, old_columns: Array, old_values: Array,
    columns: Array, values: Array, spare_columns: Array, spare_values: Array,
) -> None:  # fmt: skip
    """Bottom-up merge sort. Only long rows touch the spare arrays."""
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        first, last = indptr[row], indptr[row + 1]
        start = first
        while start < last:
            stop = min(start + MOST_KEYS, last)
            sort_by_ranks(start, stop, old_columns, old_values, columns, values)
            start += MOST_KEYS
        length = MOST_KEYS
        while length < last - first:
            middle = first + length
            while middle < last:
                start, stop = middle - length, min(middle + length, last)
                merge_runs(start, middle, stop, columns, values, spare_columns, spare_values)
                middle += 2 * length
            length *= 2


def sort_rows(cpu: Cpu, matrix: Csr) -> Csr:
    old = matrix.columns, as_bits(matrix.values)
    columns, values, *spare = (cpu.empty(matrix.nnz, array.dtype) for array in old * 2)
    arrays = matrix.indptr, *old, columns, values, *spare
    cpu.launch(sort_slice, matrix.rows + matrix.nnz, matrix.rows, *arrays)
    return Csr(matrix.shape, matrix.indptr, columns, values.view(matrix.dtype))
