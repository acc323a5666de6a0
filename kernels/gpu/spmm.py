"""C = A @ B on the GPU, for a sparse A and a dense, row-major B: one thread for each cell of C."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.gpu.strands import locate_strand, longest_unshared, split_sums
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.dots import sparse_dot
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.segments import segment_sums
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu


@kernel
def spmm_cell(
    cell: int, _: int, longest: int, width: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    """Compute a cell, unless its row is longer than `longest`. Neighbours read B side by side."""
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


def stranded_dots(gpu: Gpu, a: Csr, rows: Array, b: Array, offsets: Array, width: int = 1) -> Array:
    """out[j, s] = a[rows[s]] . b[offsets[s] + j :: width] for j below `width`."""
    xp = gpu.xp
    strands = split_sums(gpu, gather(row_lengths(a.indptr), rows), width)
    totals = gpu.empty(width * strands.size, a.dtype)
    arguments = *strands, width, a.dtype.type(0), rows, offsets, *a.arrays, b, totals
    gpu.launch(sparse_dot_strand, totals.size, *arguments, step=1)
    firsts = xp.arange(width)[:, None] * strands.size + strands.indptr[:-1]
    indptr = xp.concatenate([firsts.ravel(), strands.indptr[-1:] * width])
    return segment_sums(indptr, totals).astype(a.dtype, copy=False).reshape(width, rows.size)


def spmm_by_cells(gpu: Gpu, a: Csr, cells: Array, width: int) -> Array:
    xp = gpu.xp
    if width == 1:  # threads then have only the row of A to read side by side
        sums = stranded_dots(gpu, a, xp.arange(a.rows), cells, gpu.zeros(a.rows, np.int64))
        return sums.reshape(a.rows, 1)
    out = gpu.empty((a.rows, width), a.dtype)
    longest, zero = longest_unshared(gpu, a, width), a.dtype.type(0)
    gpu.launch(spmm_cell, out.size, longest, width, zero, *a.arrays, cells, out, step=1)
    if (rows := xp.flatnonzero(row_lengths(a.indptr) > longest)).size:
        out[rows] = stranded_dots(gpu, a, rows, cells, xp.zeros_like(rows), width).transpose()
    return out
