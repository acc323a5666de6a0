"""The named arrays of an .npz or an HDF5 group: as a table's columns, or as CSR or CSC."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spcli.formats.buffers import map_within_scratch
from spcli.formats.file_arrays import Converted, FileArray
from spcli.formats.reading import listing
from spcli.formats.source import Source
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.stored import checked_sizes
from spcli.formats.tables.cells import Cells, NumberCells, TextCells
from spcli.formats.tables.table import Rows, Table
from spcli.formats.tables.text_file import THREAD_BYTES
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Shape

ROWS_AT_ONCE = 1 << 16
BYTES_AT_ONCE = 1 << 22


class Group(NamedTuple):
    names: Sequence[str]
    array: Callable[[str], FileArray]
    shape: Callable[[], Any] = lambda: None  # as an attribute gives it


def npz_group(source: Source, member: str) -> Group:
    """A member is the prefix of some keys."""
    from spcli.formats.archive import Archive

    archive = Archive(source)
    prefixes = tuple(member + joint for joint in "_./") if member else ("",)
    keys = {x[len(prefixes[0]) :]: x for x in archive.entries if x.startswith(prefixes)}
    if not keys:
        raise Refusal(f"it has no arrays under '{member}'; it holds {listing([*archive.entries])}")
    return Group(list(keys), lambda name: archive[keys[name]])


class _Strings(FileArray):
    """An HDF5 dataset of texts of any length."""

    def __init__(self, dataset: Any) -> None:
        if dataset.external or dataset.is_virtual:
            raise Refusal(f"{dataset.name} keeps its data in another file, which is not read")
        self.dataset, self.shape, self.dtype = dataset, dataset.shape or (), dataset.dtype

    def read(self) -> Array:
        return np.asarray(self.dataset[()])

    def part(self, first: int, last: int) -> Array:
        return np.asarray(self.dataset[first:last])


def hdf5_group(source: Source, member: str) -> Group:
    import h5py

    from spcli.formats.hdf5.heaps import open_checked
    from spcli.formats.hdf5.nodes import attribute, component, find, walk

    content, file = source.seekable, open_checked(source)
    group = find(file, member)
    nodes = walk(group, lambda _: False) if isinstance(group, h5py.Group) else ()
    datasets = {name: node for name, node in nodes if isinstance(node, h5py.Dataset)}
    if not datasets:
        groups = [x for x, node in walk(file, lambda _: True) if isinstance(node, h5py.Group)]
        choice = f"; add :GROUP to choose from {listing(groups)}" if groups else ""
        raise Refusal(f"'{member or '/'}' is no group of arrays{choice}")

    def array(name: str) -> FileArray:
        dtype = datasets[name].dtype
        if dtype.hasobject and h5py.check_string_dtype(dtype):
            return _Strings(datasets[name])
        return component(group, name, content)

    return Group(list(datasets), array, lambda: attribute(group, "shape", attribute(group, "dims")))


class _ArrayRows(Rows):
    def __init__(self, parts: dict[int, Array], first: int, names: Sequence[str]) -> None:
        self.parts, self.first, self.names = parts, first, names

    def cells(self, column: int) -> Cells:
        def place(cell: int) -> str:
            return f"{self.names[column]}[{self.first + cell}]"

        if (part := self.parts[column]).dtype.kind not in "OSU":
            return NumberCells(part, place)
        from spcli.kernels.labels.arrow import pa

        return TextCells.of(pa.array(part.tolist()), place)


class ArrayTable(Table):
    names: Sequence[str]

    def __init__(self, group: Group) -> None:
        self.group, self.names, self.width = group, group.names, len(group.names)

    def map[Result](
        self, function: Callable[[Rows], Result], columns: Sequence[int]
    ) -> Iterator[Result]:
        arrays = {column: self.group.array(self.names[column]) for column in columns}
        if len({x.shape for x in arrays.values()}) > 1 or len(arrays[columns[0]].shape) != 1:
            shapes = ", ".join(
                f"{self.names[n]} is {show_shape(x.shape)}" for n, x in arrays.items()
            )
            raise Refusal(f"columns are flat arrays of one length, but {shapes}")
        for array in arrays.values():
            array.check()
            array.verify()
        (count,), widest = arrays[columns[0]].shape, max(x.dtype.itemsize for x in arrays.values())
        step = max(1, min(ROWS_AT_ONCE, BYTES_AT_ONCE // max(widest, 1)))

        def rows(first: int) -> Rows:
            parts = {n: x.part(first, min(first + step, count)) for n, x in arrays.items()}
            return _ArrayRows(parts, first, self.names)

        return map_within_scratch(function, map(rows, range(0, count, step)), THREAD_BYTES)


def compressed(group: Group, layout: str, base: int, shape: Shape | None) -> Compressed:
    """Of the arrays data, indices and indptr, as SciPy names them."""
    if missing := [name for name in ("data", "indices", "indptr") if name not in group.names]:
        raise Refusal(f"--as {layout} needs {listing(missing)}; it has {listing(group.names)}")
    if shape is None:
        sizes = group.array("shape").read() if "shape" in group.names else group.shape()
        if sizes is None:
            raise Refusal("it does not give its shape; add --shape ROWS,COLUMNS")
        shape = checked_sizes(sizes)
    if "format" in group.names:
        named = group.array("format").read().tobytes().replace(b"\0", b"")
        if named in (b"csr", b"csc") and named.decode() != layout:
            raise Refusal(f"it says that it is {named.decode()}, which contradicts --as {layout}")
    pattern = [group.array("indptr"), group.array("indices")]
    if any(array.dtype.kind not in "iu" for array in pattern):
        raise Refusal("its indices and pointers are not all integers")
    indptr, indices = (Converted(lambda ids: ids - base, x) if base else x for x in pattern)
    order = (0, 1) if layout == "csr" else (1, 0)
    return Compressed(shape, indptr, indices, group.array("data"), order)
