"""Row pointers on the GPU: from the rows' lengths, and from each entry's row."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.gpu.intrinsics import WARP, from_lane, sum_up_to
from spcli.kernels.gpu.tuning import power_above
from spcli.kernels.gpu.warps import sum_of_lanes
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.search import lower_bound

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu


@kernel
def warp_sum(items: Array, first: int, last: int, lane: int) -> int:
    total = 0
    for n in range((last - first - lane + WARP - 1) // WARP):
        total += items[first + lane + n * WARP]
    return sum_of_lanes(total, lane, WARP)  # type: ignore[no-any-return]


@kernel
def sum_span(thread: int, _: int, span: int, lengths: Array, totals: Array) -> None:
    warp = thread // WARP
    total = warp_sum(lengths, warp * span, (warp + 1) * span, thread & (WARP - 1))
    if thread & (WARP - 1) == 0:
        totals[warp] = total


@kernel
def scan_span(
    thread: int, _: int, span: int, size: int, lengths: Array, totals: Array, indptr: Array
) -> None:
    """Write the pointers of a warp's span, given the totals of the spans before it."""
    warp = thread // WARP
    lane = thread & (WARP - 1)
    before = warp_sum(totals, 0, warp, lane)
    first = warp * span
    while first < min((warp + 1) * span, size + 1):
        row = first + lane
        length = np.int64(lengths[row]) if row < size else 0
        through = before + sum_up_to(length, lane, WARP)
        if row <= size:
            indptr[row] = through - length
        before = from_lane(through, WARP - 1)
        first += WARP


def running_total(gpu: Gpu, lengths: Array) -> Array:
    """Each warp takes a span of rows. There are about as many spans as one has rows."""
    size, warp = lengths.size, gpu.tuning.warp
    span = max(gpu.tuning.least_scan, power_above(math.sqrt(size) / 4))
    earlier_spans = size // span
    totals, indptr = gpu.empty(earlier_spans, np.int64), gpu.empty(size + 1, np.int64)
    gpu.launch_warps(sum_span, earlier_spans * warp, span, lengths, totals)
    gpu.launch_warps(scan_span, (earlier_spans + 1) * warp, span, size, lengths, totals, indptr)
    return indptr


@kernel
def find_row(row: int, _: int, entries: int, rows: Array, indptr: Array) -> None:
    indptr[row] = lower_bound(rows, 0, entries, row)


def compress_rows(gpu: Gpu, rows: Array, count: int) -> Array:
    indptr = gpu.empty(count + 1, np.int64)
    gpu.launch(find_row, count + 1, rows.size, rows, indptr, step=1)
    return indptr
