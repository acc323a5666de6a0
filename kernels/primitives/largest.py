"""The k largest entries of each row."""

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.layout import every_cell
from spcli.kernels.primitives.coordinates import keep_entries, unravel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.reduce import SparseSlices
from spcli.kernels.primitives.rows import row_lengths, running_total
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Coo, Dense, Sparse, Tensor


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


def largest_entries(indptr: Array, values: Array, k: int) -> Array:
    """The places of each row's k largest values, in no order."""
    device, rows = device_of(values), indptr.size - 1
    heap_indptr = running_total(device.xp.minimum(row_lengths(indptr), min(k, values.size)))
    heap = device.empty(int(heap_indptr[-1]), np.int64)
    device.launch(choose_slice, rows + values.size, rows, indptr, values, heap_indptr, heap)
    return heap


def largest(tensor: Tensor, k: int) -> Sparse:
    """Keep the k largest entries along the last axis, for k >= 1. Every dense cell is an entry."""
    if not (isinstance(tensor, Dense) and tensor.cells):
        entries = every_cell(tensor)
        indptr = SparseSlices(entries, (tensor.ndim - 1,)).indptr
        keep = tensor.device.zeros(entries.nnz, np.bool_)
        keep[largest_entries(indptr, entries.values, k)] = True
        return keep_entries(entries, keep)
    xp, cells = tensor.xp, tensor.values.ravel()
    places = largest_entries(xp.arange(0, cells.size + 1, tensor.shape[-1]), cells, k)
    places = gather(places, tensor.device.argsort(places, cells.size))
    return Coo(tensor.shape, unravel(places, tensor.shape), gather(cells, places))
