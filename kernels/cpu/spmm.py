"""C = A @ B on the CPU, for a sparse A and a dense, row-major B: one row of C at a time."""

from functools import cache

from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.group import stays_local
from spcli.kernels.cpu.intrinsics import prefetch
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

CACHE_LINE = 64
CACHED = 1 << 23  # bytes of a B that needs no prefetching
LINES_AHEAD = 48  # prefetched, and not yet used
MOST_LINES = 8  # of one row of B; the processor follows a longer one by itself
FIXED_WIDTHS = (2, 3, 4, 8, 16, 32)  # get code of their own, with no loop over the columns


@kernel
def spmv_slice(
    begin: int, end: int, rows: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, vector: Array, out: Array,
) -> None:  # fmt: skip
    """Four products are added at a time, so that they do not wait for each other."""
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        total, p, last = zero, indptr[row], indptr[row + 1]
        while p + 4 <= last:
            pair = values[p] * vector[columns[p]] + values[p + 1] * vector[columns[p + 1]]
            other = values[p + 2] * vector[columns[p + 2]] + values[p + 3] * vector[columns[p + 3]]
            total += pair + other
            p += 4
        while p < last:
            total += values[p] * vector[columns[p]]
            p += 1
        out[row] = total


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
        begin: int, end: int, rows: int, any_width: int, lines: int, per_line: int,
        indptr: Array, columns: Array, values: Array, b: Array, out: Array,
    ) -> None:  # fmt: skip
        """Four rows of B are added in each pass over a row of C."""
        width, ahead, entries = fixed_width or any_width, LINES_AHEAD // max(lines, 1), indptr[rows]
        for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
            at, p, last = row * width, indptr[row], indptr[row + 1]
            for j in range(width):
                out[at + j] = 0
            while p < last:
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

    return spmm_slice


def spmm_by_rows(a: Csr, cells: Array, width: int) -> Array:
    out, units = cpu.empty((a.rows, width), a.dtype), a.rows + a.nnz
    if width == 1:
        cpu.launch(spmv_slice, units, a.rows, a.dtype.type(0), *a.arrays, cells, out)
        return out
    is_far = cells.nbytes > CACHED and not stays_local(a.columns)
    per_line = CACHE_LINE // a.dtype.itemsize
    lines = min(width // per_line + 1, MOST_LINES) * is_far
    rows_kernel = _spmm_kernel(width if width in FIXED_WIDTHS else 0)
    step = max(1, 16 * cpu.slice_size // max(16, width))
    cpu.launch(rows_kernel, units, a.rows, width, lines, per_line, *a.arrays, cells, out, step=step)
    return out
