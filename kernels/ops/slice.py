"""Indexing each axis on its own."""

from bisect import bisect_left
from typing import Any, TypeAlias

import numpy as np

from spcli.kernels.canonical import canonical
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op, RowPlan, option
from spcli.kernels.primitives.coordinates import is_ascending
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.sample import restrict, scatter
from spcli.kernels.primitives.take import take
from spcli.kernels.tensor import Coo, Shape, Tensor

Indexer: TypeAlias = "int | slice | range | Array"


class Slice(Op):
    """Take part of a tensor.

    INDICES has one item per axis, separated by commas: a range as in Python (0:100, ::2, -3:), an
    integer, which drops the axis, or @FILE: a list of 0-based indices, whose order and repeats are
    kept, or a bool mask. Axes that are left out stay whole.
    """

    example = "spcli slice a.mtx 0:100,@columns.txt -o part.mtx"
    indexers: tuple[Indexer, ...] = option("indexers", "INDICES", "", required=True, place="after")
    by_position: bool = option(
        "flag", "", "Take a list as indices, even one of only 0 and 1.", default=False
    )

    def listed(self, items: Array, axis: int, size: int) -> Array:
        """The indices that a list or a mask chooses."""
        if items.dtype.kind == "b":
            if items.size != size:
                raise Refusal(f"the mask for axis {axis} has {items.size} items, not {size}")
            return np.flatnonzero(items)
        if (outside := np.flatnonzero((items < 0) | (items >= size))).size:
            item = f"item {outside[0] + 1} of the list for axis {axis}"
            raise Refusal(f"index {items[outside[0]]}, {item}, is past its size {size}")
        if items.size == size > 2 and items.max() <= 1 and not self.by_position:
            raise Refusal(
                f"the list for axis {axis} is ambiguous, as it has a 0 or a 1 for each index: "
                "for a mask, write true and false, or save it with `spcli convert LIST --dtype "
                "bool -o mask.npy`; for the indices 0 and 1, add --by-position"
            )
        return items

    def wanted(self) -> list[range | Array]:
        """For each axis, the indices to take."""
        (a,) = self.operands
        if len(self.indexers) > a.ndim:
            raise Refusal(f"{len(self.indexers)} axes are indexed, but the tensor has {a.ndim}")
        wanted: list[range | Array] = [range(size) for size in a.shape]
        for axis, (indexer, size) in enumerate(zip(self.indexers, a.shape, strict=False)):
            if isinstance(indexer, range):
                wanted[axis] = indexer
            elif isinstance(indexer, slice):
                wanted[axis] = range(size)[indexer]
            elif not isinstance(indexer, int):
                wanted[axis] = self.listed(indexer, axis, size)
            elif -size <= indexer < size:
                wanted[axis] = range(indexer % size, indexer % size + 1)
            else:
                raise Refusal(f"index {indexer} is out of range for an axis of size {size}")
        return wanted

    def shape(self) -> Shape:
        dropped = [axis for axis, indexer in enumerate(self.indexers) if isinstance(indexer, int)]
        return tuple(len(x) for axis, x in enumerate(self.wanted()) if axis not in dropped)

    def forward(self) -> Tensor:
        (a,) = self.operands
        for axis, wanted in enumerate(self.wanted()):
            a = take(a, axis, wanted if isinstance(wanted, range) else a.device.upload(wanted))
        return reshape(a, self.shape())

    def row_plan(self) -> RowPlan | None:
        """Rows are taken in ascending order, and placed afterwards."""
        if not self.indexers:
            return None
        wanted, places = self.wanted()[0], None
        if isinstance(wanted, range) and wanted.step < 0:
            wanted, places = wanted[::-1], self.operands[0].xp.arange(len(wanted))[::-1]
        elif not isinstance(wanted, range) and not is_ascending(wanted):
            wanted = wanted[places := np.argsort(wanted, kind="stable")]
        op = self.replace(indexers=(wanted, *self.indexers[1:]), by_position=True)
        return RowPlan(op, [0], None, places)

    def for_rows(self, first: int, last: int) -> Op:
        wanted: Any = self.indexers[0]
        own = wanted[bisect_left(wanted, first) : bisect_left(wanted, last)]
        is_range = isinstance(own, range)
        own = range(own.start - first, own.stop - first, own.step) if is_range else own - first
        return self.replace(indexers=(own, *self.indexers[1:]))

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """Slicing the entries' own numbers shows where each one went."""
        (a,) = self.operands
        origins = self.replace(a.with_values(a.xp.arange(a.nnz).reshape(a.values.shape))).forward()
        shares = Coo((a.nnz,), (origins.values.ravel(),), restrict(g, origins).values.ravel())
        return a.with_values(scatter(canonical(shares)).reshape(a.values.shape))
