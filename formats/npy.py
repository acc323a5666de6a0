"""NumPy's .npy: one dense array. It is also the form of each member of an .npz."""

import io
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from spcli.formats.file_arrays import FileArray
from spcli.formats.seekable import Seekable
from spcli.formats.source import Source
from spcli.formats.stored import Contents, DenseArray, check_dense_shape
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import DType, Shape

LONGEST_HEADER = 10240  # NumPy refuses longer ones


class Content:
    """The bytes of an .npy that is a whole file. An archive has other kinds."""

    seeks = True

    def __init__(self, file: Seekable, start: int, size: int) -> None:
        self.file, self.start, self.size = file, start, size

    def whole(self) -> Any:
        return self.file.view(self.start, self.size)

    def read_at(self, offset: int, count: int) -> Any:
        return self.file.read_at(self.start + offset, min(count, self.size - offset))

    def verify(self) -> None:
        """A bare file has no checksum."""

    def reopened(self) -> "Content":
        return self


class NpyArray(FileArray):
    def __init__(self, content: Content) -> None:
        self.content, self.size, self.seeks = content, content.size, content.seeks
        file = io.BytesIO(content.read_at(0, LONGEST_HEADER))
        old = npy_format.read_magic(file) == (1, 0)
        read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        self.shape, self.column_major, self.dtype = read(file)
        self.start = file.tell()
        self._lock, self._whole = threading.Lock(), None

    def check(self) -> None:
        check_dense_shape(self.shape, self.dtype)
        if self.dtype.hasobject:
            raise Refusal("it holds Python objects, which are never unpickled")
        if (there := self.size - self.start) != self.nbytes:
            hint = ": it is cut off" if there < self.nbytes else ""
            raise Refusal(f"an array has {there:,} bytes, but declares {self.nbytes:,}{hint}")

    def read(self) -> Array:
        self.check()
        with self._lock:  # the rows of one array may be asked for at the same time
            self._whole = self.content.whole() if self._whole is None else self._whole
        order: Any = "F" if self.column_major else "C"
        return np.ndarray(self.shape, self.dtype, self._whole, self.start, order=order)

    def part(self, first: int, last: int) -> Array:
        self.check()
        offset, count = (n * self.dtype.itemsize for n in (first, last - first))
        return np.frombuffer(
            self.content.read_at(self.start + offset, count), self.dtype, last - first
        )

    def verify(self) -> None:
        self.content.verify()

    def reopened(self) -> "NpyArray":
        return NpyArray(self.content.reopened())


def contents(source: Source) -> Contents:
    file = source.seekable
    return Contents.single(DenseArray(NpyArray(Content(file, 0, file.size))))


def header(shape: Shape, dtype: DType) -> bytes:
    described = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file := io.BytesIO(), described)
    return file.getvalue()


def raw_bytes(array: Array) -> memoryview:
    return np.ravel(array).view(np.uint8).data


def chunks(stream: Stream) -> Iterator[bytes | memoryview]:
    yield header(stream.shape, stream.dtype)
    yield from (raw_bytes(block.values) for block in stream.blocks)
