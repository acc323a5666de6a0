"""C = A @ B for a sparse A and a dense, row-major B."""

import numpy as np

from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.search import row_at
from spcli.kernels.primitives.segments import segment_sums
from spcli.kernels.primitives.strands import locate_strand, longest_unshared, split_sums
from spcli.kernels.tensor import Csr, Dense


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


@kernel
def spmv_slice(
    begin: int, end: int, rows: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, vector: Array, out: Array,
) -> None:  # fmt: skip
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        out[row] = sparse_dot(indptr[row], indptr[row + 1], 1, zero, columns, values, vector, 0, 1)


@kernel
def spmm_tile(
    item: int, _: int, step: int, tile: int, rows: int, width: int,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    """One tile of columns, for one slice of rows. Four rows of B are added per pass over C's."""
    tiles = (width + tile - 1) // tile
    begin = item // tiles * step
    left = item % tiles * tile
    span = min(tile, width - left)
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, begin + step)):
        at = row * width + left
        for j in range(span):
            out[at + j] = 0
        p = indptr[row]
        while p + 4 <= indptr[row + 1]:
            b0 = columns[p] * width + left
            b1 = columns[p + 1] * width + left
            b2 = columns[p + 2] * width + left
            b3 = columns[p + 3] * width + left
            a0 = values[p]
            a1 = values[p + 1]
            a2 = values[p + 2]
            a3 = values[p + 3]
            for j in range(span):
                total = out[at + j] + a0 * b[b0 + j] + a1 * b[b1 + j]
                out[at + j] = total + a2 * b[b2 + j] + a3 * b[b3 + j]
            p += 4
        for q in range(p, indptr[row + 1]):
            b0 = columns[q] * width + left
            a0 = values[q]
            for j in range(span):
                out[at + j] += a0 * b[b0 + j]


@kernel
def spmm_cell(
    cell: int, _: int, longest: int, width: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    """Neighbouring threads read neighbouring cells of B. Rows beyond `longest` are left out."""
    row = cell // width
    first = indptr[row]
    last = indptr[row + 1]
    if last - first <= longest:
        out[cell] = sparse_dot(first, last, 1, zero, columns, values, b, cell - row * width, width)


@kernel
def sparse_dot_strand(
    item: int, _: int, strands: int, strand_indptr: Array, owners: Array, width: int, zero: Scalar,
    rows: Array, offsets: Array, indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    strand = item // width
    j = item - strand * width
    s, first, stride = locate_strand(strand, strand_indptr, owners)
    p = indptr[rows[s]] + first
    last = indptr[rows[s] + 1]
    total = sparse_dot(p, last, stride, zero, columns, values, b, offsets[s] + j, width)
    out[j * strands + strand] = total


def stranded_dots(a: Csr, rows: Array, b: Array, offsets: Array, width: int = 1) -> Array:
    """out[j, s] = a[rows[s]] . b[offsets[s] + j :: width] for j below `width`, on a GPU."""
    device, xp = a.device, a.xp
    strands = split_sums(gather(row_lengths(a.indptr), rows), width)
    totals = device.empty(width * strands.size, a.dtype)
    arguments = *strands, width, a.dtype.type(0), rows, offsets, *a.arrays, b, totals
    device.launch(sparse_dot_strand, totals.size, *arguments, step=1)
    firsts = xp.arange(width)[:, None] * strands.size + strands.indptr[:-1]
    indptr = xp.concatenate([firsts.ravel(), strands.indptr[-1:] * width])
    return segment_sums(indptr, totals).astype(a.dtype, copy=False).reshape(width, rows.size)


def _spmm_by_cells(a: Csr, cells: Array, width: int) -> Array:
    device, xp = a.device, a.xp
    if width == 1:  # threads then have only the row of A to read side by side
        sums = stranded_dots(a, xp.arange(a.rows), cells, device.zeros(a.rows, np.int64))
        return sums.reshape(a.rows, 1)
    out = device.empty((a.rows, width), a.dtype)
    longest, zero = longest_unshared(a, width), a.dtype.type(0)
    device.launch(spmm_cell, out.size, longest, width, zero, *a.arrays, cells, out, step=1)
    if (rows := xp.flatnonzero(row_lengths(a.indptr) > longest)).size:
        out[rows] = stranded_dots(a, rows, cells, xp.zeros_like(rows), width).transpose()
    return out


def spmm(a: Csr, b: Dense) -> Dense:
    if a.device.strand_length and a.rows and b.shape[1]:
        return Dense(_spmm_by_cells(a, b.values.ravel(), b.shape[1]))
    device, width, units = a.device, b.shape[1], a.rows + a.nnz
    cells, out = b.values.ravel(), device.empty((a.rows, width), a.dtype)
    if width == 1:
        device.launch(spmv_slice, units, a.rows, a.dtype.type(0), *a.arrays, cells, out)
    elif width:
        tile = min(width, device.tile_width)
        step = max(1, 4 * device.slice_size // max(4, tile))
        items = -(-units // step) * -(-width // tile)
        device.launch(spmm_tile, items, step, tile, a.rows, width, *a.arrays, cells, out, step=1)
    return Dense(out)
