"""C = A @ B for a sparse A and a dense, row-major B."""

import numpy as np

from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import row_lengths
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
    device, width = a.device, b.shape[1]
    if not (a.nnz and width):
        return Dense(device.zeros((a.rows, width), a.dtype))
    if device.strand_length:
        return Dense(_spmm_by_cells(a, b.values.ravel(), width))
    from spcli.kernels.cpu.spmm import spmm_by_rows

    return Dense(spmm_by_rows(a, b.values.ravel(), width))
