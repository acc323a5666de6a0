"""One total for each row, on the GPU: sums, maxima, and products with a vector.

A few lanes take a row, as many as suit the average. The whole warp takes a row that is long for
them. The order of the terms is fixed, so results are the same on every run.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from spcli.kernels.dtypes import widest
from spcli.kernels.gpu.intrinsics import WARP, from_lane, lowest_bit, votes
from spcli.kernels.gpu.spans import row_around, row_reducer, span_reducer
from spcli.kernels.gpu.tuning import log2, power_above
from spcli.kernels.gpu.warps import lane_combiner
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.scalars import neutral
from spcli.kernels.primitives.terms import Terms

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

LONG = 4  # times the terms that a lane has of an average row


class Reduction(NamedTuple):
    combine: Kernel
    term: Kernel  # as in spans.py, with the row as its key
    start: Scalar  # in the type in which terms are combined


@cache
def _kernels(combine: Kernel, term: Kernel) -> tuple[Kernel, Kernel]:
    reduce_span, reduce_row = span_reducer(combine, term), row_reducer(combine, term)
    combine_lanes = lane_combiner(combine)

    @kernel
    def reduce_chunks(
        thread: int, _: int, batch: int, rows: int, chunk_bits: int, start: Scalar,
        indptr: Array, columns: Array, values: Array, other: Array, chunks: int, totals: Array,
    ) -> None:  # fmt: skip
        """A warp looks at `batch` chunks, and reduces those that lie within a row."""
        lane = thread & (WARP - 1)
        first_chunk = thread // WARP * batch
        row = -1
        if lane < batch and first_chunk + lane < chunks:
            first = (first_chunk + lane) << chunk_bits
            row = row_around(indptr, rows, first, first + (1 << chunk_bits))
        waiting = votes(row >= 0)
        while waiting != 0:
            leader = lowest_bit(waiting)
            first = (first_chunk + leader) << chunk_bits
            last = first + (1 << chunk_bits)
            key = from_lane(row, leader)
            total = reduce_span(start, first + lane, last, WARP, key, 0, 1, columns, values, other)
            total = combine_lanes(total, lane, WARP)
            if lane == leader:
                totals[first_chunk + lane] = total
            waiting &= waiting - 1

    @kernel
    def reduce_rows(
        thread: int, _: int, lane_bits: int, longest: int, rows: int, chunk_bits: int,
        start: Scalar, indptr: Array, columns: Array, values: Array, other: Array,
        totals: Array, out: Array,
    ) -> None:  # fmt: skip
        lanes = 1 << lane_bits
        lane = thread & (WARP - 1)
        row = thread >> lane_bits
        first = indptr[min(row, rows)]
        last = indptr[min(row + 1, rows)]
        own = first + (lane & (lanes - 1))
        stop = last if last - first <= longest else first
        total = reduce_span(start, own, stop, lanes, row, 0, 1, columns, values, other)
        total = combine_lanes(total, lane, lanes)
        waiting = votes(own == first and stop != last)
        while waiting != 0:
            leader = lowest_bit(waiting)
            shared = reduce_row(
                start, from_lane(first, leader), from_lane(last, leader), lane, WARP, chunk_bits,
                totals, from_lane(row, leader), 0, 1, columns, values, other,
            )  # fmt: skip
            shared = combine_lanes(shared, lane, WARP)
            if lane == leader:
                total = shared
            waiting &= waiting - 1
        if own == first and row < rows:
            out[row] = total if first < last else 0

    return reduce_chunks, reduce_rows


def reduce_into(
    gpu: Gpu, out: Array, how: Reduction, indptr: Array, columns: Array, values: Array, other: Array
) -> Array:
    """out[r] is the total of row r, or 0 if that is empty. There is a term for each value."""
    tuning, rows = gpu.tuning, out.size
    if not rows:
        return out
    reduce_chunks, reduce_rows = _kernels(how.combine, how.term)
    mean = values.size / rows
    lanes = min(power_above(mean / tuning.lane_terms), tuning.warp)
    chunk = max(tuning.chunk, power_above(mean**0.5))  # so a very long row has few totals
    chunks, batch = values.size // chunk, 1 if mean >= chunk else tuning.warp
    totals = gpu.empty(chunks, how.start.dtype)
    source = rows, log2(chunk), how.start, indptr, columns, values, other
    warps = -(-chunks // batch)
    gpu.launch_warps(reduce_chunks, warps * tuning.warp, batch, *source, chunks, totals)
    longest = min(LONG * lanes * tuning.lane_terms, chunk)
    gpu.launch_warps(reduce_rows, rows * lanes, log2(lanes), longest, *source, totals, out)
    return out


@cache
def _term_of(formula: Kernel) -> Kernel:
    @kernel
    def formula_term(
        p: int, segment: int, j: int, width: int, columns: Array, values: Array, given: Array
    ) -> Scalar:
        return formula(values[p], given, segment)

    return formula_term


def reduce_segments(gpu: Gpu, combine: Kernel, indptr: Array, values: Array, terms: Terms) -> Array:
    dtype = widest(values.dtype)
    how = Reduction(combine, _term_of(terms.formula), neutral(combine, dtype))
    out = gpu.empty(indptr.size - 1, dtype)
    return reduce_into(gpu, out, how, indptr, indptr, values, terms.argument(values))
