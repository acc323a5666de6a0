"""Laying sparse tensors of one dtype end to end, along an axis."""

from collections.abc import Sequence

import numpy as np

from spcli.kernels.canonical import canonical
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.gather import as_bits
from spcli.kernels.primitives.rows import stack_rows
from spcli.kernels.primitives.search import share_of
from spcli.kernels.tensor import Coo, Csr, Shape, Sparse, index_dtype


@kernel
def append_to_rows(
    begin: int, end: int, rows: int, offset: int, indptr: Array, columns: Array, values: Array,
    starts: Array, ends: Array, out_columns: Array, out_values: Array,
) -> None:  # fmt: skip
    """Copy each row to its place in `starts`, and note in `ends` where the next block's goes."""
    top, bottom, first, last = share_of(indptr, rows, begin, end)
    for row in range(max(top - 1, 0), bottom):
        shift = starts[row] - indptr[row]
        row_end = min(indptr[row + 1], last)
        for p in range(first, row_end):
            out_columns[shift + p] = columns[p] + offset
            out_values[shift + p] = values[p]
        first = row_end
        if row >= top:
            ends[row] = shift + indptr[row + 1]


def _side_by_side(blocks: Sequence[Csr], shape: Shape) -> Csr:
    first, entries = blocks[0], sum(block.nnz for block in blocks)
    if entries == first.nnz:  # the others only widen it
        return Csr(shape, *first.arrays)
    device, indptr = first.device, first.indptr.copy()
    for block in blocks[1:]:
        indptr += block.indptr
    columns = device.empty(entries, index_dtype(shape[-1]))
    values = device.empty(entries, first.dtype)
    starts, offset = indptr, 0
    for block in blocks:
        source = block.indptr, block.columns, as_bits(block.values)
        ends = device.empty(block.rows, np.int64)
        target = starts, ends, columns, as_bits(values)
        device.launch(append_to_rows, block.rows + block.nnz, block.rows, offset, *source, *target)
        starts, offset = ends, offset + block.width
    return Csr(shape, indptr, columns, values)


def join(parts: Sequence[Sparse], axis: int) -> Sparse:
    first, size = parts[0], sum(part.shape[axis] for part in parts)
    shape = (*first.shape[:axis], size, *first.shape[axis + 1 :])
    blocks = [part for part in parts if isinstance(part, Csr)]
    if axis == 0 and len(blocks) == len(parts):
        return Csr(shape, *stack_rows(blocks).arrays)
    if axis == first.ndim - 1 and len(blocks) == len(parts):
        return _side_by_side(blocks, shape)
    coords, offset = [list(coordinates(part)) for part in parts], 0
    for own, part in zip(coords, parts, strict=True):
        own[axis] = own[axis].astype(index_dtype(size), copy=False) + offset
        offset += part.shape[axis]
    values = first.xp.concatenate([part.values for part in parts])
    joined = Coo(shape, tuple(map(first.xp.concatenate, zip(*coords, strict=True))), values)
    return canonical(joined) if axis else joined
