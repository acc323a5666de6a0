"""Reducing segments on the CPU: term by term, and long ones in pieces."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from spcli.kernels.cpu.intrinsics import local_array, prefetch
from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.rows import cut_into_pieces, row_lengths
from spcli.kernels.primitives.search import row_at
from spcli.kernels.primitives.terms import VALUES, Terms

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

# Pieces share a long segment between threads, and keep rounding errors small. Their length is a
# constant, so that the thread count changes no result.
LONGEST_PIECE = 1 << 12
TOGETHER, WORTH_JOINING = 4, 64  # segments that are summed side by side, and their least length
AHEAD = 256  # values. Amid mispredicted ends of segments, the hardware fetches them too late


@cache
def _slice_reducer(combine: Kernel, formula: Kernel) -> Kernel:
    @kernel
    def finish(
        segment: int, done: int, indptr: Array, values: Array, given: Array, out: Array
    ) -> None:
        """Combine a segment's terms after the first `done`, whose total is in `out`."""
        total, p = out[segment], indptr[segment] + done
        while p < indptr[segment + 1]:
            total = combine(total, formula(values[p], given, segment))
            p += 1
        out[segment] = total

    @kernel
    def start_together(
        first: int, terms: int, indptr: Array, values: Array, given: Array, out: Array
    ) -> None:
        """The first terms of several segments side by side, since each sum waits for itself."""
        totals = local_array(out, TOGETHER)
        for n in range(TOGETHER):
            totals[n] = formula(values[indptr[first + n]], given, first + n)
        for k in range(1, terms):
            for n in range(TOGETHER):
                term = formula(values[indptr[first + n] + k], given, first + n)
                totals[n] = combine(totals[n], term)
        for n in range(TOGETHER):
            out[first + n] = totals[n]

    @kernel
    def reduce_slice(
        begin: int, end: int, count: int, indptr: Array, values: Array, given: Array, out: Array
    ) -> None:
        segment, stop = row_at(indptr, count, begin), row_at(indptr, count, end)
        while segment < stop:
            first, last = indptr[segment], indptr[segment + 1]
            common = 0
            if last - first >= WORTH_JOINING and segment + TOGETHER <= stop:
                common = last - first
                for n in range(1, TOGETHER):
                    common = min(common, indptr[segment + n + 1] - indptr[segment + n])
            if common > 0:
                start_together(segment, common, indptr, values, given, out)
                for n in range(TOGETHER):
                    finish(segment + n, common, indptr, values, given, out)
                segment += TOGETHER
                continue
            prefetch(values, first + AHEAD)
            prefetch(values, first + AHEAD + 8)
            out[segment] = 0
            if first < last:
                out[segment] = formula(values[first], given, segment)
                finish(segment, 1, indptr, values, given, out)
            segment += 1

    return reduce_slice


def reduce_in_order(cpu: Cpu, combine: Kernel, indptr: Array, values: Array, terms: Terms) -> Array:
    count = indptr.size - 1
    out = cpu.empty(count, widest(values.dtype))
    arrays = indptr, values, terms.argument(values), out
    cpu.launch(_slice_reducer(combine, terms.formula), count + values.size, count, *arrays)
    return out


def reduce_in_pieces(
    cpu: Cpu, combine: Kernel, indptr: Array, values: Array, terms: Terms
) -> Array:
    """Reduce each segment. If any is long, reduce its pieces first, and then their totals."""
    if values.size > LONGEST_PIECE and int(row_lengths(indptr).max()) > LONGEST_PIECE:
        cuts, owners, piece_indptr = cut_into_pieces(indptr, LONGEST_PIECE)
        totals = reduce_in_order(cpu, combine, cuts, values, terms.for_slots(owners))
        return reduce_in_order(cpu, combine, piece_indptr, totals, VALUES)
    return reduce_in_order(cpu, combine, indptr, values, terms)
