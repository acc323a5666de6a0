"""out[shared, left, right] = sum over inner of x[shared, left, inner] * y[shared, inner, right]

As in einsum, axes are matched by subscript. Transposed operands, vectors, batches, broadcasting and
the gradients of all these are then one matrix product of folded tensors, and nothing is repeated
in memory to broadcast it. An axis of size 1 has no subscript.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import arithmetic
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.fold import ANY_INDEX, Fold, as_matrix, fold, from_matrix
from spcli.kernels.primitives.rearrange import permute, reshape
from spcli.kernels.tensor import Axes, Csr, Dense, Shape, Sparse, Tensor, index_dtype

Subscripts = Sequence[Hashable]
UNFOLDING = 6  # times its size, to give a folded product its own axes again


def sized(subscripts: Subscripts, shape: Shape) -> dict[Hashable, int]:
    """The subscripts that count, in order, with their sizes."""
    return {subscript: size for subscript, size in zip(subscripts, shape, strict=True) if size != 1}


class Term(NamedTuple):
    tensor: Tensor
    subscripts: Subscripts

    @property
    def sizes(self) -> dict[Hashable, int]:
        return sized(self.subscripts, self.tensor.shape)

    def axes(self, subscripts: Subscripts) -> Axes:
        return tuple(map(self.subscripts.index, subscripts))

    def side(self, subscripts: Subscripts) -> tuple[Sparse, Axes]:
        assert not isinstance(self.tensor, Dense)
        return self.tensor, self.axes(subscripts)

    def linear(self, subscripts: Subscripts) -> Fold:
        return fold(self.side(subscripts), limit=ANY_INDEX)[0]

    def array(self, *groups: Subscripts) -> Array:
        """A dense tensor, with one axis for each group of subscripts."""
        sizes = self.sizes
        squeezed = self.tensor.values.reshape(tuple(sizes.values()))
        order = [list(sizes).index(subscript) for group in groups for subscript in group]
        shape = tuple(math.prod(sizes[subscript] for subscript in group) for group in groups)
        return squeezed.transpose(order).reshape(shape)


class Roles(NamedTuple):
    shared: list[Hashable]
    left: list[Hashable]
    inner: list[Hashable]
    right: list[Hashable]


def _roles(x: Term, y: Term, out: Subscripts) -> Roles:
    in_x, in_y = x.sizes, y.sizes
    return Roles(
        shared=[subscript for subscript in out if subscript in in_x and subscript in in_y],
        left=[subscript for subscript in out if subscript not in in_y],
        inner=[subscript for subscript in in_x if subscript not in out],
        right=[subscript for subscript in out if subscript not in in_x],
    )


def folded_matrices(a: Tensor, b: Tensor) -> tuple[Csr, Csr, Fold, Fold]:
    """Two sparse matrices in CSR, ready to be multiplied; and the folds of the product's axes."""
    assert not isinstance(a, Dense) and not isinstance(b, Dense)
    (rows,), (columns,) = fold((a, (0,))), fold((b, (1,)))
    a_inner, b_inner = fold((a, (1,)), (b, (0,)))
    return as_matrix(rows, a_inner), as_matrix(b_inner, columns), rows, columns


def _sparse_times_dense(a: Csr, b: Array) -> Array:
    width = b.shape[1]
    if not (a.nnz and width):
        return a.device.zeros((a.rows, width), a.dtype)
    return a.device.spmm(a, b.ravel(), width)


def _dense_product(a: Array, b: Array) -> Array:
    device = device_of(a)
    if a.dtype.kind != "i":
        return device.dense_product(a, b)
    # BLAS has no integers: use the sparse kernel, on a block-diagonal matrix of full rows.
    xp, (batches, rows, inner) = device.xp, a.shape
    columns = xp.tile(xp.arange(batches * inner).reshape(batches, inner), (1, rows)).ravel()
    indptr = xp.arange(batches * rows + 1) * inner
    blocks = Csr((batches * rows, batches * inner), indptr, columns, a.ravel())
    return _sparse_times_dense(blocks, b.reshape(batches * inner, b.shape[2]))


