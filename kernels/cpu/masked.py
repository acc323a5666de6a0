"""A @ B or A @ B.T at the entries of a mask, on the CPU, with no transposing.

For A @ B, each entry of A leads to a row of B, which is matched against the mask's row. For
A @ B.T, each entry of the mask does, and is matched against A's row. Both sum in one order.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from spcli.kernels.cpu.intrinsics import prefetch
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.cpu.lookahead import LOOKAHEAD, prefetch_row
from spcli.kernels.cpu.work import measure
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.search import lower_bound, row_at
from spcli.kernels.tensor import Csr, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

SEARCH_COST = 16  # a binary search, in look-ups of a table


@kernel
def add_to_marked(p: int, q: int, s: int, a: Array, b: Array, out: Array) -> None:
    out[s] += a[p] * b[q]


@kernel
def add_to_leading(p: int, q: int, s: int, a: Array, b: Array, out: Array) -> None:
    out[p] += a[s] * b[q]


@cache
def _triangles(meet: Kernel) -> Kernel:
    @kernel
    def triangles_slice(
        begin: int, end: int, rows: int, work: Array,
        lead_indptr: Array, lead_columns: Array, mark_indptr: Array, mark_columns: Array,
        b_indptr: Array, b_columns: Array, a: Array, b: Array, out: Array, table: Array,
    ) -> None:  # fmt: skip
        """Call `meet` for all entries p = (i, k) of Lead, q = (k, j) of B and s = (i, j) of Mark.

        table[j] - 1 is the latest entry of Mark in column j. A thread's rows ascend, so entries
        of earlier rows need no clearing.
        """
        last_entry = lead_indptr[rows] - 1
        for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
            first, last = mark_indptr[row], mark_indptr[row + 1]
            for s in range(first, last):
                table[mark_columns[s]] = s + 1
            for p in range(lead_indptr[row], lead_indptr[row + 1]):
                prefetch(b_indptr, lead_columns[min(p + LOOKAHEAD, last_entry)])
                ahead = lead_columns[min(p + LOOKAHEAD // 2, last_entry)]
                prefetch_row(b_indptr, b_columns, ahead)
                prefetch_row(b_indptr, b, ahead)
                b_first, b_last = b_indptr[lead_columns[p]], b_indptr[lead_columns[p] + 1]
                if b_last - b_first <= SEARCH_COST * (last - first):
                    for q in range(b_first, b_last):
                        if table[b_columns[q]] > first:
                            meet(p, q, table[b_columns[q]] - 1, a, b, out)
                    continue
                for s in range(first, last):
                    q = lower_bound(b_columns, b_first, b_last, mark_columns[s])
                    if q < b_last and b_columns[q] == mark_columns[s]:
                        meet(p, q, s, a, b, out)

    return triangles_slice


def masked_by_rows(cpu: Cpu, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
    lead, mark, meet = (mask, a, add_to_leading) if transpose_b else (a, mask, add_to_marked)
    work, out = measure(lead, b)[0], cpu.zeros(mask.nnz, widest(a.dtype))
    patterns = lead.indptr, lead.columns, mark.indptr, mark.columns, b.indptr, b.columns
    arrays = work, *patterns, a.values, b.values, out, PerThread(b.width, index_dtype(mark.nnz))
    cpu.launch(_triangles(meet), int(work[-1]) + a.rows, a.rows, *arrays)
    return out.astype(a.dtype, copy=False)
