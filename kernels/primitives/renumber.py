"""Keeping some columns of a CSR tensor, under new numbers. One pass counts, a second fills."""

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.gather import as_bits
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.primitives.search import lower_bound
from spcli.kernels.tensor import Csr, Shape

DROPPED = -1


@kernel
def count_kept(begin: int, end: int, step: int, old: Array, new_of: Array, counts: Array) -> None:
    count = 0
    for p in range(begin, end):
        count += new_of[old[p]] != DROPPED
    counts[begin // step] = count


@kernel
def copy_kept(
    begin: int, end: int, step: int, rows: int, offsets: Array, new_of: Array,
    indptr: Array, old: Array, values: Array, out_indptr: Array, out_columns: Array, out: Array,
) -> None:  # fmt: skip
    """Copy a span of entries. The next overwrites a dropped one, so no branch is mispredicted."""
    at = offsets[begin // step]
    stop = offsets[begin // step + 1]
    row = lower_bound(indptr, 0, rows, begin)
    while begin < end:
        while indptr[row] == begin:
            out_indptr[row] = at
            row += 1
        last = min(indptr[row], end)
        for p in range(begin, last):
            if at < stop:
                out_columns[at] = new_of[old[p]]
                out[at] = values[p]
                at += new_of[old[p]] != DROPPED
        begin = last


def renumbered(tensor: Csr, old: Array, new_of: Array, shape: Shape) -> Csr:
    """Entry p goes to column new_of[old[p]], unless that is DROPPED. Rows are not sorted again."""
    device, step = tensor.device, tensor.device.slice_size
    counts = device.empty(device.slices(tensor.nnz), np.int64)
    device.launch(count_kept, tensor.nnz, step, old, new_of, counts)
    offsets = running_total(counts)
    entries = int(offsets[-1])
    indptr = device.empty(tensor.rows + 1, np.int64)
    indptr[...] = entries  # the kernel sets those that an entry follows
    columns, values = device.empty(entries, new_of.dtype), device.empty(entries, tensor.dtype)
    source, target = (
        (tensor.indptr, old, as_bits(tensor.values)),
        (indptr, columns, as_bits(values)),
    )
    device.launch(copy_kept, tensor.nnz, step, tensor.rows, offsets, new_of, *source, *target)
    return Csr(shape, indptr, columns, values)
