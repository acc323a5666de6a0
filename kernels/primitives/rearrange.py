"""Moving entries without changing them: permuting axes, reshaping and broadcasting."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from spcli.kernels.device import check_dense_shape, device_of
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.coordinates import coordinates, ravel, unravel
from spcli.kernels.primitives.fold import as_matrix, fold_rows, from_matrix
from spcli.kernels.tensor import INDEX_LIMIT, Axes, Coo, Csr, Dense, Shape, Sparse, Tensor


def permute(tensor: Tensor, axes: Axes) -> Tensor:
    """Axis n of the result is axis axes[n] of the tensor."""
    if axes == tuple(range(tensor.ndim)):
        return tensor
    if isinstance(tensor, Dense):
        return Dense(tensor.values.transpose(axes))
    (folds,) = fold_rows(tensor, axes=axes)
    return from_matrix(as_matrix(*folds), *folds)


@kernel
def divide_digit(
    begin: int, end: int, radix: int, divisor: int, digits: Array, remainders: Array
) -> None:
    """One step of long division: digit, remainder = divmod(remainder * radix + digit, divisor).

    The product may need 126 bits, so it is built by doubling, reduced at every step.
    """
    for p in range(begin, end):
        carried = remainders[p]
        quotient = 0
        rest = 0
        for n in range(63):
            quotient, rest = add_reduced(2 * quotient, rest, rest, divisor)
            if (radix >> (62 - n)) & 1:
                quotient, rest = add_reduced(quotient, rest, carried, divisor)
        digit = digits[p]
        quotient, rest = add_reduced(quotient + digit // divisor, rest, digit % divisor, divisor)
        digits[p] = quotient
        remainders[p] = rest


@kernel
def add_reduced(quotient: int, rest: int, term: int, divisor: int) -> tuple[int, int]:
    if rest >= divisor - term:
        return quotient + 1, rest - (divisor - term)
    return quotient, rest + term


def _change_radix(coords: Sequence[Array], old: Shape, new: Shape) -> tuple[Array, ...]:
    """Coordinates are the digits of a linear index. Rewrite them for other axis sizes."""
    if math.prod(old) < INDEX_LIMIT:
        return unravel(ravel(coords, old), new)
    device, entries = device_of(coords[0]), coords[0].size
    digits = [indices.astype(np.int64) for indices in coords]
    result = []
    for divisor in reversed(new):
        result.append(device.zeros(entries, np.int64))
        for indices, radix in zip(digits, old, strict=True):
            device.launch(divide_digit, entries, radix, divisor, indices, result[-1])
    return tuple(reversed(result))


def _matching_runs(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes with equal, non-zero numbers of cells into shortest runs of equal size."""
    i = j = 0
    while j < len(new):
        first_i, first_j = i, j
        j += 1
        while (have := math.prod(old[first_i:i])) != (need := math.prod(new[first_j:j])):
            i, j = (i + 1, j) if have < need else (i, j + 1)
        yield slice(first_i, i), slice(first_j, j)


def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    """Reshape in C order, which keeps the entries in theirs."""
    if shape == tensor.shape:
        return tensor
    if isinstance(tensor, Dense):
        check_dense_shape(shape, tensor.dtype.itemsize)
        return Dense(tensor.values.reshape(shape))
    if not tensor.nnz:
        return Coo(shape, (tensor.device.zeros(0, np.int32),) * len(shape), tensor.values)
    if isinstance(tensor, Csr) and len(shape) > 1 and shape[-1] == tensor.width:
        return Csr(shape, *tensor.arrays)
    old, coords = coordinates(tensor), list[Array]()
    for was, now in _matching_runs(tensor.shape, shape):
        if old[was]:
            coords += _change_radix(old[was], tensor.shape[was], shape[now])
        else:
            coords.append(tensor.device.zeros(tensor.nnz, np.int32))
    return Coo(shape, tuple(coords), tensor.values)


def padded(tensor: Tensor, ndim: int) -> Tensor:
    """With leading axes of size 1, up to this rank."""
    return reshape(tensor, (1,) * (ndim - tensor.ndim) + tensor.shape)


def broadcast_to(tensor: Sparse, shape: Shape) -> Sparse:
    """Repeat the entries along each axis that grows."""
    if tensor.shape == shape:
        return tensor
    xp, extra = tensor.xp, len(shape) - tensor.ndim
    own = [axis + extra for axis, size in enumerate(tensor.shape) if size == shape[axis + extra]]
    grown = [axis for axis in range(len(shape)) if axis not in own]
    sizes = tuple(shape[axis] for axis in grown)
    copies = math.prod(sizes) if tensor.nnz else 0
    entries = copies * tensor.nnz
    tensor.device.require(
        2 * entries * (8 * len(shape) + 8), f"broadcasting to {entries:,} entries"
    )

    which = xp.repeat(xp.arange(copies), tensor.nnz)
    kept = coordinates(tensor, tuple(axis - extra for axis in own))
    coords = *unravel(which, sizes), *(xp.tile(indices, copies) for indices in kept)
    order = grown + own
    stacked = Coo(tuple(shape[axis] for axis in order), coords, xp.tile(tensor.values, copies))
    result = permute(stacked, tuple(map(order.index, range(len(shape)))))
    assert not isinstance(result, Dense)
    return result
