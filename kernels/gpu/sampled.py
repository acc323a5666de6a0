"""Products on the GPU that are computed only at chosen positions, with one value for each."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.gpu.spmm import stranded_dots
from spcli.kernels.gpu.strands import MOST_STRANDS, locate_strand, split_sums, strand_sums
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.dots import dense_dot, whole_dense_dots
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import expand_rows, row_lengths
from spcli.kernels.primitives.search import lower_bound
from spcli.kernels.primitives.segments import segment_sums
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

LANES = 8  # so many threads use all of a 32-byte read, even of float32


@kernel
def dense_dot_strand(
    strand: int, _: int, lanes: int, length: int, zero: Scalar,
    a_rows: Array, b_rows: Array, a: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    p = strand // lanes
    lane = strand - p * lanes
    i = a_rows[p] * length + lane
    j = b_rows[p] * length + lane
    out[strand] = dense_dot(a, i, b, j, (length - lane + lanes - 1) // lanes, lanes, zero)


def dense_dots(gpu: Gpu, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], for two dense matrices.

    Every dot has the same number of strands: more, where there are too few dots to fill the card.
    """
    length = a.shape[1]
    if length <= gpu.strand_length:
        return whole_dense_dots(a, a_rows, b, b_rows)
    cells = a.ravel(), b.ravel()
    lanes = max(LANES, min(length // gpu.strand_length, MOST_STRANDS // max(1, a_rows.size)))
    out, at_once = gpu.empty(a_rows.size, a.dtype), MOST_STRANDS // lanes
    for first in range(0, out.size, at_once):
        part = slice(first, first + at_once)
        totals = gpu.empty(out[part].size * lanes, a.dtype)
        arguments = lanes, length, a.dtype.type(0), a_rows[part], b_rows[part], *cells, totals
        gpu.launch(dense_dot_strand, totals.size, *arguments, step=1)
        out[part] = segment_sums(gpu.xp.arange(0, totals.size + 1, lanes), totals)
    return out


def mixed_dots(gpu: Gpu, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], for a sparse and a dense matrix."""
    return stranded_dots(gpu, a, a_rows, b.ravel(), b_rows.astype(np.int64) * a.width).ravel()


@kernel
def matched_dot(
    p: int, last: int, stride: int, columns: Array, values: Array,
    q: int, other_last: int, other_columns: Array, other_values: Array, total: Scalar,
) -> Scalar:  # fmt: skip
    """Add the entries p, p + stride, ... of one sparse row times their matches in another."""
    while p < last:
        q = lower_bound(other_columns, q, other_last, columns[p])
        if q < other_last and other_columns[q] == columns[p]:
            total += values[p] * other_values[q]
        p += stride
    return total


@kernel
def matched_dot_strand(
    strand: int, _: int, strand_indptr: Array, owners: Array, zero: Scalar,
    a_rows: Array, a_indptr: Array, a_columns: Array, a: Array,
    b_rows: Array, b_indptr: Array, b_columns: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    """Sum one strand of a dot. It runs along the shorter row, and searches the longer."""
    s, first, stride = locate_strand(strand, strand_indptr, owners)
    p = a_indptr[a_rows[s]]
    p_last = a_indptr[a_rows[s] + 1]
    q = b_indptr[b_rows[s]]
    q_last = b_indptr[b_rows[s] + 1]
    if p_last - p <= q_last - q:
        total = matched_dot(p + first, p_last, stride, a_columns, a, q, q_last, b_columns, b, zero)
    else:
        total = matched_dot(q + first, q_last, stride, b_columns, b, p, p_last, a_columns, a, zero)
    out[strand] = total


def masked_by_strands(gpu: Gpu, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
    """A @ B or A @ B.T at the mask's entries, as dots of rows: no two threads add to one cell."""
    if not transpose_b:
        arrays = gpu.group(b.columns, b.width, expand_rows(b.indptr, b.nnz), b.values)
        b = Csr((b.width, b.rows), *arrays)
    a_rows, b_rows = expand_rows(mask.indptr, mask.nnz), mask.columns
    lengths = gather(row_lengths(a.indptr), a_rows), gather(row_lengths(b.indptr), b_rows)
    strands = split_sums(gpu, gpu.xp.minimum(*lengths))
    totals = gpu.empty(strands.size, a.dtype)
    operands = a_rows, *a.arrays, b_rows, *b.arrays
    gpu.launch(matched_dot_strand, *strands, a.dtype.type(0), *operands, totals, step=1)
    return strand_sums(strands, totals)
