"""Which slice of a reduction each entry belongs to, and where in that slice it lies."""

import math
from functools import cached_property

import numpy as np

from spcli.kernels.kernel import Array
from spcli.kernels.layout import every_cell
from spcli.kernels.primitives.coordinates import coordinates, keep_entries, ravel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.tensor import Axes, Coo, Shape, Sparse, Tensor, index_dtype


class Grouping:
    """The indices of one axis, dealt into groups. Its arrays are on the host."""

    def __init__(self, axis: int, codes: Array, count: int) -> None:
        """`codes` has each index's group, or a negative number for none."""
        self.axis, self.count = axis, count
        self.codes = codes.astype(index_dtype(count), copy=False)
        self.is_complete = not (codes < 0).any()

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes[self.codes >= 0], minlength=self.count)

    @cached_property
    def starts(self) -> Array:
        """Of each group, in `members`."""
        starts: Array = np.cumsum(self.sizes) - self.sizes
        return starts

    @cached_property
    def members(self) -> Array:
        """The indices of one group after another, in ascending order."""
        order = np.argsort(self.codes, kind="stable")
        return order[order.size - int(self.sizes.sum()) :]

    @cached_property
    def ranks(self) -> Array:
        """Of each index, among the members of its group."""
        ranks = np.zeros(self.codes.size, index_dtype(self.codes.size))
        ranks[self.members] = np.arange(self.members.size) - np.repeat(self.starts, self.sizes)
        return ranks


class Partition:
    """A slice is the cells that differ only along the reduced axes, and are in one group."""

    def __init__(self, shape: Shape, axes: Axes, grouping: Grouping | None = None) -> None:
        self.reduced, self.grouping = tuple(sorted(axes)), grouping
        self.reduced_sizes = tuple(shape[axis] for axis in self.reduced)
        if grouping:
            shape = (*shape[: grouping.axis], grouping.count, *shape[grouping.axis + 1 :])
        # The axes that tell slices apart. A grouped axis is one of them.
        self.kept = tuple(n for n in range(len(shape)) if grouping or n not in axes)
        self.shape = tuple(shape[axis] for axis in self.kept)

    @property
    def fewest_cells(self) -> float:
        """In any one slice."""
        if not self.grouping:
            return math.prod(self.reduced_sizes)
        return int(self.grouping.sizes.min()) if self.grouping.count else math.inf


class Batch:
    """The entries of some rows of a tensor that are in any slice. Every dense cell is one."""

    def __init__(self, partition: Partition, rows: Tensor, first_row: int = 0) -> None:
        self.partition, self.first_row = partition, first_row
        self.device, self.entries = rows.device, every_cell(rows)
        self.chosen: Array | None = None  # which of the rows' entries these are, unless all
        if (grouping := partition.grouping) and not grouping.is_complete:
            self.chosen = self._along_grouped_axis(grouping.codes >= 0)
            self.entries = keep_entries(self.entries, self.chosen)
        self.values = self.entries.values

    def _indices(self, axes: Axes) -> list[Array]:
        """In the whole tensor."""
        indices = list(coordinates(self.entries, axes))
        if self.first_row and axes[0] == 0:
            indices[0] = indices[0] + np.int64(self.first_row)
        return indices

    def _along_grouped_axis(self, table: Array) -> Array:
        """For each entry, what the table has for its index."""
        if self.partition.reduced == (0,):
            table = table[self.first_row : self.first_row + self.entries.shape[0]]
        (indices,) = coordinates(self.entries, self.partition.reduced)
        return gather(self.device.upload(table), indices)

    def _slice_coordinates(self) -> list[Array]:
        kept, grouping = self.partition.kept, self.partition.grouping
        if not grouping:
            return self._indices(kept)
        others = tuple(axis for axis in kept if axis != grouping.axis)
        coords = self._indices(others) if others else []
        coords.insert(grouping.axis, self._along_grouped_axis(grouping.codes))
        return coords

    @cached_property
    def regrouped(self) -> Sparse:
        """The entries, with groups in place of indices. So positions may repeat, in any order."""
        if not self.partition.grouping:
            return self.entries
        return Coo(self.partition.shape, tuple(self._slice_coordinates()), self.values)

    @cached_property
    def slots(self) -> Array:
        """The number of each entry's slice, which is its linear index."""
        if not self.partition.kept:
            return self.device.zeros(self.values.size, np.int32)
        return ravel(self._slice_coordinates(), self.partition.shape)

    @cached_property
    def positions(self) -> Array:
        """Of each entry among the cells of its slice, in C order."""
        if grouping := self.partition.grouping:
            return self._along_grouped_axis(grouping.ranks)
        if not self.partition.reduced:
            return self.device.zeros(self.values.size, np.int32)
        return ravel(self._indices(self.partition.reduced), self.partition.reduced_sizes)
