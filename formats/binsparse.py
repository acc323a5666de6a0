"""Binsparse 0.1: a JSON header describes a tensor as a stack of dense and sparse levels."""

import json
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spcli.formats.file_arrays import (
    FileArray,
    Reshaped,
)
from spcli.formats.sparse_arrays import Compressed, Coordinates
from spcli.formats.stored import (
    DenseArray,
    Stored,
    Whole,
    check_dense_shape,
    check_fill,
    checked_sizes,
    checked_values,
    in_order,
    sorting_bytes,
    value_type,
)
from spcli.formats.symmetry import SYMMETRIES, Mirrored
from spcli.kernels.canonical import check_indices, check_pointers, checked_coo
from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import DTYPE_NAMES
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import unravel
from spcli.kernels.primitives.rows import expand_rows
from spcli.kernels.spec import WORD, Spec
from spcli.kernels.tensor import MAX_RANK, Axes, Shape, Tensor

KIND = "Binsparse"
VERSION = "0.1.0"
ARRAY_NAMES = r"values|fill_value|(indices|pointers_to)_\d+"


class Level(NamedTuple):
    kind: str  # dense or sparse
    rank: int


DENSE, SPARSE, PAIRS = Level("dense", 1), Level("sparse", 1), Level("sparse", 2)
FORMATS: dict[str, tuple[list[Level], Axes]] = {
    "DVEC": ([DENSE], (0,)),
    "CVEC": ([SPARSE], (0,)),
    "DMATR": ([Level("dense", 2)], (0, 1)),
    "DMATC": ([Level("dense", 2)], (1, 0)),
    "CSR": ([DENSE, SPARSE], (0, 1)),
    "CSC": ([DENSE, SPARSE], (1, 0)),
    "DCSR": ([SPARSE, SPARSE], (0, 1)),
    "DCSC": ([SPARSE, SPARSE], (1, 0)),
    "COOR": ([PAIRS], (0, 1)),
    "COOC": ([PAIRS], (1, 0)),
}
ALIASES = {"DMAT": "DMATR", "COO": "COOR"}


class Values(FileArray):
    """The values as they are meant: `iso[T]` is one for all, and `complex[T]` is pairs of T."""

    def __init__(self, dataset: FileArray, declared: str, count: int) -> None:
        parts = re.fullmatch(r"(iso\[)?(complex\[)?(\w+)\]{0,2}", declared)
        if not parts or parts[3] not in ("bint8", "float16", *DTYPE_NAMES):
            raise Refusal(f"the value type '{declared}' is not known")
        self.dataset, self.is_iso, self.width = dataset, bool(parts[1]), 2 if parts[2] else 1
        self.number = np.dtype(bool if parts[3] == "bint8" else parts[3])
        if dataset.dtype.kind not in "biuf" or not (
            self.number.kind == "b" or np.can_cast(dataset.dtype, self.number)
        ):
            raise Refusal(f"the values are {dataset.dtype}, but declared as {declared}")
        self.shape, self.seeks = (count,), dataset.seeks
        self.dtype = np.result_type(self.number, np.complex64) if parts[2] else self.number
        if (there := math.prod(dataset.shape)) != self.width * (1 if self.is_iso else count):
            raise Refusal(f"lengths disagree: {there:,} numbers for {count:,} values of {declared}")

    def decoded(self, raw: Array, count: int) -> Array:
        real = np.finfo(self.dtype).dtype if self.width == 2 else self.number
        values = raw.ravel("K").astype(real, copy=False).view(self.dtype)
        if self.is_iso:
            cpu.require(count * self.dtype.itemsize, "its values")
            return np.repeat(values, count)
        return values

    def read(self) -> Array:
        return self.decoded(self.dataset.read(), self.shape[0])

    def check(self) -> None:
        self.dataset.check()

    def verify(self) -> None:
        self.dataset.verify()

    def part(self, first: int, last: int) -> Array:
        if self.is_iso:
            return self.decoded(self.dataset.read(), last - first)
        return self.decoded(self.dataset.part(first * self.width, last * self.width), last - first)

    @property
    def reading_bytes(self) -> int:
        is_copied = self.is_iso or self.dataset.dtype != self.dtype
        return self.dataset.reading_bytes + (self.nbytes if is_copied else 0)


def _field[Field](parent: object, kind: type[Field], *names: str) -> Field:
    """A part of the header, under the first of these names that it has."""
    present = [parent[name] for name in names if name in parent] if isinstance(parent, dict) else []
    if not present or not isinstance(present[0], kind):
        raise Refusal(f"its Binsparse header is incomplete or damaged ('{names[0]}')")
    return present[0]


def _levels(header: dict[str, Any], rank: int) -> tuple[list[Level], Axes]:
    if (name := str(header.get("format", "custom"))) != "custom":
        if (known := FORMATS.get(ALIASES.get(name, name))) is None:
            raise Refusal(f"the Binsparse format '{name}' is not known")
        return known
    custom = _field(header, dict, "custom", "tensor")  # `tensor` and `level_kind` are older names
    levels, level = list[Level](), _field(custom, dict, "level")
    while (kind := _field(level, str, "level_desc", "level_kind")) != "element":
        own_rank = _field(level, int, "rank")
        if kind not in ("dense", "sparse") or own_rank not in range(1, MAX_RANK + 1):
            raise Refusal(f"the Binsparse level '{kind}' of rank {own_rank} is not known")
        merged = levels.pop().rank if levels and kind == levels[-1].kind == "dense" else 0
        levels.append(Level(kind, merged + own_rank))
        level = _field(level, dict, "level")
    return levels, checked_sizes(custom.get("transpose") or list(range(rank)))


