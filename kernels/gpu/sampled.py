"""Products on the GPU that are computed only at chosen positions, with one value for each.

With a sparse factor, each sum is split into n strands: strand t has the terms t, t + n, t + 2n and
so on. A thread takes one strand, so all have about equal work, and adds it atomically.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.dtypes import widest
from spcli.kernels.gpu.intrinsics import WARP, add_to
from spcli.kernels.gpu.spans import product_term, span_reducer
from spcli.kernels.gpu.tuning import log2, power_above
from spcli.kernels.gpu.warps import sum_of_lanes
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.rows import expand_rows, running_total
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.primitives.search import lower_bound, row_holding
from spcli.kernels.primitives.segments import segment_sums
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu


@kernel
def dot_term(k: int, i: int, j: int, width: int, columns: Array, a: Array, b: Array) -> Scalar:
    return a[i + k] * b[j + k]


dense_dot, sparse_dot = span_reducer(plus, dot_term), span_reducer(plus, product_term)


@kernel
def dense_dot_piece(
    thread: int, _: int, lane_bits: int, size: int, pieces: int, piece: int, length: int,
    zero: Scalar, a_rows: Array, b_rows: Array, a: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    """A group of lanes takes one piece of a dot."""
    lanes = 1 << lane_bits
    at = min(thread >> lane_bits, size - 1)
    dot = at // pieces if pieces > 1 else at
    first = (at - dot * pieces) * piece
    k = first + (thread & (lanes - 1))
    i = a_rows[dot] * length
    j = b_rows[dot] * length
    total = dense_dot(zero, k, min(first + piece, length), lanes, i, j, 1, a_rows, a, b)
    total = sum_of_lanes(total, thread & (WARP - 1), lanes)
    if thread == at << lane_bits:
        out[at] = total


def dense_dots(gpu: Gpu, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    tuning, length = gpu.tuning, a.shape[1]
    lanes = min(power_above(length / (2 * tuning.lane_terms)), tuning.warp)
    piece = tuning.chunk * tuning.warp
    pieces = max(1, -(-length // piece))
    totals = gpu.empty(a_rows.size * pieces, a.dtype)
    sizes = log2(lanes), totals.size, pieces, piece, length
    arrays = a_rows, b_rows, a, b, totals
    gpu.launch_warps(dense_dot_piece, totals.size * lanes, *sizes, a.dtype.type(0), *arrays)
    if pieces > 1:
        totals = segment_sums(gpu.xp.arange(0, totals.size + 1, pieces), totals)
    return totals.astype(a.dtype, copy=False)


@kernel
def count_strands(
    pair: int, _: int, strand: int,
    x_rows: Array, x_indptr: Array, y_rows: Array, y_indptr: Array, counts: Array,
) -> None:  # fmt: skip
    x_length = x_indptr[x_rows[pair] + 1] - x_indptr[x_rows[pair]]
    y_length = y_indptr[y_rows[pair] + 1] - y_indptr[y_rows[pair]]
    counts[pair] = (min(x_length, y_length) + strand - 1) // strand


def _strands(gpu: Gpu, x_rows: Array, x: Csr, y_rows: Array, y: Csr) -> Array:
    """The running total of strands, for pairs of rows. They run along the shorter of the two."""
    counts = gpu.empty(x_rows.size, np.int32)
    arrays = x_rows, x.indptr, y_rows, y.indptr, counts
    gpu.launch(count_strands, counts.size, gpu.tuning.strand, *arrays, step=1)
    return running_total(counts)


@kernel
def locate_strand(strand: int, strands: Array, pairs: int) -> tuple[int, int, int]:
    """A strand's pair of rows, its first term, and the stride between its terms."""
    pair = row_holding(strands, pairs, strand)
    return pair, strand - strands[pair], strands[pair + 1] - strands[pair]


@kernel
def mixed_dot_strand(
    strand: int, _: int, strands: Array, pairs: int, length: int, zero: Scalar, a_rows: Array,
    b_rows: Array, indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    pair, first, stride = locate_strand(strand, strands, pairs)
    p = indptr[a_rows[pair]] + first
    last = indptr[a_rows[pair] + 1]
    j = b_rows[pair] * length
    add_to(out[pair], sparse_dot(zero, p, last, stride, 0, j, 1, columns, values, b))


def mixed_dots(gpu: Gpu, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
    strands, out = _strands(gpu, a_rows, a, a_rows, a), gpu.zeros(a_rows.size, widest(a.dtype))
    arguments = out.size, a.width, out.dtype.type(0), a_rows, b_rows, *a.arrays, b, out
    gpu.launch(mixed_dot_strand, int(strands[-1]), strands, *arguments, step=1)
    return out.astype(a.dtype, copy=False)


@kernel
def next_match(
    p: int, last: int, stride: int, columns: Array, q: int, other_last: int, other: Array
) -> tuple[int, int]:
    """The first of a row's entries p, p + stride, ... that another row has from q on, and where."""
    while p < last:
        q = lower_bound(other, q, other_last, columns[p])
        if q == other_last:
            return last, q
        if other[q] == columns[p]:
            break
        p += stride
    return p, q


@kernel
def match_strand(
    strand: int, _: int, strands: Array, pairs: int, is_transposed: int,
    x_rows: Array, x_indptr: Array, x_columns: Array,
    b_rows: Array, b_indptr: Array, b_columns: Array, b: Array, a: Array, out: Array,
) -> None:  # fmt: skip
    """Add the products for the columns that a row of X and a row of B have in common."""
    pair, first, stride = locate_strand(strand, strands, pairs)
    p = x_indptr[x_rows[pair]]
    p_last = x_indptr[x_rows[pair] + 1]
    q = b_indptr[b_rows[pair]]
    q_last = b_indptr[b_rows[pair] + 1]
    is_along_x = p_last - p <= q_last - q
    p += first if is_along_x else 0
    q += 0 if is_along_x else first
    while True:
        if is_along_x:
            p, q = next_match(p, p_last, stride, x_columns, q, q_last, b_columns)
        else:
            q, p = next_match(q, q_last, stride, b_columns, p, p_last, x_columns)
        if p >= p_last or q >= q_last:
            break
        if is_transposed > 0:
            add_to(out[pair], a[p] * b[q])
        else:
            add_to(out[p], a[pair] * b[q])
        p += stride if is_along_x else 1
        q += 1 if is_along_x else stride


def masked_product(gpu: Gpu, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
    """By matching pairs of rows, so that nothing is transposed.

    For A @ B.T, an entry (i, j) of the mask pairs A's row i with B's row j.
    For A @ B, an entry (i, k) of A pairs the mask's row i with B's row k.
    """
    pairs, x = (mask, a) if transpose_b else (a, mask)
    x_rows, b_rows = expand_rows(pairs.indptr, pairs.nnz), pairs.columns
    strands, out = _strands(gpu, x_rows, x, b_rows, b), gpu.zeros(mask.nnz, widest(a.dtype))
    arrays = x_rows, x.indptr, x.columns, b_rows, *b.arrays, a.values, out
    settings = strands, pairs.nnz, int(transpose_b)
    gpu.launch(match_strand, int(strands[-1]), *settings, *arrays, step=1)
    return out.astype(a.dtype, copy=False)
