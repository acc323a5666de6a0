"""C = A (+) B on the GPU, on the union or the intersection of two patterns.

A thread walks a short stretch of the merge path, and notes each step in three bits. Then each step
gets a thread, which finds its places in A, B and C by counting the bits before its own.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.gpu.intrinsics import set_bits
from spcli.kernels.gpu.tuning import log2
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.merge_path import next_key, readable_entries, split, unfilled
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

# A word of notes has three fields, each with a bit for every step of its stretch.
TAKES_A = 0
EQUAL_KEYS = 16  # both rows have ended; or if it takes A, B has the same column next
KEPT = 32  # it gives an entry of C


@kernel
def note_stretch(
    begin: int, end: int, step_bits: int, rows: int, a_last: int, b_last: int, is_union: int,
    a_indptr: Array, a: Array, b_indptr: Array, b: Array,
    starts: Array, notes: Array, counts: Array,
) -> None:  # fmt: skip
    row, i, j = split(begin, rows, a_indptr, a, b_indptr, b)
    follows_pair = j > begin - row - i
    stretch = begin >> step_bits
    starts[2 * stretch] = row
    starts[2 * stretch + 1] = i
    word = np.int64(0)
    for n in range(end - begin):
        a_key = next_key(a, i, a_indptr[row + 1], a_last)
        b_key = next_key(b, begin + n - row - i, b_indptr[row + 1], b_last)
        row_ends = np.int64(a_key & b_key) < 0
        takes_a = a_key <= b_key and not row_ends
        is_pair = takes_a and a_key == b_key
        is_kept = not (row_ends or follows_pair) if is_union > 0 else is_pair
        flags = np.int64(takes_a) << TAKES_A | np.int64(a_key == b_key) << EQUAL_KEYS
        word |= (flags | np.int64(is_kept) << KEPT) << n
        row += int(row_ends)
        i += int(takes_a)
        follows_pair = is_pair
    notes[stretch] = word
    counts[stretch] = set_bits(word >> KEPT)


@cache
def _merger(combine: Kernel) -> Kernel:
    @kernel
    def merge_step(
        step: int, _: int, step_bits: int, zero: Scalar,
        starts: Array, notes: Array, offsets: Array,
        a_columns: Array, a_values: Array, b_columns: Array, b_values: Array,
        indptr: Array, columns: Array, values: Array,
    ) -> None:  # fmt: skip
        stretch = step >> step_bits
        own = 1 << (step - (stretch << step_bits))
        takes_a = notes[stretch] >> TAKES_A
        equal_keys = notes[stretch] >> EQUAL_KEYS
        kept = notes[stretch] >> KEPT
        row_ends = equal_keys & ~takes_a
        row = starts[2 * stretch] + set_bits(row_ends & (own - 1))
        i = starts[2 * stretch + 1] + set_bits(takes_a & (own - 1))
        j = step - row - i
        at = offsets[stretch] + set_bits(kept & (own - 1))
        if row_ends & own:
            indptr[row + 1] = at
        if kept & own:
            x = a_values[i] if takes_a & own else zero
            y = b_values[j] if (equal_keys | ~takes_a) & own else zero
            columns[at] = a_columns[i] if takes_a & own else b_columns[j]
            values[at] = combine(x, y)

    return merge_step


def merge(gpu: Gpu, combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
    steps, stretch = a.rows + a.nnz + b.nnz, gpu.tuning.merge_steps
    stretches, of_a, of_b = -(-steps // stretch), readable_entries(a), readable_entries(b)
    starts, notes = gpu.empty(2 * stretches, np.int64), gpu.empty(stretches, np.int64)
    counts = gpu.empty(stretches, np.int32)
    sizes = log2(stretch), a.rows, of_a[0].size - 1, of_b[0].size - 1, int(union)
    patterns = a.indptr, of_a[0], b.indptr, of_b[0]
    gpu.launch(note_stretch, steps, *sizes, *patterns, starts, notes, counts, step=stretch)
    offsets = running_total(counts)
    c = unfilled(a, int(offsets[-1]))
    arrays = starts, notes, offsets, *of_a, *of_b, *c.arrays
    gpu.launch(_merger(combine), steps, log2(stretch), a.dtype.type(0), *arrays, step=1)
    return c
