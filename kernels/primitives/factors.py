"""A sparse tensor times dense factors, whose other axes are all the same.

    out[row, r] = sum over the row's entries p of  x[p] * F1[p, r] * F2[p, r] * ...

Fm[p] is the row of factor m that entry p's coordinates pick. With one factor that is a tensor times
a matrix, and with several an MTTKRP. Only rows that have entries are formed.
"""

import math
from collections.abc import Sequence
from functools import cache

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Kernel, Scalar, reassociating_kernel
from spcli.kernels.layout import every_cell
from spcli.kernels.primitives.contract import Subscripts, Term
from spcli.kernels.primitives.fold import Fold, as_matrix, fold, from_matrix
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import (
    compress_rows,
    cut_into_pieces,
    row_lengths,
    running_total,
)
from spcli.kernels.tensor import Csr, Dense, Sparse, index_dtype

NARROW_TERMS = 256  # of a row that one thread sums, in the values' own type


@cache
def _dotter(factors: int) -> Kernel:
    @reassociating_kernel
    def dot_factor_rows(
        begin: int, end: int, width: int, entries: int, wide_zero: Scalar,
        picks: Array, cells: Array, out: Array,
    ) -> None:  # fmt: skip
        for p in range(begin, end):
            total = wide_zero
            for r in range(width):
                product = cells[picks[p] * width + r]
                for m in range(1, factors):
                    product *= cells[picks[m * entries + p] * width + r]
                total += product
            out[p] = total

    return dot_factor_rows


def _picked(x: Term, factor: Term, free: Subscripts) -> tuple[Fold, Array]:
    """Each entry's row of the factor, and the factor as a matrix."""
    bound = [subscript for subscript in x.sizes if subscript in factor.sizes]
    return x.linear(bound), factor.array(bound, [own for own in free if own in factor.sizes])


def _stacked(
    x: Term, factors: Sequence[Term], free: Subscripts, order: Array | None = None
) -> tuple[Array, Array]:
    """All factors as one matrix; and before it, for each factor, its rows that the entries pick."""
    folds, matrices = zip(*(_picked(x, factor, free) for factor in factors), strict=True)
    cells, first = x.tensor.xp.concatenate(matrices), 0
    picks = x.tensor.device.empty((len(factors), x.tensor.nnz), index_dtype(len(cells)))
    for number, own in enumerate(folds):
        picks[number] = own.numbers() if order is None else gather(own.numbers(), order)
        picks[number] += first
        first += own.extent
    return picks.ravel(), cells


def factor_dots(x: Term, factors: Sequence[Term], free: Subscripts) -> Array:
    """For each entry p, the sum over r of F1[p, r] * F2[p, r] * ..."""
    device, entries, dtype = x.tensor.device, x.tensor.nnz, x.tensor.dtype
    if len(factors) == 2:
        (a_rows, a), (b_rows, b) = (_picked(x, factor, free) for factor in factors)
        return device.dense_dots(a, a_rows.numbers(), b, b_rows.numbers())
    (picks, cells), out = _stacked(x, factors, free), device.empty(entries, dtype)
    sizes = cells.shape[1], entries, widest(dtype).type(0)
    device.launch(_dotter(len(factors)), entries, *sizes, picks, cells.ravel(), out)
    return out


def _sum_rows(indptr: Array, values: Array, picks: Array, cells: Array) -> Array:
    """Long rows are summed in pieces, which threads share and which keep rounding errors small."""
    device, width = device_of(values), cells.shape[1]
    cuts, _, piece_indptr = cut_into_pieces(indptr, NARROW_TERMS)
    pieces, rows = cuts.size - 1, indptr.size - 1
    out = device.sum_factor_rows(cuts, values, picks, cells)
    if pieces == rows:
        return out
    ones = device.xp.ones(pieces, values.dtype)
    totals = Csr((rows, pieces), piece_indptr, device.xp.arange(pieces), ones)
    return device.spmm(totals, out.ravel(), width)


def _grouped(rows: Fold) -> tuple[Array, Array | None, Array]:
    """The row pointers, the order of the entries unless it is their own, and the values in it."""
    x = rows.tensor
    if rows.pointers is not None:
        return rows.pointers, None, x.values
    if rows.is_leading:
        return compress_rows(rows.numbers(), rows.extent), None, x.values
    places = x.xp.arange(x.nnz, dtype=index_dtype(x.nnz))
    indptr, order, values = x.device.group(rows.numbers(), rows.extent, places, x.values)
    return indptr, order, values


def times_factors(x: Term, factors: Sequence[Term], kept: Subscripts, free: Subscripts) -> Sparse:
    """With x's axes `kept`, and then one axis for all of `free`. No operand is empty."""
    device, (rows,) = x.tensor.device, fold(x.side(kept))
    width = math.prod(factors[0].sizes.get(subscript, 1) for subscript in free)
    if len(factors) == 1:
        picked, cells = _picked(x, factors[0], free)
        indptr, picks, values = as_matrix(rows, picked).arrays
    else:
        indptr, order, values = _grouped(rows)
        picks, cells = _stacked(x, factors, free, order)
        del order

    is_used = row_lengths(indptr) > 0
    used = indptr[device.xp.flatnonzero(is_used)]
    entries = used.size * width
    entry_bytes = values.dtype.itemsize + sum(index_dtype(size).itemsize for size in rows.sizes) + 8
    device.claim(entries * entry_bytes, f"a result of {entries:,} entries")
    used = device.xp.concatenate([used, indptr[-1:]])
    if len(factors) == 1:
        fibres = Csr((used.size - 1, len(cells)), used, picks, values)
        sums = device.spmm(fibres, cells.ravel(), width)
    else:
        sums = _sum_rows(used, values, picks, cells)
    full = every_cell(Dense(sums.reshape(-1, width)))
    assert isinstance(full, Csr)
    matrix = Csr((rows.extent, width), running_total(is_used) * width, full.columns, full.values)
    return from_matrix(matrix, rows, Fold(full, (1,), width))
