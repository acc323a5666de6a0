"""Matrix Market, with the `vector` and N-D `tensor` objects that other tools have added."""

import math
from bisect import bisect
from collections.abc import Iterator
from typing import Any

import numpy as np

from spcli.formats.source import Source
from spcli.formats.stored import (
    Contents,
    Entries,
    Stored,
    check_dense_shape,
    in_batches,
    sorting_bytes,
)
from spcli.formats.symmetry import SYMMETRIES, TriangleCheck, mirror
from spcli.formats.text.entries import EntryReader, Fields
from spcli.formats.text.lines import Lines, words_of
from spcli.formats.text.numbers import quoted, whole_field
from spcli.kernels.canonical import canonical
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import unravel
from spcli.kernels.spec import Spec
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Coo, Dense, Tensor, check_shape

FIELDS = {
    "real": "float64",
    "complex": "complex128",
    "integer": "int64",
    "unsigned-integer": "uint64",
    "pattern": "bool",
}
BANNER_WORDS = {
    "object": ("matrix", "vector", "tensor"),
    "format": ("coordinate", "array"),
    "field": tuple(FIELDS),
    "symmetry": ("general", *SYMMETRIES),
}
# What other programs and people write in a banner, and the standard's word for it.
SPELLINGS = {
    **dict.fromkeys(("double", "float", "single", "float32", "float64"), "real"),
    **dict.fromkeys(("int", "long", "int32", "int64"), "integer"),
    **dict.fromkeys(("unsigned", "unsigned_integer", "uint32", "uint64"), "unsigned-integer"),
    **dict.fromkeys(("complex64", "complex128"), "complex"),
    **dict.fromkeys(("skew_symmetric", "skewsymmetric"), "skew-symmetric"),
    **dict.fromkeys(("unsymmetric", "nonsymmetric", "asymmetric"), "general"),
}
# LAGraph's comment for the exact type, which overrides the field.
C_TYPES = {
    "bool": "bool",
    "float": "float32",
    "double": "float64",
    "float complex": "complex64",
    "double complex": "complex128",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
TYPE_COMMENT = "%%GraphBLAS type"
SCALAR_COMMENT = "% spcli scalar"  # on a 1 x 1 array that stands for a tensor with no axes
VECTOR_COMMENT = "% spcli vector"  # on an n x 1 matrix that stands for a tensor with one axis


def _in_triangle(size: int, first: int, count: int) -> tuple[Array, Array]:
    """The rows and columns of some cells of a lower triangle that is listed by columns."""

    def cells_before(column: Any) -> Any:
        return column * size - column * (column - 1) // 2

    leftmost = bisect(range(size), first, key=cells_before) - 1
    starts = cells_before(np.arange(leftmost, min(leftmost + count, size)))
    cells = np.arange(first, first + count)
    which = np.searchsorted(starts, cells, "right") - 1
    return leftmost + which + cells - starts[which], leftmost + which


class MatrixMarket(Stored):
    def __init__(self, source: Source) -> None:
        self.lines, self.text_size = Lines(source.stream()), source.size
        self.banner: dict[str, str] = {}
        self.c_type, self.is_scalar, self.is_vector = "", False, False
        for line in self.lines:
            try:
                if line[0] not in "%#":
                    self.read_sizes(words_of(line))
                    return
                self.read_comment(line)
            except Refusal as refusal:
                raise self.lines.refusal(refusal) from None
        raise Refusal("it ends before the line that gives the matrix's size")

    def read_comment(self, line: str) -> None:
        words = line.lstrip("%").lower().split()
        if words[:1] == ["matrixmarket"] and not self.banner:
            if len(words) != 1 + len(BANNER_WORDS):
                raise Refusal("the banner must give an object, a format, a field and a symmetry")
            standard = [SPELLINGS.get(word, word) for word in words[1:]]
            self.banner = dict(zip(BANNER_WORDS, standard, strict=True))
            for role, word in self.banner.items():
                if word not in (known := BANNER_WORDS[role]):
                    raise Refusal(f"unknown {role} {quoted(word)}: expected {', '.join(known)}")
        elif words[:2] == ["graphblas", "type"]:
            self.c_type = C_TYPES.get(" ".join(words[2:]), "")
        self.is_scalar |= line == SCALAR_COMMENT
        self.is_vector |= line == VECTOR_COMMENT

    def read_sizes(self, words: list[str]) -> None:
        if not self.banner:
            raise Refusal("no valid %%MatrixMarket banner comes before it")
        kind, storage, field, self.symmetry = self.banner.values()
        self.kind, is_sparse = " ".join(self.banner.values()), storage == "coordinate"
        rank = {"matrix": 2, "vector": 1}.get(kind, max(1, len(words) - is_sparse))
        numbers = [whole_field(word, "the size") for word in words]
        if len(numbers) != rank + is_sparse:
            raise Refusal(f"{len(numbers)} sizes, where a {kind} {storage} has {rank + is_sparse}")
        self.shape = check_shape(tuple(numbers[:rank]))

        count = numbers[-1] if is_sparse else math.prod(self.shape)
        if self.symmetry != "general":
            if rank != 2 or self.shape[0] != self.shape[1]:
                raise Refusal(f"a {self.symmetry} matrix is square, not {show_shape(self.shape)}")
            diagonal = -self.shape[0] if self.symmetry == "skew-symmetric" else self.shape[0]
            count = count if is_sparse else (count + diagonal) // 2
        if field == "pattern" and not is_sparse:
            raise Refusal("an array cannot be a pattern")
        self.fields = Fields(
            sizes=self.shape if is_sparse else (),
            dtype=np.dtype(self.c_type or FIELDS[field]),
            has_values=field != "pattern",
            declared=count,
            may_be_real=field == "integer" and not self.c_type,
            check=TriangleCheck(self.symmetry)
            if is_sparse and self.symmetry != "general"
            else None,
        )
        self.reader = EntryReader(self.lines, self.fields, self.text_size)
        self.copies = 1 if self.symmetry == "general" else 2  # of each entry
        self.size = self.copies * self.reader.most_entries * self.fields.entry_bytes
        if self.symmetry == "general" and self.is_vector and self.shape[1:] == (1,):
            self.shape = self.shape[:1]
        if self.symmetry == "general" and self.is_scalar and not is_sparse and count == 1:
            self.shape = ()
        self.layout = "dense" if not is_sparse else "csr" if len(self.shape) == 2 else "coo"
        self.has_batches = bool(self.shape)

    def spec(self) -> Spec:
        dtype = self.fields.dtype
        if self.layout != "dense":
            return Spec.sparse(self.shape, dtype, self.copies * self.reader.most_entries)
        if self.reader.most_entries < (self.fields.declared or 0):
            self.reader.read()  # refuses text that is too short, before its shape is believed
        return Spec.dense(check_dense_shape(self.shape, dtype), dtype)

    def loading_bytes(self) -> int:
        if self.layout == "dense" and self.symmetry == "general":
            return self.reader.reading_bytes
        # Mirroring the triangle of an array takes no more than sorting its cells would.
        entries = self.copies * self.reader.most_entries
        mirrored = 0 if self.symmetry == "general" else self.size
        sorting = sorting_bytes(self.shape, self.fields.dtype, entries)
        return self.reader.reading_bytes + mirrored + sorting

    def _placed(self, listed: Entries, first: int) -> Entries:
        """The entries that some lines stand for, after `first` others."""
        coords, values = listed
        if self.symmetry == "general":
            if self.layout == "dense":
                coords = unravel(np.arange(first, first + values.size), self.shape[::-1])[::-1]
            return coords[: len(self.shape)], values  # without a vector's column of ones
        if self.layout == "dense":
            below = int(self.symmetry == "skew-symmetric")
            rows, columns = _in_triangle(self.shape[0] - below, first, values.size)
            coords = rows + below, columns
        return mirror(coords, values, self.symmetry)

    def batches(self, entries: int) -> Iterator[Entries]:
        first = 0
        for listed in self.reader.batches(max(1, entries // self.copies)):
            yield self._placed(listed, first)
            first += listed[1].size
        if self.layout == "dense" and self.symmetry == "skew-symmetric":
            diagonal = np.arange(self.shape[0])
            zeros = np.zeros(diagonal.size, self.fields.dtype)
            yield from in_batches(((diagonal, diagonal), zeros), entries)

    def load(self) -> Tensor:
        if self.layout != "dense":
            return canonical(Coo(self.shape, *self._placed(self.reader.read(), 0)))
        if self.symmetry == "general":
            _, values = self.reader.read()
            return Dense(values.reshape(check_dense_shape(self.shape, values.dtype), order="F"))
        coords, values = self._placed(self.reader.read(), 0)
        cells = np.zeros(self.shape, values.dtype)
        cells[coords] = values
        return Dense(cells)


def contents(source: Source) -> Contents:
    return Contents.single(MatrixMarket(source))


def _as_column(vector: Stream) -> Stream:
    from spcli.kernels.primitives.rearrange import reshape

    blocks = (reshape(block, (*block.shape, 1)) for block in vector.blocks)
    return vector._replace(shape=(*vector.shape, 1), blocks=blocks)


def chunks(stream: Stream) -> Iterator[bytes | memoryview]:
    from spcli.formats.text.printer import lines_of

    if is_vector := len(stream.shape) == 1:
        stream = _as_column(stream)
    is_dense = stream.layout == "dense"
    is_pattern = stream.all_true and not is_dense
    field = (
        "pattern" if is_pattern else {"f": "real", "c": "complex"}.get(stream.dtype.kind, "integer")
    )
    sizes = stream.shape or (1, 1)
    kind, storage = "matrix" if len(sizes) == 2 else "tensor", "array" if is_dense else "coordinate"
    header = [f"%%MatrixMarket {kind} {storage} {field} general"]
    if stream.dtype != FIELDS[field]:
        c_type = next(name for name, dtype in C_TYPES.items() if dtype == stream.dtype)
        header.append(f"{TYPE_COMMENT} {c_type}")
    if not stream.shape:
        header.append(SCALAR_COMMENT)
    if is_vector:
        header.append(VECTOR_COMMENT)
    header.append(" ".join(map(str, sizes if is_dense else (*sizes, stream.nnz))))
    yield "\n".join([*header, ""]).encode()
    yield from lines_of(stream, with_values=not is_pattern)
