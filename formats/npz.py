""".npz as SciPy, pydata/sparse, Binsparse and graph data sets write it."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from spcli.formats import arrays, npy
from spcli.formats.archive import Archive
from spcli.formats.file_arrays import (
    FileArray,
)
from spcli.formats.labels import members as label_members
from spcli.formats.scipy_layouts import Blocks, Diagonals
from spcli.formats.source import Source
from spcli.formats.sparse_arrays import Compressed, Coordinates
from spcli.formats.spool import Queue
from spcli.formats.stored import (
    Contents,
    DenseArray,
    Stored,
    check_fill,
    checked_sizes,
    sole,
)
from spcli.formats.zip_writer import zipped
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import MAX_RANK, Shape

COMPRESSED_KEYS = ("indptr", "indices")
KEYS = {
    **dict.fromkeys(("csr", "csc", "bsr"), COMPRESSED_KEYS),
    "gcxs": (*COMPRESSED_KEYS, "compressed_axes"),
    "dia": ("offsets",),
}
DENSE_KEY = "arr_0"  # as numpy.savez names a lone array
COMMON_KEYS = ("data", "shape", "format", "fill_value", "_is_array")


def _text(array: FileArray) -> str:
    if (cells := array.read()).size != 1 or cells.dtype.kind not in "SU":
        raise Refusal(f"it has an array of {cells.dtype} where one text is expected")
    encoding = "utf-8" if cells.dtype.kind == "S" else "utf-32-le"
    little_endian = cells.astype(cells.dtype.newbyteorder("<"))
    return little_endian.tobytes().decode(encoding, errors="replace").rstrip("\0")


class _Row(FileArray):
    """One axis's indices, in the array of all coordinates."""

    def __init__(self, coords: npy.NpyArray, row: int) -> None:
        self.coords, self.row = coords, row
        self.shape, self.dtype = coords.shape[1:], coords.dtype

    @cached_property
    def own(self) -> npy.NpyArray:
        """With a position of its own in a deflated member."""
        return self.coords.reopened()

    def read(self) -> Array:
        return self.coords.read()[self.row]  # type: ignore[no-any-return]

    def part(self, first: int, last: int) -> Array:
        rank, length = self.coords.shape
        if self.coords.column_major:
            return self.own.part(first * rank, last * rank)[self.row :: rank]
        return self.own.part(self.row * length + first, self.row * length + last)

    def verify(self) -> None:
        if not self.row:
            self.coords.verify()


class _Keys:
    """The arrays of one sparse tensor, which share a prefix."""

    def __init__(self, archive: Archive, prefix: str) -> None:
        self.archive, self.prefix = archive, prefix

    def __contains__(self, key: str) -> bool:
        return self.prefix + key in self.archive

    def __getitem__(self, key: str) -> npy.NpyArray:
        return self.archive[self.prefix + key]

    def format(self) -> str:
        if "format" in self:
            return _text(self["format"]).lower()
        if "compressed_axes" in self:
            return "gcxs"
        if "indptr" in self:  # CSR, unless the pointers show otherwise
            counts = [(size + 1,) for size in checked_sizes(self["shape"].read())]
            return (
                "csc"
                if self["indptr"].shape not in counts[:1] and self["indptr"].shape in counts
                else "csr"
            )
        return "dia" if "offsets" in self else "coo"

    def is_sparse(self) -> bool:
        return "shape" in self and any(
            x in self for x in ("format", "indptr", "coords", "row", "offsets")
        )

    def names(self) -> set[str]:
        own = KEYS.get(self.format(), ("coords",) if "coords" in self else ("row", "col"))
        return {self.prefix + key for key in (*COMMON_KEYS, *own)}

    def stored(self) -> Stored:
        kind, shape, values = self.format(), checked_sizes(self["shape"].read()), self["data"]
        if "fill_value" in self:
            check_fill(self["fill_value"].read())
        if kind == "coo" and "coords" in self:
            if len((coords := self["coords"]).shape) != 2 or coords.shape[0] > MAX_RANK:
                raise Refusal("its coords are not an array with a row for each axis")
            return Coordinates(shape, [_Row(coords, n) for n in range(coords.shape[0])], values)
        if kind == "coo":
            return Coordinates(shape, [self["row"], self["col"]], values)
        if kind in ("csr", "gcxs") and len(shape) == 1:
            return Coordinates(shape, [self["indices"]], values)
        if kind == "gcxs":
            by_rows = checked_sizes(self["compressed_axes"].read())
            order = *by_rows, *(axis for axis in range(len(shape)) if axis not in by_rows)
            return Compressed(shape, self["indptr"], self["indices"], values, order, len(by_rows))
        if kind not in ("csr", "csc", "bsr", "dia") or len(shape) != 2:
            raise Refusal(f"the sparse format '{kind}' with {len(shape)} axes is not known")
        if kind == "dia":
            return Diagonals(shape, self["offsets"], values)
        parts = self["indptr"], self["indices"], values
        if kind == "bsr":
            return Blocks(shape, *parts)
        return Compressed(shape, *parts, order=(0, 1) if kind == "csr" else (1, 0))


