"""The tensor types.

Sparse tensors are canonical: indices in range, entries in C order, no position twice.
Arrays are shared freely between tensors, so nothing writes to one that it did not allocate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from spcli.kernels.device import Device, device_of
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array

type Shape = tuple[int, ...]
type Axes = tuple[int, ...]
type DType = np.dtype[Any]
type PythonNumber = int | float | complex

MAX_RANK = 32
INDEX_LIMIT = 1 << 63  # every axis is shorter than this


def index_dtype(size: int) -> DType:
    """The type of the indices along an axis of this size."""
    return np.dtype(np.int32 if size < 1 << 31 else np.int64)


def pointer_limit(entries: int) -> int:
    """The longest array, with one cell per row or column, that so many entries pay for."""
    return max(1 << 20, 4 * entries)


def check_shape(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise Refusal(f"a tensor may have at most {MAX_RANK} axes, not {len(shape)}")
    if not all(0 <= size < INDEX_LIMIT for size in shape):
        raise Refusal(f"the shape {show_shape(shape)} is out of range: sizes are 0 to 2^63 - 1")
    return shape


class _Base:
    shape: Shape
    values: Array
    is_dense = False
    number: PythonNumber | None = None  # only a Number has one

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.values.dtype
        return dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros included."""
        return int(self.values.size)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return device_of(self.values)

    @property
    def xp(self) -> Any:
        return self.device.xp

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)

    def moved(self, transfer: Callable[[Array], Array]) -> Tensor:
        raise NotImplementedError

    def on(self, device: Device) -> Tensor:
        """On the host or on a card, wherever it is now."""
        return self.moved(self.device.download if device.xp is np else device.upload)

    def with_values(self, values: Array) -> Self:
        """The same pattern with other values."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), values=values)
        return twin


class Coo(_Base):
    """Entry p lies at (coords[0][p], coords[1][p], ...)."""

    layout = "coo"

    def __init__(self, shape: Shape, coords: tuple[Array, ...], values: Array) -> None:
        self.shape, self.values = shape, values
        self.coords = tuple(
            indices.astype(index_dtype(size), copy=False)
            for indices, size in zip(coords, shape, strict=True)
        )

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in (*self.coords, self.values))

    def moved(self, transfer: Callable[[Array], Array]) -> Coo:
        return Coo(self.shape, tuple(map(transfer, self.coords)), transfer(self.values))


class Csr(_Base):
    """Row r holds entries indptr[r] to indptr[r + 1]. The rows run over all axes but the last."""

    layout = "csr"

    def __init__(self, shape: Shape, indptr: Array, columns: Array, values: Array) -> None:
        self.shape, self.values = shape, values
        self.indptr = indptr.astype(np.int64, copy=False)
        self.columns = columns.astype(index_dtype(shape[-1]), copy=False)

    @property
    def rows(self) -> int:
        return int(self.indptr.size) - 1

    @property
    def width(self) -> int:
        return self.shape[-1]

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.indptr, self.columns, self.values

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in self.arrays)

    def moved(self, transfer: Callable[[Array], Array]) -> Csr:
        return Csr(self.shape, *map(transfer, self.arrays))


class Dense(_Base):
    """Every cell is stored. `values` has the tensor's shape, and any strides."""

    layout, is_dense = "dense", True

    def __init__(self, values: Array) -> None:
        # NumPy returns scalars from arithmetic on 0-D arrays.
        self.values = device_of(values).xp.asarray(values)
        self.shape = tuple(self.values.shape)

    def with_values(self, values: Array) -> Dense:
        return Dense(values)

    def moved(self, transfer: Callable[[Array], Array]) -> Dense:
        return Dense(transfer(self.values))


class Number(Dense):
    """A typed-in number, which promotes weakly, as a Python scalar does in NumPy."""

    number: PythonNumber

    def __init__(self, number: PythonNumber, transfer: Callable[[Array], Array] = np.asarray):
        too_wide = isinstance(number, int) and not -INDEX_LIMIT <= number < 2 * INDEX_LIMIT
        super().__init__(transfer(np.array(number, np.float64 if too_wide else None)))
        self.number = number

    def moved(self, transfer: Callable[[Array], Array]) -> Number:
        return Number(self.number, transfer)


type Sparse = Coo | Csr
type Tensor = Coo | Csr | Dense
