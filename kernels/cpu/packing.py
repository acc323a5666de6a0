"""The pattern of A @ B from B's rows as words of a bitmap, as KokkosKernels finds it.

Where columns come in runs, as with several unknowns at each node of a mesh, one word stands for
many products.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spcli.kernels.cpu.intrinsics import U64, set_bits
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.limits import limits
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

SAMPLE = 1 << 10  # entries
LEAST_RUN = 3.5  # entries in a word, on average
LEAST_USES = 8  # of each entry of B, to repay its packing


class Packed(NamedTuple):
    """Row r has the places from B's indptr[r] to ends[r]."""

    ends: Array
    words: Array
    bits: Array


@kernel
def pack_rows(
    begin: int, end: int, rows: int, indptr: Array, columns: Array,
    ends: Array, words: Array, bits: Array,
) -> None:  # fmt: skip
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        at, word, held = indptr[row] - 1, -1, U64(0)
        for p in range(indptr[row], indptr[row + 1]):
            is_new = columns[p] >> 6 != word
            at, word = at + is_new, columns[p] >> 6
            held = (U64(0) if is_new else held) | U64(1) << U64(columns[p] & 63)
            words[at], bits[at] = word, held
        ends[row] = at + 1


def packed_if_it_pays(cpu: Cpu, b: Csr, products: int) -> Packed | None:
    size = b.nnz * (b.columns.itemsize + 8) + 8 * b.rows
    if products <= LEAST_USES * b.nnz or size > limits().scratch // 2:
        return None
    samples = [b.columns[at : at + SAMPLE] >> 6 for at in range(0, b.nnz, b.nnz // 8 + 1)]
    words = sum(1 + np.count_nonzero(np.diff(own)) for own in samples)
    if LEAST_RUN * words > sum(own.size for own in samples):
        return None
    packed = Packed(np.empty(b.rows, np.int64), np.empty_like(b.columns), np.empty(b.nnz, U64))
    cpu.launch(pack_rows, b.rows + b.nnz, b.rows, b.indptr, b.columns, *packed)
    return packed


@kernel
def unite(
    row: int, a_indptr: Array, a_columns: Array,
    b_indptr: Array, b_ends: Array, b_words: Array, b_bits: Array, bitmap: Array, words: Array,
) -> int:  # fmt: skip
    """Set a row of C in a clear bitmap, list its used `words`, and give their number."""
    used = 0
    for p in range(a_indptr[row], a_indptr[row + 1]):
        for q in range(b_indptr[a_columns[p]], b_ends[a_columns[p]]):
            before = bitmap[b_words[q]]
            bitmap[b_words[q]], words[used] = before | b_bits[q], b_words[q]
            used += before == U64(0)
    return used


@kernel
def count_packed(
    begin: int, end: int, rows: int, work: Array, a_indptr: Array, a_columns: Array,
    b_indptr: Array, b_ends: Array, b_words: Array, b_bits: Array,
    lengths: Array, bitmap: Array, words: Array,
) -> None:  # fmt: skip
    for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
        used = unite(row, a_indptr, a_columns, b_indptr, b_ends, b_words, b_bits, bitmap, words)
        length = 0
        for n in range(used):
            length += set_bits(bitmap[words[n]])
            bitmap[words[n]] = 0
        lengths[row] = length


def bitmap_scratch(width: int) -> tuple[PerThread, PerThread]:
    """A bitmap of the columns, and the list of its used words."""
    return PerThread((width >> 6) + 1, U64), PerThread((width >> 6) + 2, np.int64)


def packed_row_lengths(cpu: Cpu, a: Csr, b: Csr, packed: Packed, work: Array) -> Array:
    lengths = cpu.empty(a.rows, np.int64)
    arrays = work, a.indptr, a.columns, b.indptr, *packed, lengths, *bitmap_scratch(b.width)
    cpu.launch(count_packed, int(work[-1]) + a.rows, a.rows, *arrays)
    return lengths
