"""The k largest entries in each row of A @ B, on the CPU, straight from the accumulator.

Rows are neither counted nor sorted, and the product is never stored.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.heaps import sift_down
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.cpu.lookahead import prefetch_rows
from spcli.kernels.cpu.work import measure
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.coordinates import keep_entries
from spcli.kernels.primitives.largest import ranks_below
from spcli.kernels.primitives.rows import row_lengths, running_total
from spcli.kernels.primitives.search import row_at
from spcli.kernels.primitives.sort import sort_rows
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

UNUSED = -1


@kernel
def choose_from_rows(
    begin: int, end: int, rows: int, rounds: int, work: Array,
    a_indptr: Array, a_columns: Array, a_values: Array,
    b_indptr: Array, b_columns: Array, b_values: Array,
    excluded_indptr: Array, excluded_columns: Array,
    indptr: Array, columns: Array, values: Array, sums: Array, seen: Array, met: Array,
) -> None:  # fmt: skip
    """Write the largest entries of each row, for which its place in `columns` serves as a heap.

    Between rows, `sums` and `seen` are all zero. A column is cleared as it leaves the contest.
    """
    for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
        count = 0
        for p in range(excluded_indptr[row], excluded_indptr[row + 1]):
            seen[excluded_columns[p]] = 1  # so it is never listed as met
        for p in range(a_indptr[row], a_indptr[row + 1]):
            prefetch_rows(p, a_indptr[rows], a_columns, b_indptr, b_columns)
            prefetch_rows(p, a_indptr[rows], a_columns, b_indptr, b_values)
            k, factor = a_columns[p], a_values[p]
            for q in range(b_indptr[k], b_indptr[k + 1]):
                column = b_columns[q]
                sums[column] += factor * b_values[q]
                met[count] = column
                count += 1 - seen[column]
                seen[column] = 1
        for p in range(excluded_indptr[row], excluded_indptr[row + 1]):
            sums[excluded_columns[p]], seen[excluded_columns[p]] = 0, 0
        base = indptr[row]
        size = min(indptr[row + 1] - base, count)
        for n in range(count if rounds else 0):  # ties are between the values as they are stored
            values[base] = sums[met[n]]
            sums[met[n]] = values[base]
        for n in range(size):
            sift_down(sums, columns, base, size, size - 1 - n, met[n])
        for n in range(size, count):
            column = met[n]
            lowest = columns[base]
            if ranks_below(sums, column, lowest):
                lowest = column
            else:
                sift_down(sums, columns, base, size, 0, column)
            sums[lowest], seen[lowest] = 0, 0
        for p in range(base, base + size):
            values[p] = sums[columns[p]]
            sums[columns[p]], seen[columns[p]] = 0, 0


def top_k_product(cpu: Cpu, a: Csr, b: Csr, k: int, excluded: Csr | None) -> Csr:
    work, _ = measure(a, b)
    indptr = running_total(np.minimum(row_lengths(work), min(k, b.width)))
    room = int(indptr[-1])
    c = Csr(
        (a.rows, b.width), indptr, np.full(room, UNUSED, b.columns.dtype), np.empty(room, b.dtype)
    )
    scratch = (PerThread(b.width + 1, x) for x in (widest(b.dtype), np.int8, b.columns.dtype))
    if excluded is None:
        excluded = Csr(c.shape, np.zeros(a.rows + 1, np.int64), b.columns[:0], b.values[:0])
    arrays = work, *a.arrays, *b.arrays, excluded.indptr, excluded.columns, *c.arrays, *scratch
    rounds = int(b.dtype != widest(b.dtype))
    cpu.launch(choose_from_rows, int(work[-1]) + a.rows, a.rows, rounds, *arrays)
    kept = keep_entries(c, c.columns != UNUSED)
    assert isinstance(kept, Csr)
    return sort_rows(kept)
