"""`slice` in a program, where an index may be a tensor that is yet to be computed."""

import math
from typing import NamedTuple

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_coo, to_dense
from spcli.kernels.ops.axes import NEW, Axis
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.ops.slice import Indexer, Slice
from spcli.kernels.spec import WORD, Spec, like
from spcli.kernels.tensor import Tensor


class Computed(NamedTuple):
    """Stands for the next of the operands after the first."""

    size: int  # of the axis
    length: int | None  # of the result's axis; None for one number, which drops it


def from_the_start(indices: Array, size: int) -> Array:
    """Negative indices count from the end."""
    if indices.min(initial=0) >= 0:
        return indices
    return np.where((indices < 0) & (indices >= -size), indices + size, indices)


def true_indices(mask: Tensor) -> Array:
    """Of a vector, a row or a column. A sparse one is not made dense."""
    if mask.is_dense:
        return np.flatnonzero(mask.values)
    entries = to_coo(mask)
    return entries.coords[mask.shape.index(mask.cells)][entries.values].astype(np.int64)


def settled_indexer(computed: Computed, tensor: Tensor) -> Indexer:
    cpu.claim(WORD * (computed.length or 1), "the list of indices")
    if tensor.dtype == np.bool_:
        return true_indices(tensor)
    values = to_dense(tensor).values.ravel()
    indices = from_the_start(checked_cast(values, INT64), computed.size)
    return int(indices[0]) if computed.length is None else indices


class Index(Op):
    indexers: tuple["Indexer | Computed", ...] = option("indexers", "", "", required=True)

    @property
    def computed_settings(self) -> int:
        return sum(isinstance(x, Computed) for x in self.indexers)

    def settled(self, values: Operands) -> Slice:
        given = iter(values)
        indexers = (
            settled_indexer(x, next(given)) if isinstance(x, Computed) else x for x in self.indexers
        )
        return Slice(indexers=tuple(indexers), by_position=True)

    def _stand_in(self) -> Slice:
        """A slice of the same shape."""
        indexers = (
            x if not isinstance(x, Computed) else 0 if x.length is None else range(x.length)
            for x in self.indexers
        )
        return Slice(indexers=tuple(indexers), by_position=True)

    def infer(self, operands: Specs) -> Spec:
        a, shape = operands[0], self._stand_in().infer(operands[:1]).shape
        repeats = math.prod(x.size for x in self.indexers if isinstance(x, np.ndarray))
        repeats *= math.prod(x.cells for x in operands[1:] if x.dtype != np.bool_)
        return like(a, shape, a.dtype, a.nnz * repeats)

    def axes(self, operands: Specs) -> list[Axis]:
        computed = {(0, axis) for axis, x in enumerate(self.indexers) if isinstance(x, Computed)}
        axes = self._stand_in().axes(operands[:1])
        return [NEW if axis.sources[0] in computed else axis for axis in axes]

    def forward(self, operands: Operands) -> Tensor:
        return self.settled(operands[1:]).forward(operands[:1])
