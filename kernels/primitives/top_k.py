"""The k largest entries in each row of a product, which is never formed whole."""

import math
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from spcli.kernels.dtypes import INT64, astype, magnitude, promote
from spcli.kernels.layout import every_cell, to_csr, to_sparse
from spcli.kernels.limits import limits
from spcli.kernels.primitives.adjoint import products_along
from spcli.kernels.primitives.contract import Subscripts, Term, contract, folded_matrices
from spcli.kernels.primitives.coordinates import coordinates, keep_entries, ravel
from spcli.kernels.primitives.fold import from_matrix
from spcli.kernels.primitives.join import join
from spcli.kernels.primitives.largest import largest
from spcli.kernels.primitives.rearrange import broadcast_to, permute
from spcli.kernels.primitives.rows import balanced_cuts, running_total
from spcli.kernels.primitives.sample import is_stored
from spcli.kernels.primitives.scalars import larger, neutral
from spcli.kernels.primitives.take import take
from spcli.kernels.tensor import INDEX_LIMIT, Dense, Shape, Sparse, Tensor

LEAST_BLOCK = 1 << 22  # scalar products or dense cells that are held at once, if there is room
BLOCK_ENTRY_BYTES = 64


def _in_order(term: Term, last_two: str) -> Term:
    """The factor with its last two axes in this order, so that no block transposes it again."""
    subscripts = [*term.subscripts[:-2], *last_two]
    return Term(permute(term.tensor, term.axes(subscripts)), subscripts)


def _cuts(x: Term, y: Term, subscript: Hashable, cells: int, budget: int) -> list[int]:
    """Indices along an axis of A, between which the product has about `budget` entries."""
    size = x.sizes.get(subscript, 1)
    if x.tensor.is_dense or y.tensor.is_dense:
        return [*range(0, max(size, 1), max(1, budget * size // cells if cells else size)), size]
    work = products_along(x, y, subscript)
    cuts = balanced_cuts(running_total(work.values.astype(np.int64)), budget)[1:-1]
    return [0, *(int(work.coords[0][cut]) for cut in cuts), size]


def _fused(x: Term, y: Term, k: int, excluded: Sparse | None) -> Sparse | None:
    """The k largest entries straight from the accumulator; None if that cannot be done."""
    a, b = x.tensor, y.tensor
    if a.is_dense or b.is_dense or (a.ndim, b.ndim) != (2, 2):
        return None
    dtype = promote([a, b])
    if dtype == INT64 and magnitude(a) * magnitude(b) * a.shape[1] >= INDEX_LIMIT:
        return None  # an overflow would show only in the whole product
    left, right, rows, columns = folded_matrices(a, b)
    if excluded is not None:
        if not excluded.shape == (a.shape[0], b.shape[1]) == (left.rows, right.width):
            return None  # it is broadcast, or the factors' indices have been numbered anew
        excluded = to_csr(excluded)
    best = a.device.top_k_product(astype(left, dtype), astype(right, dtype), k, excluded)
    return None if best is None else from_matrix(best, rows, columns)


def _best(product: Tensor, k: int, excluded: Tensor | None) -> Sparse:
    """It may overwrite the product."""
    if excluded is None:
        return largest(product, k)
    if product.device is not excluded.device:  # it was too large to stay there
        excluded = excluded.moved(excluded.device.download)
    marks = to_sparse(excluded)
    if product.is_dense:
        # Lowering a few cells is cheaper than copying all the others, and enough unless one wins.
        cells = product.values.ravel()
        places = ravel(coordinates(broadcast_to(marks, product.shape)), product.shape)
        cells[places] = neutral(larger, product.dtype)
        product = Dense(cells.reshape(product.shape))
        if not bool(is_stored(marks, best := largest(product, k)).any()):
            return best
    return largest(keep_entries(every_cell(product), ~is_stored(marks, product)), k)


def top_k_of_product(
    x: Term, y: Term, subscripts: Subscripts, shape: Shape, k: int, excluded: Sparse | None
) -> Sparse:
    """For factors with at least two axes, with the subscripts that matmul gives them.

    The positions that `excluded` stores take no part. It broadcasts to the product.
    """
    x, y = _in_order(x, "ik"), _in_order(y, "kj")
    if (best := _fused(x, y, k, excluded)) is not None:
        return best
    a, b = x.tensor, y.tensor
    axis = max(range(-2, -a.ndim - 1, -1), key=a.shape.__getitem__)  # i, or a longer batch axis
    subscript, place = x.subscripts[axis], len(shape) + axis
    # A block re-reads the operands, so it must be larger than they are to repay that.
    room = min(a.device.free_memory(), limits().memory) // BLOCK_ENTRY_BYTES + 1
    budget = min(max(LEAST_BLOCK, 2 * (a.nnz + b.nnz)), room)
    if a.shape[axis] != shape[place]:  # A is broadcast along it, so there is nothing to cut
        return _best(contract(x, y, subscripts, shape), k, excluded)

    def best_of(part: range) -> Sparse:
        left, right = (
            Term(take(t.tensor, t.tensor.ndim + axis, part), t.subscripts)
            if subscript in t.sizes
            else t
            for t in (x, y)
        )
        own = (*shape[:place], len(part), *shape[place + 1 :])
        dropped: Tensor | None = excluded
        if excluded is not None and excluded.ndim >= -axis and excluded.shape[axis] != 1:
            dropped = take(excluded, excluded.ndim + axis, part)
        return _best(contract(left, right, subscripts, own), k, dropped)

    cuts = _cuts(x, y, subscript, math.prod(shape), budget)
    return join([best_of(range(*span)) for span in pairwise(cuts)], place)
