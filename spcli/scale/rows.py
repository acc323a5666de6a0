"""Tensors that can be read by ranges of their first axis, which is called rows here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spcli.formats.reading import blamed
from spcli.formats.sparse_arrays import Compressed
from spcli.kernels.canonical import canonical
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.rows import balanced_cuts, running_total
from spcli.kernels.primitives.take import take
from spcli.kernels.tensor import Coo, Csr, Shape, Tensor
from spcli.operands import Found


class Marks(NamedTuple):
    """Consecutive pieces of a tensor: the row at which each ends, and its weight in entries."""

    ends: Array
    weights: Array


def _pointer_marks(shape: Shape, indptr: Array, granule: int) -> Marks:
    per_row = max(1, math.prod(shape[1:-1]))
    work = indptr[::per_row] + np.arange(0, indptr.size, per_row)  # a pointer weighs as an entry
    cuts = np.array(balanced_cuts(work, granule))
    return Marks(cuts[1:], np.diff(work[cuts]))


def cuts_between(marks: Sequence[Marks], rows: int, budget: int) -> list[int]:
    """Rows from 0 to the last, between which all the pieces weigh about `budget`."""
    ends, weights = (np.concatenate(arrays) for arrays in zip(*marks, strict=True))
    order = np.argsort(ends, kind="stable")
    chosen = np.array(balanced_cuts(running_total(weights[order]), budget)[1:-1], int)
    return [0, *sorted(set(ends[order[chosen - 1]].tolist()) - {0, rows}), rows]


class Rows(ABC):
    shape: Shape
    nnz: int

    @abstractmethod
    def marks(self, granule: int) -> Marks: ...

    @abstractmethod
    def block(self, first: int, last: int) -> Tensor: ...


class MemoryRows(Rows):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.nnz = tensor, tensor.shape, tensor.nnz

    def marks(self, granule: int) -> Marks:
        tensor = self.tensor
        if isinstance(tensor, Csr):
            return _pointer_marks(self.shape, tensor.indptr, granule)
        if isinstance(tensor, Coo):
            ends = tensor.coords[0][granule::granule].astype(np.int64)
        else:
            ends = np.arange(granule, self.nnz, granule) // max(1, math.prod(self.shape[1:]))
        return Marks(ends, np.full(ends.size, granule))

    def block(self, first: int, last: int) -> Tensor:
        return take(self.tensor, 0, range(first, last))


class FileRows(Rows):
    """CSR in an .npz or HDF5 file. Only its pointers are held in memory."""

    def __init__(self, found: Found) -> None:
        assert isinstance(found.stored, Compressed)
        self.found, self.stored = found, found.stored
        self.shape, self.nnz = self.stored.shape, self.stored.values.shape[0]

    @staticmethod
    def suits(found: Found) -> bool:
        stored = found.stored
        if not isinstance(stored, Compressed):
            return False
        return stored.order == (*range(stored.row_axes), stored.row_axes)

    def marks(self, granule: int) -> Marks:
        with blamed(self.found.name):
            self.stored.verify()
            return _pointer_marks(self.shape, self.stored.indptr, granule)

    def block(self, first: int, last: int) -> Tensor:
        per_row = math.prod(self.shape[1:-1])
        with blamed(self.found.name):
            matrix = canonical(self.stored.raw_rows(first * per_row, last * per_row))
        return reshape(matrix, (last - first, *self.shape[1:]))
