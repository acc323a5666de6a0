"""`sum` and `reduce` as a SciPy user writes them."""

from typing import Any

import numpy as np
import scipy.sparse

from spcli.kernels.layout import to_coo
from spcli.kernels.tensor import Tensor


def _axis(op: Any, ndim: int) -> int | None:
    return op.axis[0] % ndim if op.axis and (op.by or len(op.axis) < ndim) else None


def _by_groups(op: Any, a: Any, weights: Any) -> Any:
    """The product with a matrix that has each index's weight in the row of its group."""
    indices = np.flatnonzero(op.by.codes >= 0)
    codes, shape = op.by.codes[indices], (op.by.size, op.by.codes.size)
    indicator = scipy.sparse.csr_array((weights[codes], (codes, indices)), shape)
    return indicator @ a if _axis(op, 2) == 0 else a @ indicator.T.tocsr()


def summed(op: Any, a: Any) -> Any:
    if op.by:
        return _by_groups(op, a, np.ones(op.by.size, a.dtype))
    return a.sum(_axis(op, a.ndim))


def _variances(a: Any, axis: int, ddof: int) -> Any:
    a, count = a.tocsr().astype(np.result_type(a.dtype, 1.0), copy=False), a.shape[axis]
    squares = type(a)((a.data**2, a.indices, a.indptr), a.shape).sum(axis)
    return (squares - a.sum(axis) ** 2 / count) / (count - ddof)


def reduced(op: Any, a: Any) -> Any:
    import scipy.sparse.linalg

    axis = _axis(op, 2)
    assert axis is not None
    if op.by:
        return _by_groups(op, a, 1 / np.bincount(op.by.codes[op.by.codes >= 0]))
    if op.function in ("var", "std"):
        variances = _variances(a, axis, op.ddof or 0)
        return variances if op.function == "var" else np.sqrt(variances)
    if op.function == "norm":
        return scipy.sparse.linalg.norm(a, op.ord, axis)
    return getattr(a, "count_nonzero" if op.function == "count" else op.function)(axis)


def has_formula(name: str, op: Any, a: Tensor) -> bool:
    """Whether `summed` or `reduced` means the same as this op."""
    axes = op.reduced([a])
    if op.keepdims or 1 < len(axes) < a.ndim:
        return False
    if name == "sum":
        return not op.by or a.ndim == 2
    if a.is_dense or a.ndim != 2 or len(axes) != 1 or not a.nnz or a.dtype.kind == "c" or op.stored:
        return False
    if op.by:
        return bool(op.function == "mean")
    if op.function in ("var", "std"):  # the formula cancels, unless a slice is largely zeros
        fullest = np.bincount(to_coo(a).coords[1 - axes[0]]).max()
        return bool(2 * fullest + (op.ddof or 0) <= a.shape[axes[0]])
    return True
