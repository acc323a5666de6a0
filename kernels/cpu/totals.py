"""totals[slots[p]] (+)= values[p], with exactly the rounding of `reduce_segments`.

The terms of a slot may come in any number of parts, so a sum over a file needs no sorting and
gives the same bits however the file is cut.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.segments import LONGEST_PIECE, reduce_in_order
from spcli.kernels.dtypes import INT64, is_integral, widest
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.tensor import DType

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


@cache
def _adder(combine: Kernel) -> Kernel:
    @kernel
    def add_terms(
        _: int,
        terms: int,
        slots: Array,
        values: Array,
        counts: Array,
        latest: Array,
        earlier: Array,
    ) -> None:
        """`latest` is the total of a slot's last piece of terms, and `earlier` of the others."""
        for p in range(terms):
            slot = slots[p]
            count = counts[slot]
            counts[slot] = count + 1
            if count & (LONGEST_PIECE - 1):
                latest[slot] = combine(latest[slot], values[p])
                continue
            if count == LONGEST_PIECE:
                earlier[slot] = latest[slot]
            elif count:
                earlier[slot] = combine(earlier[slot], latest[slot])
            latest[slot] = values[p]

    return add_terms


def _widened(values: Array) -> Array:
    return values.astype(INT64, copy=False) if is_integral(values.dtype) else values


class Totals:
    def __init__(self, cpu: Cpu, combine: Kernel, slots: int, dtype: DType) -> None:
        self.cpu, self.combine = cpu, combine
        self.counts = cpu.zeros(slots, np.int64)
        self.latest, self.earlier = (cpu.zeros(slots, widest(dtype)) for _ in range(2))

    def add(self, slots: Array, values: Array) -> None:
        arrays = slots, _widened(values), self.counts, self.latest, self.earlier
        self.cpu.launch(_adder(self.combine), values.size, *arrays, step=values.size)

    def add_to_first(self, values: Array) -> None:
        """As `add` with slots of 0, but whole pieces are summed on all threads."""
        head = min(-int(self.counts[0]) % LONGEST_PIECE, values.size)
        cuts = np.arange(head, values.size + 1, LONGEST_PIECE)
        self.add(np.zeros(head, np.int32), values[:head])
        pieces = _widened(values[head : cuts[-1]])
        for total in reduce_in_order(self.cpu, self.combine, cuts - head, pieces):
            if self.counts[0] == LONGEST_PIECE:
                self.earlier[0] = self.latest[0]
            elif self.counts[0]:
                self.earlier[0] = self.combine(self.earlier[0], self.latest[0])
            self.latest[0] = total
            self.counts[0] += LONGEST_PIECE
        self.add(np.zeros(values.size - cuts[-1], np.int32), values[cuts[-1] :])

    def finish(self) -> Array:
        """The totals, which are 0 for slots with no terms. No more can be added afterwards."""
        long = np.flatnonzero(self.counts > LONGEST_PIECE)
        self.latest[long] = self.combine(self.earlier[long], self.latest[long])
        return self.latest


def add_rows(matrix: Array) -> Array:
    """Sum the rows, through NumPy, which adds in order along any axis but the fastest."""
    wide = widest(matrix.dtype)
    nothing = -wide.type(0)  # adding 0 would turn a sum of -0.0 into 0.0
    total = np.full(matrix.shape[1], nothing)
    for first in range(0, len(matrix), LONGEST_PIECE):
        total += np.add.reduce(matrix[first : first + LONGEST_PIECE], 0, wide, initial=nothing)
    return total
