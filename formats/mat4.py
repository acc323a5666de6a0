"""MATLAB workspaces of version 4: for each variable five integers, a name and the cells."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spcli.formats.file_arrays import Converted, FileArray, RawArray, Reshaped, at_most
from spcli.formats.seekable import Seekable
from spcli.formats.source import HEAD, Source
from spcli.formats.sparse_arrays import Coordinates
from spcli.formats.stored import (
    Contents,
    DenseArray,
    Stored,
    checked_sizes,
    complex_of,
    sole,
)
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType, Shape

KIND = "version 4"
HEADER_BYTES = 20
BYTE_ORDERS = ("<", ">")
PRECISIONS = ("f8", "f4", "i4", "i2", "u2", "u1")
DENSE, TEXT, SPARSE = MATRIX_TYPES = range(3)


class Header(NamedTuple):
    name: str
    matrix_type: int
    dtype: DType
    shape: Shape
    parts: int  # 2 if imaginary cells follow the real ones
    size: int  # in bytes, with the name


def header_of(content: bytes | memoryview) -> Header | None:
    """The header at the start of these bytes; None if they are not one."""
    if len(content) < HEADER_BYTES:
        return None
    for order_digit, order in enumerate(BYTE_ORDERS):
        code, rows, columns, is_complex, name_size = struct.unpack_from(f"{order}5I", content)
        # The code's decimal digits are the byte order, 0, the precision and the matrix type.
        precision, matrix_type = divmod(code - 1000 * order_digit, 10)
        if precision not in range(len(PRECISIONS)) or matrix_type not in MATRIX_TYPES:
            continue
        name = content[HEADER_BYTES : HEADER_BYTES + name_size]
        if is_complex in (0, 1) and len(name) == name_size > 1 and name[0] and not name[-1]:
            return Header(
                name=bytes(name).rstrip(b"\0").decode(errors="replace"),
                matrix_type=matrix_type,
                dtype=np.dtype(order + PRECISIONS[precision]),
                shape=(rows, columns),
                parts=1 + is_complex,
                size=HEADER_BYTES + name_size,
            )
    return None


def _from_zero(indices: Array) -> Array:
    """Indices are saved as floats, and count from 1."""
    if not ((whole := indices.astype(np.int64)) == indices).all():
        raise Refusal("it is damaged: an index is not a whole number")
    return whole - 1


def _values(parts: list[FileArray]) -> FileArray:
    return Converted(complex_of, *parts) if parts[1:] else parts[0]


class Variable(NamedTuple):
    header: Header
    file: Seekable
    start: int  # of its cells

    def _runs(self, count: int, length: int) -> list[FileArray]:
        """Its cells, as so many arrays of one length."""
        dtype = self.header.dtype
        starts = (self.start + number * length * dtype.itemsize for number in range(count))
        return [RawArray(self.file, start, length, dtype) for start in starts]

    def _sparse(self) -> Stored:
        """Each row is a row, a column and a real or complex value. The last row is the shape."""
        height, width = self.header.shape
        if self.header.parts == 2:
            raise Refusal("it is damaged: a sparse matrix has complex indices")
        if not height or width not in (3, 4):
            raise Refusal("it is damaged: a sparse matrix is not a table of 3 or 4 columns")
        table = self._runs(width, height)
        shape = checked_sizes([column.part(height - 1, height).item() for column in table[:2]])
        rows, columns, *parts = (at_most(height - 1, column) for column in table)
        coords = Converted(_from_zero, rows), Converted(_from_zero, columns)
        stored = Coordinates(shape, coords, _values(parts), KIND)
        stored.layout = "csc"
        return stored

    def stored(self) -> Stored:
        if self.header.matrix_type == SPARSE:
            return self._sparse()
        rows, columns = shape = self.header.shape
        values = _values(self._runs(self.header.parts, rows * columns))
        return DenseArray(Reshaped(values, shape, column_major=True), KIND)


def _variables(file: Seekable) -> Iterator[Variable]:
    at = 0
    while at < file.size:
        if (header := header_of(file.read_at(at, HEAD).data)) is None:
            raise Refusal("it is cut off or damaged: a variable has no valid header")
        rows, columns = header.shape
        start = at + header.size
        if (at := start + header.parts * rows * columns * header.dtype.itemsize) > file.size:
            raise Refusal("it is cut off or damaged: a variable runs past its end")
        yield Variable(header, file, start)


def contents(source: Source) -> Contents:
    found = {variable.header.name: variable for variable in _variables(source.seekable)}
    tensors = {name: x for name, x in found.items() if x.header.matrix_type != TEXT}

    def open_member(name: str) -> Stored | None:
        return tensors[name].stored() if name in tensors else None

    names = list(tensors)
    return Contents(names, open_member, sole(names), lambda: (x for x in found if x not in tensors))
