"""The rows of a sparse product, binned by the size of the hash table that each needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spcli.kernels.gpu.intrinsics import WARP, add_to, from_lane, lowest_bit, set_bits, votes
from spcli.kernels.gpu.warps import sum_of_lanes
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

STEPS_PER_ENTRY = 64  # a row with more work than this for each entry moves up to more threads
BUSY_BLOCKS = 256  # but not beyond the largest table, unless it is this part of all the work
NO_BIN = 255


class Bins(NamedTuple):
    """Bin n has the rows whose entries first fit 3/4 of `least_slots << n`; the last, all others.

    Rows with no products are in none.
    """

    rows: Array  # bin after bin
    tally: Array  # on the card: the size of each bin, and then `entries`
    sizes: list[int]
    entries: int  # of the product, or before its rows are counted a lower bound

    @property
    def long_rows(self) -> Array:
        return self.rows[sum(self.sizes[:-1]) : sum(self.sizes)]


@kernel
def choose_bin(
    row: int, _: int, rows: int, width: int, is_counted: int,
    least_slots: int, tables: int, most_products: int,
    a_indptr: Array, products: Array, lengths: Array, tally: Array, bins: Array, places: Array,
) -> None:  # fmt: skip
    """Give a row its bin and its place there. Lanes that want the same bin ask for it together."""
    lane = row & (WARP - 1)
    own = NO_BIN
    certain = 0
    if row < rows:
        factors = a_indptr[row + 1] - a_indptr[row]
        entries = lengths[row] if is_counted > 0 else min(products[row], width)
        certain = entries if is_counted > 0 else products[row] // max(factors, 1)
        if entries > 0 or products[row] > 0:
            steps = products[row] + factors
            need = steps // STEPS_PER_ENTRY
            if steps <= most_products:
                need = min(need, 3 * least_slots << (tables - 1) >> 2)
            need = max(need, entries)
            own = 0
            while own < tables and 4 * need > 3 * least_slots << own:
                own += 1
        bins[row] = np.uint8(own)
    peers = 0
    waiting = votes(own != NO_BIN)
    while waiting != 0:
        same = votes(own == from_lane(own, lowest_bit(waiting)))
        if same >> lane & 1:
            peers = same
        waiting &= ~same
    leader = lowest_bit(peers) if peers != 0 else lane
    first = add_to(tally[own], set_bits(peers)) if peers != 0 and lane == leader else 0
    first = from_lane(first, leader)
    if peers != 0:
        places[row] = first + set_bits(peers & ((1 << lane) - 1))
    certain = sum_of_lanes(certain, lane, WARP)
    if lane == 0:
        add_to(tally[tables + 1], certain)


@kernel
def list_row(row: int, _: int, tally: Array, bins: Array, places: Array, rows: Array) -> None:
    if bins[row] != NO_BIN:
        place = places[row]
        for earlier in range(bins[row]):
            place += tally[earlier]
        rows[place] = row


def binned(
    gpu: Gpu, a: Csr, b: Csr, tables: int, products: Array, lengths: Array | None = None
) -> Bins:
    """For so many sizes of table. Without `lengths`, a row may have an entry for each product."""
    tally, bins = gpu.zeros(tables + 2, np.int64), gpu.empty(a.rows, np.uint8)
    places, rows = gpu.empty(a.rows, np.int64), gpu.empty(a.rows, np.int64)
    most_products = a.nnz * b.nnz // max(1, b.rows) // BUSY_BLOCKS
    settings = a.rows, b.width, int(lengths is not None), gpu.tuning.least_slots, tables
    sizes = a.indptr, products, products if lengths is None else lengths
    gpu.launch_warps(choose_bin, a.rows, *settings, most_products, *sizes, tally, bins, places)
    gpu.launch(list_row, a.rows, tally, bins, places, rows, step=1)
    *counts, entries = gpu.download(tally).tolist()
    return Bins(rows, tally, counts, entries)
