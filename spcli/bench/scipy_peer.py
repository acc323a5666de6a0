"""Each op as a SciPy user writes it. CuPy's sparse arrays take the same code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spcli.bench import scipy_reductions, unfolding
from spcli.kernels.canonical import canonical
from spcli.kernels.dtypes import astype, promote
from spcli.kernels.layout import to_sparse
from spcli.kernels.ops import OPS, op_class
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Coo, Csr, Dense, DType, Number, Tensor, index_dtype

NAMES = {op_class(name): name for name in OPS}
MOVERS = ("transpose", "reshape", "concat", "slice", "select", "convert", "diag")
MOST_PEER_POINTERS = 1 << 28  # peers allocate by the shape
# Functions of `map` that are not NumPy's of the same name.
ENTRYWISE: dict[str, Callable[[Any, Any], Any]] = {
    "neg": lambda op, x: -x,
    "relu": lambda op, x: np.maximum(x, 0),
}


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


def ones_on(a: Any, dtype: DType) -> Any:
    """The stored positions of a sparse matrix."""
    a = a.tocsr()
    return _with_values(a, np.ones(a.nnz, dtype))


def _multiply(op: Any, a: Any, b: Any) -> Any:
    if hasattr(a, "multiply"):
        return a.multiply(b)
    return b.multiply(a) if hasattr(b, "multiply") else a * b


def _map(op: Any, a: Any) -> Any:
    function = ENTRYWISE.get(op.function) or (lambda op, x: getattr(np, op.function)(x))
    if not scipy.sparse.issparse(a):
        return function(op, a)
    a = a.tocsr()
    return _with_values(a, function(op, a.data))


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
    a = a.tocsr()
    lengths = np.diff(a.indptr)
    starts, lengths = a.indptr[:-1][lengths > 0], lengths[lengths > 0]
    powers = np.exp(a.data - np.repeat(np.maximum.reduceat(a.data, starts), lengths))
    return _with_values(a, powers / np.repeat(np.add.reduceat(powers, starts), lengths))


def _normalize(op: Any, a: Any) -> Any:
    import scipy.sparse.linalg

    a = a.tocsr()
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
    "mul": _multiply,
    "div": lambda op, a, b: a / b,
    "matmul": lambda op, a, b, *mask: _sampled(op, a, b, *mask) if mask else _product(op, a, b),
    "addmm": lambda op, c, a, b: op.beta * c + op.alpha * (a @ b),
    "einsum": lambda op, *arrays: unfolding.einsum(op.subscripts, *arrays),
    "kron": lambda op, a, b: scipy.sparse.kron(a, b, format="csr"),
    "diag": lambda op, a: a.diagonal(op.offset),
    "sum": scipy_reductions.summed,
    "reduce": scipy_reductions.reduced,
    "map": _map,
    "softmax": _softmax,
    "normalize": _normalize,
    "transpose": lambda op, a: a.transpose(op.order) if a.ndim > 2 else a.T,
    "reshape": lambda op, a: a.reshape(op.sizes),
    "concat": _concat,
    "slice": _slice,
    "select": lambda op, a: scipy.sparse.tril(a, op.tril, "csr"),
    "convert": lambda op, a: a.tocoo(),
}


def _has_formula(name: str, op: Any, operands: Sequence[Tensor], mask: Tensor | None) -> bool:
    """Whether the formula above means the same as this op. It may still fail on the operands."""
    used = {key for key, spec in op.options().items() if op.settings[key] is not spec.default}
    a, rank = operands[0], max(x.ndim for x in operands)
    is_sparse_matrix = not a.is_dense and a.ndim == 2
    is_elementwise = name in ("add", "sub", "mul", "div")
    return all(np.isfinite(x.values).all() for x in operands) and not any((
        mask is not None and (name != "matmul" or rank > 2 or mask.is_dense),
        mask is not None and mask.shape != op.infer([*operands, mask]).shape,
        is_elementwise and op.axis != -1,
        name in ("add", "sub") and any(not x.is_dense for x in operands)
        and a.shape != operands[1].shape,
        name == "div" and not (operands[1].is_dense and operands[1].values.all()),
        name == "matmul" and op.selection is not None,
        name == "map" and not (op.function in ENTRYWISE or hasattr(np, op.function)),
        name == "map" and (op.function == "pow" or not (a.is_dense or is_sparse_matrix)),
        name in ("softmax", "normalize", "concat", "select") and not is_sparse_matrix,
        name in ("kron", "diag") and not all(x.ndim == 2 and not x.is_dense for x in operands),
        name == "einsum" and not unfolding.suits(op.subscripts, operands),
        name in ("sum", "reduce") and not scipy_reductions.has_formula(name, op, a),
        name == "softmax" and op.axis not in (-1, 1),
        name == "select" and used != {"tril"},
        name == "transpose" and op.permutation(operands) == (0, 1),
        name == "convert" and (a.is_dense or bool(used)),
    ))  # fmt: skip


class PeerOp(NamedTuple):
    """An op that has a formula, with operands of the type in which it computes."""

    name: str
    op: Any
    operands: Sequence[Tensor]
    mask: Tensor | None

    def masks(self) -> list[Any]:
        """The mask as a matrix of ones, if there is one."""
        if self.mask is None:
            return []
        return [ones_on(to_scipy(to_sparse(self.mask)), self.operands[0].dtype)]

    def argument(self, number: int) -> Any:
        """For the formula. The mask comes after the operands."""
        return to_scipy(self.operands[number]) if number < len(self.operands) else self.masks()[0]


def peer_op(op: Op, inputs: Sequence[Tensor]) -> PeerOp | None:
    """None if no formula means the same, or if its arrays would be too large."""
    name, operands = NAMES.get(type(op)), op.without_options(inputs)
    mask = inputs[op.place_of("mask", inputs)] if op.settings.get("mask") else None
    sizes = [size for x in inputs for size in x.shape]
    sizes += [x.cells for x in operands if x.ndim > 2 and name == "mul"]  # SciPy flattens them
    if not name or max(sizes, default=0) > MOST_PEER_POINTERS:
        return None
    if not _has_formula(name, op, operands, mask):
        return None
    if name not in MOVERS:  # peers neither widen integers nor count with bools
        dtype = promote(operands)
        if name == "reduce":
            dtype = np.result_type(dtype, op.infer(inputs).dtype) if dtype.kind == "i" else dtype
        operands = [x if isinstance(x, Number) else astype(x, dtype) for x in operands]
    if name == "reshape":  # to SciPy, a size of 0 is not a copy of the operand's
        op = op.replace(sizes=op.infer(inputs).shape)
    return PeerOp(name, op, operands, mask)


def matmul_gradient(b: Any, g: Any, pattern: Any) -> Any:
    """Of A @ B for A, whose pattern is given."""
    return pattern.multiply(g @ b.T)
