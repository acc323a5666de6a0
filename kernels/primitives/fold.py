"""Any sparse tensor as a CSR matrix, and back, so that no primitive has a version per layout.

A fold numbers the positions along a group of axes, in C order. Where the linear index is small
enough, it is the number. Otherwise only the positions that occur are numbered, which keeps time
and memory in step with the entries, whatever the shape.
"""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import coordinates, ravel, unravel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import compress_rows, expand_rows
from spcli.kernels.primitives.sort import sort_rows
from spcli.kernels.tensor import INDEX_LIMIT, Axes, Coo, Csr, Shape, Sparse, pointer_limit

ANY_INDEX = INDEX_LIMIT - 1  # the limit for a fold that indexes no array


class Fold(NamedTuple):
    tensor: Sparse
    axes: Axes
    extent: int  # numbers lie in [0, extent)
    ranks: Array | None = None  # each entry's number, unless that is its linear index
    table: tuple[Array, ...] = ()  # the coordinates of each rank

    @property
    def sizes(self) -> Shape:
        return tuple(self.tensor.shape[axis] for axis in self.axes)

    @property
    def is_leading(self) -> bool:
        """Whether the entries are already in the order of their numbers."""
        spanned = _spanned(self.tensor, self.axes)
        return spanned == _spanned(self.tensor, tuple(range(self.tensor.ndim)))[: len(spanned)]

    @property
    def pointers(self) -> Array | None:
        """The tensor's own row pointers, if this fold numbers just its rows."""
        tensor = self.tensor
        if not isinstance(tensor, Csr) or self.ranks is not None:
            return None
        leading = _spanned(tensor, tuple(range(tensor.ndim - 1)))
        return tensor.indptr if _spanned(tensor, self.axes) == leading else None

    def numbers(self) -> Array:
        if self.ranks is not None:
            return self.ranks
        if (indptr := self.pointers) is not None:
            return expand_rows(indptr, self.tensor.nnz)
        if not self.axes:
            return self.tensor.device.zeros(self.tensor.nnz, np.int32)
        return ravel(coordinates(self.tensor, self.axes), self.sizes)

    def coordinates(self, numbers: Array) -> tuple[Array, ...]:
        if self.ranks is None:
            return unravel(numbers, self.sizes)
        table, device = self.table, self.tensor.device
        if device_of(numbers) is not device:  # a product that was too large to stay there
            table = tuple(map(device.download, table))
        return tuple(gather(indices, numbers) for indices in table)


def _spanned(tensor: Sparse, axes: Axes) -> list[int]:
    """These axes, without those of size 1, which have no effect on order."""
    return [axis for axis in axes if tensor.shape[axis] != 1]


def fold(*sides: tuple[Sparse, Axes], limit: int = 0) -> list[Fold]:
    """One numbering for equally sized axes of several tensors.

    Its extent is at most `limit` or the number of entries. The default suits a pointer array.
    """
    tensor, axes = sides[0]
    xp, sizes = tensor.xp, tuple(tensor.shape[axis] for axis in axes)
    ends = list(accumulate((tensor.nnz for tensor, _ in sides), initial=0))
    limit = limit or pointer_limit(ends[-1])
    linear = [Fold(*side, math.prod(sizes)) for side in sides]
    if math.prod(sizes) <= limit or all(side.pointers is not None for side in linear):
        return linear

    each = [coordinates(*side) for side in sides]
    coords = [xp.concatenate(parts) for parts in zip(*each, strict=True)]
    ranks, table = tensor.device.rank_positions(coords, sizes)
    return [
        Fold(*side, table[0].size, ranks[first:last], table)
        for side, (first, last) in zip(sides, pairwise(ends), strict=True)
    ]


def as_matrix(rows: Fold, columns: Fold) -> Csr:
    """The tensor of two folds that cover its axes. An axis may be in both."""
    tensor, shape = rows.tensor, (rows.extent, columns.extent)
    indices, values = columns.numbers(), tensor.values
    if (indptr := rows.pointers) is None:
        if rows.is_leading:
            indptr = compress_rows(rows.numbers(), rows.extent)
        else:
            indptr, indices, values = tensor.device.group(rows.numbers(), shape[0], indices, values)
    matrix = Csr(shape, indptr, indices, values)
    # Grouping is stable, so within a row the other axes are still in their old order.
    others = [axis for axis in _spanned(tensor, columns.axes) if axis not in rows.axes]
    return matrix if others == sorted(others) else sort_rows(matrix)


def from_matrix(matrix: Csr, rows: Fold, columns: Fold) -> Sparse:
    """The tensor whose axes are those of `rows`, then those of `columns`."""
    shape, last = rows.sizes + columns.sizes, columns.coordinates(matrix.columns)
    if rows.ranks is None and rows.axes and len(last) == 1:
        return Csr(shape, matrix.indptr, last[0], matrix.values)
    leading = rows.coordinates(expand_rows(matrix.indptr, matrix.nnz)) if rows.axes else ()
    return Coo(shape, leading + last, matrix.values)


def fold_rows(*tensors: Sparse, axes: Axes | None = None) -> list[tuple[Fold, Fold]]:
    """Common folds for tensors of one shape: columns from the last of `axes`, rows from the rest.

    A vector becomes a column, whose entries the threads can share by rows.
    """
    axes = tuple(range(tensors[0].ndim)) if axes is None else axes
    cut = max(1, len(axes) - 1)
    rows = fold(*((tensor, axes[:cut]) for tensor in tensors))
    columns = fold(*((tensor, axes[cut:]) for tensor in tensors), limit=ANY_INDEX)
    return list(zip(rows, columns, strict=True))
