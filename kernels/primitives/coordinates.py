"""Coordinates: reading them off a tensor, linear indices, and their order."""

import math
from collections.abc import Sequence

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.compact import compacted
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import expand_rows
from spcli.kernels.tensor import (
    INDEX_LIMIT,
    Axes,
    Coo,
    Csr,
    Dense,
    Shape,
    Sparse,
    Tensor,
    index_dtype,
)


def ravel(coords: Sequence[Array], sizes: Shape) -> Array:
    """Linear indices in C order, over one or more axes with fewer than 2^63 cells."""
    if not coords[0].size:
        return coords[0]
    linear = coords[0].astype(index_dtype(math.prod(sizes)), copy=False)
    for indices, size in zip(coords[1:], sizes[1:], strict=True):
        linear = linear * size
        linear += indices
    return linear


def unravel(linear: Array, sizes: Shape) -> tuple[Array, ...]:
    if not linear.size or not sizes:
        return (linear,) * len(sizes)
    linear = linear.astype(index_dtype(math.prod(sizes)), copy=False)
    coords = []
    for size in sizes[:0:-1]:
        rest = linear // size
        coords.append(linear - rest * size)
        linear = rest
    return linear, *reversed(coords)


def coordinates(tensor: Sparse, axes: Axes | None = None) -> tuple[Array, ...]:
    """Each entry's index along the given axes, by default all."""
    axes = tuple(range(tensor.ndim)) if axes is None else axes
    if isinstance(tensor, Coo):
        return tuple(tensor.coords[axis] for axis in axes)
    if set(axes) <= {tensor.ndim - 1}:
        return (tensor.columns,) * len(axes)
    coords = *unravel(expand_rows(tensor.indptr, tensor.nnz), tensor.shape[:-1]), tensor.columns
    return tuple(coords[axis] for axis in axes)


def pack(coords: Sequence[Array], sizes: Shape) -> list[tuple[Array, int]]:
    """The fewest linear indices that order entries as their coordinates do, with their extents."""
    words, first = [], 0
    for axis in range(1, len(sizes) + 1):
        if axis == len(sizes) or math.prod(sizes[first : axis + 1]) >= INDEX_LIMIT:
            words.append(
                (ravel(coords[first:axis], sizes[first:axis]), math.prod(sizes[first:axis]))
            )
            first = axis
    return words


def sorting_order(words: Sequence[tuple[Array, int]]) -> Array:
    """The stable order of entries by packed coordinates."""
    device = device_of(words[0][0])
    order = device.argsort(*words[-1])
    for keys, extent in reversed(words[:-1]):
        order = gather(order, device.argsort(gather(keys, order), extent))
    return order


def is_ascending(keys: Array) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())


def take_entries(tensor: Sparse, positions: Array) -> Sparse:
    """The entries at these positions, which must not descend."""
    values = gather(tensor.values, positions)
    if isinstance(tensor, Coo):
        return Coo(tensor.shape, tuple(gather(x, positions) for x in tensor.coords), values)
    indptr = tensor.xp.searchsorted(positions, tensor.indptr)
    return Csr(tensor.shape, indptr, gather(tensor.columns, positions), values)


def keep_entries(tensor: Sparse, keep: Array | None) -> Sparse:
    """The entries at which `keep` is true; all of them for None."""
    if keep is None or bool(keep.all()):
        return tensor
    if isinstance(tensor, Csr):
        return compacted(tensor, keep)
    return take_entries(tensor, tensor.xp.flatnonzero(keep))


def positions_of(tensor: Tensor, entries: Array) -> list[tuple[int, ...]]:
    """The coordinates of a few entries, on the host."""
    if isinstance(tensor, Dense):
        coords = unravel(entries, tensor.shape)
    elif isinstance(tensor, Coo):
        coords = tuple(indices[entries] for indices in tensor.coords)
    else:
        rows = tensor.xp.searchsorted(tensor.indptr, entries, side="right") - 1
        coords = *unravel(rows, tensor.shape[:-1]), tensor.columns[entries]
    listed = [tensor.device.download(indices).tolist() for indices in coords]
    return [tuple(indices[n] for indices in listed) for n in range(entries.size)]
