"""C = A @ B on the GPU, for a sparse A and a dense, row-major B.

A thread takes one cell of C, so neighbours read a row of B side by side. So too with several B.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from spcli.kernels.dtypes import widest
from spcli.kernels.gpu.segments import Reduction, reduce_into
from spcli.kernels.gpu.spans import product_term, row_around, row_reducer, span_reducer
from spcli.kernels.gpu.tuning import log2, power_above
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

sum_of_span, sum_of_row = span_reducer(plus, product_term), row_reducer(plus, product_term)


@kernel
def multiply_chunk(
    cell: int, _: int, rows: int, width: int, chunk_bits: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, b: Array, totals: Array,
) -> None:  # fmt: skip
    chunk = cell // width
    first = chunk << chunk_bits
    last = first + (1 << chunk_bits)
    if row_around(indptr, rows, first, last) >= 0:
        j = cell - chunk * width
        totals[cell] = sum_of_span(zero, first, last, 1, 0, j, width, columns, values, b)


@kernel
def multiply_row(
    cell: int, _: int, width: int, chunk_bits: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, b: Array, totals: Array, out: Array,
) -> None:  # fmt: skip
    row = cell // width
    out[cell] = sum_of_row(
        zero, indptr[row], indptr[row + 1], 0, 1, chunk_bits, totals,
        0, cell - row * width, width, columns, values, b,
    )  # fmt: skip


def spmm(gpu: Gpu, a: Csr, b: Array, width: int) -> Array:
    out, zero = gpu.empty((a.rows, width), a.dtype), widest(a.dtype).type(0)
    if width == 1:  # threads then have only the row of A to read side by side
        return reduce_into(gpu, out, Reduction(plus, product_term, zero), *a.arrays, b)
    chunk = max(gpu.tuning.chunk, power_above(width))  # so there are fewer totals than entries
    totals = gpu.empty(a.nnz // chunk * width, zero.dtype)
    source = width, log2(chunk), zero, *a.arrays, b, totals
    gpu.launch(multiply_chunk, totals.size, a.rows, *source, step=1)
    gpu.launch(multiply_row, out.size, *source, out, step=1)
    return out


@kernel
def multiply_factors(
    cell: int, _: int, width: int, entries: int, factors: int, zero: Scalar,
    indptr: Array, values: Array, picks: Array, cells: Array, out: Array,
) -> None:  # fmt: skip
    row = cell // width
    j = cell - row * width
    total = zero
    for p in range(indptr[row], indptr[row + 1]):
        product = values[p]
        for m in range(factors):
            product *= cells[picks[m * entries + p] * width + j]
        total += product
    out[cell] = total


def sum_factor_rows(gpu: Gpu, indptr: Array, values: Array, picks: Array, cells: Array) -> Array:
    out = gpu.empty((indptr.size - 1, cells.shape[1]), values.dtype)
    sizes = cells.shape[1], values.size, picks.size // values.size
    arrays = indptr, values, picks, cells, out
    gpu.launch(multiply_factors, out.size, *sizes, values.dtype.type(0), *arrays, step=1)
    return out
