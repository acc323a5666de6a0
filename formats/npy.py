"""NumPy's .npy: one dense array. It is also the form of each member of an .npz."""

import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from spcli.formats.source import Source
from spcli.formats.stored import Contents, DenseArray, FileArray
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import DType, Shape, check_shape


class NpyArray(FileArray):
    def __init__(self, open_file: Callable[[], BinaryIO], size: int, whole: Callable[[], Any]):
        """`whole` gives a buffer of all `size` bytes, header included."""
        self.open_file, self.size, self.whole = open_file, size, whole
        file = open_file()
        old = npy_format.read_magic(file) == (1, 0)
        read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        self.shape, self.column_major, self.dtype = read(file)
        self.start = file.tell()

    def check(self) -> None:
        check_shape(self.shape)
        if self.dtype.hasobject:
            raise Refusal("it holds Python objects, which are never unpickled")
        if (there := self.size - self.start) != self.nbytes:
            hint = ": it is cut off" * (there < self.nbytes)
            raise Refusal(f"an array has {there:,} bytes, but declares {self.nbytes:,}{hint}")

    def read(self) -> Array:
        self.check()
        order: Any = "F" if self.column_major else "C"
        return np.ndarray(self.shape, self.dtype, self.whole(), self.start, order=order)

    def reader(self) -> Callable[[int], Array]:
        self.check()
        file = self.open_file()
        file.read(self.start)
        return lambda count: np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype)


def contents(source: Source) -> Contents:
    def rewound() -> BinaryIO:
        source.file.seek(0)
        return source.file  # type: ignore[no-any-return]

    return Contents.single(DenseArray(NpyArray(rewound, len(source.buffer), lambda: source.buffer)))


def header(shape: Shape, dtype: DType) -> bytes:
    described = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file := io.BytesIO(), described)
    return file.getvalue()


def raw_bytes(array: Array) -> memoryview:
    return np.ravel(array).view(np.uint8).data


def chunks(stream: Stream) -> Iterator[bytes | memoryview]:
    yield header(stream.shape, stream.dtype)
    yield from (raw_bytes(block.values) for block in stream.blocks)
