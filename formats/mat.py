"""MATLAB workspaces of versions 5 to 7: nested elements, each a type, a size and bytes.

A struct's field is the member NAME/FIELD. SciPy's reader is not used, since a damaged type code
crashes the process that calls it.
"""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from spcli.formats import mat4
from spcli.formats.file_arrays import Converted, FileArray, RawArray, Reshaped, at_most
from spcli.formats.seekable import Seekable
from spcli.formats.source import Source
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.spool import CHUNK
from spcli.formats.stored import (
    Contents,
    DenseArray,
    Stored,
    check_dense_shape,
    checked_sizes,
    complex_of,
    entries_in_use,
    sole,
)
from spcli.kernels.errors import Refusal

HEADER_BYTES, TAG_BYTES = 128, 8
VARIABLE_HEAD = 1024  # bytes that hold any variable's flags, shape and name
PACKED_AT_ONCE = 1 << 18  # bytes
BYTES, DOUBLES, MATRIX, COMPRESSED = 2, 9, 14, 15
ELEMENT_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
STRUCT, CHAR, SPARSE, OPAQUE = 2, 4, 5, 17
NUMERIC_CLASSES = dict(
    enumerate(("f8", "f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), SPARSE)
)
IS_LOGICAL, IS_COMPLEX = 0x200, 0x800
SUITESPARSE_MATRIX = "Problem/A"
DEEPEST_FIELD = 32
OCTAVE_LOGICAL_SPARSE = (
    "a logical matrix is marked as dense but has a sparse one's parts, as Octave saves it: "
    "in Octave, save double(A) instead"
)


class Element(NamedTuple):
    type: int
    file: Seekable
    start: int
    size: int
    endian: str

    def parts(self, whole: bool = True) -> Iterator["Element"]:
        at, end = self.start, self.start + self.size
        while at + TAG_BYTES <= end:
            kind, size = struct.unpack(f"{self.endian}II", self.file.read_at(at, TAG_BYTES).data)
            start, step = at + TAG_BYTES, size + -size % TAG_BYTES * (kind != COMPRESSED)
            if kind >> 16:  # a small element keeps its size and its bytes within the tag
                kind, size, start, step = kind & 0xFFFF, min(kind >> 16, 4), at + 4, 0
            if whole and start + size > end:
                raise Refusal("it is cut off or damaged: an element runs past its end")
            yield self._replace(type=kind, start=start, size=min(size, end - start))
            at += TAG_BYTES + step

    def bytes_at(self, offset: int, count: int) -> bytes:
        return self.file.read_at(self.start + offset, min(count, self.size - offset)).tobytes()

    def numbers(self) -> FileArray:
        if self.type not in ELEMENT_TYPES:
            raise Refusal(f"it is damaged: {self.type} is no type of number")
        dtype = np.dtype(self.endian + ELEMENT_TYPES[self.type])
        if self.size % dtype.itemsize:
            raise Refusal("it is damaged: an element ends inside a number")
        return RawArray(self.file, self.start, self.size // dtype.itemsize, dtype)

    def first_integer(self) -> int:
        if not (numbers := self.numbers()).cells or numbers.dtype.kind == "f":
            raise Refusal("it is damaged: a variable lacks an integer")
        return int(numbers.part(0, 1)[0])

    def _inflate(self, most: int) -> Iterator[bytes]:
        inflater, offset = isal_zlib.decompressobj(), 0
        while not inflater.eof:
            if not (packed := inflater.unconsumed_tail):
                packed = self.bytes_at(offset, PACKED_AT_ONCE)
                offset += len(packed)
            chunk = inflater.decompress(packed, CHUNK)
            if (most := most - len(chunk)) < 0 or not (packed or chunk or inflater.eof):
                raise Refusal("it is cut off or damaged: a variable does not end where it should")
            yield chunk

    def inflated(self, whole: bool) -> "Element":
        """The matrix inside, or only its head. A large one goes to a temporary file."""
        if self.type != COMPRESSED:
            return self
        packed = self.bytes_at(0, 2 * VARIABLE_HEAD)
        head = isal_zlib.decompressobj().decompress(packed, VARIABLE_HEAD)
        size = TAG_BYTES + struct.unpack_from(f"{self.endian}II", head)[1]
        inner = Seekable.copy_of(self._inflate(size + 1) if whole else [head])
        return _next(self._replace(file=inner, start=0, size=inner.size).parts(whole))


def _next(parts: Iterator[Element]) -> Element:
    if (part := next(parts, None)) is None:
        raise Refusal("it is damaged: a variable lacks a part")
    return part


class Variable:
    def __init__(self, element: Element) -> None:
        self.element, head = element, element.inflated(whole=False).parts(whole=False)
        self.flags = _next(head).first_integer()
        self.matlab_class = self.flags & 0xFF
        self.sizes = _next(head) if self.matlab_class != OPAQUE else element
        self.name = _next(head).bytes_at(0, VARIABLE_HEAD).decode(errors="replace")

    @property
    def is_record(self) -> bool:
        return self.matlab_class == STRUCT and set(self.sizes.numbers().read()) == {1}

    def body(self) -> Iterator[Element]:
        return iter(list(self.element.inflated(whole=True).parts())[3:])

    def fields(self) -> Iterator[tuple[str, "Variable"]]:
        if not self.is_record:
            return
        body = self.body()
        width, names = _next(body).first_integer(), _next(body)
        for number, field in enumerate(body):
            name = names.bytes_at(number * max(0, width), width).partition(b"\0")[0]
            if field.size:
                yield name.decode(errors="replace"), Variable(field)

    def values(self, body: Iterator[Element], count: int) -> FileArray:
        """MATLAB saves whole numbers in the smallest type that holds them."""
        real, dtype = _next(body), np.dtype(NUMERIC_CLASSES[self.matlab_class])
        if self.flags & IS_LOGICAL:
            dtype = np.dtype(np.bool_)
            if real.type == DOUBLES and real.size < 8 * count:
                real = real._replace(type=BYTES)  # MATLAB mislabels those of sparse matrices
        values = at_most(count, real.numbers())
        if values.dtype != dtype:
            values = Converted(lambda numbers: numbers.astype(dtype), values)
        if self.flags & IS_COMPLEX and not self.flags & IS_LOGICAL:
            values = Converted(complex_of, values, at_most(count, _next(body).numbers()))
        return values

    def stored(self) -> Stored:
        shape, body = checked_sizes(self.sizes.numbers().read()), self.body()
        if self.matlab_class != SPARSE:
            values = self.values(body, math.prod(shape) + 1)
            if self.flags & IS_LOGICAL and next(body, None):
                raise Refusal(OCTAVE_LOGICAL_SPARSE)
            if values.cells != math.prod(shape):
                raise Refusal("lengths disagree: its values do not fill its shape")
            check_dense_shape(shape, values.dtype)
            return DenseArray(Reshaped(values, shape, column_major=True))
        rows, indptr = (_next(body).numbers() for _ in range(2))
        entries = entries_in_use(indptr)
        return Compressed(shape, indptr, at_most(entries, rows), self.values(body, entries), (1, 0))


def _with_fields(name: str, variable: Variable) -> Iterator[tuple[str, Variable]]:
    if name.count("/") > DEEPEST_FIELD:
        raise Refusal(f"its structs are nested more than {DEEPEST_FIELD} deep")
    yield name, variable
    for field, inner in variable.fields():
        yield from _with_fields(f"{name}/{field}", inner)


def contents(source: Source) -> Contents:
    if mat4.header_of(source.head):
        return mat4.contents(source)
    endian = "<" if source.head[HEADER_BYTES - 2 : HEADER_BYTES] == b"IM" else ">"
    found: dict[str, Variable] = {}
    file = source.seekable
    for element in Element(MATRIX, file, HEADER_BYTES, file.size - HEADER_BYTES, endian).parts():
        if element.type not in (MATRIX, COMPRESSED):
            raise Refusal(f"it is damaged: {element.type} is no type of variable")
        if (variable := Variable(element)).name:  # a nameless one is MATLAB's own bookkeeping
            found.update(_with_fields(variable.name, variable))
    tensors = {name: x for name, x in found.items() if x.matlab_class in NUMERIC_CLASSES}
    # A cell array may be where the matrices are, so a lone number beside it is no default.
    is_plain = all(
        x.matlab_class in (CHAR, *NUMERIC_CLASSES) or x.is_record for x in found.values()
    )
    default = sole(list(tensors)) if is_plain else None
    default = SUITESPARSE_MATRIX if SUITESPARSE_MATRIX in tensors else default

    def open_member(name: str) -> Stored | None:
        return tensors[name].stored() if name in tensors else None

    return Contents(
        list(tensors), open_member, default, lambda: (x for x in found if x not in tensors)
    )
