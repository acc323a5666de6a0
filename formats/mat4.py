"""MATLAB workspaces of version 4: for each variable five integers, a name and the cells."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spcli.formats.source import Source
from spcli.formats.stored import Contents, Stored, checked_sizes, checked_values, complex_of, sole
from spcli.kernels.canonical import checked_coo
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Dense, DType, Shape, Tensor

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


def _sparse(table: Array) -> Tensor:
    """Each row is a row, a column and a real or complex value. The last row is the shape."""
    if not len(table) or table.shape[1] not in (3, 4):
        raise Refusal("it is damaged: a sparse matrix is not a table of 3 or 4 columns")
    rows, columns, *parts = table[:-1].T
    coords = _from_zero(rows), _from_zero(columns)
    return checked_coo(checked_sizes(table[-1, :2]), coords, _values(*parts))


def _values(real: Array, imaginary: Array | None = None) -> Array:
    return checked_values(real) if imaginary is None else complex_of(real, imaginary)


class Variable(Stored):
    kind = "version 4"

    def __init__(self, header: Header, cells: memoryview) -> None:
        self.header, self.cells, self.size = header, cells, len(cells)
        self.layout = "csc" if header.matrix_type == SPARSE else "dense"

    def load(self) -> Tensor:
        header = self.header
        flat_parts = np.split(np.frombuffer(self.cells, header.dtype), header.parts)
        parts = [part.reshape(header.shape, order="F") for part in flat_parts]
        if header.matrix_type == DENSE:
            return Dense(_values(*parts))
        if header.parts == 2:
            raise Refusal("it is damaged: a sparse matrix has complex indices")
        return _sparse(parts[0])


def _variables(rest: memoryview) -> Iterator[Variable]:
    while rest:
        if (header := header_of(rest)) is None:
            raise Refusal("it is cut off or damaged: a variable has no valid header")
        rows, columns = header.shape
        end = header.size + header.parts * rows * columns * header.dtype.itemsize
        if end > len(rest):
            raise Refusal("it is cut off or damaged: a variable runs past its end")
        yield Variable(header, rest[header.size : end])
        rest = rest[end:]


def contents(source: Source) -> Contents:
    found = {variable.header.name: variable for variable in _variables(source.buffer)}
    tensors = {name: x for name, x in found.items() if x.header.matrix_type != TEXT}
    names = list(tensors)
    return Contents(names, tensors.get, sole(names), lambda: (x for x in found if x not in tensors))
