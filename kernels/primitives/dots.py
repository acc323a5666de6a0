"""Dot products of rows, from which each device builds its products with a dense matrix."""

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Scalar, kernel, reassociating_kernel

NARROW_TERMS = 256  # summed in the values' own type, before their total joins one in 64 bits


@kernel
def sparse_dot(
    p: int, last: int, stride: int, total: Scalar,
    columns: Array, values: Array, b: Array, offset: int, width: int,
) -> Scalar:  # fmt: skip
    """Add the entries p, p + stride, ... of a sparse row times b[offset::width] to `total`."""
    while p < last:
        total += values[p] * b[offset + columns[p] * width]
        p += stride
    return total


@reassociating_kernel
def dense_dot(a: Array, i: int, b: Array, j: int, terms: int, stride: int, total: Scalar) -> Scalar:
    for k in range(terms):
        total += a[i + k * stride] * b[j + k * stride]
    return total


@reassociating_kernel
def dense_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, wide_zero: Scalar,
    a_rows: Array, b_rows: Array, a: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    if length <= NARROW_TERMS:
        for p in range(begin, end):
            out[p] = dense_dot(a, a_rows[p] * length, b, b_rows[p] * length, length, 1, zero)
        return
    for p in range(begin, end):
        i = a_rows[p] * length
        j = b_rows[p] * length
        total = wide_zero
        for k in range(0, length, NARROW_TERMS):
            total += dense_dot(a, i + k, b, j + k, min(NARROW_TERMS, length - k), 1, zero)
        out[p] = total


def whole_dense_dots(a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], where one thread takes the whole of a dot."""
    device, length = device_of(a), a.shape[1]
    out = device.empty(a_rows.size, a.dtype)
    step = max(
        1, 16 * device.slice_size // (16 + length)
    )  # a slice has fewer dots if they are long
    zeros = a.dtype.type(0), widest(a.dtype).type(0)
    operands = a_rows, b_rows, a.ravel(), b.ravel()
    device.launch(dense_dots_slice, out.size, length, *zeros, *operands, out, step=step)
    return out
