"""Indexing along one axis: index n of the result is index wanted[n] of the tensor."""

import math

import numpy as np

from spcli.kernels.canonical import canonical
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.compact import DROPPED, renumbered
from spcli.kernels.primitives.coordinates import coordinates, is_ascending, take_entries
from spcli.kernels.primitives.fold import fold
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import expand_ranges, row_block, row_lengths, running_total
from spcli.kernels.primitives.sort import sort_rows
from spcli.kernels.tensor import Coo, Csr, Dense, Shape, Sparse, Tensor, index_dtype

REPEAT_BYTES = 64  # to list and copy an entry that is taken more than once


def _claim_repeats(tensor: Sparse, lengths: Array) -> None:
    if (total := int(lengths.sum())) > tensor.nnz:
        tensor.device.claim(REPEAT_BYTES * total, f"a result of {total:,} entries")


def _listed(tensor: Tensor, wanted: range | Array) -> Array:
    if not isinstance(wanted, range):
        return wanted
    listed: Array = tensor.xp.arange(len(wanted)) * wanted.step + wanted.start
    return listed


def _take_rows(matrix: Csr, shape: Shape, wanted: range | Array) -> Csr:
    """Along the first axis, where whole rows move."""
    per_index = math.prod(matrix.shape[1:-1])
    if isinstance(wanted, range) and wanted.step == 1:
        first = wanted.start * per_index
        return Csr(shape, *row_block(matrix, first, first + len(wanted) * per_index).arrays)
    rows = (_listed(matrix, wanted)[:, None] * per_index + matrix.xp.arange(per_index)).ravel()
    lengths = gather(row_lengths(matrix.indptr), rows)
    _claim_repeats(matrix, lengths)
    _, entries = expand_ranges(gather(matrix.indptr, rows), lengths)
    columns, values = gather(matrix.columns, entries), gather(matrix.values, entries)
    return Csr(shape, running_total(lengths), columns, values)


def _match_range(tensor: Sparse, axis: int, wanted: range) -> tuple[Array, Array]:
    """The entries that are wanted, and their new indices."""
    (indices,) = coordinates(tensor, (axis,))
    low, high = sorted((wanted[0], wanted[-1])) if wanted else (1, 0)
    keep = (indices >= low) & (indices <= high)
    if (stride := abs(wanted.step)) > 1:
        keep &= indices - indices // stride * stride == low % stride  # faster than %
    entries = tensor.xp.flatnonzero(keep)
    return entries, (gather(indices, entries) - wanted.start) // wanted.step


def _numbered(tensor: Sparse, axis: int, wanted: Array) -> tuple[Array, Array, int]:
    """The entries' indices and the wanted ones, as numbers below an extent that suits an array."""
    listed = Coo((tensor.shape[axis],), (wanted,), wanted)
    ours, theirs = fold((tensor, (axis,)), (listed, (0,)))
    return ours.numbers(), theirs.numbers(), theirs.extent


def _match_list(tensor: Sparse, axis: int, wanted: Array) -> tuple[Array, Array]:
    """As `_match_range`, with an entry listed once for each time that its index is wanted."""
    numbers, listed, extent = _numbered(tensor, axis, wanted)
    places = tensor.xp.arange(wanted.size)
    indptr, places, _ = tensor.device.group(listed, extent, places, places)
    counts = row_lengths(indptr)
    if wanted.size and int(counts.max()) > 1:
        _claim_repeats(tensor, lengths := gather(counts, numbers))
        entries, matches = expand_ranges(gather(indptr, numbers), lengths)
        return entries, gather(places, matches)
    entries = tensor.xp.flatnonzero(gather(counts.astype(np.bool_), numbers))
    return entries, gather(_places(tensor, listed, extent), gather(numbers, entries))


def _places(tensor: Sparse, listed: Array, extent: int) -> Array:
    """For each number, its place in a list without repeats, or DROPPED."""
    places = tensor.device.empty(extent, index_dtype(listed.size))
    places[...] = DROPPED
    places[listed] = tensor.xp.arange(listed.size)
    return places


def take(tensor: Tensor, axis: int, wanted: range | Array) -> Tensor:
    """`wanted` holds indices that are in range; an array of them is on the tensor's device."""
    if isinstance(wanted, range):
        if wanted == range(tensor.shape[axis]):
            return tensor
        if len(wanted) < 2:  # the start or the step may then be any size
            wanted = range(wanted[0], wanted[0] + 1) if wanted else range(0)
    shape = (*tensor.shape[:axis], len(wanted), *tensor.shape[axis + 1 :])
    if isinstance(tensor, Dense):
        if not math.prod(shape):
            return Dense(tensor.device.zeros(shape, tensor.dtype))
        if isinstance(wanted, range) and wanted.step > 0:
            cut = slice(wanted.start, wanted.stop, wanted.step)
            return Dense(tensor.values[(slice(None),) * axis + (cut,)])
        tensor.device.require(math.prod(shape) * tensor.dtype.itemsize)
        return Dense(tensor.xp.take(tensor.values, _listed(tensor, wanted), axis))
    if not tensor.cells:  # its other axes may be too long to list
        return Coo(shape, (tensor.device.zeros(0, np.int32),) * len(shape), tensor.values)
    if isinstance(tensor, Csr) and axis == 0 and tensor.ndim > 1:
        return _take_rows(tensor, shape, wanted)

    if isinstance(wanted, range):
        (entries, indices), ordered = _match_range(tensor, axis, wanted), wanted.step > 0
    else:
        ordered = is_ascending(wanted) and bool((wanted[1:] != wanted[:-1]).all())
        if isinstance(tensor, Csr) and axis == tensor.ndim - 1:
            numbers, listed, extent = _numbered(tensor, axis, wanted)
            places = _places(tensor, listed, extent)
            if ordered:
                return renumbered(tensor, numbers, places, shape)
            if int((places != DROPPED).sum()) == wanted.size:  # no index is repeated
                return sort_rows(renumbered(tensor, numbers, places, shape))
        entries, indices = _match_list(tensor, axis, wanted)
    result = take_entries(tensor, entries)
    if isinstance(result, Csr) and axis == tensor.ndim - 1:
        result = Csr(shape, result.indptr, indices, result.values)
    else:
        old = coordinates(result)
        result = Coo(shape, (*old[:axis], indices, *old[axis + 1 :]), result.values)
    return result if ordered else canonical(result)
