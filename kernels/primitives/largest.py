"""The k largest entries of each row."""

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.coordinates import keep_entries
from spcli.kernels.primitives.reduce import SparseSlices
from spcli.kernels.primitives.rows import row_lengths, running_total
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Sparse


@kernel
def ranks_below(values: Array, p: int, q: int) -> bool:
    """NaN ranks below all numbers, and among equals the later entry ranks below."""
    if values[p] < values[q]:
        return True
    if values[p] > values[q]:
        return False
    if (values[p] != values[p]) != (values[q] != values[q]):
        return values[p] != values[p]  # type: ignore[no-any-return]
    return p > q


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
    heap_indptr: Array, heap: Array, keep: Array,
) -> None:  # fmt: skip
    """Mark the entries to keep. A row's best so far form a heap, with the lowest at its root."""
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        base = heap_indptr[row]
        size = heap_indptr[row + 1] - base
        for n in range(size):
            sift_down(values, heap, base, size, size - 1 - n, indptr[row] + n)
        for p in range(indptr[row] + size, indptr[row + 1]):
            if ranks_below(values, heap[base], p):
                sift_down(values, heap, base, size, 0, p)
        for n in range(size):
            keep[heap[base + n]] = True


def largest(tensor: Sparse, k: int) -> Sparse:
    """Keep the k largest entries along the last axis, for k >= 1."""
    device, indptr = tensor.device, SparseSlices(tensor, (tensor.ndim - 1,)).indptr
    heap_indptr = running_total(tensor.xp.minimum(row_lengths(indptr), min(k, tensor.nnz)))
    heap, keep = device.empty(int(heap_indptr[-1]), np.int64), device.zeros(tensor.nnz, np.bool_)
    rows = indptr.size - 1
    arrays = indptr, tensor.values, heap_indptr, heap, keep
    device.launch(choose_slice, rows + tensor.nnz, rows, *arrays)
    return keep_entries(tensor, keep)
