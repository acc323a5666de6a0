"""C = A (+) B on the union or the intersection of two patterns.

The work is cut along the merge path (Merrill and Garland, 2016) into slices with equal numbers of
entries and row ends, so a long row is shared between threads. One pass counts, a second fills.
"""

from functools import cache

import numpy as np

from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.fold import as_matrix, fold_rows, from_matrix
from spcli.kernels.primitives.rows import require_entries, running_total
from spcli.kernels.tensor import Coo, Csr, Sparse


@kernel
def split(
    unit: int, rows: int, a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array
) -> tuple[int, int, int]:
    """The row, and the positions in A and B, after so many units. Equal columns stay together."""
    row = 0
    high = rows
    while row < high:
        middle = (row + high + 1) >> 1
        if a_indptr[middle] + b_indptr[middle] + middle <= unit:
            row = middle
        else:
            high = middle - 1
    i = a_indptr[row]
    if row == rows:
        return row, i, b_indptr[row]
    taken = unit - row  # i + j
    i = max(i, taken - b_indptr[row + 1])
    high = min(a_indptr[row + 1], taken - b_indptr[row])
    while i < high:
        middle = (i + high) >> 1
        if a_columns[middle] <= b_columns[taken - middle - 1]:
            i = middle + 1
        else:
            high = middle
    j = taken - i
    if i > a_indptr[row] and j < b_indptr[row + 1] and a_columns[i - 1] == b_columns[j]:
        j += 1
    return row, i, j


@cache
def _merger(combine: Kernel, union: bool) -> Kernel:
    @kernel
    def merge_slice(
        begin: int, end: int, step: int, rows: int, fill: int, zero: Scalar, offsets: Array,
        a_indptr: Array, a_columns: Array, a_values: Array,
        b_indptr: Array, b_columns: Array, b_values: Array,
        indptr: Array, columns: Array, values: Array,
    ) -> None:  # fmt: skip
        """Advance the slice's offset by its number of entries, or fill from that offset."""
        first_row, i, j = split(begin, rows, a_indptr, a_columns, b_indptr, b_columns)
        last_row, a_stop, b_stop = split(end, rows, a_indptr, a_columns, b_indptr, b_columns)
        at = offsets[begin // step]
        for row in range(first_row, min(last_row + 1, rows)):
            a_end = min(a_indptr[row + 1], a_stop)
            b_end = min(b_indptr[row + 1], b_stop)
            while i < a_end and j < b_end:
                in_a = a_columns[i] <= b_columns[j]
                in_b = b_columns[j] <= a_columns[i]
                kept = union or in_a == in_b
                if fill > 0 and kept:
                    a = a_values[i]
                    b = b_values[j]
                    columns[at] = min(a_columns[i], b_columns[j])
                    values[at] = combine(a if in_a else zero, b if in_b else zero)
                at += kept
                i += in_a
                j += in_b
            if union:
                if fill > 0:  # at most one side has entries left
                    for n in range(a_end - i):
                        columns[at + n] = a_columns[i + n]
                        values[at + n] = combine(a_values[i + n], zero)
                    for n in range(b_end - j):
                        columns[at + n] = b_columns[j + n]
                        values[at + n] = combine(zero, b_values[j + n])
                at += a_end - i + b_end - j
            i = a_end
            j = b_end
            if fill > 0 and row < last_row:
                indptr[row + 1] = at
        if fill == 0:
            offsets[begin // step] = at

    return merge_slice


def _merge_matrices(combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
    device, units = a.device, a.rows + a.nnz + b.nnz
    zero = a.dtype.type(0)

    def run(fill: bool, offsets: Array, *out: Array) -> None:
        fixed = device.slice_size, a.rows, int(fill), zero, offsets
        device.launch(_merger(combine, union), units, *fixed, *a.arrays, *b.arrays, *out)

    counts = device.zeros(device.slices(units), np.int64)
    run(False, counts, *a.arrays)  # counting writes to no matrix
    offsets = running_total(counts)
    entries = int(offsets[-1])
    require_entries(a, entries)
    columns, values = device.empty(entries, a.columns.dtype), device.empty(entries, a.dtype)
    c = Csr(a.shape, device.zeros(a.rows + 1, np.int64), columns, values)
    run(True, offsets, *c.arrays)
    return c


def same_pattern(a: Sparse, b: Sparse) -> bool:
    """Whether two tensors of one layout store the same positions."""
    if (a.shape, a.nnz, a.layout) != (b.shape, b.nnz, b.layout):
        return False
    ours, theirs = (x.coords if isinstance(x, Coo) else (x.indptr, x.columns) for x in (a, b))
    return all(x is y or bool((x == y).all()) for x, y in zip(ours, theirs, strict=True))


def merge(combine: Kernel, a: Sparse, b: Sparse, union: bool) -> Sparse:
    """For tensors of one shape and dtype. In a union, an absent entry counts as zero."""
    if same_pattern(a, b):
        return a.with_values(a.device.map_values(combine, a.values, b.values))
    a_folds, b_folds = fold_rows(a, b)
    merged = _merge_matrices(combine, as_matrix(*a_folds), as_matrix(*b_folds), union)
    return from_matrix(merged, *a_folds)
