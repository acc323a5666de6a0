"""A stream of blocks as the flat arrays that binary formats store."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spcli.kernels.kernel import Array
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Coo, Csr, DType, index_dtype


class Planned(NamedTuple):
    length: int
    dtype: DType


def plan(stream: Stream) -> list[Planned]:
    """The values; then the pointers and the indices, or the indices along each axis."""
    values = Planned(stream.nnz, stream.dtype)
    if stream.layout == "dense":
        return [values]
    # SciPy wants one type for all index arrays, and copies them otherwise.
    if stream.layout == "coo":
        return [values, *[Planned(stream.nnz, index_dtype(max(stream.shape)))] * len(stream.shape)]
    rows = stream.shape[1] if stream.layout == "csc" else math.prod(stream.shape[:-1])
    dtype = index_dtype(max(stream.nnz, rows, *stream.shape))
    return [values, Planned(rows + 1, dtype), Planned(stream.nnz, dtype)]


def parts(stream: Stream) -> Iterator[list[Array]]:
    """For each block, the next part of each planned array."""
    planned, entries, opening = plan(stream), 0, True
    for first, block in stream.placed():
        arrays = [block.values.ravel()]
        if isinstance(block, Csr):
            indptr = block.indptr if opening else block.indptr[1:] + entries
            arrays += indptr, block.columns
        elif isinstance(block, Coo):
            leading, *others = block.coords
            arrays += leading + np.int64(first) if first else leading, *others
        yield [x.astype(own.dtype, copy=False) for x, own in zip(arrays, planned, strict=True)]
        entries, opening = entries + block.nnz, False
