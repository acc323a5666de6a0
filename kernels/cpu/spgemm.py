"""C = A @ B on the CPU, by Gustavson's method: row i of C is the sum of a_ik * (row k of B).

One pass counts each row, so C is allocated once and at its size. The second adds products into a
dense accumulator and notes their columns in a bitmap. Reading the bitmap back gives the columns in
order, so entries are never sorted. Each value is summed in the order of k, in 64 bits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spcli.kernels.cpu.bitmaps import drain_words
from spcli.kernels.cpu.intrinsics import U64
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.cpu.lookahead import prefetch_limit, prefetch_rows
from spcli.kernels.cpu.packing import (
    Packed,
    bitmap_scratch,
    packed_if_it_pays,
    packed_row_lengths,
    unite,
)
from spcli.kernels.cpu.short_rows import fill_short_rows, is_short
from spcli.kernels.cpu.work import measure
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.rows import claim_entries, running_total
from spcli.kernels.primitives.scalars import neutral, plus
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


class Counts(NamedTuple):
    """What the first pass leaves for the second."""

    work: Array  # the running total of scalar products, by row
    indptr: Array  # that of entries
    packed: Packed | None  # B, if the pattern is found from that form

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.work, self.indptr, *(self.packed or ())))

    def of_rows(self, rows: range) -> Counts:
        work, indptr = (totals[rows.start : rows.stop + 1] for totals in (self.work, self.indptr))
        if rows.start:
            work, indptr = work - work[0], indptr - indptr[0]
        return Counts(work, indptr, self.packed)


@kernel
def count_rows(
    begin: int, end: int, rows: int, width: int, limit: int, work: Array,
    a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array,
    lengths: Array, last_seen: Array,
) -> None:  # fmt: skip
    """Count the entries in each row of C.

    last_seen[j] is one more than the latest row in which this thread met column j.
    """
    for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
        length = work[row + 1] - work[row]
        if a_indptr[row + 1] - a_indptr[row] > 1:
            length = 0
            for p in range(a_indptr[row], a_indptr[row + 1]):
                prefetch_rows(p, limit, a_columns, b_indptr, b_columns)
                for q in range(b_indptr[a_columns[p]], b_indptr[a_columns[p] + 1]):
                    length += last_seen[b_columns[q]] != row + 1
                    last_seen[b_columns[q]] = row + 1
                if length == width:
                    break
        lengths[row] = length


@kernel
def repeats_pattern(row: int, indptr: Array, columns: Array) -> bool:
    """Whether a row has the columns of the one before, as the unknowns of one mesh node do."""
    p, length = indptr[row], indptr[row] - indptr[row - 1]
    if indptr[row + 1] - p != length:
        return False
    while p < indptr[row + 1] and columns[p] == columns[p - length]:
        p += 1
    return bool(p == indptr[row + 1])


@kernel
def fill_rows(
    begin: int, end: int, rows: int, width: int, limit: int, skips_short: int, is_packed: int,
    nothing: Scalar, work: Array,
    a_indptr: Array, a_columns: Array, a_values: Array,
    b_indptr: Array, b_columns: Array, b_values: Array,
    b_ends: Array, b_words: Array, b_bits: Array,
    indptr: Array, columns: Array, values: Array,
    sums: Array, bitmap: Array, words: Array, middle: Array, top: Array, spare: Array,
) -> None:  # fmt: skip
    """Write the columns and values of rows whose lengths are known.

    Between rows, the bitmaps are all zero. `words` lists the bitmap's used words.
    """
    first_row = row_at(work, rows, begin)
    for row in range(first_row, row_at(work, rows, end)):
        at, length, used = indptr[row], indptr[row + 1] - indptr[row], 0
        if skips_short and is_short(work[row + 1] - work[row], length):
            continue
        is_known = length == width or is_packed > 0  # its columns, before any product
        if length == width:
            for column in range(width):
                columns[at + column] = column
        elif is_packed and row > first_row and repeats_pattern(row, a_indptr, a_columns):
            for p in range(at, at + length):
                columns[p] = columns[p - length]
        elif is_packed:
            met = unite(row, a_indptr, a_columns, b_indptr, b_ends, b_words, b_bits, bitmap, words)
            drain_words(bitmap, words, met, middle, top, spare, columns, at)
        for p in range(at, at + length if is_known else at):
            sums[columns[p]] = nothing
        for p in range(a_indptr[row], a_indptr[row + 1]):
            prefetch_rows(p, limit, a_columns, b_indptr, b_columns)
            prefetch_rows(p, limit, a_columns, b_indptr, b_values)
            k, factor = a_columns[p], a_values[p]
            if is_known:
                for q in range(b_indptr[k], b_indptr[k + 1]):
                    sums[b_columns[q]] += factor * b_values[q]
                continue
            for q in range(b_indptr[k], b_indptr[k + 1]):
                column, product = b_columns[q], factor * b_values[q]
                bits, bit = bitmap[column >> 6], U64(1) << U64(column & 63)
                if bits & bit:
                    sums[column] += product
                else:
                    sums[column], words[used] = product, column >> 6
                    bitmap[column >> 6] = bits | bit
                    used += bits == U64(0)
        drain_words(bitmap, words, used, middle, top, spare, columns, at)
        for p in range(indptr[row], indptr[row + 1]):
            values[p] = sums[columns[p]]


def _row_lengths(cpu: Cpu, a: Csr, b: Csr, work: Array, packed: Packed | None) -> Array:
    if packed:
        return packed_row_lengths(cpu, a, b, packed, work)
    lengths, sizes = cpu.empty(a.rows, np.int64), (a.rows, b.width, prefetch_limit(a.columns))
    patterns = a.indptr, a.columns, b.indptr, b.columns
    last_seen = PerThread(b.width, index_dtype(a.rows))
    cpu.launch(count_rows, int(work[-1]) + a.rows, *sizes, work, *patterns, lengths, last_seen)
    return lengths


def count_product(cpu: Cpu, a: Csr, b: Csr, work: Array) -> Counts:
    packed = packed_if_it_pays(cpu, b, int(work[-1]))
    return Counts(work, running_total(_row_lengths(cpu, a, b, work, packed)), packed)


def spgemm(cpu: Cpu, a: Csr, b: Csr) -> Csr:
    work, least_entries = measure(a, b)
    claim_entries(b, least_entries)  # a hopeless product is refused without counting it
    counts = count_product(cpu, a, b, work)
    claim_entries(b, int(counts.indptr[-1]))
    return fill_product(cpu, a, b, counts)


def fill_product(cpu: Cpu, a: Csr, b: Csr, counts: Counts) -> Csr:
    work, indptr, packed = counts
    rows, width, units, entries = a.rows, b.width, int(work[-1]) + a.rows, int(indptr[-1])
    c = Csr((rows, width), indptr, np.empty(entries, b.columns.dtype), np.empty(entries, b.dtype))
    # On a mesh the accumulator stays in cache and its branches are predicted, so it wins there.
    if is_scattered := (limit := prefetch_limit(a.columns)) > 0:
        fill_short_rows(cpu, a, b, work, c)
    scratch = (
        PerThread(width, widest(b.dtype)),
        *bitmap_scratch(width),
        PerThread((width >> 12) + 1, U64),
        PerThread((width >> 18) + 1, U64),
        PerThread(64, np.int64),
    )
    settings = rows, width, limit, int(is_scattered), int(bool(packed))
    packed = packed or Packed(b.indptr, b.columns, np.zeros(0, U64))  # which is never read
    arrays = work, *a.arrays, *b.arrays, *packed, *c.arrays, *scratch
    cpu.launch(fill_rows, units, *settings, neutral(plus, widest(b.dtype)), *arrays)
    return c
