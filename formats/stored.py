"""What readers return: a file's contents, and tensors that are found but not yet loaded."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spcli.kernels.dtypes import DTYPE_NAMES
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import INDEX_LIMIT, Axes, Coo, Dense, DType, Shape, Tensor, check_shape

Entries = tuple[tuple[Array, ...], Array]  # coordinates and values


class FileArray(ABC):
    """An array in a file. Its shape and dtype are the file's claims."""

    shape: Shape
    dtype: DType
    seeks = True  # if not, parts are cheap only in ascending order

    @abstractmethod
    def read(self) -> Array: ...

    @abstractmethod
    def part(self, first: int, last: int) -> Array:
        """Some items, in the file's order. Nothing stays in memory or mapped."""

    def check(self) -> None:  # noqa: B027
        """Refuse claims that the file cannot meet, without reading the array."""

    def verify(self) -> None:  # noqa: B027
        """Make the checks that `read` makes and `part` cannot."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Stored(ABC):
    layout: str  # as the file has it; 2-D coordinate text counts as csr
    kind: str = ""  # the convention, where its format has several
    member = ""  # its name in an archive of files, in which lines are counted
    size = 0  # of the tensor in memory, in bytes, as far as a header tells
    is_bounded = False  # the outline's sizes are only bounds: each axis ends at its largest index

    @abstractmethod
    def load(self) -> Tensor: ...

    def outline(self) -> Coo | None:
        """The shape and dtype, as a tensor with no entries; None if `batches` cannot be used."""
        return None

    def batches(self, entries: int) -> Iterator[Entries]:
        """The entries in the file's order, about so many at a time, with their indices checked."""
        raise NotImplementedError


class Contents(NamedTuple):
    names: Sequence[str]  # of the tensors; "" for one that is the whole file
    open: Callable[[str], Stored | None]
    default: str | None = None  # the tensor that is meant when no member is named
    extras: Callable[[], Iterator[str]] = lambda: iter(())  # what is there beside the tensors

    @classmethod
    def single(cls, stored: Stored) -> "Contents":
        return cls([""], {"": stored}.get, "")


def sole(names: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def complex_of(real: Array, imaginary: Array) -> Array:
    real, imaginary = checked_values(real), checked_values(imaginary)
    if real.shape != imaginary.shape:
        raise Refusal("lengths disagree: its real and imaginary parts differ in size")
    values = real.astype(np.result_type(real.dtype, np.complex64))
    values.imag = imaginary
    return values


def checked_values(array: Array) -> Array:
    """Values as the kernels need them: of a supported type, native, aligned and contiguous."""
    if array.dtype.names in (("real", "imag"), ("r", "i")):
        array = complex_of(*(array[name] for name in array.dtype.names))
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


def check_dense_shape(shape: Shape, dtype: DType) -> Shape:
    """NumPy refuses huge sizes even where another axis is empty."""
    if math.prod(filter(None, check_shape(shape))) * max(dtype.itemsize, 1) >= INDEX_LIMIT:
        raise Refusal(f"a dense tensor cannot have the shape {show_shape(shape)}")
    return shape


def entries_in_use(indptr: Array) -> int:
    """MATLAB may save spare room after the entries. The last pointer tells where they end."""
    if indptr.ndim != 1 or not indptr.size or indptr.dtype.kind not in "iu":
        raise Refusal("its pointers are not a list of integers")
    return max(0, int(indptr[-1]))


def check_fill(fill: Array) -> None:
    if checked_values(fill).any():
        raise Refusal(f"its fill value is {fill.ravel()[0]}, but absent entries must be zero")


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
        cells.check()
        self.cells, self.kind, self.size = cells, kind, cells.nbytes

    def load(self) -> Tensor:
        check_shape(self.cells.shape)
        return Dense(checked_values(self.cells.read()))