def _coordinates(
    levels: list[Level], sizes: Shape, count: int, dataset: Callable[[str], FileArray]
) -> list[Array]:
    """Check the levels from the top. Then climb from each value to its index on every axis."""
    tiers, depth, nodes = [], 0, 1
    for kind, rank in levels:
        axes, indices, parents = range(depth, depth + rank), [], None
        if kind == "dense":
            nodes *= math.prod(sizes[depth : depth + rank])
        else:
            indices = [dataset(f"indices_{axis}").read() for axis in axes]
            for axis, own in zip(axes, indices, strict=True):
                check_indices(own, indices[0].size, sizes[axis])
            if depth:
                check_pointers(indptr := dataset(f"pointers_to_{depth}").read(), nodes, own.size)
                parents = expand_rows(indptr.astype(np.int64), own.size)
            nodes = own.size
        tiers.append((sizes[depth : depth + rank], indices, parents))
        depth += rank
    if nodes != count:
        raise Refusal(f"lengths disagree: {nodes:,} positions for {count:,} values")
    cpu.require(8 * count * len(sizes), "its coordinates")
    coords, at = list[Array](), np.arange(count)
    for own_sizes, indices, parents in reversed(tiers):
        if indices:
            coords[:0], at = [own[at] for own in indices], at if parents is None else parents[at]
        else:
            at, *own_coords = unravel(at, (count, *own_sizes))
            coords[:0] = own_coords
    return coords


def _both_triangles(triangle: Stored, structure: str) -> Stored:
    symmetry, spec = structure.rpartition("_")[0].replace("_", "-"), triangle.spec()
    is_square = spec and spec.ndim == 2 and spec.shape[0] == spec.shape[1]
    if symmetry not in SYMMETRIES or not spec or not is_square or spec.is_dense:
        raise Refusal(f"the structure '{structure}' is not known for such a tensor")
    return Mirrored(triangle, spec, symmetry)


def _dense(shape: Shape, order: Axes, values: Values) -> Stored:
    if values.cells != math.prod(shape):
        raise Refusal(f"lengths disagree: {values.cells:,} values for {math.prod(shape):,} cells")
    check_dense_shape(shape, values.dtype)
    axes = tuple(range(len(shape)))
    if order in (axes, axes[::-1]):
        return DenseArray(Reshaped(values, shape, column_major=order != axes), KIND)
    flat = DenseArray(values)
    spec, peak = Spec.dense(shape, flat.spec().dtype), flat.loading_bytes()
    return Whole("dense", lambda: in_order(flat.load(), shape, order), spec, peak, KIND)


def _nested(
    shape: Shape, order: Axes, levels: list[Level], values: Values,
    dataset: Callable[[str], FileArray],
) -> Stored:  # fmt: skip
    """Any stack of levels."""
    count, dtype = values.cells, value_type(values.dtype)

    def load() -> Tensor:
        coords = _coordinates(levels, tuple(shape[axis] for axis in order), count, dataset)
        by_axis = [coords[order.index(axis)] for axis in range(len(shape))]
        return checked_coo(shape, by_axis, checked_values(values.read()))

    # Each index array is read, and its nodes are given their parents. Pointers are widened.
    peak, depth = values.reading_bytes + WORD * count * (len(shape) + 2), 0
    for kind, rank in levels:
        if kind == "sparse":
            names = [f"indices_{axis}" for axis in range(depth, depth + rank)]
            names += [f"pointers_to_{depth}"] if depth else []
            peak += sum(x.reading_bytes + WORD * x.cells for x in map(dataset, names))
        depth += rank
    peak += sorting_bytes(shape, dtype, count)
    layout = "csr" if levels == [SPARSE, SPARSE] else "coo"
    return Whole(layout, load, Spec.sparse(shape, dtype, count), peak, KIND)


def described(header_text: str, dataset: Callable[[str], FileArray]) -> Stored:
    """The tensor of a header, whose arrays `dataset` gives by name."""
    parsed = json.loads(header_text)
    header = parsed.get("binsparse", parsed) if isinstance(parsed, dict) else parsed
    if (version := str(_field(header, object, "version"))).split(".")[:2] != VERSION.split(".")[:2]:
        raise Refusal(f"Binsparse version {version} is not supported, only 0.1")
    shape = checked_sizes(_field(header, list, "shape"))
    (count,) = checked_sizes([_field(header, object, "number_of_stored_values")])
    levels, order = _levels(header, len(shape))
    if sorted(order) != list(range(len(shape))) or sum(x.rank for x in levels) != len(shape):
        raise Refusal(f"its Binsparse format does not fit its {len(shape)} axes")
    declared = _field(_field(header, dict, "data_types"), str, "values")
    values = Values(dataset("values"), declared, count)
    kinds = [level.kind for level in levels]
    if "sparse" in kinds and header.get("fill"):
        check_fill(dataset("fill_value").read())
    stored: Stored
    if "sparse" not in kinds:
        stored = _dense(shape, order, values)
    elif kinds == ["dense", "sparse"] and levels[1] == SPARSE:
        last = len(shape) - 1
        pattern = dataset(f"pointers_to_{last}"), dataset(f"indices_{last}")
        stored = Compressed(shape, *pattern, values, order, last, KIND)
    elif kinds == ["sparse"]:
        coords = [dataset(f"indices_{order.index(axis)}") for axis in range(len(shape))]
        stored = Coordinates(shape, coords, values, KIND)
    else:
        stored = _nested(shape, order, levels, values, dataset)
    if (structure := header.get("structure", "general")) == "general":
        return stored
    return _both_triangles(stored, str(structure))
