"""Totals of values that lie anywhere, as in column sums, by atomic updates.

Updates of one cell wait for each other, so where slots are few each gets several cells.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.dtypes import widest
from spcli.kernels.gpu.intrinsics import add_to, bits_of, swap_if
from spcli.kernels.gpu.tuning import log2, power_above
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.scalars import neutral, plus
from spcli.kernels.primitives.segments import reduce_segments, segment_sums
from spcli.kernels.primitives.terms import Terms
from spcli.kernels.tensor import index_dtype

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu


@cache
def _scatterer(combine: Kernel, formula: Kernel) -> Kernel:
    is_sum = combine is plus

    @kernel
    def scatter_term(
        p: int, _: int, copy_bits: int, start: Scalar,
        slots: Array, values: Array, given: Array, totals: Array, counts: Array,
    ) -> None:  # fmt: skip
        cell = (np.int64(slots[p]) << copy_bits) + (p & ((1 << copy_bits) - 1))
        term = formula(values[p], given, slots[p])
        add_to(counts[cell], 1)
        if is_sum:
            add_to(totals[cell], term)
        else:
            seen = start
            while bits_of(combine(seen, term)) != bits_of(seen):
                found = swap_if(totals[cell], seen, combine(seen, term))
                if bits_of(found) == bits_of(seen):
                    break
                seen = found

    return scatter_term


@kernel
def fill(cell: int, _: int, value: Scalar, cells: Array) -> None:
    cells[cell] = value


@kernel
def clear_unused(slot: int, _: int, counts: Array, totals: Array) -> None:
    if counts[slot] == 0:
        totals[slot] = 0


def reduce_scattered(
    gpu: Gpu, combine: Kernel, slots: Array, count: int, values: Array, terms: Terms
) -> tuple[Array, Array]:
    copies = power_above(min(gpu.tuning.scattered_cells, values.size) / max(1, count))
    start = neutral(combine, widest(values.dtype))
    totals = gpu.empty(count * copies, start.dtype)
    counts = gpu.zeros(count * copies, index_dtype(values.size))
    gpu.launch(fill, totals.size, start, totals, step=1)
    arguments = log2(copies), start, slots, values, terms.argument(values), totals, counts
    gpu.launch(_scatterer(combine, terms.formula), values.size, *arguments, step=1)
    if copies > 1:
        indptr = gpu.xp.arange(0, totals.size + 1, copies)
        totals, counts = reduce_segments(combine, indptr, totals), segment_sums(indptr, counts)
    gpu.launch(clear_unused, count, counts, totals, step=1)
    return totals, counts
