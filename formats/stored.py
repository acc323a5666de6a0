"""What readers return: a file's contents, and tensors that are found but not yet loaded."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spcli.kernels.canonical import checked_coo, checked_csr
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import DTYPE_NAMES
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Axes, Dense, DType, Shape, Tensor, check_shape


class FileArray(ABC):
    """An array in a file. Its shape and dtype are the file's claims."""

    shape: Shape
    dtype: DType

    @abstractmethod
    def read(self) -> Array: ...

    @abstractmethod
    def reader(self) -> Callable[[int], Array]:
        """A function that gives the next so many items of a flat array, and keeps none."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Stored(ABC):
    layout: str  # as the file has it; 2-D coordinate text counts as csr
    kind: str = ""  # the convention, where its format has several

    @abstractmethod
    def load(self) -> Tensor: ...


class Contents(NamedTuple):
    names: Sequence[str]  # of the tensors; "" for one that is the whole file
    open: Callable[[str], Stored | None]
    default: str | None = None  # where there are several
    extras: Callable[[], Iterator[str]] = lambda: iter(())  # what is there beside the tensors

    @classmethod
    def single(cls, stored: Stored) -> "Contents":
        return cls([""], {"": stored}.get)

    @property
    def implied(self) -> str | None:
        """The tensor that is meant when no member is named."""
        return self.names[0] if len(self.names) == 1 else self.default


def checked_values(array: Array) -> Array:
    """Values as the kernels need them: of a supported type, native, aligned and contiguous."""
    if array.dtype.names in (("real", "imag"), ("r", "i")):
        real, imaginary = (checked_values(array[name]) for name in array.dtype.names)
        array = real.astype(np.result_type(real.dtype, np.complex64))
        array.imag = imaginary
    if (name := array.dtype.name.replace("float16", "float32")) not in DTYPE_NAMES:
        raise Refusal(f"values of type {array.dtype} are not supported")
    if name == "bool":  # a file may hold any byte
        return np.asarray(array.view(np.uint8) != 0)
    return np.require(array, name, ["A"] if array.flags.f_contiguous else ["A", "C"])


def checked_sizes(sizes: object) -> Shape:
    """A shape, from an array or a list in a file."""
    listed = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    if not isinstance(listed, list | tuple) or not all(
        isinstance(size, int) or (isinstance(size, float) and size.is_integer()) for size in listed
    ):
        raise Refusal("its shape is not a list of whole numbers")
    return check_shape(tuple(map(int, listed)))


def check_fill(fill: Array) -> None:
    if fill.any():
        raise Refusal(f"its fill value is {fill.ravel()[0]}, but absent entries must be zero")


def read_all(*arrays: FileArray) -> list[Array]:
    large = sum(array.nbytes for array in arrays) > 1 << 22
    return list((cpu.map if large else map)(lambda array: array.read(), arrays))


def check_lengths(values: FileArray, *indices: FileArray) -> None:
    """Before any of them is read."""
    for array in indices:
        if array.shape != values.shape:
            counts = f"{math.prod(array.shape):,} indices for {math.prod(values.shape):,} values"
            raise Refusal(f"lengths disagree: {counts}")


def in_order(tensor: Tensor, shape: Shape, order: Axes) -> Tensor:
    """The tensor of this shape whose cells a file lists with the axes in this order."""
    if tensor.shape == shape and order == tuple(range(len(shape))):
        return tensor
    from spcli.kernels.primitives.rearrange import permute, reshape

    listed = reshape(tensor, tuple(shape[axis] for axis in order))
    return permute(listed, tuple(map(order.index, range(len(order)))))


class Lazy(Stored):
    def __init__(self, layout: str, load: Callable[[], Tensor], kind: str = "") -> None:
        self.layout, self._load, self.kind = layout, load, kind

    def load(self) -> Tensor:
        return self._load()


class DenseArray(Stored):
    layout = "dense"

    def __init__(self, cells: FileArray, kind: str = "") -> None:
        self.cells, self.kind = cells, kind

    def load(self) -> Tensor:
        check_shape(self.cells.shape)
        return Dense(checked_values(self.cells.read()))


class Coordinates(Stored):
    layout = "coo"

    def __init__(self, shape: Shape, coords: Sequence[FileArray], values: FileArray) -> None:
        check_lengths(values, *coords)
        self.shape, self.coords, self.values = shape, coords, values

    def load(self) -> Tensor:
        values, *coords = read_all(self.values, *self.coords)
        return checked_coo(
            self.shape, [np.require(x, None, "A") for x in coords], checked_values(values)
        )


class Compressed(Stored):
    """A CSR matrix whose rows run over the first `row_axes` axes of `order`."""

    def __init__(
        self, shape: Shape, indptr: FileArray, indices: FileArray, values: FileArray,
        order: Axes = (0, 1), row_axes: int = 1, kind: str = "",
    ) -> None:  # fmt: skip
        if sorted(order) != list(range(len(shape))):
            raise Refusal(f"its {len(shape)} axes do not fit its compressed layout")
        self.shape, self.order, self.kind = shape, order, kind
        self.indptr, self.indices, self.values = indptr, indices, values
        self.layout = "csc" if order == (1, 0) else "csr"
        sizes = [shape[axis] for axis in order]
        self.matrix_shape = math.prod(sizes[:row_axes]), math.prod(sizes[row_axes:])
        check_lengths(values, indices)
        if indptr.shape != (self.matrix_shape[0] + 1,):
            counts = f"{math.prod(indptr.shape):,} pointers, not {self.matrix_shape[0] + 1:,}"
            raise Refusal(f"lengths disagree: {counts}")

    def load(self) -> Tensor:
        values, indices, indptr = read_all(self.values, self.indices, self.indptr)
        pattern = (np.require(array, None, "A") for array in (indptr, indices))
        matrix = checked_csr(self.matrix_shape, *pattern, checked_values(values))  # type: ignore[call-arg]
        return in_order(matrix, self.shape, self.order)
