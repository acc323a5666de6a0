"""Products computed only at chosen positions. Each function returns one value per position."""

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Scalar, kernel, reassociating_kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import expand_rows, row_lengths
from spcli.kernels.primitives.search import lower_bound
from spcli.kernels.primitives.segments import segment_sums, strand_sums
from spcli.kernels.primitives.spmm import sparse_dot, stranded_dots
from spcli.kernels.primitives.strands import MOST_STRANDS, locate_strand, split_sums
from spcli.kernels.tensor import Csr

LANES = 8  # so many threads of a GPU use all of a 32-byte read, even of float32
NARROW_TERMS = 256  # summed in the values' own type, before their total joins one in 64 bits


@reassociating_kernel
def dense_dot(a: Array, i: int, b: Array, j: int, terms: int, stride: int, total: Scalar) -> Scalar:
    for k in range(terms):
        total += a[i + k * stride] * b[j + k * stride]
    return total


@reassociating_kernel
def dense_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, wide_zero: Scalar,
    a_rows: Array, b_rows: Array, a: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    if length <= NARROW_TERMS:
        for p in range(begin, end):
            out[p] = dense_dot(a, a_rows[p] * length, b, b_rows[p] * length, length, 1, zero)
        return
    for p in range(begin, end):
        i = a_rows[p] * length
        j = b_rows[p] * length
        total = wide_zero
        for k in range(0, length, NARROW_TERMS):
            total += dense_dot(a, i + k, b, j + k, min(NARROW_TERMS, length - k), 1, zero)
        out[p] = total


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


def _dense_dots_by_strands(a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """Every dot has the same number of strands: more, where there are too few to fill the card."""
    device, length, cells = device_of(a), a.shape[1], (a.ravel(), b.ravel())
    lanes = max(LANES, min(length // device.strand_length, MOST_STRANDS // max(1, a_rows.size)))
    out, at_once = device.empty(a_rows.size, a.dtype), MOST_STRANDS // lanes
    for first in range(0, out.size, at_once):
        part = slice(first, first + at_once)
        totals = device.empty(out[part].size * lanes, a.dtype)
        arguments = lanes, length, a.dtype.type(0), a_rows[part], b_rows[part], *cells, totals
        device.launch(dense_dot_strand, totals.size, *arguments, step=1)
        out[part] = segment_sums(device.xp.arange(0, totals.size + 1, lanes), totals)
    return out


def dense_dots(a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], for two dense matrices."""
    device, length = device_of(a), a.shape[1]
    if 0 < device.strand_length < length:
        return _dense_dots_by_strands(a, a_rows, b, b_rows)
    out, step = device.empty(a_rows.size, a.dtype), max(1, 16 * device.slice_size // (16 + length))
    zeros = a.dtype.type(0), widest(a.dtype).type(0)
    operands = a_rows, b_rows, a.ravel(), b.ravel()
    device.launch(dense_dots_slice, out.size, length, *zeros, *operands, out, step=step)
    return out


@kernel
def mixed_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, a_rows: Array, b_rows: Array,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    for p in range(begin, end):
        first = indptr[a_rows[p]]
        last = indptr[a_rows[p] + 1]
        out[p] = sparse_dot(first, last, 1, zero, columns, values, b, b_rows[p] * length, 1)


def mixed_dots(a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], for a sparse and a dense matrix."""
    if a.device.strand_length:
        return stranded_dots(a, a_rows, b.ravel(), b_rows.astype(np.int64) * a.width).ravel()
    out = a.device.empty(a_rows.size, a.dtype)
    operands = a_rows, b_rows, *a.arrays, b.ravel()
    a.device.launch(mixed_dots_slice, out.size, a.width, widest(a.dtype).type(0), *operands, out)
    return out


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
    """The strands run along the shorter row, and search the longer."""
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


def _masked_by_strands(a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
    """Each entry of the mask is a dot of two sparse rows, so no two threads add to one cell."""
    device = a.device
    if not transpose_b:
        arrays = device.group(b.columns, b.width, expand_rows(b.indptr, b.nnz), b.values)
        b = Csr((b.width, b.rows), *arrays)
    a_rows, b_rows = expand_rows(mask.indptr, mask.nnz), mask.columns
    lengths = gather(row_lengths(a.indptr), a_rows), gather(row_lengths(b.indptr), b_rows)
    strands = split_sums(device.xp.minimum(*lengths))
    totals = device.empty(strands.size, a.dtype)
    operands = a_rows, *a.arrays, b_rows, *b.arrays
    device.launch(matched_dot_strand, *strands, a.dtype.type(0), *operands, totals, step=1)
    return strand_sums(strands, totals)


def masked_product(a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
    """A @ B or A @ B.T at the mask's entries."""
    if a.device.strand_length:
        return _masked_by_strands(a, b, mask, transpose_b)
    from spcli.kernels.cpu.masked import masked_by_rows

    return masked_by_rows(a, b, mask, transpose_b)