class _Binsparse:
    """The arrays of a Binsparse tensor, whose header is the array `binsparse`."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    def names(self) -> set[str]:
        from spcli.formats.binsparse import ARRAY_NAMES

        return {"binsparse", *(x for x in self.archive.entries if re.fullmatch(ARRAY_NAMES, x))}

    def stored(self) -> Stored:
        from spcli.formats.binsparse import described

        return described(_text(self.archive["binsparse"]), self.archive.__getitem__)


def contents(source: Source) -> Contents:
    archive = Archive(source)
    prefixes = [name.removesuffix("data") for name in archive.entries if name.endswith("data")]
    groups = {prefix.rstrip("_."): _Keys(archive, prefix) for prefix in ("", *prefixes)}
    sparse: dict[str, _Keys | _Binsparse] = {x: own for x, own in groups.items() if own.is_sparse()}
    if "binsparse" in archive:
        sparse[""] = _Binsparse(archive)
    taken = {name for keys in sparse.values() for name in keys.names()}
    others = [x for x in archive.entries if x not in taken and x not in label_members.NAMES]
    dense = [name for name in others if archive[name].dtype.kind in "biufc"]
    if others and not (sparse or dense):
        DenseArray(archive[others[0]]).load()  # says why it is no tensor

    def open_member(name: str) -> Stored | None:
        key = name if name in archive else name.removesuffix(".npy")
        if name not in sparse and key not in archive:
            return None
        stored = sparse[name].stored() if name in sparse else DenseArray(archive[key])
        if name == "" or key == DENSE_KEY:
            stored.labels = label_members.reader(set(archive.entries), archive.__getitem__)
        return stored

    def extras() -> Iterator[str]:
        yield from (name for name in others if name not in dense)
        yield from (name for name in archive.zip.namelist() if not name.endswith(".npy"))

    # A pickled object may be the matrix, so a lone array beside it is no default.
    is_plain = not any(archive[name].dtype.hasobject for name in others)
    default = "" if "" in sparse else sole([*sparse, *dense]) if is_plain else None
    return Contents([*sparse, *dense], open_member, default, extras)


def _in_turn(stream: Stream) -> list[Iterable[Any]]:
    """The bytes of each planned array, to be read in order.

    An archive takes one member at a time, so all arrays but the values wait.
    """
    queues = [Queue(share=len(arrays.plan(stream))) for _ in arrays.plan(stream)[1:]]

    def values() -> Iterator[Any]:
        for own, *others in arrays.parts(stream):
            for queue, array in zip(queues, others, strict=True):
                queue.append(npy.raw_bytes(array))
            yield npy.raw_bytes(own)

    return [values(), *queues]


def chunks(stream: Stream, compress: bool = False) -> Iterator[Any]:
    def member(name: str, shape: Shape, dtype: Any, *content: Iterable[Any]) -> Any:
        return name, chain([npy.header(shape, dtype)], *content)

    (values, *indices), (value_bytes, *index_bytes) = arrays.plan(stream), _in_turn(stream)
    labels = [
        member(name, array.shape, array.dtype, [array.data])
        for name, array in label_members.arrays_of(stream.labels)
    ]
    if stream.layout == "dense":
        cells = member(DENSE_KEY, stream.shape, stream.dtype, value_bytes)
        return zipped([cells, *labels], compress)

    rank = len(stream.shape)
    members = [member("data", (values.length,), values.dtype, value_bytes)]
    small: dict[str, Any] = {"shape": stream.shape, "_is_array": True}
    if stream.layout == "coo":
        members.append(member("coords", (rank, stream.nnz), indices[0].dtype, *index_bytes))
        small |= {"format": "coo", "fill_value": stream.dtype.type(0)}
    else:
        for name, planned, content in zip(("indptr", "indices"), indices, index_bytes, strict=True):
            members.append(member(name, (planned.length,), planned.dtype, content))
        small["format"] = stream.layout.encode()
        if rank > 2:
            axes = tuple(range(rank - 1))
            small |= {"format": "gcxs", "fill_value": stream.dtype.type(0), "compressed_axes": axes}
    for name, value in small.items():
        array = np.array(value)
        members.append(member(name, array.shape, array.dtype, [array.tobytes()]))
    return zipped([*members, *labels], compress)
