"""A stable radix sort on the GPU. The kernels are in radix.cu.

It looks only at the bits that the keys use, and moves the payloads with them: fetching those
afterwards, from all over memory, would take longer than the sort.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.gpu.sources import Grid, source_of
from spcli.kernels.gpu.tuning import Tuning
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.rows import running_total

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

BY_SIZE = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "Word", 16: "TwoWords"}
ORDINARY_ENTRY = 16  # bytes. A tile has fewer of larger entries


def _tile_bytes(tuning: Tuning, items: int, entry_bytes: int) -> int:
    digit_bytes = 8 + 4 + 4 * tuning.threads // tuning.warp
    return (digit_bytes << tuning.digit_bits) + tuning.threads * items * entry_bytes


def sorted_by(gpu: Gpu, keys: Array, extent: int, *payloads: Array) -> list[Array]:
    """The keys, which are in [0, extent), and one or two arrays in the same order."""
    tuning, size, arrays = gpu.tuning, keys.size, [keys, *payloads]
    key, first, second = (arrays[n].dtype.itemsize for n in (0, 1, -1))
    items = tuning.sort_items // (2 if key + first + second > ORDINARY_ENTRY else 1)
    types = {"KEY": BY_SIZE[key], "FIRST": BY_SIZE[first], "SECOND": BY_SIZE[second]}
    source = source_of(
        "radix.cu", THREADS=tuning.threads, ITEMS=items, DIGIT_BITS=tuning.digit_bits, **types
    )
    tiles = -(-size // (tuning.threads * items))
    counting = Grid(tiles, tuning.threads, 4 << tuning.digit_bits)
    moving = Grid(tiles, tuning.threads, _tile_bytes(tuning, items, key + first + second))
    key_bits, shift = max(extent - 1, 0).bit_length() if size > 1 else 0, 0
    for passes_left in range(-(-key_bits // tuning.digit_bits), 0, -1):
        bits = (key_bits - shift) // passes_left
        counts, sizes = gpu.empty(tiles << bits, np.int32), (size, tiles, shift, bits)
        gpu.launch_cuda(source, "count_digits", counting, *sizes, arrays[0], counts)
        old, arrays = arrays, [gpu.empty(size, array.dtype) for array in arrays]
        triples = (own[n] for own in (old, arrays) for n in (0, 1, -1))
        settings = *sizes, len(payloads) - 1, running_total(counts)
        gpu.launch_cuda(source, "move_by_digit", moving, *settings, *triples)
        del old
        shift += bits
    return arrays
