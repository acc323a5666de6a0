"""The sizes by which the GPU's algorithms share out their work. All are powers of two."""

from typing import NamedTuple


class Tuning(NamedTuple):
    """The tests make them tiny, so that small tensors take every path."""

    warp: int = 32
    threads: int = 256  # in a block
    most_threads: int = 1024  # in a block that fills one large hash table
    shared_bytes: int = 48 << 10  # for a block: what every card has. `Gpu` asks its own for more

    lane_terms: int = 4  # of an average segment, for one thread
    chunk: int = 256  # terms of a long sum that are added up apart from the rest
    strand: int = 16  # terms of a sampled product, for one thread
    least_scan: int = 512  # items of a running total, for one warp
    scattered_cells: int = 1 << 16  # over which atomic sums are spread at least

    merge_steps: int = 16  # of the merge path, for one thread; at most 16
    sorted_run: int = 32  # entries that are ordered by comparing all pairs
    digit_bits: int = 8  # for one pass of the radix sort, at most
    sort_items: int = 8  # for one thread of it

    least_slots: int = 16  # in the smallest hash table of a sparse product
    count_slots: int = 8  # for one thread, while its rows are counted
    fill_slots: int = 4  # and while they are filled
    piece: int = 512  # products of a long row, for one warp
    bitmap_words: int = 1 << 24  # for all the long rows that are worked on at once


def power_above(number: float) -> int:
    """The least power of two that is no smaller, and at least 1."""
    return 1 << max(0, -int(-number // 1) - 1).bit_length()


def log2(power: int) -> int:
    return power.bit_length() - 1
