"""out[s] = values[indptr[s]] (+) ... (+) values[indptr[s + 1] - 1], in 64 bits."""

from collections.abc import Sequence

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.dtypes import INT64, is_integral
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.primitives.terms import VALUES, Terms


def reduce_segments(combine: Kernel, indptr: Array, values: Array, terms: Terms = VALUES) -> Array:
    """Combine the terms of each segment. An empty segment gives 0."""
    if is_integral(values.dtype):
        values = values.astype(INT64, copy=False)
    return device_of(values).reduce_segments(combine, indptr, values, terms)


def segment_sums(indptr: Array, values: Array) -> Array:
    return reduce_segments(plus, indptr, values)


def run_starts(keys: Sequence[Array]) -> Array:
    """Pointers to the runs of entries that are equal in every key."""
    xp, entries = device_of(keys[0]).xp, keys[0].size
    is_start = xp.zeros(entries + 1, np.bool_)
    for key in keys:
        is_start[1:-1] |= key[1:] != key[:-1]
    is_start[:1] = is_start[entries:] = True
    starts: Array = xp.flatnonzero(is_start)
    return starts
