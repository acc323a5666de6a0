"""The rows of C = A @ B that no hash table holds. Each gets a bitmap of its columns.

The rank of a column's bit is its place in the row, so products are added straight into C. A warp
takes a piece of a row's products, so the whole card can share one row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from spcli.kernels.gpu.intrinsics import WARP, add_to, lowest_bit, or_into, peek, set_bits
from spcli.kernels.gpu.warps import sum_of_lanes
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.primitives.search import lower_bound, row_holding
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

WORD_BITS = 64


@kernel
def count_products(p: int, _: int, a_columns: Array, b_indptr: Array, counts: Array) -> None:
    counts[p] = b_indptr[a_columns[p] + 1] - b_indptr[a_columns[p]]


@kernel
def count_pieces(n: int, _: int, piece: int, rows: Array, products: Array, counts: Array) -> None:
    counts[n] = (products[rows[n]] + piece - 1) // piece


@kernel
def locate_piece(
    thread: int, count: int, piece: int, rows: Array, pieces: Array, offsets: Array, a_indptr: Array
) -> tuple[int, int, int, int, int]:
    """A warp's row in the batch, its products [begin, end), and the entries of A that have them."""
    number = pieces[0] + thread // WARP
    n = row_holding(pieces, count, number)
    first = a_indptr[rows[n]]
    last = a_indptr[rows[n] + 1]
    begin = offsets[first] + (number - pieces[n]) * piece
    end = min(begin + piece, offsets[last])
    first = lower_bound(offsets, first, last, begin + 1) - 1
    return n, begin, end, first, lower_bound(offsets, first, last, end)


@kernel
def factor_of(product: int, p: int, last: int, offsets: Array) -> int:
    """The entry of A, from p on, that a product has."""
    return p if offsets[p + 1] > product else lower_bound(offsets, p + 1, last, product + 1) - 1


@kernel
def mark_columns(
    thread: int, _: int, count: int, piece: int, words: int, rows: Array, pieces: Array,
    offsets: Array, a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array,
    bitmaps: Array, lengths: Array,
) -> None:  # fmt: skip
    """Set the bits of a piece, and add the number of new ones to its row's length."""
    n, begin, end, p, last = locate_piece(thread, count, piece, rows, pieces, offsets, a_indptr)
    lane = thread & (WARP - 1)
    added = 0
    for product in range(begin + lane, end, WARP):
        p = factor_of(product, p, last, offsets)
        column = np.int64(b_columns[b_indptr[a_columns[p]] + product - offsets[p]])
        bit = 1 << (column & (WORD_BITS - 1))
        word = n * words + column // WORD_BITS
        if peek(bitmaps[word]) & bit == 0:
            added += or_into(bitmaps[word], bit) & bit == 0
    added = sum_of_lanes(added, lane, WARP)
    if lane == 0:
        add_to(lengths[rows[n]], added)


@kernel
def count_bits(word: int, _: int, bitmaps: Array, counts: Array) -> None:
    counts[word] = np.uint8(set_bits(bitmaps[word]))


@kernel
def is_as_counted(n: int, words: int, rows: Array, ranks: Array, indptr: Array) -> bool:
    marked = ranks[(n + 1) * words] - ranks[n * words]
    return marked == indptr[rows[n] + 1] - indptr[rows[n]]  # type: ignore[no-any-return]


@kernel
def list_columns(
    word: int, _: int, words: int, rows: Array, bitmaps: Array, ranks: Array,
    indptr: Array, columns: Array, values: Array,
) -> None:  # fmt: skip
    """Write the columns of one word, and zero their values. ranks[w] bits are set before word w."""
    bits = bitmaps[word]
    n = word // words
    if bits != 0 and is_as_counted(n, words, rows, ranks, indptr):
        entry = indptr[rows[n]] + ranks[word] - ranks[n * words]
        while bits != 0:
            columns[entry] = (word - n * words) * WORD_BITS + lowest_bit(bits)
            values[entry] = 0
            bits ^= 1 << lowest_bit(bits)
            entry += 1


@kernel
def add_ranked(
    thread: int, _: int, count: int, piece: int, words: int, rows: Array, pieces: Array,
    offsets: Array, a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array,
    bitmaps: Array, ranks: Array, a_values: Array, b_values: Array,
    indptr: Array, values: Array, failed: Array,
) -> None:  # fmt: skip
    n, begin, end, p, last = locate_piece(thread, count, piece, rows, pieces, offsets, a_indptr)
    if not is_as_counted(n, words, rows, ranks, indptr):
        add_to(failed[0], 1)
        return
    shift = indptr[rows[n]] - ranks[n * words]
    for product in range(begin + (thread & (WARP - 1)), end, WARP):
        p = factor_of(product, p, last, offsets)
        q = b_indptr[a_columns[p]] + product - offsets[p]
        word = n * words + b_columns[q] // WORD_BITS
        lower = bitmaps[word] & ~(-1 << (b_columns[q] & (WORD_BITS - 1)))
        add_to(values[shift + ranks[word] + set_bits(lower)], a_values[p] * b_values[q])


class LongRows:
    """They are worked on in batches, which bounds the memory of their bitmaps."""

    def __init__(self, gpu: Gpu, a: Csr, b: Csr, rows: Array, products: Array) -> None:
        self.gpu, self.a, self.b, self.rows = gpu, a, b, rows
        self.words = -(-b.width // WORD_BITS)
        of_entries, of_rows = gpu.empty(a.nnz, np.int64), gpu.empty(rows.size, np.int64)
        gpu.launch(count_products, a.nnz, a.columns, b.indptr, of_entries, step=1)
        gpu.launch(count_pieces, rows.size, gpu.tuning.piece, rows, products, of_rows, step=1)
        self.offsets, self.pieces = running_total(of_entries), running_total(of_rows)

    def _marked(self, lengths: Array) -> Iterator[tuple[Array, int, tuple[Any, ...], Array]]:
        """Each batch's rows, threads, first arguments for a pass over its products, and bitmaps."""
        gpu, a, b, tuning = self.gpu, self.a, self.b, self.gpu.tuning
        at_once, pieces = max(1, tuning.bitmap_words // self.words), gpu.download(self.pieces)
        for first in range(0, self.rows.size, at_once):
            rows = self.rows[first : first + at_once]
            threads = int(pieces[first + rows.size] - pieces[first]) * tuning.warp
            work = rows.size, tuning.piece, self.words, rows, self.pieces[first:], self.offsets
            arguments = *work, a.indptr, a.columns, b.indptr, b.columns
            bitmaps = gpu.zeros(rows.size * self.words, np.int64)
            gpu.launch_warps(mark_columns, threads, *arguments, bitmaps, lengths)
            yield rows, threads, arguments, bitmaps
            del bitmaps

    def count(self, lengths: Array) -> None:
        """Add the rows' numbers of entries to `lengths`."""
        for _ in self._marked(lengths):
            pass

    def fill(self, c: Csr, failed: Array) -> None:
        gpu, factors = self.gpu, (self.a.values, self.b.values)
        for rows, threads, arguments, bitmaps in self._marked(gpu.zeros(c.rows, np.int64)):
            counts = gpu.empty(bitmaps.size, np.uint8)
            gpu.launch(count_bits, bitmaps.size, bitmaps, counts, step=1)
            places = bitmaps, running_total(counts)
            gpu.launch(list_columns, bitmaps.size, self.words, rows, *places, *c.arrays, step=1)
            target = c.indptr, c.values, failed
            gpu.launch_warps(add_ranked, threads, *arguments, *places, *factors, *target)
