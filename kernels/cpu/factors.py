"""MTTKRP on the CPU: a row of the result is summed in registers, a tile at a time."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from spcli.kernels.cpu.intrinsics import local_array, prefetch
from spcli.kernels.cpu.spmm import CACHE_LINE, TILE_BYTES
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.search import row_at

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

AHEAD = 6  # entries, whose rows of the factors are prefetched


@cache
def _summer(tile: int, per_line: int) -> Kernel:
    @kernel
    def sum_factor_slice(
        begin: int, end: int, rows: int, width: int, entries: int, factors: int,
        indptr: Array, values: Array, picks: Array, cells: Array, out: Array,
    ) -> None:  # fmt: skip
        """The last tile of a row may overlap the one before it."""
        sums, products = local_array(out, tile), local_array(out, tile)
        for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
            done = 0
            while done < width:
                left, done = min(done, width - tile), done + tile
                for j in range(tile):
                    sums[j] = 0
                for p in range(indptr[row], indptr[row + 1]):
                    for j in range(tile):
                        products[j] = values[p]
                    for m in range(factors):
                        later = picks[m * entries + min(p + AHEAD, entries - 1)] * width + left
                        for line in range(-(-tile // per_line)):
                            prefetch(cells, later + line * per_line)
                        at = picks[m * entries + p] * width + left
                        for j in range(tile):
                            products[j] *= cells[at + j]
                    for j in range(tile):
                        sums[j] += products[j]
                for j in range(tile):
                    out[row * width + left + j] = sums[j]

    return sum_factor_slice


def sum_factor_rows(cpu: Cpu, indptr: Array, values: Array, picks: Array, cells: Array) -> Array:
    rows, width, size = indptr.size - 1, cells.shape[1], values.dtype.itemsize
    out = cpu.empty((rows, width), values.dtype)
    tile = min(1 << width.bit_length() - 1, TILE_BYTES // size)
    sizes = rows, width, values.size, picks.size // values.size
    arrays = indptr, values, picks, cells.ravel(), out
    cpu.launch(_summer(tile, CACHE_LINE // size), rows + values.size, *sizes, *arrays)
    return out