def _product(x: Term, y: Term, roles: Roles) -> Tensor:
    """With axes in the order shared, left, right. If one operand is dense, y is."""
    shared, left, inner, right = roles
    if not isinstance(y.tensor, Dense):
        (rows,), (columns,) = fold(x.side(shared + left)), fold(y.side(right))
        x_inner, y_inner = fold(x.side(shared + inner), y.side(shared + inner))
        product = x.tensor.device.spgemm(as_matrix(rows, x_inner), as_matrix(y_inner, columns))
        if rows.ranks is not None or columns.ranks is not None or len(shared + left + right) > 2:
            product.device.claim(UNFOLDING * product.nbytes)
        return from_matrix(product, rows, columns)

    sizes, device = x.sizes | y.sizes, x.tensor.device
    shape = tuple(sizes[subscript] for subscript in shared + left + right)
    if 0 in sizes.values():
        return Dense(device.zeros(shape, x.tensor.dtype))
    device.require(math.prod(shape) * x.tensor.dtype.itemsize)
    if isinstance(x.tensor, Dense):
        cells = _dense_product(x.array(shared, left, inner), y.array(shared, inner, right))
    else:
        matrix = as_matrix(x.linear(shared + left), x.linear(shared + inner))
        cells = _sparse_times_dense(matrix, y.array(shared + inner, right))
    return Dense(cells.reshape(shape))


def _sampled_product(x: Term, y: Term, roles: Roles, mask: Term) -> Array:
    """The value at each entry of the mask. If one operand is dense, y is."""
    shared, left, inner, right = roles
    device, entries = x.tensor.device, mask.tensor.nnz
    if not (entries and x.tensor.nnz and y.tensor.nnz):
        return device.zeros(entries, x.tensor.dtype)
    if isinstance(y.tensor, Dense):
        b, b_rows = y.array(shared + right, inner), mask.linear(shared + right).numbers()
        if isinstance(x.tensor, Dense):
            a_rows = mask.linear(shared + left).numbers()
            return device.dense_dots(x.array(shared + left, inner), a_rows, b, b_rows)
        rows, mask_rows = fold(x.side(shared + left), mask.side(shared + left))
        return device.mixed_dots(as_matrix(rows, x.linear(inner)), mask_rows.numbers(), b, b_rows)

    places = device.xp.arange(entries, dtype=index_dtype(entries))
    mask = Term(mask.tensor.with_values(places), mask.subscripts)
    x_rows, mask_rows = fold(x.side(shared + left), mask.side(shared + left))
    x_inner, y_inner = fold(x.side(shared + inner), y.side(shared + inner))
    y_right, mask_right = fold(y.side(shared + right), mask.side(shared + right))
    transposed = y_right.is_leading and not y_inner.is_leading
    b_matrix = as_matrix(y_right, y_inner) if transposed else as_matrix(y_inner, y_right)
    pattern = as_matrix(mask_rows, mask_right)
    values = device.masked_product(as_matrix(x_rows, x_inner), b_matrix, pattern, transposed)
    if pattern.values is places:
        return values
    reordered = device.empty(entries, values.dtype)
    reordered[pattern.values] = values
    return reordered


def contract(
    x: Term, y: Term, subscripts: Subscripts, shape: Shape, mask: Sparse | None = None
) -> Tensor:
    """The product with these subscripts and this shape; with a mask of that shape, on its pattern.

    Each subscript belongs to at least two of x, y and the result.
    """
    if isinstance(x.tensor, Dense) and not isinstance(y.tensor, Dense):
        x, y = y, x
    out = list(sized(subscripts, shape))
    roles = _roles(x, y, out)

    def compute(a: Tensor, b: Tensor) -> Tensor:
        terms = Term(a, x.subscripts), Term(b, y.subscripts)
        if mask is not None:
            return mask.with_values(_sampled_product(*terms, roles, Term(mask, subscripts)))
        order = roles.shared + roles.left + roles.right
        return reshape(permute(_product(*terms, roles), tuple(map(order.index, out))), shape)

    terms = min(
        x.tensor.nnz, y.tensor.nnz, math.prod(x.sizes[subscript] for subscript in roles.inner)
    )
    return arithmetic(compute, [x.tensor, y.tensor], lambda a, b: a * b, terms)
