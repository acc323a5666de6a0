"""Tensors that can be read by ranges of their first axis, which is called rows here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from spcli.formats.blame import blamed
from spcli.formats.stored import Entries, Stored
from spcli.kernels.dtypes import checked_cast
from spcli.kernels.layout import csr_pays, every_cell, to_csr
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.take import take
from spcli.kernels.spec import Spec, like, spec_of
from spcli.kernels.tensor import Coo, Csr, Dense, DType, Tensor, index_dtype

Piece = tuple[int, Tensor]  # some rows, after the number of the first. Neighbours may share a row


def widened(one: DType, other: DType) -> DType:
    """Of two types that parts of one file came in. If one is uint64, nothing else holds it."""
    if one.kind in "iu" and other.kind in "iu" and np.uint64 in (one, other):
        return np.dtype(np.uint64)
    return np.result_type(one, other)


class Rows(ABC):
    spec: Spec

    @abstractmethod
    def entries_before(self, row: int) -> int: ...

    @abstractmethod
    def block(self, part: range) -> Tensor: ...

    def spec_of(self, part: range) -> Spec:
        nnz = self.entries_before(part.stop) - self.entries_before(part.start)
        return like(self.spec, (len(part), *self.spec.shape[1:]), self.spec.dtype, nnz)


class MemoryRows(Rows):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.spec = tensor, spec_of(tensor)

    def entries_before(self, row: int) -> int:
        tensor = self.tensor
        if isinstance(tensor, Csr):
            return int(tensor.indptr[row * math.prod(tensor.shape[1:-1])])
        if isinstance(tensor, Dense):
            return row * math.prod(tensor.shape[1:])
        wanted = tensor.device.upload(np.array([row], tensor.coords[0].dtype))
        return int(tensor.xp.searchsorted(tensor.coords[0], wanted)[0])

    def block(self, part: range) -> Tensor:
        tensor = self.tensor
        if not isinstance(tensor, Coo) or len(part) == tensor.shape[0]:
            return take(tensor, 0, part)
        entries = slice(self.entries_before(part.start), self.entries_before(part.stop))
        rows, *others = (indices[entries] for indices in tensor.coords)
        shape = (len(part), *tensor.shape[1:])
        return Coo(shape, (rows - part.start, *others), tensor.values[entries])


class FileRows(Rows):
    """Read straight from their file. Until they have been counted, duplicates count twice."""

    def __init__(self, name: str, stored: Stored, spec: Spec, path: str, member: str) -> None:
        self.name, self.stored, self.spec, self.path, self.member = name, stored, spec, path, member

    def entries_before(self, row: int) -> int:
        with blamed(self.name):
            return self.stored.entries_before(row)

    def block(self, part: range) -> Tensor:
        with blamed(self.name):
            block = self.stored.rows(part.start, part.stop)
            if block.dtype.kind in "iu":
                dtype = widened(self.spec.dtype, block.dtype)
                block = block.with_values(checked_cast(block.values, dtype))
            return block


def placed_entries(first: int, block: Tensor, axis: int = 0) -> Entries:
    """A block's entries, with their indices in the whole, of which it starts at `first`."""
    entries = every_cell(block)
    coords = list(coordinates(entries))
    if first:
        coords[axis] = (
            coords[axis].astype(index_dtype(first + block.shape[axis]), copy=False) + first
        )
    return tuple(coords), entries.values


def gathered(pieces: Iterable[Piece], spec: Spec) -> Tensor:
    """One tensor of all the pieces, allocated once. They have at most `spec.nnz` entries."""
    shape, end = spec.shape, 0
    if spec.is_dense:
        cells = np.empty(shape, spec.dtype)
        for first, piece in pieces:
            cells[first : first + piece.shape[0]] = piece.values
        return Dense(cells)

    is_csr, per_index = csr_pays(shape, spec.nnz), math.prod(shape[1:-1])
    indptr = np.zeros(shape[0] * per_index + 1 if is_csr else 0, np.int64)
    indices = [np.empty(spec.nnz, index_dtype(size)) for size in (shape[-1:] if is_csr else shape)]
    values = np.empty(spec.nnz, spec.dtype)
    for first, piece in pieces:
        if is_csr:
            rows = to_csr(piece)
            indptr[first * per_index + 1 :][: rows.rows] += row_lengths(rows.indptr)
        coords = (rows.columns,) if is_csr else placed_entries(first, piece)[0]
        for whole, part in zip((*indices, values), (*coords, piece.values), strict=True):
            whole[end : end + piece.nnz] = part
        end += piece.nnz
    if is_csr:
        return Csr(shape, np.cumsum(indptr, out=indptr), indices[0][:end], values[:end])
    return Coo(shape, tuple(own[:end] for own in indices), values[:end])
