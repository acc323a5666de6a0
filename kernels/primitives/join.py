"""Laying sparse tensors of one dtype end to end, along an axis."""

from collections.abc import Sequence

from spcli.kernels.canonical import canonical
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.rows import stack_rows
from spcli.kernels.tensor import Coo, Csr, Sparse, index_dtype


def join(parts: Sequence[Sparse], axis: int) -> Sparse:
    first, size = parts[0], sum(part.shape[axis] for part in parts)
    shape = (*first.shape[:axis], size, *first.shape[axis + 1 :])
    blocks = [part for part in parts if isinstance(part, Csr)]
    if axis == 0 and len(blocks) == len(parts):
        return Csr(shape, *stack_rows(blocks).arrays)
    coords, offset = [list(coordinates(part)) for part in parts], 0
    for own, part in zip(coords, parts, strict=True):
        own[axis] = own[axis].astype(index_dtype(size), copy=False) + offset
        offset += part.shape[axis]
    values = first.xp.concatenate([part.values for part in parts])
    joined = Coo(shape, tuple(map(first.xp.concatenate, zip(*coords, strict=True))), values)
    return canonical(joined) if axis else joined
