"""C = A (+) B on the union or the intersection of two patterns."""

from functools import cache

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.fold import ANY_INDEX, as_matrix, fold, fold_rows, from_matrix
from spcli.kernels.tensor import Coo, Sparse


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
    merged = a.device.merge(combine, as_matrix(*a_folds), as_matrix(*b_folds), union)
    return from_matrix(merged, *a_folds)
