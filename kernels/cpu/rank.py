"""Numbering the positions that occur, through a bitmap of all. It is faster than sorting them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.bitmaps import drain_word, set_bit
from spcli.kernels.cpu.intrinsics import U64, set_bits
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.coordinates import ravel, unravel
from spcli.kernels.primitives.rank import rank_by_sorting
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.tensor import Shape, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

BITS_PER_ENTRY = 64  # up to which a bitmap of all positions is affordable


@kernel
def mark_keys(begin: int, end: int, keys: Array, words: int, step: int, bitmaps: Array) -> None:
    for p in range(begin, end):
        set_bit(bitmaps, 64 * words * (begin // step) + keys[p])


@kernel
def rank_keys(
    begin: int, end: int, keys: Array, bitmap: Array, before: Array, ranks: Array
) -> None:
    for p in range(begin, end):
        lower = (U64(1) << U64(keys[p] & 63)) - U64(1)
        ranks[p] = before[keys[p] >> 6] + set_bits(bitmap[keys[p] >> 6] & lower)


@kernel
def list_keys(begin: int, end: int, bitmap: Array, before: Array, distinct: Array) -> None:
    for word in range(begin, end):
        drain_word(bitmap, word, distinct, before[word])


def _rank_by_bitmap(cpu: Cpu, keys: Array, extent: int) -> tuple[Array, Array]:
    """Each key's rank among the distinct keys, and those in order."""
    words = (extent >> 6) + 1
    pieces = max(1, min(cpu.threads, keys.size // words))  # each has a bitmap of its own
    bitmaps, step = np.zeros((pieces, words), U64), -(-keys.size // pieces)
    cpu.launch(mark_keys, keys.size, keys, words, step, bitmaps, step=step)
    bitmap = np.bitwise_or.reduce(bitmaps)
    before = running_total(np.bitwise_count(bitmap))
    ranks = cpu.empty(keys.size, index_dtype(keys.size))
    distinct = cpu.empty(int(before[-1]), keys.dtype)
    cpu.launch(rank_keys, keys.size, keys, bitmap, before, ranks)
    cpu.launch(list_keys, words, bitmap, before, distinct)
    return ranks, distinct


def rank_positions(
    cpu: Cpu, coords: Sequence[Array], sizes: Shape
) -> tuple[Array, tuple[Array, ...]]:
    """`Device.rank_positions`, by sorting if a bitmap would be too large."""
    cells = math.prod(sizes)
    if cells > BITS_PER_ENTRY * coords[0].size:
        return rank_by_sorting(coords, sizes)
    ranks, distinct = _rank_by_bitmap(cpu, ravel(coords, sizes), cells)
    return ranks, unravel(distinct, sizes)
