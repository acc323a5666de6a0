"""out[p] = a[a_rows[p]] . b[b_rows[p]] on the CPU, for a dense b. A thread takes whole dots."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Scalar, kernel, reassociating_kernel
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

NARROW_TERMS = 256  # summed in the values' own type, before their total joins one in 64 bits


@reassociating_kernel
def dense_dot(a: Array, i: int, b: Array, j: int, terms: int, total: Scalar) -> Scalar:
    for k in range(terms):
        total += a[i + k] * b[j + k]
    return total


@reassociating_kernel
def dense_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, wide_zero: Scalar,
    a_rows: Array, b_rows: Array, a: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    if length <= NARROW_TERMS:
        for p in range(begin, end):
            out[p] = dense_dot(a, a_rows[p] * length, b, b_rows[p] * length, length, zero)
        return
    for p in range(begin, end):
        i = a_rows[p] * length
        j = b_rows[p] * length
        total = wide_zero
        for k in range(0, length, NARROW_TERMS):
            total += dense_dot(a, i + k, b, j + k, min(NARROW_TERMS, length - k), zero)
        out[p] = total


def dense_dots(cpu: Cpu, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    out, length = cpu.empty(a_rows.size, a.dtype), a.shape[1]
    step = max(1, 16 * cpu.slice_size // (16 + length))  # fewer dots if they are long
    zeros = a.dtype.type(0), widest(a.dtype).type(0)
    operands = a_rows, b_rows, a.ravel(), b.ravel()
    cpu.launch(dense_dots_slice, out.size, length, *zeros, *operands, out, step=step)
    return out


@kernel
def mixed_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, a_rows: Array, b_rows: Array,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    for p in range(begin, end):
        total, offset = zero, b_rows[p] * length
        for q in range(indptr[a_rows[p]], indptr[a_rows[p] + 1]):
            total += values[q] * b[offset + columns[q]]
        out[p] = total


def mixed_dots(cpu: Cpu, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
    out = cpu.empty(a_rows.size, a.dtype)
    operands = a_rows, b_rows, *a.arrays, b.ravel()
    cpu.launch(mixed_dots_slice, out.size, a.width, widest(a.dtype).type(0), *operands, out)
    return out
