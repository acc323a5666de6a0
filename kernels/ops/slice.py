"""Indexing each axis on its own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spcli.kernels.canonical import canonical
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.axes import Axis, kept
from spcli.kernels.ops.base import Apply, Op, Operands, Specs, Step, option
from spcli.kernels.ops.reshape import Reshape
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.sample import restrict, scatter
from spcli.kernels.primitives.take import take
from spcli.kernels.spec import WORD, Shaped, Spec, like, working_bytes
from spcli.kernels.tensor import Coo, Tensor

type Indexer = int | slice | range | Array


class Slice(Op):
    """Take part of a tensor.

    INDICES has one item per axis, separated by commas: a range as in Python (0:100, ::2, -3:), an
    integer, which drops the axis, or @FILE: a list of 0-based indices, whose order and repeats are
    kept, a list of labels, or a bool mask. Axes that are left out stay whole. With --where,
    INDICES may be left out.
    """

    example = "spcli slice a.mtx 0:100,@columns.txt -o part.mtx"
    moves_entries = True
    indexers: tuple[Indexer, ...] = option("indexers", "INDICES", "", default=(), place="after")
    where: tuple[str, ...] | None = option(
        "texts",
        "NAME=X,Y",
        "Keep where an annotation has one of these values, or of @FILE's. May be repeated.",
    )
    by_label: bool = option("flag", "", "Take a list of numbers as labels.", default=False)
    by_position: bool = option(
        "flag", "", "Take a list of numbers as indices, whatever else it could be.", default=False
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

    def wanted(self, a: Shaped) -> list[range | Array]:
        """For each axis, the indices to take."""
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

    def axes(self, operands: Specs) -> list[Axis]:
        (a,), axes = operands, []
        dropped = [axis for axis, indexer in enumerate(self.indexers) if isinstance(indexer, int)]
        for axis, wanted in enumerate(self.wanted(a)):
            if axis not in dropped:
                is_whole = isinstance(wanted, range) and wanted == range(a.shape[axis])
                axes.append(
                    kept((0, axis)) if is_whole else Axis("taken", ((0, axis),), True, wanted)
                )
        return axes

    def infer(self, operands: Specs) -> Spec:
        (a,), axes = operands, self.axes(operands)
        shape = tuple(
            a.shape[x.sources[0][1]] if x.origin == "kept" else len(x.indices) for x in axes
        )
        repeats = math.prod(len(x.indices) for x in axes if not isinstance(x.indices, range))
        return like(a, shape, a.dtype, a.nnz * repeats)

    def forward(self, operands: Operands) -> Tensor:
        (a,) = operands
        for axis, wanted in enumerate(self.wanted(a)):
            a = take(a, axis, wanted if isinstance(wanted, range) else a.device.upload(wanted))
        return reshape(a, self.infer(operands).shape)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """Slicing the entries' own numbers shows where each one went."""
        (a,) = operands
        origins = self.forward([a.with_values(a.xp.arange(a.nnz).reshape(a.values.shape))])
        shares = Coo((a.nnz,), (origins.values.ravel(),), restrict(g, origins).values.ravel())
        return a.with_values(scatter(canonical(shares)).reshape(a.values.shape))

    def lowered(self, apply: Apply, inputs: Sequence[Step]) -> Any:
        """An axis is dropped afterwards, so that one row of a file is read as any range is."""
        if not any(isinstance(indexer, int) for indexer in self.indexers):
            return None
        (a,) = inputs
        part = apply(Slice(indexers=tuple(self.wanted(a.spec)), by_position=True), a)
        return apply(Reshape(sizes=self.infer([a.spec]).shape), part)

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        """The part's own axis has been taken already."""
        ((_, source),) = self.axes(operands)[axis].sources
        indexers = [slice(None) if n == source else x for n, x in enumerate(self.indexers)]
        return self.replace(indexers=tuple(indexers))

    def memory(self, operands: Specs) -> int:
        (a,), result = operands, self.infer(operands)
        lists = [x for x in self.indexers if isinstance(x, np.ndarray)]
        sizes = working_bytes(a) + (working_bytes(result) if a.is_dense else 0)
        return 4 * sizes + 8 * WORD * sum(x.size for x in lists)
