"""Sparse tensors that a file holds as arrays: loaded whole, or read a part at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from spcli.formats.file_arrays import (
    FileArray,
)
from spcli.formats.stored import (
    Entries,
    Stored,
    checked_values,
    in_order,
    sorting_bytes,
    value_type,
)
from spcli.kernels.canonical import (
    canonical,
    check_indices,
    check_integers,
    checked_coo,
    checked_csr,
)
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import is_ascending, unravel
from spcli.kernels.primitives.rows import expand_rows
from spcli.kernels.spec import WORD, Spec
from spcli.kernels.tensor import Axes, Csr, DType, Shape, Tensor

POINTERS_AT_ONCE = 1 << 17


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
        self.has_batches = len(values.shape) == 1 and bool(shape)

    @property
    def dtype(self) -> DType:
        return value_type(self.values.dtype)

    def spec(self) -> Spec | None:
        return Spec.sparse(self.shape, self.dtype, self.values.cells) if self.has_batches else None

    def loading_bytes(self) -> int:
        reading = sum(array.reading_bytes for array in self.arrays)
        return reading + sorting_bytes(self.shape, self.dtype, self.values.cells)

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
        self.height, self.width = math.prod(self.sizes[:row_axes]), math.prod(self.sizes[row_axes:])
        check_lengths(values, indices)
        if indptr.shape != (self.height + 1,):
            counts = f"{math.prod(indptr.shape):,} pointers, not {self.height + 1:,}"
            raise Refusal(f"lengths disagree: {counts}")
        is_by_rows = order == (*range(row_axes), row_axes) and row_axes > 0
        self.per_index = math.prod(shape[1:-1])  # rows at one index of axis 0
        is_by_rows = is_by_rows and self.per_index <= POINTERS_AT_ONCE
        self.has_rows = is_by_rows and self.has_batches and all(x.seeks for x in self.arrays)

    def loading_bytes(self) -> int:
        """The pointers are widened, and renewed if there are duplicates."""
        return super().loading_bytes() + 2 * WORD * self.height

    def load(self) -> Tensor:
        values, indices, indptr = read_all(*self.arrays)
        shape, values = (self.height, self.width), checked_values(values)
        matrix = checked_csr(shape, _aligned(indptr), _aligned(indices), values)
        return in_order(matrix, self.shape, self.order)

    def _pointers(self, first: int, last: int) -> Array:
        check_integers(pointers := self.arrays[2].part(first, last), last - first, "pointers")
        return pointers.astype(np.int64)

    def _windows(self, rows: int) -> Iterator[tuple[int, Array]]:
        """The first row and the checked pointers of so many rows at a time, read in order."""
        entries, pointers = self.values.shape[0], self._pointers(0, 1)
        is_sound = pointers[0] == 0
        for first in range(0, self.height, rows):
            more = self._pointers(first + 1, min(first + rows, self.height) + 1)
            if not is_ascending(pointers := np.concatenate([pointers[-1:], more])):
                row = first + (pointers[1:] < pointers[:-1]).argmax()
                raise Refusal(f"the pointers go backwards after row {row}")
            if not is_sound or pointers[-1] > entries:
                break
            yield first, pointers
        if not is_sound or pointers[-1] != entries:
            raise Refusal(f"lengths disagree: the pointers do not run from 0 to {entries:,}")

    def _indices(self, first: int, last: int) -> Array:
        check_indices(indices := self.arrays[1].part(first, last), last - first, self.width)
        return _aligned(indices)

    def _values(self, first: int, last: int) -> Array:
        return checked_values(self.values.part(first, last))

    def places(self, entries: int) -> Iterator[tuple[tuple[Array, ...], range]]:
        """The coordinates of so many entries at a time, and which entries those are."""
        for top, pointers in self._windows(POINTERS_AT_ONCE):
            for first in range(pointers[0], end := int(pointers[-1]), entries):
                last = min(first + entries, end)
                rows = expand_rows(np.clip(pointers, first, last) - first, last - first)
                listed = unravel(rows + np.int64(top), self.sizes[: self.row_axes])
                listed += unravel(self._indices(first, last), self.sizes[self.row_axes :])
                coords = tuple(listed[self.order.index(n)] for n in range(len(listed)))
                yield coords, range(first, last)

    def batches(self, entries: int) -> Iterator[Entries]:
        self.verify()
        for coords, span in self.places(entries):
            yield coords, self._values(span.start, span.stop)

    def verify_rows(self) -> int:
        self.verify()
        step = max(1, self.per_index)
        windows = self._windows(step * -(-POINTERS_AT_ONCE // step))
        return max((int(np.diff(own[::step]).max()) for _, own in windows), default=0)

    def entries_before(self, row: int) -> int:
        return int(self._pointers(row * self.per_index, row * self.per_index + 1)[0])

    def rows(self, first: int, last: int) -> Tensor:
        pointers = self._pointers(first * self.per_index, last * self.per_index + 1)
        span = int(pointers[0]), int(pointers[-1])
        arrays = self._indices(*span), self._values(*span)
        pointers -= pointers[0]
        matrix = canonical(Csr((pointers.size - 1, self.width), pointers, *arrays))
        return in_order(matrix, (last - first, *self.shape[1:]), self.order)
