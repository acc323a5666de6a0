"""The k largest entries of each row on the CPU, where a thread keeps them in a heap."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.largest import ranks_below
from spcli.kernels.primitives.rows import row_lengths, running_total
from spcli.kernels.primitives.search import row_at

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


@kernel
def sift_down(values: Array, heap: Array, base: int, size: int, at: int, entry: int) -> None:
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and ranks_below(values, heap[base + child + 1], heap[base + child]):
            child += 1
        if ranks_below(values, entry, heap[base + child]):
            break
        heap[base + at] = heap[base + child]
        at = child
    heap[base + at] = entry


@kernel
def choose_slice(
    begin: int, end: int, rows: int, indptr: Array, values: Array,
    heap_indptr: Array, heap: Array,
) -> None:  # fmt: skip
    """List the entries to keep. A row's best so far form a heap, with the lowest at its root."""
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        base = heap_indptr[row]
        size = heap_indptr[row + 1] - base
        for n in range(size):
            sift_down(values, heap, base, size, size - 1 - n, indptr[row] + n)
        p = indptr[row] + size
        while p < indptr[row + 1]:
            lowest = values[heap[base]]
            while p + 1 < indptr[row + 1] and values[p] <= lowest:  # as most are
                p += 1
            if ranks_below(values, heap[base], p):
                sift_down(values, heap, base, size, 0, p)
            p += 1


def largest_entries(cpu: Cpu, indptr: Array, values: Array, k: int) -> Array:
    rows = indptr.size - 1
    heap_indptr = running_total(np.minimum(row_lengths(indptr), k))
    heap = cpu.empty(int(heap_indptr[-1]), np.int64)
    cpu.launch(choose_slice, rows + values.size, rows, indptr, values, heap_indptr, heap)
    return heap
