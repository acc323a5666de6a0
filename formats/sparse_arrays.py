"""Sparse tensors that a file holds as arrays: loaded whole, or read a part at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from spcli.formats.stored import Entries, FileArray, Stored, checked_values, in_order
from spcli.kernels.canonical import check_indices, check_pointers, checked_coo, checked_csr
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import empty_like
from spcli.kernels.primitives.coordinates import unravel
from spcli.kernels.primitives.rows import balanced_cuts, expand_rows
from spcli.kernels.tensor import Axes, Coo, Csr, Shape, Tensor


def read_all(*arrays: FileArray) -> list[Array]:
    large = sum(array.nbytes for array in arrays) > 1 << 22
    return list((cpu.map if large else map)(lambda array: array.read(), arrays))


def check_lengths(values: FileArray, *indices: FileArray) -> None:
    """Before any of them is read."""
    for array in indices:
        if array.shape != values.shape:
            counts = f"{math.prod(array.shape):,} indices for {math.prod(values.shape):,} values"
            raise Refusal(f"lengths disagree: {counts}")


def _aligned(array: Array) -> Array:
    return np.require(array, None, "A")


class SparseArrays(Stored):
    def __init__(self, shape: Shape, values: FileArray, *pattern: FileArray) -> None:
        self.shape, self.values, self.arrays = shape, values, (values, *pattern)
        for array in self.arrays:
            array.check()
        self.size = sum(array.nbytes for array in self.arrays)

    def outline(self) -> Coo | None:
        if len(self.values.shape) != 1 or not self.shape:
            return None
        return empty_like(self.shape, checked_values(np.zeros(0, self.values.dtype)).dtype)

    def verify(self) -> None:
        list(cpu.map(lambda array: array.verify(), self.arrays))


class Coordinates(SparseArrays):
    layout = "coo"

    def __init__(
        self, shape: Shape, coords: Sequence[FileArray], values: FileArray, kind: str = ""
    ):
        if len(coords) != len(shape):
            raise Refusal(f"lengths disagree: {len(coords)} index arrays for {len(shape)} axes")
        check_lengths(values, *coords)
        super().__init__(shape, values, *coords)
        self.kind = kind

    def load(self) -> Tensor:
        values, *coords = read_all(*self.arrays)
        return checked_coo(self.shape, list(map(_aligned, coords)), checked_values(values))

    def batches(self, entries: int) -> Iterator[Entries]:
        self.verify()
        for first in range(0, count := self.values.shape[0], entries):
            values, *coords = (x.part(first, min(first + entries, count)) for x in self.arrays)
            for indices, size in zip(coords, self.shape, strict=True):
                check_indices(indices, values.size, size)
            yield tuple(coords), checked_values(values)


class Compressed(SparseArrays):
    """A CSR matrix whose rows run over the first `row_axes` axes of `order`."""

    def __init__(
        self, shape: Shape, indptr: FileArray, indices: FileArray, values: FileArray,
        order: Axes = (0, 1), row_axes: int = 1, kind: str = "",
    ) -> None:  # fmt: skip
        if sorted(order) != list(range(len(shape))):
            raise Refusal(f"its {len(shape)} axes do not fit its compressed layout")
        super().__init__(shape, values, indices, indptr)
        self.order, self.row_axes, self.kind = order, row_axes, kind
        self.layout = "csc" if order == (1, 0) else "csr"
        self.sizes = tuple(shape[axis] for axis in order)
        self.rows, self.width = math.prod(self.sizes[:row_axes]), math.prod(self.sizes[row_axes:])
        check_lengths(values, indices)
        if indptr.shape != (self.rows + 1,):
            counts = f"{math.prod(indptr.shape):,} pointers, not {self.rows + 1:,}"
            raise Refusal(f"lengths disagree: {counts}")

    def load(self) -> Tensor:
        values, indices, indptr = read_all(*self.arrays)
        shape, values = (self.rows, self.width), checked_values(values)
        matrix = checked_csr(shape, _aligned(indptr), _aligned(indices), values)
        return in_order(matrix, self.shape, self.order)

    @cached_property
    def indptr(self) -> Array:
        check_pointers(indptr := self.arrays[2].read(), self.rows, self.values.shape[0])
        return indptr.astype(np.int64)

    def raw_rows(self, first: int, last: int) -> Csr:
        """Rows of the matrix, checked but not yet canonical."""
        start, end = int(self.indptr[first]), int(self.indptr[last])
        values, indices = (array.part(start, end) for array in self.arrays[:2])
        check_indices(indices, end - start, self.width)
        indptr = self.indptr[first : last + 1] - start
        return Csr((last - first, self.width), indptr, _aligned(indices), checked_values(values))

    def batches(self, entries: int) -> Iterator[Entries]:
        self.verify()
        for first, last in pairwise(balanced_cuts(self.indptr, entries)):
            block = self.raw_rows(first, last)
            rows = expand_rows(block.indptr, block.nnz) + np.int64(first)
            listed = unravel(rows, self.sizes[: self.row_axes])
            listed += unravel(block.columns, self.sizes[self.row_axes :])
            yield tuple(listed[self.order.index(n)] for n in range(len(listed))), block.values
