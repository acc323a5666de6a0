"""Each op as a SciPy user writes it. CuPy's sparse arrays take the same code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from spcli.kernels.canonical import canonical
from spcli.kernels.layout import to_sparse
from spcli.kernels.tensor import Coo, Csr, Dense, Number, Tensor, index_dtype


def to_scipy(tensor: Tensor) -> Any:
    if isinstance(tensor, Dense):
        return tensor.number if isinstance(tensor, Number) else tensor.values
    if isinstance(tensor, Csr) and tensor.ndim == 2:
        indptr = tensor.indptr.astype(index_dtype(max(tensor.nnz, *tensor.shape)))
        return scipy.sparse.csr_array((tensor.values, tensor.columns, indptr), tensor.shape)
    from spcli.kernels.primitives.coordinates import coordinates

    array = scipy.sparse.coo_array((tensor.values, coordinates(tensor)), tensor.shape)
    array.has_canonical_format = True
    return array


def from_scipy(array: Any) -> Tensor:
    if not scipy.sparse.issparse(array):
        return Dense(np.asarray(array))
    if array.format == "csr" and array.ndim == 2:
        return canonical(Csr(array.shape, array.indptr, array.indices, array.data))
    array = array.tocoo()
    return canonical(Coo(array.shape, tuple(map(np.ascontiguousarray, array.coords)), array.data))


def finished(array: Any, layout: str) -> Any:
    """Sorted, and in the layout that our own result has."""
    if hasattr(array, "sum_duplicates"):
        array = array.tocsr() if array.ndim == 2 and layout == "csr" else array
        array.sort_indices() if array.format == "csr" else array.sum_duplicates()
    return array


def _with_values(a: Any, values: Any) -> Any:
    return type(a)((values, a.indices, a.indptr), a.shape)


def _product(op: Any, a: Any, b: Any) -> Any:
    a, b = (x.T if swap else x for x, swap in ((a, op.transpose_a), (b, op.transpose_b)))
    return a @ b


def _sampled(op: Any, a: Any, b: Any, mask: Any) -> Any:
    if not all(isinstance(x, np.ndarray) for x in (a, b)):
        return mask.multiply(_product(op, a, b))
    rows = np.repeat(np.arange(mask.shape[0]), np.diff(mask.indptr))
    a, b = a.T if op.transpose_a else a, b if op.transpose_b else b.T
    return _with_values(mask, np.einsum("ij,ij->i", a[rows], b[mask.indices]))


def _softmax(op: Any, a: Any) -> Any:
    lengths = np.diff(a.indptr)
    starts, lengths = a.indptr[:-1][lengths > 0], lengths[lengths > 0]
    powers = np.exp(a.data - np.repeat(np.maximum.reduceat(a.data, starts), lengths))
    return _with_values(a, powers / np.repeat(np.add.reduceat(powers, starts), lengths))


def _normalize(op: Any, a: Any) -> Any:
    import scipy.sparse.linalg

    norms = scipy.sparse.linalg.norm(a, {"l1": 1, "l2": 2, "max": np.inf}[op.norm], op.axis)
    factors = op.scale / np.where(norms == 0, 1, norms)
    own = np.repeat(factors, np.diff(a.indptr)) if op.axis % 2 else factors[a.indices]
    return _with_values(a, a.data * own)


def _slice(op: Any, a: Any) -> Any:
    for axis, indexer in reversed(list(enumerate(op.indexers))):
        if not isinstance(indexer, slice) or indexer != slice(None):
            a = a[(slice(None),) * axis + (indexer,)]
    return a


def _concat(op: Any, *parts: Any) -> Any:
    return (scipy.sparse.hstack if op.axis % 2 else scipy.sparse.vstack)(parts, format="csr")


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda op, a, b: a + b,
    "sub": lambda op, a, b: a - b,
    "mul": lambda op, a, b: a.multiply(b) if hasattr(a, "multiply") else b.multiply(a),
    "div": lambda op, a, b: a / b,
    "matmul": lambda op, a, b, *mask: _sampled(op, a, b, *mask) if mask else _product(op, a, b),
    "addmm": lambda op, c, a, b: op.beta * c + op.alpha * (a @ b),
    "sum": lambda op, a: a.sum(op.axis[0] if op.axis and len(op.axis) < a.ndim else None),
    "map": lambda op, a: _with_values(a, getattr(np, op.function)(a.data)),
    "softmax": _softmax,
    "normalize": _normalize,
    "transpose": lambda op, a: a.transpose(op.axes) if a.ndim > 2 else a.T,
    "reshape": lambda op, a: a.reshape(op.shape()),
    "concat": _concat,
    "slice": _slice,
    "select": lambda op, a: scipy.sparse.tril(a, op.tril, "csr"),
    "convert": lambda op, a: a.tocoo(),
}


def has_formula(name: str, op: Any) -> bool:
    """Whether the formula above means the same as this op. It may still fail on the operands."""
    used = {key for key, spec in op.options().items() if op.settings[key] is not spec.default}
    is_csr_matrix = isinstance(op.operands[0], Csr) and op.operands[0].ndim == 2
    is_elementwise = name in ("add", "sub", "mul", "div")
    return all(np.isfinite(x.values).all() for x in op.operands) and not any((
        is_elementwise and ("mask" in used or op.axis != -1),
        name == "div" and not (isinstance(op.operands[1], Dense) and op.operands[1].values.all()),
        name == "matmul" and bool(op.top_k),
        name == "matmul" and op.mask is not None and max(x.ndim for x in op.operands) > 2,
        name == "map" and not hasattr(np, op.function),
        name in ("map", "softmax", "normalize") and not is_csr_matrix,
        name == "sum" and (op.keepdims or 1 < len(op.axes()) < op.operands[0].ndim),
        name == "softmax" and op.axis not in (-1, 1),
        name == "select" and used != {"tril"},
        name in ("concat", "select") and op.operands[0].ndim != 2,
        name == "transpose" and op.order() == (0, 1),
    ))  # fmt: skip


def pattern_of(op: Any) -> list[Any]:
    """The mask as a matrix of ones, if there is one."""
    if getattr(op, "mask", None) is None:
        return []
    mask = to_sparse(op.mask)
    return [to_scipy(mask.with_values(np.ones(mask.nnz, op.operands[0].dtype))).tocsr()]


def matmul_gradient(a: Any, b: Any, g: Any, pattern: Any) -> Any:
    return pattern.multiply(g @ b.conj().T)
