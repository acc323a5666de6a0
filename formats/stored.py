"""What readers return: a file's contents, and tensors that are found but not yet loaded."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spcli.formats.file_arrays import FileArray
from spcli.kernels.dtypes import DTYPE_NAMES
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.labels import LabelReader
from spcli.kernels.primitives.coordinates import unravel
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import (
    INDEX_LIMIT,
    Axes,
    Dense,
    DType,
    Shape,
    Tensor,
    check_shape,
    pointer_limit,
)

Entries = tuple[tuple[Array, ...], Array]  # coordinates and values
SORTING_COPIES = 3  # of the entries, while they are grouped, sorted and summed
SORT_KEY_BYTES = 32  # for each entry, beside those
RENUMBERING_BYTES = 32  # for each entry, where indices are too large to count entries by them


class Stored(ABC):
    """A tensor in a file. All can be loaded, most read in batches, and some by rows."""

    layout: str  # as the file has it; 2-D coordinate text counts as csr
    kind: str = ""  # the convention, where its format has several
    member = ""  # its name in an archive of files, in which lines are counted
    size = 0  # of the tensor in memory, in bytes, as far as a header tells
    is_bounded = False  # the spec's sizes are only bounds: each axis ends at its largest index
    has_batches = has_rows = False
    labels: LabelReader | None = None  # it still works once the tensor has been read

    def spec(self) -> Spec | None:
        """What the header says, if anything. Integers may turn out to need a wider type."""
        return None

    @abstractmethod
    def loading_bytes(self) -> int:
        """The most memory that `load` may take, with mapped pages and the tensor itself."""

    @abstractmethod
    def load(self) -> Tensor: ...

    def batches(self, entries: int) -> Iterator[Entries]:
        """The entries in the file's order, at most so many at a time, with checked indices."""
        raise NotImplementedError

    def verify_rows(self) -> int:
        """Make the checks that `rows` cannot. Gives the most entries at one index of axis 0."""
        raise NotImplementedError

    def entries_before(self, row: int) -> int:
        raise NotImplementedError

    def rows(self, first: int, last: int) -> Tensor:
        """The canonical tensor of some indices of axis 0. Nothing stays in memory or mapped."""
        raise NotImplementedError


class Contents(NamedTuple):
    names: Sequence[str]  # of the tensors; "" for one that is the whole file
    open: Callable[[str], Stored | None]
    default: str | None = None  # the tensor that is meant when no member is named
    extras: Callable[[], Iterator[str]] = lambda: iter(())  # what is there beside the tensors

    @classmethod
    def single(cls, stored: Stored) -> "Contents":
        return cls([""], {"": stored}.get, "")


def sorting_bytes(shape: Shape, dtype: DType, entries: int) -> int:
    """The most that making entries canonical adds to them. Duplicates may outnumber the cells."""
    is_renumbered = max((math.prod(shape[:-1]), *shape)) > pointer_limit(entries)
    each = SORT_KEY_BYTES + (RENUMBERING_BYTES if is_renumbered else 0)
    return SORTING_COPIES * working_bytes(Spec(shape, dtype, False, entries)) + each * entries


def in_batches(listed: Entries, entries: int) -> Iterator[Entries]:
    coords, values = listed
    for first in range(0, values.size, entries):
        span = slice(first, first + entries)
        yield tuple(indices[span] for indices in coords), values[span]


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


def value_type(dtype: DType) -> DType:
    """The type that a file's values have once they are checked."""
    checked: DType = checked_values(np.zeros(0, dtype)).dtype
    return checked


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


def entries_in_use(indptr: FileArray) -> int:
    """MATLAB may save spare room after the entries. The last pointer tells where they end."""
    if len(indptr.shape) != 1 or not indptr.cells or indptr.dtype.kind not in "iu":
        raise Refusal("its pointers are not a list of integers")
    return max(0, int(indptr.part(indptr.cells - 1, indptr.cells)[0]))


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


class Whole(Stored):
    """A tensor that can only be loaded, which takes at most `peak` bytes."""

    def __init__(
        self, layout: str, load: Callable[[], Tensor], spec: Spec | None, peak: int, kind: str = ""
    ) -> None:
        self.layout, self._load, self._spec, self._peak, self.kind = layout, load, spec, peak, kind
        self.size = spec.nbytes if spec else peak

    def spec(self) -> Spec | None:
        return self._spec

    def loading_bytes(self) -> int:
        return self._peak

    def load(self) -> Tensor:
        return self._load()


class DenseArray(Stored):
    layout = "dense"

    def __init__(self, cells: FileArray, kind: str = "") -> None:
        cells.check()
        self.cells, self.kind, self.size = cells, kind, cells.nbytes
        self.per_row = math.prod(cells.shape[1:])
        is_by_rows = not cells.column_major or sum(size > 1 for size in cells.shape) < 2
        self.has_batches = bool(cells.shape)
        self.has_rows = self.has_batches and cells.seeks and is_by_rows

    def spec(self) -> Spec:
        return Spec.dense(check_shape(self.cells.shape), value_type(self.cells.dtype))

    def loading_bytes(self) -> int:
        """Checking may copy the values; if they are pairs, first each half."""
        return self.cells.reading_bytes + self.spec().nbytes * (2 if self.cells.dtype.names else 1)

    def load(self) -> Tensor:
        check_shape(self.cells.shape)
        return Dense(checked_values(self.cells.read()))

    def batches(self, entries: int) -> Iterator[Entries]:
        self.cells.verify()
        shape, step = self.cells.shape, -1 if self.cells.column_major else 1
        for first in range(0, count := math.prod(shape), entries):
            last = min(first + entries, count)
            coords = unravel(np.arange(first, last), shape[::step])[::step]
            yield coords, checked_values(self.cells.part(first, last))

    def verify_rows(self) -> int:
        self.cells.verify()
        return self.per_row

    def entries_before(self, row: int) -> int:
        return row * self.per_row

    def rows(self, first: int, last: int) -> Tensor:
        values = checked_values(self.cells.part(first * self.per_row, last * self.per_row))
        return Dense(values.reshape(last - first, *self.cells.shape[1:]))
