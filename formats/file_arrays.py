"""Arrays in files, which can be read whole or in parts, and arrays that are made from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from spcli.formats.seekable import Seekable
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType, Shape


class FileArray(ABC):
    """An array in a file. Its shape and dtype are the file's claims."""

    shape: Shape
    dtype: DType
    seeks = True  # if not, parts are cheap only in ascending order
    column_major = False

    @abstractmethod
    def read(self) -> Array: ...

    @abstractmethod
    def part(self, first: int, last: int) -> Array:
        """Some cells, flat and in the file's order. Nothing stays in memory or mapped."""

    def check(self) -> None:  # noqa: B027
        """Refuse claims that the file cannot meet, without reading the array."""

    def verify(self) -> None:  # noqa: B027
        """Make the checks that `read` makes and `part` cannot."""

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.cells * self.dtype.itemsize

    @property
    def reading_bytes(self) -> int:
        """The most memory that `read` takes. Mapped pages count."""
        return self.nbytes


class RawArray(FileArray):
    """Numbers that follow each other in a file that is known to hold them."""

    def __init__(self, content: Seekable, start: int, count: int, dtype: DType) -> None:
        self.content, self.start, self.shape, self.dtype = content, start, (count,), dtype

    def read(self) -> Array:
        return np.frombuffer(self.content.view(self.start, self.nbytes), self.dtype)

    def part(self, first: int, last: int) -> Array:
        offset, count = (n * self.dtype.itemsize for n in (first, last - first))
        return self.content.read_at(self.start + offset, count).view(self.dtype)


class Reshaped(FileArray):
    """The first cells of an array, in the file's order, under another shape."""

    def __init__(self, array: FileArray, shape: Shape, column_major: bool = False) -> None:
        self.array, self.shape, self.column_major = array, shape, column_major
        self.dtype, self.seeks = array.dtype, array.seeks

    def read(self) -> Array:
        cells = self.array.read().ravel("F" if self.array.column_major else "C")[: self.cells]
        return cells.reshape(self.shape, order="F" if self.column_major else "C")

    def part(self, first: int, last: int) -> Array:
        return self.array.part(first, last)

    def check(self) -> None:
        self.array.check()

    def verify(self) -> None:
        self.array.verify()

    @property
    def reading_bytes(self) -> int:
        return self.array.reading_bytes


def with_axes_reversed(array: FileArray) -> FileArray:
    return Reshaped(array, array.shape[::-1], not array.column_major)


def at_most(count: int, array: FileArray) -> FileArray:
    """Without the rest of a flat array that is longer."""
    return Reshaped(array, (count,)) if len(array.shape) == 1 and array.cells > count else array


class Converted(FileArray):
    """A function of each cell of some arrays, which have one shape and order."""

    def __init__(self, function: Callable[..., Array], *arrays: FileArray) -> None:
        if len({array.shape for array in arrays}) > 1:
            raise Refusal("lengths disagree: the parts of its values differ in size")
        self.function, self.arrays = function, arrays
        self.shape, self.column_major = arrays[0].shape, arrays[0].column_major
        self.dtype = function(*(np.zeros(0, array.dtype) for array in arrays)).dtype
        self.seeks = all(array.seeks for array in arrays)

    def read(self) -> Array:
        return self.function(*(array.read() for array in self.arrays))

    def part(self, first: int, last: int) -> Array:
        return self.function(*(array.part(first, last) for array in self.arrays))

    def check(self) -> None:
        for array in self.arrays:
            array.check()

    def verify(self) -> None:
        for array in self.arrays:
            array.verify()

    @property
    def reading_bytes(self) -> int:
        """The function may copy each array before it makes its result."""
        return sum(array.reading_bytes + array.nbytes for array in self.arrays) + self.nbytes
