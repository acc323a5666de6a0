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
from spcli.formats.source import Source
from spcli.formats.stored import (
    Contents,
    Stored,
    check_dense_shape,
    checked_sizes,
    checked_values,
    complex_of,
    entries_in_use,
    in_order,
    sole,
)
from spcli.kernels.canonical import checked_csr
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Dense, Tensor

HEADER_BYTES, TAG_BYTES = 128, 8
VARIABLE_HEAD = 1024  # bytes that hold any variable's flags, shape and name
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
    content: memoryview
    endian: str

    def parts(self, whole: bool = True) -> Iterator["Element"]:
        content, at = self.content, 0
        while at + TAG_BYTES <= len(content):
            kind, size = struct.unpack_from(f"{self.endian}II", content, at)
            start, step = at + TAG_BYTES, size + -size % TAG_BYTES * (kind != COMPRESSED)
            if kind >> 16:  # a small element keeps its size and its bytes within the tag
                kind, size, start, step = kind & 0xFFFF, min(kind >> 16, 4), at + 4, 0
            if whole and start + size > len(content):
                raise Refusal("it is cut off or damaged: an element runs past its end")
            yield Element(kind, content[start : start + size], self.endian)
            at += TAG_BYTES + step

    def numbers(self) -> Array:
        if self.type not in ELEMENT_TYPES:
            raise Refusal(f"it is damaged: {self.type} is no type of number")
        dtype = np.dtype(self.endian + ELEMENT_TYPES[self.type])
        if len(self.content) % dtype.itemsize:
            raise Refusal("it is damaged: an element ends inside a number")
        return np.frombuffer(self.content, dtype)

    def first_integer(self) -> int:
        if not (numbers := self.numbers()).size or numbers.dtype.kind == "f":
            raise Refusal("it is damaged: a variable lacks an integer")
        return int(numbers[0])

    def inflated(self, whole: bool) -> "Element":
        """The matrix inside, or only its head."""
        if self.type != COMPRESSED:
            return self
        inner = isal_zlib.decompressobj().decompress(
            self.content[: 2 * VARIABLE_HEAD], VARIABLE_HEAD
        )
        if whole:
            size = TAG_BYTES + struct.unpack_from(f"{self.endian}II", inner)[1]
            cpu.claim(size, "a variable")
            inner = (inflater := isal_zlib.decompressobj()).decompress(self.content, size + 1)
            if not inflater.eof:
                raise Refusal("it is cut off or damaged: a variable does not end where it should")
        return _next(self._replace(content=memoryview(inner)).parts(whole))


def _next(parts: Iterator[Element]) -> Element:
    if (part := next(parts, None)) is None:
        raise Refusal("it is damaged: a variable lacks a part")
    return part


class Variable(Stored):
    def __init__(self, element: Element) -> None:
        self.element, head = element, element.inflated(whole=False).parts(whole=False)
        self.flags = _next(head).first_integer()
        self.matlab_class = self.flags & 0xFF
        self.sizes = _next(head) if self.matlab_class != OPAQUE else element
        self.name = bytes(_next(head).content).decode(errors="replace")
        self.layout = "csc" if self.matlab_class == SPARSE else "dense"

    @property
    def is_record(self) -> bool:
        return self.matlab_class == STRUCT and set(self.sizes.numbers()) == {1}

    def body(self) -> Iterator[Element]:
        return iter(list(self.element.inflated(whole=True).parts())[3:])

    def fields(self) -> Iterator[tuple[str, "Variable"]]:
        if not self.is_record:
            return
        body = self.body()
        width, names = _next(body).first_integer(), bytes(_next(body).content)
        for number, field in enumerate(body):
            name = names[number * width :][:width].partition(b"\0")[0]
            if field.content:
                yield name.decode(errors="replace"), Variable(field)

    def values(self, body: Iterator[Element], count: int) -> Array:
        """MATLAB saves whole numbers in the smallest type that holds them."""
        real = _next(body)
        if self.flags & IS_LOGICAL:
            if real.type == DOUBLES and len(real.content) < 8 * count:
                real = real._replace(type=BYTES)  # MATLAB mislabels those of sparse matrices
            return real.numbers()[:count].astype(np.bool_)
        values = real.numbers()[:count].astype(NUMERIC_CLASSES[self.matlab_class], copy=False)
        if self.flags & IS_COMPLEX:
            values = complex_of(values, _next(body).numbers()[:count])
        return checked_values(values)

    def load(self) -> Tensor:
        shape, body = checked_sizes(self.sizes.numbers()), self.body()
        if self.matlab_class != SPARSE:
            values = self.values(body, math.prod(shape) + 1)
            if self.flags & IS_LOGICAL and next(body, None):
                raise Refusal(OCTAVE_LOGICAL_SPARSE)
            if values.size != math.prod(shape):
                raise Refusal("lengths disagree: its values do not fill its shape")
            return Dense(values.reshape(check_dense_shape(shape, values.dtype), order="F"))
        rows, indptr = (checked_values(_next(body).numbers()) for _ in range(2))
        entries = entries_in_use(indptr)
        columns = checked_csr(shape[::-1], indptr, rows[:entries], self.values(body, entries))
        return in_order(columns, shape, (1, 0))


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
    for element in Element(MATRIX, source.buffer[HEADER_BYTES:], endian).parts():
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
    return Contents(
        list(tensors), tensors.get, default, lambda: (x for x in found if x not in tensors)
    )
