"""Numbering the positions that occur, by sorting them. It works for any shape."""

from collections.abc import Sequence

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import is_ascending, pack, sorting_order
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import expand_rows
from spcli.kernels.primitives.segments import run_starts
from spcli.kernels.tensor import Shape


def _rank_packed(words: list[tuple[Array, int]]) -> tuple[Array, Array]:
    """Each entry's rank among the distinct positions, and an entry at each of those."""
    keys = words[0][0]
    if len(words) == 1 and is_ascending(keys):
        starts = run_starts([keys])
        return expand_rows(starts, keys.size), starts[:-1]
    order = sorting_order(words)
    starts = run_starts([gather(own, order) for own, _ in words])
    sorted_ranks = expand_rows(starts, keys.size)
    ranks = device_of(keys).empty(keys.size, sorted_ranks.dtype)
    ranks[order] = sorted_ranks
    return ranks, gather(order, starts[:-1])


def rank_by_sorting(coords: Sequence[Array], sizes: Shape) -> tuple[Array, tuple[Array, ...]]:
    """Each entry's rank among the distinct positions, and the coordinates of each rank."""
    ranks, firsts = _rank_packed(pack(coords, sizes))
    return ranks, tuple(gather(indices, firsts) for indices in coords)
