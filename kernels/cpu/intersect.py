"""C = A (*) B on the CPU, on the intersection of irregular patterns.

Two rows are walked a block of LANES entries at a time. All pairs of the two blocks are compared at
once, and the block that ends first gives way to the next (Schlegel et al., 2011).
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.intrinsics import (
    LANES,
    U64,
    common_lanes,
    prefetch,
    set_bits,
    trailing_zeros,
)
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.merge_path import split, unfilled
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

AHEAD = 256  # entries. Amid mispredicted ends of rows, the hardware fetches them too late


@kernel
def next_blocks(a: Array, i: int, a_count: int, b: Array, j: int, b_count: int) -> tuple[int, int]:
    prefetch(a, i + AHEAD)
    prefetch(b, j + AHEAD)
    a_last, b_last = a[i + a_count - 1], b[j + b_count - 1]
    return i + a_count * (a_last <= b_last), j + b_count * (b_last <= a_last)


@kernel
def count_common(
    begin: int, end: int, size: int, rows: int,
    a_indptr: Array, a: Array, b_indptr: Array, b: Array, counts: Array, has_common: Array,
) -> None:  # fmt: skip
    """Count the columns that `a` and `b` share in a slice of the merge path, and mark their rows.

    Slices may share a row, so each marks at `row + its own number`.
    """
    first_row, i, j = split(begin, rows, a_indptr, a, b_indptr, b)
    last_row, a_stop, b_stop = split(end, rows, a_indptr, a, b_indptr, b)
    number, common = begin // size, 0
    for row in range(first_row, min(last_row + 1, rows)):
        a_end, b_end, before = (
            min(a_indptr[row + 1], a_stop),
            min(b_indptr[row + 1], b_stop),
            common,
        )
        while i < a_end and j < b_end:
            a_count, b_count = min(LANES, a_end - i), min(LANES, b_end - j)
            common += set_bits(common_lanes(a, i, a_count, b, j, b_count))
            i, j = next_blocks(a, i, a_count, b, j, b_count)
        i, j, has_common[row + number] = a_end, b_end, common > before
    counts[number] = common


@kernel
def list_common(
    a: Array, i: int, a_end: int, b: Array, j: int, b_end: int,
    a_places: Array, b_places: Array, listed: int,
) -> int:  # fmt: skip
    """Append the places of the columns that two rows share, and give the lists' new length."""
    while i < a_end and j < b_end:
        a_count, b_count = min(LANES, a_end - i), min(LANES, b_end - j)
        in_a = common_lanes(a, i, a_count, b, j, b_count)
        if in_a != U64(0):
            in_b = common_lanes(b, j, b_count, a, i, a_count)
            while in_a != U64(0):
                a_places[listed] = i + trailing_zeros(in_a)
                b_places[listed] = j + trailing_zeros(in_b)
                in_a, in_b, listed = in_a & (in_a - U64(1)), in_b & (in_b - U64(1)), listed + 1
        i, j = next_blocks(a, i, a_count, b, j, b_count)
    return listed


@cache
def _filler(combine: Kernel) -> Kernel:
    @kernel
    def fill_common(
        begin: int, end: int, size: int, rows: int, offsets: Array, has_common: Array,
        a_indptr: Array, a: Array, a_values: Array, b_indptr: Array, b: Array, b_values: Array,
        indptr: Array, columns: Array, values: Array, a_places: Array, b_places: Array,
    ) -> None:  # fmt: skip
        """Values are fetched last, in a loop with no branches, so that their misses overlap."""
        first_row, a_start, b_start = split(begin, rows, a_indptr, a, b_indptr, b)
        last_row, a_stop, b_stop = split(end, rows, a_indptr, a, b_indptr, b)
        number, listed = begin // size, 0
        at = offsets[number]
        for row in range(first_row, min(last_row + 1, rows)):
            if has_common[row + number]:
                i, a_end = max(a_indptr[row], a_start), min(a_indptr[row + 1], a_stop)
                j, b_end = max(b_indptr[row], b_start), min(b_indptr[row + 1], b_stop)
                listed = list_common(a, i, a_end, b, j, b_end, a_places, b_places, listed)
            if row < last_row:
                indptr[row + 1] = at + listed
        for n in range(listed):
            columns[at + n] = a[a_places[n]]
            values[at + n] = combine(a_values[a_places[n]], b_values[b_places[n]])

    return fill_common


def intersect(cpu: Cpu, combine: Kernel, a: Csr, b: Csr) -> Csr:
    steps, sizes = a.rows + a.nnz + b.nnz, (cpu.slice_size, a.rows)
    counts = cpu.empty(cpu.slices(steps), np.int64)
    has_common = cpu.empty(a.rows + counts.size, np.uint8)
    patterns = a.indptr, a.columns, b.indptr, b.columns
    cpu.launch(count_common, steps, *sizes, *patterns, counts, has_common)
    offsets = running_total(counts)
    c, places = unfilled(a, int(offsets[-1])), PerThread(cpu.slice_size, np.int64)
    arrays = offsets, has_common, *a.arrays, *b.arrays, *c.arrays, places, places
    cpu.launch(_filler(combine), steps, *sizes, *arrays)
    return c
