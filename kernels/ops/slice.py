"""Indexing each axis on its own."""

from typing import TypeAlias

from spcli.kernels.canonical import canonical, check_indices
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op, option
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.sample import restrict, scatter
from spcli.kernels.primitives.take import take
from spcli.kernels.tensor import Coo, Shape, Tensor

Indexer: TypeAlias = "int | slice | Array"


class Slice(Op):
    """Take part of a tensor.

    INDICES has one item per axis, separated by commas: a range as in Python (0:100, ::2, -3:), an
    integer, which drops the axis, or @FILE, a list of 0-based indices whose order and repeats are
    kept. Axes that are left out stay whole.
    """

    example = "spcli slice a.mtx 0:100,@columns.txt -o part.mtx"
    indexers: tuple[Indexer, ...] = option("indexers", "INDICES", "", required=True, place="after")

    def wanted(self) -> list[range | Array]:
        """For each axis, the indices to take."""
        (a,) = self.operands
        if len(self.indexers) > a.ndim:
            raise Refusal(f"{len(self.indexers)} axes are indexed, but the tensor has {a.ndim}")
        wanted: list[range | Array] = [range(size) for size in a.shape]
        for axis, (indexer, size) in enumerate(zip(self.indexers, a.shape, strict=False)):
            if isinstance(indexer, slice):
                wanted[axis] = range(size)[indexer]
            elif not isinstance(indexer, int):
                check_indices(indexer, indexer.size, size)
                wanted[axis] = indexer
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

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """Slicing the entries' own numbers shows where each one went."""
        (a,) = self.operands
        origins = self.replace(a.with_values(a.xp.arange(a.nnz).reshape(a.values.shape))).forward()
        shares = Coo((a.nnz,), (origins.values.ravel(),), restrict(g, origins).values.ravel())
        return a.with_values(scatter(canonical(shares)).reshape(a.values.shape))
