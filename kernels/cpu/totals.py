"""totals[slots[p]] (+)= values[p], with exactly the rounding of `reduce_segments`.

The terms of a slot may come in any number of parts, so a sum over a file needs no sorting and
gives the same bits however the file is cut.

That rounding adds a slot's terms in order, in pieces of LONGEST_PIECE. Counting them costs as much
as adding them, so one thread runs ahead and finds the few entries that start a new piece, while
another adds all that lies between those in a bare loop.
"""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.intrinsics import prefetch
from spcli.kernels.cpu.segments import LONGEST_PIECE, reduce_in_order
from spcli.kernels.cpu.threads import map_in_background
from spcli.kernels.dtypes import INT64, is_integral, widest
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.scalars import neutral, plus
from spcli.kernels.primitives.terms import VALUES, Terms
from spcli.kernels.tensor import DType

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

CHUNK = 1 << 19  # entries that the counting thread hands over at a time
STRIDE = 8  # entries, of which the compiler unrolls the loop
CACHED = 1 << 21  # bytes of totals that need no prefetching
SLOTS_AHEAD = 48  # entries, between the prefetch of a total and its use
LOOKAHEAD = 512  # entries. Amid scattered writes, the hardware does not fetch a stream in time


@kernel
def count_term(p: int, slots: Array, filled: Array, starts: Array, found: Array) -> None:
    slot = slots[p]
    if filled[slot] == LONGEST_PIECE:
        filled[slot] = 0
        starts[found[0]] = p
        found[0] += 1
    filled[slot] += 1


@kernel
def find_piece_starts(
    p: int, end: int, slots: Array, filled: Array, starts: Array, found: Array
) -> None:
    """List the entries for which their slot's last piece, of `filled` terms, has no more room."""
    while p + STRIDE <= end:
        prefetch(slots, p + 2 * LOOKAHEAD)
        for n in range(STRIDE):
            count_term(p + n, slots, filled, starts, found)
        p += STRIDE
    for rest in range(p, end):
        count_term(rest, slots, filled, starts, found)


@cache
def _adder(combine: Kernel, formula: Kernel, pitch: int) -> Kernel:
    """With a pitch of 2, each total in `latest` is followed by its slot's given number."""

    @kernel
    def add_term(slot: int, value: Scalar, latest: Array) -> None:
        term = formula(value, latest, pitch * slot + 1)
        latest[pitch * slot] = combine(latest[pitch * slot], term)

    @kernel
    def add_terms(
        p: int, end: int, slots: Array, values: Array,
        new_pieces: int, starts: Array, nothing: Scalar, latest: Array, earlier: Array,
        is_far: int,
    ) -> None:  # fmt: skip
        for piece in range(new_pieces + 1):
            last = starts[piece] if piece < new_pieces else end
            while p + STRIDE <= last:
                prefetch(values, p + LOOKAHEAD)
                prefetch(slots, p + 2 * LOOKAHEAD)
                if is_far > 0 and p + SLOTS_AHEAD + STRIDE <= end:
                    for n in range(STRIDE):
                        prefetch(latest, pitch * slots[p + SLOTS_AHEAD + n])
                for n in range(STRIDE):
                    add_term(slots[p + n], values[p + n], latest)
                p += STRIDE
            while p < last:
                add_term(slots[p], values[p], latest)
                p += 1
            if piece < new_pieces:
                earlier[slots[p]] = combine(earlier[slots[p]], latest[pitch * slots[p]])
                latest[pitch * slots[p]] = nothing

    return add_terms


@kernel
def clear_unused(begin: int, end: int, filled: Array, zero: Scalar, totals: Array) -> None:
    for slot in range(begin, end):
        totals[slot] = totals[slot] if filled[slot] else zero


def _widened(values: Array) -> Array:
    return values.astype(INT64, copy=False) if is_integral(values.dtype) else values


