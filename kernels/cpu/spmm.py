"""C = A @ B on the CPU, for a sparse A and a dense, row-major B: one row of C at a time."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from spcli.kernels.cpu.group import stays_local
from spcli.kernels.cpu.intrinsics import prefetch
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

CACHE_LINE = 64
CACHED = 1 << 23  # bytes of a B that needs no prefetching
LINES_AHEAD = 48  # prefetched, and not yet used
MOST_LINES = 8  # of one row of B; the processor follows a longer one by itself
FIXED_WIDTHS = (2, 3, 4, 8, 16, 32)  # get code of their own, with no loop over the columns
NARROW_TERMS = 256  # summed in single precision, before their total joins one in double


@kernel
def row_dot(p: int, last: int, total: Scalar, columns: Array, values: Array, x: Array) -> Scalar:
    """Add a sparse row times `x` to `total`, by fours, so that products do not wait in line."""
    while p + 4 <= last:
        pair = values[p] * x[columns[p]] + values[p + 1] * x[columns[p + 1]]
        other = values[p + 2] * x[columns[p + 2]] + values[p + 3] * x[columns[p + 3]]
        total += pair + other
        p += 4
    while p < last:
        total += values[p] * x[columns[p]]
        p += 1
    return total


@kernel
def spmv_slice(
    begin: int, end: int, rows: int, piece: int, zero: Scalar, wide_zero: Scalar,
    indptr: Array, columns: Array, values: Array, vector: Array, out: Array,
) -> None:  # fmt: skip
    """A @ vector. It rounds as `spmm_slice` does, so no column of C depends on its neighbours."""
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        total, p, last = wide_zero, indptr[row], indptr[row + 1]
        while last - p > piece:
            total += row_dot(p, p + piece, zero, columns, values, vector)
            p += piece
        out[row] = total + row_dot(p, last, zero, columns, values, vector)


@kernel
def prefetch_rows(
    first: int, last: int, lines: int, per_line: int, width: int, columns: Array, b: Array
) -> None:
    for p in range(first, last):
        for line in range(lines):
            prefetch(b, columns[p] * width + line * per_line)


@cache
def _spmm_kernel(fixed_width: int) -> Kernel:
    @kernel
    def spmm_slice(
        begin: int, end: int, rows: int, any_width: int, lines: int, per_line: int, piece: int,
        indptr: Array, columns: Array, values: Array, b: Array, out: Array, totals: Array,
    ) -> None:  # fmt: skip
        """Four rows of B are added in each pass over a row of C.

        After every `piece` entries, the row of C moves into `totals`, which is zero between rows.
        """
        width, ahead, entries = fixed_width or any_width, LINES_AHEAD // max(lines, 1), indptr[rows]
        for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
            at, p, last = row * width, indptr[row], indptr[row + 1]
            for j in range(width):
                out[at + j] = 0
            piece_end = p + piece
            while p < last:
                if p >= piece_end:
                    for j in range(width):
                        totals[j] += out[at + j]
                        out[at + j] = 0
                    piece_end += piece
                count = 4 if p + 4 <= last else 1
                if lines:
                    stop = min(p + ahead + count, entries)
                    prefetch_rows(p + ahead, stop, lines, per_line, width, columns, b)
                a0, b0 = values[p], columns[p] * width
                if count == 4:
                    a1, b1 = values[p + 1], columns[p + 1] * width
                    a2, b2 = values[p + 2], columns[p + 2] * width
                    a3, b3 = values[p + 3], columns[p + 3] * width
                    for j in range(width):
                        pair = a0 * b[b0 + j] + a1 * b[b1 + j]
                        out[at + j] += pair + (a2 * b[b2 + j] + a3 * b[b3 + j])
                else:
                    for j in range(width):
                        out[at + j] += a0 * b[b0 + j]
                p += count
            if piece_end > indptr[row] + piece:
                for j in range(width):
                    out[at + j] += totals[j]
                    totals[j] = 0

    return spmm_slice


def spmm_by_rows(cpu: Cpu, a: Csr, cells: Array, width: int) -> Array:
    out, units = cpu.empty((a.rows, width), a.dtype), a.rows + a.nnz
    wide = widest(a.dtype)
    piece = a.nnz if a.dtype == wide else NARROW_TERMS
    if width == 1:
        zeros = a.dtype.type(0), wide.type(0)
        cpu.launch(spmv_slice, units, a.rows, piece, *zeros, *a.arrays, cells, out)
        return out
    per_line = CACHE_LINE // a.dtype.itemsize
    lines = 0  # to prefetch, of each row of B
    if cells.nbytes > CACHED and not stays_local(a.columns):
        lines = min(width // per_line + 1, MOST_LINES)
    rows_kernel = _spmm_kernel(width if width in FIXED_WIDTHS else 0)
    step = max(1, 16 * cpu.slice_size // max(16, width))
    sizes = a.rows, width, lines, per_line, piece
    cpu.launch(rows_kernel, units, *sizes, *a.arrays, cells, out, PerThread(width, wide), step=step)
    return out
