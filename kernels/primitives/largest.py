"""The k largest entries of each row."""

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.layout import every_cell
from spcli.kernels.primitives.coordinates import keep_entries, unravel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.reduce import SparseSlices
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


def largest(tensor: Tensor, k: int) -> Sparse:
    """Keep the k largest entries along the last axis, for k >= 1. Every dense cell is an entry."""
    device, k = tensor.device, min(k, tensor.nnz)
    if not (isinstance(tensor, Dense) and tensor.cells):
        entries = every_cell(tensor)
        indptr = SparseSlices(entries, (tensor.ndim - 1,)).indptr
        keep = device.zeros(entries.nnz, np.bool_)
        keep[device.largest_entries(indptr, entries.values, k)] = True
        return keep_entries(entries, keep)
    xp, cells = tensor.xp, tensor.values.ravel()
    places = device.largest_entries(xp.arange(0, cells.size + 1, tensor.shape[-1]), cells, k)
    places = gather(places, device.argsort(places, cells.size))
    return Coo(tensor.shape, unravel(places, tensor.shape), gather(cells, places))
