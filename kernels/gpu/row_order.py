"""Ordering the entries within each row on the GPU, by a merge sort with a thread for each entry.

An entry finds its place in a short run by counting those that precede it. Then, pass by pass, it
finds its place in the next longer run by a search of the other half.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.largest import ranks_below
from spcli.kernels.primitives.rows import expand_ranges, expand_rows, row_lengths
from spcli.kernels.tensor import Csr, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu


@kernel
def by_column(columns: Array, p: int, q: int) -> bool:
    return columns[p] < columns[q] or (columns[p] == columns[q] and p < q)


@kernel
def by_value(values: Array, p: int, q: int) -> bool:
    return ranks_below(values, q, p)


@cache
def _passes(precedes: Kernel) -> tuple[Kernel, Kernel]:
    @kernel
    def order_run(
        p: int, _: int, run: int, indptr: Array, rows: Array, keys: Array, order: Array
    ) -> None:
        first = p - ((p - indptr[rows[p]]) & (run - 1))
        place = first
        for q in range(first, min(first + run, indptr[rows[p] + 1])):
            place += precedes(keys, q, p)
        order[place] = p

    @kernel
    def merge_two_runs(
        at: int, _: int, run: int, keep: int,
        indptr: Array, rows: Array, keys: Array, old: Array, order: Array,
    ) -> None:  # fmt: skip
        row_start = indptr[rows[at]]
        rank = (at - row_start) & (run - 1)
        if rank < keep:
            other = row_start + ((at - rank - row_start) ^ run)
            low = other
            high = min(other + min(run, keep), indptr[rows[at] + 1])
            while low < high:
                middle = (low + high) >> 1
                if precedes(keys, old[middle], old[at]):
                    low = middle + 1
                else:
                    high = middle
            if rank + low - other < keep:
                order[min(at - rank, other) + rank + low - other] = old[at]

    return order_run, merge_two_runs


def _ordered(gpu: Gpu, precedes: Kernel, indptr: Array, keys: Array, keep: int) -> Array:
    """Each row's entries in order. Only the first `keep` of a row are set."""
    order_run, merge_two_runs = _passes(precedes)
    entries, run = keys.size, gpu.tuning.sorted_run
    source = indptr, expand_rows(indptr, entries), keys
    order = gpu.empty(entries, index_dtype(entries))
    gpu.launch(order_run, entries, run, *source, order, step=1)
    longest = int(row_lengths(indptr).max()) if entries > run else 0
    while run < longest:
        old, order = order, gpu.empty(entries, order.dtype)
        gpu.launch(merge_two_runs, entries, run, keep, *source, old, order, step=1)
        run *= 2
    return order


def sort_rows(gpu: Gpu, matrix: Csr) -> Csr:
    order = _ordered(gpu, by_column, matrix.indptr, matrix.columns, matrix.nnz)
    columns, values = gather(matrix.columns, order), gather(matrix.values, order)
    return Csr(matrix.shape, matrix.indptr, columns, values)


def largest_entries(gpu: Gpu, indptr: Array, values: Array, k: int) -> Array:
    _, firsts = expand_ranges(indptr[:-1], gpu.xp.minimum(row_lengths(indptr), k))
    return gather(_ordered(gpu, by_value, indptr, values, k), firsts)
