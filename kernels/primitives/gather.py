"""out[p] = source[positions[p]]"""

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, kernel

_BY_SIZE = {1: np.uint8, 2: np.uint16, 4: np.int32, 8: np.int64, 16: np.complex128}


def as_bits(values: Array) -> Array:
    """View values by their size alone, so that kernels which only move them compile less often."""
    return values.view(_BY_SIZE[values.dtype.itemsize])


@kernel
def gather_slice(begin: int, end: int, source: Array, positions: Array, out: Array) -> None:
    for p in range(begin, end):
        out[p] = source[positions[p]]


def gather(source: Array, positions: Array) -> Array:
    device = device_of(source)
    out = device.empty(positions.size, source.dtype)
    arrays = as_bits(source), positions, as_bits(out)
    device.launch(gather_slice, out.size, *arrays, step=device.bulk_size)
    return out
