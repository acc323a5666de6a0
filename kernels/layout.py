"""Conversions between layouts."""

import math

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import coordinates, keep_entries, unravel
from spcli.kernels.primitives.fold import ANY_INDEX, as_matrix, fold
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.sample import scatter
from spcli.kernels.tensor import (
    Coo,
    Csr,
    Dense,
    DType,
    Shape,
    Sparse,
    Tensor,
    index_dtype,
    pointer_limit,
)


def cells_where(tensor: Dense, keep: Array) -> Coo:
    cells = tensor.xp.flatnonzero(keep)
    return Coo(tensor.shape, unravel(cells, tensor.shape), gather(tensor.values.ravel(), cells))


def stored_where(tensor: Tensor, keep: Array) -> Sparse:
    """The stored entries at which `keep` is true. Every dense cell counts as stored."""
    return cells_where(tensor, keep) if isinstance(tensor, Dense) else keep_entries(tensor, keep)


def to_sparse(tensor: Tensor) -> Sparse:
    """A dense tensor gives its non-zeros."""
    return cells_where(tensor, tensor.values != 0) if isinstance(tensor, Dense) else tensor


def every_cell(tensor: Tensor) -> Sparse:
    """A dense tensor gives all its cells, zeros too."""
    if not isinstance(tensor, Dense):
        return tensor
    xp, cells = tensor.xp, tensor.cells
    if not cells or tensor.ndim < 2:
        return cells_where(tensor, xp.ones(tensor.shape, bool))
    width = tensor.shape[-1]
    columns = xp.tile(xp.arange(width, dtype=index_dtype(width)), cells // width)
    return Csr(tensor.shape, xp.arange(0, cells + 1, width), columns, tensor.values.ravel())


def to_dense(tensor: Tensor) -> Dense:
    return tensor if isinstance(tensor, Dense) else Dense(scatter(tensor))


def to_coo(tensor: Tensor) -> Coo:
    sparse = to_sparse(tensor)
    return Coo(sparse.shape, coordinates(sparse), sparse.values)


def to_csr(tensor: Tensor) -> Csr:
    if tensor.ndim < 2:
        raise Refusal(f"compressed rows or columns need 2 axes, and the result has {tensor.ndim}")
    if isinstance(sparse := to_sparse(tensor), Csr):
        return sparse
    count = math.prod(sparse.shape[:-1])
    sparse.device.require(8 * count, f"the pointer array for {count:,} rows")
    (rows,) = fold((sparse, tuple(range(sparse.ndim - 1))), limit=ANY_INDEX)
    (columns,) = fold((sparse, (sparse.ndim - 1,)), limit=ANY_INDEX)
    return Csr(sparse.shape, *as_matrix(rows, columns).arrays)


def csr_pays(shape: Shape, entries: int) -> bool:
    return len(shape) >= 2 and math.prod(shape[:-1]) + 1 <= pointer_limit(entries)


def empty_like(shape: Shape, dtype: DType) -> Coo:
    """A tensor with no entries, which can stand for one that is not in memory."""
    return Coo(shape, (np.zeros(0, np.int32),) * len(shape), np.zeros(0, dtype))


def to_layout(tensor: Tensor, layout: str) -> Tensor:
    if layout == "dense":
        return Dense(to_dense(tensor).values.ravel().reshape(tensor.shape))  # in C order
    return to_csr(tensor) if layout == "csr" else to_coo(tensor)