class Totals:
    def __init__(
        self, cpu: Cpu, combine: Kernel, slots: int, dtype: DType, terms: Terms = VALUES
    ) -> None:
        self.cpu, self.combine, self.terms = cpu, combine, terms
        self.nothing = neutral(combine, widest(dtype))
        # Of each slot's last piece, the total and the number of terms.
        # A slot's given number lies beside its total, so that one miss of the cache brings both.
        self.cells = cpu.empty((slots, 1 if terms.given is None else 2), widest(dtype))
        self.latest, self.filled = self.cells[:, 0], cpu.zeros(slots, np.int16)
        self.latest.fill(self.nothing)
        if terms.given is not None:
            self.cells[:, 1] = terms.given
        # Of the pieces before it, the total and their number. Most tensors have none.
        self.earlier, self.pieces = self.latest[:0].copy(), np.zeros(0, np.int64)

    def _allow_earlier_pieces(self) -> None:
        if not self.earlier.size:
            self.earlier = np.full_like(self.latest, self.nothing)
            self.pieces = np.zeros(self.latest.size, np.int64)

    def _piece_starts(self, slots: Array) -> Array:
        starts, found = np.empty(slots.size, np.int32), np.zeros(1, np.int64)
        arrays = slots, self.filled, starts, found
        self.cpu.launch(find_piece_starts, slots.size, *arrays, step=slots.size)
        return starts[: found[0]].copy()

    def add(self, slots: Array, values: Array) -> None:
        chunks = [slice(first, first + CHUNK) for first in range(0, slots.size, CHUNK)]
        mapper = map_in_background if len(chunks) > 1 and self.cpu.threads > 1 else map
        counted = mapper(self._piece_starts, [slots[chunk] for chunk in chunks])
        for chunk, starts in zip(chunks, counted, strict=True):
            self._add_chunk(slots[chunk], _widened(values[chunk]), starts)

    def _add_chunk(self, slots: Array, values: Array, starts: Array) -> None:
        if starts.size:
            self._allow_earlier_pieces()
            np.add.at(self.pieces, slots[starts], 1)
        source = slots, values, starts.size, starts
        target = self.nothing, self.cells.ravel(), self.earlier, int(self.cells.nbytes > CACHED)
        adder = _adder(self.combine, self.terms.formula, self.cells.shape[1])
        self.cpu.launch(adder, slots.size, *source, *target, step=slots.size)

    def add_to_first(self, values: Array) -> None:
        """As `add` with slots of 0, but whole pieces are summed on all threads."""
        head = min(-int(self.filled[0]) % LONGEST_PIECE, values.size)
        cuts = np.arange(head, values.size + 1, LONGEST_PIECE)
        self.add(np.zeros(head, np.int32), values[:head])
        pieces = _widened(values[head : cuts[-1]])
        terms = self.terms.for_slots(np.zeros(cuts.size - 1, np.int32))
        for total in reduce_in_order(self.cpu, self.combine, cuts - head, pieces, terms):
            if self.filled[0]:
                self._allow_earlier_pieces()
                self.earlier[0] = self.combine(self.earlier[0], self.latest[0])
                self.pieces[0] += 1
            self.latest[0], self.filled[0] = total, LONGEST_PIECE
        self.add(np.zeros(values.size - cuts[-1], np.int32), values[cuts[-1] :])

    @cached_property
    def counts(self) -> Array:
        """The number of terms of each slot, once all have been added."""
        return self.pieces * LONGEST_PIECE + self.filled if self.pieces.size else self.filled

    def finish(self) -> Array:
        """The totals, which are 0 for slots with no terms. No more can be added afterwards."""
        totals: Array = self.combine(self.earlier, self.latest) if self.pieces.size else self.latest
        totals = np.ascontiguousarray(totals)
        self.cpu.launch(clear_unused, totals.size, self.filled, totals.dtype.type(0), totals)
        return totals


def add_rows(matrix: Array) -> Array:
    """Sum the rows, through NumPy, which adds in order along any axis but the fastest."""
    wide = widest(matrix.dtype)
    nothing = neutral(plus, wide)
    total = np.full(matrix.shape[1], nothing)
    for first in range(0, len(matrix), LONGEST_PIECE):
        total += np.add.reduce(matrix[first : first + LONGEST_PIECE], 0, wide, initial=nothing)
    return total
