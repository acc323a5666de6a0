"""Ordering a few keys by comparing all pairs. Vectors do that sooner than a sort branches."""

from spcli.kernels.cpu.intrinsics import local_array
from spcli.kernels.kernel import Array, kernel

MOST_KEYS = 256
LANES = 32  # keys that are ranked at once
ROOM = MOST_KEYS + LANES
NO_KEY = -1


@kernel
def count_lesser(keys: Array, count: int, ranks: Array) -> None:
    """For each key, how many are less. Keys are signed, but none is negative.

    Both arrays have ROOM items: the lanes past `count` are read and written, and mean nothing.
    """
    keys[count] = NO_KEY  # given a count instead, the compiler would vectorise the wrong loop
    for first in range(0, count, LANES):
        below, other = local_array(ranks, LANES), 0
        for n in range(LANES):
            below[n] = 0
        while keys[other] != NO_KEY:
            for n in range(LANES):
                below[n] += keys[other] < keys[first + n]
            other += 1
        for n in range(LANES):
            ranks[first + n] = below[n]


@kernel
def sort_by_ranks(
    first: int, last: int, old_columns: Array, old_values: Array, columns: Array, values: Array
) -> None:
    keys, ranks = local_array(columns, ROOM), local_array(columns, ROOM)
    taken = local_array(columns, ROOM)
    for n in range(last - first):
        keys[n], taken[n] = old_columns[first + n], 0
    count_lesser(keys, last - first, ranks)
    for n in range(last - first):
        at = first + ranks[n] + taken[ranks[n]]  # equal keys share a rank
        columns[at], values[at] = keys[n], old_values[first + n]
        taken[ranks[n]] += 1
