"""C = A (+) B on the union or the intersection of two patterns.

The work is cut along the merge path (Merrill and Garland, 2016) into slices with equal numbers of
entries and row ends, so a long row is shared between threads. One pass counts, a second fills.
"""

from functools import cache

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.fold import ANY_INDEX, as_matrix, fold, fold_rows, from_matrix
from spcli.kernels.primitives.rows import running_total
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


@kernel
def count_slice(
    begin: int, end: int, step: int, rows: int, is_union: int,
    a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array, counts: Array,
) -> None:  # fmt: skip
    first_row, i, j = split(begin, rows, a_indptr, a_columns, b_indptr, b_columns)
    last_row, a_stop, b_stop = split(end, rows, a_indptr, a_columns, b_indptr, b_columns)
    entries = a_stop - i + b_stop - j
    common = 0
    for row in range(first_row, min(last_row + 1, rows)):
        a_end = min(a_indptr[row + 1], a_stop)
        b_end = min(b_indptr[row + 1], b_stop)
        while i < a_end and j < b_end:
            a_column = a_columns[i]
            b_column = b_columns[j]
            common += a_column == b_column
            i += a_column <= b_column
            j += b_column <= a_column
        i = a_end
        j = b_end
    counts[begin // step] = entries - common if is_union > 0 else common


@cache
def _merger(combine: Kernel, union: bool) -> Kernel:
    @kernel
    def merge_slice(
        begin: int, end: int, step: int, rows: int, zero: Scalar, offsets: Array,
        a_indptr: Array, a_columns: Array, a_values: Array,
        b_indptr: Array, b_columns: Array, b_values: Array,
        indptr: Array, columns: Array, values: Array,
    ) -> None:  # fmt: skip
        at = offsets[begin // step]
        is_empty = at == offsets[begin // step + 1]
        first_row, i, j = split(begin, rows, a_indptr, a_columns, b_indptr, b_columns)
        last_row, a_stop, b_stop = split(end, rows, a_indptr, a_columns, b_indptr, b_columns)
        for row in range(first_row, min(last_row + 1, rows)):
            a_end = min(a_indptr[row + 1], a_stop)
            b_end = min(b_indptr[row + 1], b_stop)
            while i < a_end and j < b_end and not is_empty:
                in_a = a_columns[i] <= b_columns[j]
                in_b = b_columns[j] <= a_columns[i]
                if union or in_a == in_b:
                    columns[at] = min(a_columns[i], b_columns[j])
                    if in_a == in_b:
                        values[at] = combine(a_values[i], b_values[j])
                    else:  # no branch: the later entry goes to the next place, and is written again
                        values[at + in_b] = combine(a_values[i], zero)
                        values[at + in_a] = combine(zero, b_values[j])
                    at += 1
                i += in_a
                j += in_b
            if union:
                in_a = i < a_end  # at most one side has entries left
                while i < a_end or j < b_end:
                    columns[at] = a_columns[i] if in_a else b_columns[j]
                    values[at] = combine(a_values[i], zero) if in_a else combine(zero, b_values[j])
                    at += 1
                    i += in_a
                    j += not in_a
            i = a_end
            j = b_end
            if row < last_row:
                indptr[row + 1] = at

    return merge_slice


def _merge_matrices(combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
    device, units = a.device, a.rows + a.nnz + b.nnz
    counts, sizes = device.empty(device.slices(units), np.int64), (device.slice_size, a.rows)
    patterns = a.indptr, a.columns, b.indptr, b.columns
    device.launch(count_slice, units, *sizes, int(union), *patterns, counts)
    offsets = running_total(counts)
    entries = int(offsets[-1])
    columns, values = device.empty(entries, a.columns.dtype), device.empty(entries, a.dtype)
    c = Csr(a.shape, device.zeros(a.rows + 1, np.int64), columns, values)
    arrays = offsets, *a.arrays, *b.arrays, *c.arrays
    device.launch(_merger(combine, union), units, *sizes, a.dtype.type(0), *arrays)
    return c


@kernel
def compare_slice(begin: int, end: int, a: Array, b: Array, differs: Array) -> None:
    if differs[0] == 0:
        found = False
        for p in range(begin, end):
            found |= a[p] != b[p]
        if found:
            differs[0] = 1


def _equal(a: Array, b: Array) -> bool:
    device = device_of(a)
    differs = device.zeros(1, np.int64)
    device.launch(compare_slice, a.size, a, b, differs, step=device.bulk_size)
    return not int(differs[0])


@cache
def _pairwise(combine: Kernel) -> Kernel:
    @kernel
    def combine_slice(begin: int, end: int, a: Array, b: Array, out: Array) -> None:
        for p in range(begin, end):
            out[p] = combine(a[p], b[p])

    return combine_slice


def same_pattern(a: Sparse, b: Sparse) -> bool:
    """Whether two tensors of one layout store the same positions."""
    if (a.shape, a.nnz, a.layout) != (b.shape, b.nnz, b.layout):
        return False
    ours, theirs = (x.coords if isinstance(x, Coo) else (x.indptr, x.columns) for x in (a, b))
    return all(x is y or _equal(x, y) for x, y in zip(ours, theirs, strict=True))


def merge(combine: Kernel, a: Sparse, b: Sparse, union: bool) -> Sparse:
    """Combine two tensors of one shape and dtype. In a union, an absent entry counts as zero."""
    if same_pattern(a, b):
        values = a.device.empty(a.nnz, a.dtype)
        a.device.launch(
            _pairwise(combine), a.nnz, a.values, b.values, values, step=a.device.bulk_size
        )
        return a.with_values(values)
    if isinstance(a, Coo) and isinstance(b, Coo) and a.cells <= ANY_INDEX:
        # One long row of linear indices needs no pointers, and no ranking of rows.
        axes = tuple(range(a.ndim))
        rows, columns = fold((a, ()), (b, ())), fold((a, axes), (b, axes), limit=ANY_INDEX)
        a_folds, b_folds = zip(rows, columns, strict=True)
    else:
        a_folds, b_folds = fold_rows(a, b)
    merged = _merge_matrices(combine, as_matrix(*a_folds), as_matrix(*b_folds), union)
    return from_matrix(merged, *a_folds)
