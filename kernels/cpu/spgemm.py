"""C = A @ B on the CPU, by Gustavson's method: row i of C is the sum of a_ik * (row k of B).

One pass counts each row, so C is allocated once and at its size. The second adds products into a
dense accumulator and notes their columns in a bitmap. Reading the bitmap back gives the columns in
order, so entries are never sorted. Each value is summed in the order of k, in 64 bits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.intrinsics import U64, prefetch, trailing_zeros
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.rows import claim_entries, running_total
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

FEW_WORDS = 12  # so few are ordered faster by insertion than through the upper bitmaps
LOOKAHEAD = 8  # entries of A between the prefetch of a row of B and its use
PER_LINE = 8  # values in a line of the cache
PREFETCHED = 64  # entries at the start of a row


@kernel
def prefetch_row(indptr: Array, array: Array, row: int) -> None:
    """A short row needs no loop, and the processor follows the rest of a long one by itself."""
    first, last = indptr[row], indptr[row + 1] - 1
    prefetch(array, first)
    prefetch(array, (first + last) >> 1)
    prefetch(array, last)
    if last - first > 2 * PER_LINE:
        stop = min(last, first + PREFETCHED)
        while first + PER_LINE < stop:
            first += PER_LINE
            prefetch(array, first)


@kernel
def count_rows(
    begin: int, end: int, rows: int, width: int, work: Array,
    a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array,
    lengths: Array, last_seen: Array,
) -> None:  # fmt: skip
    """Count the entries in each row of C.

    last_seen[j] is one more than the latest row in which this thread met column j.
    """
    last_entry = a_indptr[rows] - 1
    for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
        length = work[row + 1] - work[row]
        if a_indptr[row + 1] - a_indptr[row] > 1:
            length = 0
            for p in range(a_indptr[row], a_indptr[row + 1]):
                prefetch(b_indptr, a_columns[min(p + 2 * LOOKAHEAD, last_entry)])
                prefetch_row(b_indptr, b_columns, a_columns[min(p + LOOKAHEAD, last_entry)])
                k = a_columns[p]
                for q in range(b_indptr[k], b_indptr[k + 1]):
                    column = b_columns[q]
                    length += last_seen[column] != row + 1
                    last_seen[column] = row + 1
                if length == width:
                    break
        lengths[row] = length


@kernel
def set_bit(bitmap: Array, bit: int) -> None:
    bitmap[bit >> 6] |= U64(1) << U64(bit & 63)


@kernel
def drain_word(bitmap: Array, word: int, out: Array, at: int) -> int:
    """Append the numbers of a word's set bits to `out`, in order, and clear the word."""
    bits = bitmap[word]
    bitmap[word] = 0
    while bits:
        out[at] = (word << 6) + trailing_zeros(bits)
        at += 1
        bits &= bits - U64(1)
    return at


@kernel
def sort_words(words: Array, count: int, middle: Array, top: Array, spare: Array) -> None:
    """Sort distinct numbers, through two levels of bitmaps that are left clear."""
    if count <= FEW_WORDS:
        for n in range(1, count):
            word, at = words[n], n
            while at > 0 and words[at - 1] > word:
                words[at] = words[at - 1]
                at -= 1
            words[at] = word
        return
    low = high = words[0]
    for n in range(count):
        word = words[n]
        set_bit(middle, word)
        set_bit(top, word >> 6)
        low, high = min(low, word), max(high, word)
    at = 0
    for top_word in range(low >> 12, (high >> 12) + 1):
        for n in range(drain_word(top, top_word, spare, 0)):
            at = drain_word(middle, spare[n], words, at)


@kernel
def fill_rows(
    begin: int, end: int, rows: int, width: int, work: Array,
    a_indptr: Array, a_columns: Array, a_values: Array,
    b_indptr: Array, b_columns: Array, b_values: Array,
    indptr: Array, columns: Array, values: Array,
    sums: Array, bitmap: Array, words: Array, middle: Array, top: Array, spare: Array,
) -> None:  # fmt: skip
    """Write the columns and values of rows whose lengths are known.

    Between rows, the bitmaps are all zero. `words` lists the bitmap's used words.
    """
    last_entry = a_indptr[rows] - 1
    for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
        used, is_full = 0, indptr[row + 1] - indptr[row] == width
        for column in range(width if is_full else 0):  # a full row needs no bitmap
            columns[indptr[row] + column], sums[column] = column, 0
        for p in range(a_indptr[row], a_indptr[row + 1]):
            prefetch(b_indptr, a_columns[min(p + 2 * LOOKAHEAD, last_entry)])
            prefetch_row(b_indptr, b_columns, a_columns[min(p + LOOKAHEAD, last_entry)])
            prefetch_row(b_indptr, b_values, a_columns[min(p + LOOKAHEAD, last_entry)])
            k, factor = a_columns[p], a_values[p]
            if is_full:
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
        sort_words(words, used, middle, top, spare)
        at = indptr[row]
        for n in range(used):
            at = drain_word(bitmap, words[n], columns, at)
        for p in range(indptr[row], indptr[row + 1]):
            values[p] = sums[columns[p]]


def product_row_lengths(cpu: Cpu, a: Csr, b: Csr, work: Array) -> Array:
    lengths = cpu.empty(a.rows, np.int64)
    patterns = a.indptr, a.columns, b.indptr, b.columns
    last_seen = PerThread(b.width, index_dtype(a.rows))
    cpu.launch(
        count_rows, int(work[-1]) + a.rows, a.rows, b.width, work, *patterns, lengths, last_seen
    )
    return lengths


def spgemm(cpu: Cpu, a: Csr, b: Csr, work: Array) -> Csr:
    rows, width, units = a.rows, b.width, int(work[-1]) + a.rows
    indptr = running_total(product_row_lengths(cpu, a, b, work))
    entries = int(indptr[-1])
    claim_entries(b, entries)
    c = Csr((rows, width), indptr, np.empty(entries, b.columns.dtype), np.empty(entries, b.dtype))
    scratch = (
        PerThread(width, widest(b.dtype)),
        PerThread((width >> 6) + 1, U64),
        PerThread((width >> 6) + 2, np.int64),
        PerThread((width >> 12) + 1, U64),
        PerThread((width >> 18) + 1, U64),
        PerThread(64, np.int64),
    )
    cpu.launch(fill_rows, units, rows, width, work, *a.arrays, *b.arrays, *c.arrays, *scratch)
    return c
