"""What host code needs from a device, and which device holds an array.

This class is the only way in which devices differ. Its methods are carried out in cpu/ and gpu/.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from spcli.kernels.errors import Refusal, TooLarge, show_bytes, show_shape
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.limits import limits

if TYPE_CHECKING:
    from spcli.kernels.primitives.terms import Terms
    from spcli.kernels.tensor import Csr, Shape

ALWAYS_FREE = 1 << 26  # bytes; smaller allocations skip the question to the operating system

_owners: dict[type, Device] = {}  # by the type of their arrays


class Device(ABC):
    """An array library, a way to launch kernels, and the few algorithms that differ by device."""

    name: str
    slice_size: int  # units of work that one thread takes at a time
    bulk_size = 1  # the step of a plain pass: a GPU wants neighbours to touch neighbouring cells
    compile_seconds = 0.0  # spent so far on compiling and loading kernels
    compiling = False
    shortage = TooLarge  # what it raises when its own memory is too small

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        _owners[xp.ndarray] = self

    @abstractmethod
    def launch(self, kernel: Kernel, work: int, *arguments: Any, step: int = 0) -> None:
        """Run `kernel(begin, end, *arguments)` over [0, work), in slices of `step` units.

        The default step is `slice_size`. Slices run in any order, and at the same time.
        """

    @abstractmethod
    def upload(self, array: Array) -> Array: ...

    @abstractmethod
    def download(self, array: Array) -> Array: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all launched work."""

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def running_total(self, lengths: Array) -> Array:
        """The row pointers for rows of these lengths."""

    @abstractmethod
    def compress_rows(self, rows: Array, count: int) -> Array:
        """The pointers to `count` rows, given each entry's row in ascending order."""

    @abstractmethod
    def argsort(self, keys: Array, extent: int) -> Array:
        """The stable order of integer keys in [0, extent)."""

    @abstractmethod
    def group(self, rows: Array, count: int, columns: Array, values: Array) -> tuple[Array, ...]:
        """Sort entries by row, stably, into (indptr, columns, values) of `count` rows."""

    @abstractmethod
    def sort_rows(self, matrix: Csr) -> Csr:
        """With the entries of each row sorted by column, stably."""

    @abstractmethod
    def rank_positions(
        self, coords: Sequence[Array], sizes: Shape
    ) -> tuple[Array, tuple[Array, ...]]:
        """Each entry's rank among the distinct positions, and the coordinates of each rank."""

    @abstractmethod
    def merge(self, combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
        """Two matrices combined on the union or the intersection of their patterns."""

    @abstractmethod
    def reduce_segments(self, combine: Kernel, indptr: Array, values: Array, terms: Terms) -> Array:
        """For each segment, its terms combined in 64 bits. Integers come as int64."""

    @abstractmethod
    def reduce_scattered(
        self, combine: Kernel, slots: Array, count: int, values: Array, terms: Terms
    ) -> tuple[Array, Array]:
        """For each of `count` slots, its terms combined in 64 bits, and how many it has.

        Those counts come in any integer type that holds them.
        """

    @abstractmethod
    def add_rows(self, matrix: Array) -> Array:
        """The sum of the rows of a dense, row-major matrix, in 64 bits."""

    @abstractmethod
    def largest_entries(self, indptr: Array, values: Array, k: int) -> Array:
        """The places of each row's k largest values, in no order."""

    @abstractmethod
    def spgemm(self, a: Csr, b: Csr) -> Csr:
        """A @ B. It is on the host if only that has room for it."""

    @abstractmethod
    def product_row_lengths(self, a: Csr, b: Csr) -> Array:
        """The number of entries in each row of A @ B."""

    @abstractmethod
    def spmm(self, a: Csr, b: Array, width: int) -> Array:
        """A @ B, where `b` is a flat, row-major matrix of `width` columns. Neither is empty."""

    @abstractmethod
    def sum_factor_rows(self, indptr: Array, values: Array, picks: Array, cells: Array) -> Array:
        """out[r] = the sum, over row r's entries p, of values[p] times rows of the matrix `cells`.

        Those rows are picks[p], picks[values.size + p] and so on. No row is long.
        """

    @abstractmethod
    def masked_product(self, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
        """The values of A @ B, or of A @ B.T, at the mask's entries."""

    @abstractmethod
    def dense_dots(self, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
        """out[p] = a[a_rows[p]] . b[b_rows[p]], for two dense matrices."""

    @abstractmethod
    def mixed_dots(self, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
        """As `dense_dots`, for a sparse and a dense matrix."""

    @abstractmethod
    def dense_product(self, a: Array, b: Array) -> Array:
        """A @ B for two stacks of floating-point matrices."""

    def top_k_product(self, a: Csr, b: Csr, k: int, excluded: Csr | None) -> Csr | None:
        """The k largest entries of each row of A @ B, but for those that `excluded` stores.

        None if they must be picked from A @ B.
        """
        return None

    def use(self) -> None:
        """Make this the device on which this thread's new arrays of its kind are made."""
        _owners[self.xp.ndarray] = self

    def working(self) -> AbstractContextManager[None]:
        """Inside it, this device is in use, and its running out of memory raises `shortage`."""
        return nullcontext()

    def own_queue(self) -> AbstractContextManager[None]:
        """Inside it, this thread's work does not wait for that of other threads."""
        return nullcontext()

    def map_values(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Apply a function of array operations that treats each position on its own.

        The arrays broadcast.
        """
        return function(*arrays)

    def slices(self, work: int) -> int:
        """The number of slices into which a launch cuts this work by default."""
        return -(-work // self.slice_size)

    def has_room(self, size: int) -> bool:
        return size <= self.free_memory()

    def require(self, size: int, what: str = "the result") -> None:
        """Refuse before allocating `size` bytes that the device does not have."""
        if size > ALWAYS_FREE and not self.has_room(size):
            raise self.shortage(*self._lack(size, self.free_memory(), what))

    def claim(self, size: int, what: str = "the result") -> None:
        """As `require`, for a size that no plan could foresee. So it must fit the limit too."""
        if size > limits().memory:
            raise TooLarge(*self._lack(size, limits().memory, what))
        self.require(size, what)

    def _lack(self, size: int, available: int, what: str) -> tuple[str, int, int]:
        sizes = f"{show_bytes(size)} of memory, but {show_bytes(available)} is available"
        return f"{what} needs {sizes} on the {self.name}", size, available

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        self._require_array(shape, dtype)
        array: Array = self.xp.empty(shape, dtype)
        return array

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        self._require_array(shape, dtype)
        array: Array = self.xp.zeros(shape, dtype)
        return array

    def _require_array(self, shape: int | tuple[int, ...], dtype: Any) -> None:
        sizes = shape if isinstance(shape, tuple) else (shape,)
        itemsize = np.dtype(dtype).itemsize
        if (cells := math.prod(sizes)) * itemsize > ALWAYS_FREE:
            self.require(cells * itemsize, f"an array of {cells:,} values")
        check_dense_shape(sizes, itemsize)


def check_dense_shape(shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse a shape beyond NumPy's limit, which holds even for an array with no cells."""
    if math.prod(filter(None, shape)) * itemsize >= 1 << 63:
        raise Refusal(f"a dense tensor cannot have the shape {show_shape(shape)}")


def device_of(array: Array) -> Device:
    """The device that holds an array. What no other device owns is on the host."""
    return _owners.get(type(array)) or _owners[np.ndarray]
