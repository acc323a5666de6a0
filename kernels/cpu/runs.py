"""C = A (+) B on the CPU, for regular patterns such as a mesh's, where branches are predicted."""

from __future__ import annotations

import zlib
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.merge import trace
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.merge_path import split, unfilled
from spcli.kernels.primitives.rows import row_block, running_total
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

SAMPLE = 1 << 13  # steps of the merge path
MOST_BITS = 0.6  # for each step of a path that compresses well enough to be predicted


@kernel
def count_runs(
    begin: int, end: int, size: int, rows: int, is_union: int,
    a_indptr: Array, a: Array, b_indptr: Array, b: Array, counts: Array,
) -> None:  # fmt: skip
    first_row, i, j = split(begin, rows, a_indptr, a, b_indptr, b)
    last_row, a_stop, b_stop = split(end, rows, a_indptr, a, b_indptr, b)
    entries, common = a_stop - i + b_stop - j, 0
    for row in range(first_row, min(last_row + 1, rows)):
        a_end, b_end = min(a_indptr[row + 1], a_stop), min(b_indptr[row + 1], b_stop)
        while i < a_end and j < b_end:
            while i < a_end and j < b_end and a[i] == b[j]:
                i, j, common = i + 1, j + 1, common + 1
            while i < a_end and j < b_end and a[i] < b[j]:
                i += 1
            while i < a_end and j < b_end and b[j] < a[i]:
                j += 1
        i, j = a_end, b_end
    counts[begin // size] = entries - common if is_union else common


@cache
def _run_merger(combine: Kernel, union: bool) -> Kernel:
    @kernel
    def merge_runs(
        begin: int, end: int, size: int, rows: int, zero: Scalar, offsets: Array,
        a_indptr: Array, a: Array, a_values: Array, b_indptr: Array, b: Array, b_values: Array,
        indptr: Array, columns: Array, values: Array,
    ) -> None:  # fmt: skip
        at = offsets[begin // size]
        first_row, i, j = split(begin, rows, a_indptr, a, b_indptr, b)
        last_row, a_stop, b_stop = split(end, rows, a_indptr, a, b_indptr, b)
        for row in range(first_row, min(last_row + 1, rows)):
            a_end, b_end = min(a_indptr[row + 1], a_stop), min(b_indptr[row + 1], b_stop)
            while i < a_end or j < b_end:
                while i < a_end and j < b_end and a[i] == b[j]:
                    columns[at], values[at] = a[i], combine(a_values[i], b_values[j])
                    at, i, j = at + 1, i + 1, j + 1
                while i < a_end and (j == b_end or a[i] < b[j]):
                    if union:
                        columns[at], values[at] = a[i], combine(a_values[i], zero)
                    at, i = at + union, i + 1
                while j < b_end and (i == a_end or b[j] < a[i]):
                    if union:
                        columns[at], values[at] = b[j], combine(zero, b_values[j])
                    at, j = at + union, j + 1
            if row < last_row:
                indptr[row + 1] = at

    return merge_runs


def is_regular(a: Csr, b: Csr) -> bool:
    """From the middle row on, does the path compress? Then its branches can be predicted too."""
    if a.rows + a.nnz + b.nnz < 8 * SAMPLE:
        return False
    a, b = (row_block(x, x.rows // 2, min(x.rows // 2 + SAMPLE, x.rows)) for x in (a, b))
    path, *_ = trace(a, b, min(SAMPLE, a.rows + a.nnz + b.nnz))
    return bool(8 * len(zlib.compress(path.data, 3)) < MOST_BITS * path.size)


def merge_by_runs(cpu: Cpu, combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
    steps, sizes = a.rows + a.nnz + b.nnz, (cpu.slice_size, a.rows)
    counts = cpu.empty(cpu.slices(steps), np.int64)
    patterns = a.indptr, a.columns, b.indptr, b.columns
    cpu.launch(count_runs, steps, *sizes, int(union), *patterns, counts)
    offsets = running_total(counts)
    c = unfilled(a, int(offsets[-1]))
    arrays = offsets, *a.arrays, *b.arrays, *c.arrays
    cpu.launch(_run_merger(combine, union), steps, *sizes, a.dtype.type(0), *arrays)
    return c
