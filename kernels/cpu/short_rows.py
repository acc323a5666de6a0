"""The rows of A @ B that take few products, of which few share a column.

Their products are listed, and each goes to its rank among the row's columns. So no scratch space
is as wide as B.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.all_pairs import MOST_KEYS, NO_KEY, ROOM, count_lesser
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.cpu.lookahead import prefetch_rows
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


@kernel
def is_short(products: int, length: int) -> bool:
    return products <= min(MOST_KEYS, 2 * length)


@kernel
def fill_ranked(
    begin: int, end: int, rows: int, work: Array,
    a_indptr: Array, a_columns: Array, a_values: Array,
    b_indptr: Array, b_columns: Array, b_values: Array,
    indptr: Array, columns: Array, values: Array,
    keys: Array, terms: Array, ranks: Array, ranked_keys: Array, sums: Array,
) -> None:  # fmt: skip
    for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
        at, stop, count = indptr[row], indptr[row + 1], 0
        if not is_short(work[row + 1] - work[row], stop - at):
            continue
        for p in range(a_indptr[row], a_indptr[row + 1]):
            prefetch_rows(p, a_indptr[rows], a_columns, b_indptr, b_columns)
            prefetch_rows(p, a_indptr[rows], a_columns, b_indptr, b_values)
            for q in range(b_indptr[a_columns[p]], b_indptr[a_columns[p] + 1]):
                keys[count], terms[count] = b_columns[q], a_values[p] * b_values[q]
                count += 1
        count_lesser(keys, count, ranks)
        if count == stop - at:
            for n in range(count):
                columns[at + ranks[n]], values[at + ranks[n]] = keys[n], terms[n]
            continue
        # Equal columns share a rank, which leaves the next ranks unused.
        for n in range(count):
            ranked_keys[n] = NO_KEY
        for n in range(count):
            is_first = ranked_keys[ranks[n]] == NO_KEY
            sums[ranks[n]] = terms[n] if is_first else sums[ranks[n]] + terms[n]
            ranked_keys[ranks[n]] = keys[n]
        rank = 0
        while at < stop:
            columns[at], values[at] = ranked_keys[rank], sums[rank]
            at, rank = at + (ranked_keys[rank] != NO_KEY), rank + 1


def fill_short_rows(cpu: Cpu, a: Csr, b: Csr, work: Array, c: Csr) -> None:
    dtypes = b.columns.dtype, b.dtype, np.int32, b.columns.dtype, widest(b.dtype)
    scratch = (PerThread(ROOM, dtype) for dtype in dtypes)
    arrays = work, *a.arrays, *b.arrays, *c.arrays, *scratch
    cpu.launch(fill_ranked, int(work[-1]) + a.rows, a.rows, *arrays)
