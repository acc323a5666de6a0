"""C = A @ B on the CPU, for a sparse A and a dense, row-major B: one row of C at a time."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from spcli.kernels.cpu.intrinsics import local_array, prefetch
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.cpu.lookahead import stays_local
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

CACHE_LINE = 64
CACHED = 1 << 23  # bytes of a B that needs no prefetching
LINES_AHEAD = 32  # of B: prefetched, and not yet used
ENTRIES_AHEAD = 512  # of A. Amid mispredicted ends of rows, the hardware fetches them too late
TILE_BYTES = 256  # half of the vector registers
NARROW_TERMS = 256  # summed in single precision, before their total joins one in double


@cache
def _spmv_kernel(prefetches_vector: bool) -> Kernel:
    @kernel
    def row_dot(
        p: int, last: int, final: int, total: Scalar, columns: Array, values: Array, x: Array
    ) -> Scalar:
        """Add a sparse row times `x` to `total`, by fours, so that products do not wait in line."""
        while p + 4 <= last:
            prefetch(values, p + ENTRIES_AHEAD)
            prefetch(columns, p + ENTRIES_AHEAD)
            if prefetches_vector and p + LINES_AHEAD + 3 <= final:
                for n in range(4):
                    prefetch(x, columns[p + LINES_AHEAD + n])
            pair = values[p] * x[columns[p]] + values[p + 1] * x[columns[p + 1]]
            other = values[p + 2] * x[columns[p + 2]] + values[p + 3] * x[columns[p + 3]]
            total += pair + other
            p += 4
        while p < last:
            if prefetches_vector:
                prefetch(x, columns[min(p + LINES_AHEAD, final)])
            total += values[p] * x[columns[p]]
            p += 1
        return total

    @kernel
    def spmv_slice(
        begin: int, end: int, rows: int, piece: int, zero: Scalar, wide_zero: Scalar,
        indptr: Array, columns: Array, values: Array, vector: Array, out: Array,
    ) -> None:  # fmt: skip
        """It rounds as `spmm_slice` does, so no column of C depends on its neighbours."""
        final = indptr[rows] - 1
        for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
            total, p, last = wide_zero, indptr[row], indptr[row + 1]
            while p < last:
                total += row_dot(p, min(p + piece, last), final, zero, columns, values, vector)
                p += piece
            out[row] = total

    return spmv_slice


@cache
def _spmm_kernel(tile: int, per_line: int) -> Kernel:
    lines = -(-tile // per_line)
    ahead = LINES_AHEAD // lines

    @kernel
    def prefetch_tile(b: Array, at: int) -> None:
        for line in range(lines):
            prefetch(b, at + line * per_line)
        prefetch(b, at + tile - 1)

    @kernel
    def tile_product(
        p: int, last: int, prefetched: int, width: int, left: int,
        columns: Array, values: Array, b: Array, out: Array, at: int,
    ) -> None:  # fmt: skip
        """out[at:][:tile] = some entries of a row, times B's columns from `left` on."""
        sums = local_array(out, tile)
        for j in range(tile):
            sums[j] = 0
        while p + 4 <= last:
            if p + ahead + 4 <= prefetched:
                for n in range(4):
                    prefetch_tile(b, columns[p + ahead + n] * width + left)
            a0, b0 = values[p], columns[p] * width + left
            a1, b1 = values[p + 1], columns[p + 1] * width + left
            a2, b2 = values[p + 2], columns[p + 2] * width + left
            a3, b3 = values[p + 3], columns[p + 3] * width + left
            for j in range(tile):
                sums[j] += (a0 * b[b0 + j] + a1 * b[b1 + j]) + (a2 * b[b2 + j] + a3 * b[b3 + j])
            p += 4
        while p < last:
            if p + ahead < prefetched:
                prefetch_tile(b, columns[p + ahead] * width + left)
            a0, b0 = values[p], columns[p] * width + left
            for j in range(tile):
                sums[j] += a0 * b[b0 + j]
            p += 1
        for j in range(tile):
            out[at + j] = sums[j]

    @kernel
    def spmm_slice(
        begin: int, end: int, rows: int, width: int, prefetched: int, piece: int,
        indptr: Array, columns: Array, values: Array, b: Array, out: Array, totals: Array,
    ) -> None:  # fmt: skip
        """A row of C is summed in registers, a tile at a time. The last tile may overlap another.

        B is prefetched for the entries before `prefetched`. `totals` is zero between tiles.
        """
        for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
            first, last, done = indptr[row], indptr[row + 1], 0
            while done < width:
                left = min(done, width - tile)
                p, at, done = first, row * width + left, done + tile
                while True:
                    stop = min(p + piece, last)
                    tile_product(p, stop, prefetched, width, left, columns, values, b, out, at)
                    if last - first <= piece:
                        break
                    for j in range(tile):
                        totals[j] += out[at + j]
                    if (p := stop) == last:
                        for j in range(tile):
                            out[at + j], totals[j] = totals[j], 0
                        break

    return spmm_slice


def spmm_by_rows(cpu: Cpu, a: Csr, cells: Array, width: int) -> Array:
    out, units = cpu.empty((a.rows, width), a.dtype), a.rows + a.nnz
    wide, size = widest(a.dtype), a.dtype.itemsize
    piece = a.nnz if a.dtype == wide else NARROW_TERMS
    is_scattered = cells.nbytes >= CACHED and not stays_local(a.columns)
    if width == 1:
        zeros = a.dtype.type(0), wide.type(0)
        cpu.launch(_spmv_kernel(is_scattered), units, a.rows, piece, *zeros, *a.arrays, cells, out)
        return out
    tile = min(1 << width.bit_length() - 1, TILE_BYTES // size)
    step = max(1, 16 * cpu.slice_size // max(16, width))
    sizes = a.rows, width, a.nnz if is_scattered else 0, piece
    arrays = *a.arrays, cells, out, PerThread(tile, wide)
    cpu.launch(_spmm_kernel(tile, CACHE_LINE // size), units, *sizes, *arrays, step=step)
    return out
