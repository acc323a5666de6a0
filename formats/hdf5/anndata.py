"""AnnData: observations x variables, as groups of data, indices and indptr."""

from functools import cache
from itertools import zip_longest
from typing import Any

import h5py

from spcli.formats.hdf5.datasets import write_arrays
from spcli.formats.hdf5.frames import read_table, row_names, write_table
from spcli.formats.hdf5.marks import mark
from spcli.formats.hdf5.nodes import Dataset, attribute, component, find, has, text_attribute
from spcli.formats.seekable import Seekable
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.stored import Stored, Whole, checked_sizes, checked_values, value_type
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.labels import LabelReader, Labels
from spcli.kernels.spec import Spec
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Dense

# Where a tensor may go, and the tables whose lengths its leading axes must have.
PLACES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "obsm": ("obs",),
    "varm": ("var",),
    "obsp": ("obs", "obs"),
    "varp": ("var", "var"),
    "raw/X": ("obs", "raw/var"),
    "uns": (),
}
# A new file has these though they are empty, since anndata's concat_on_disk fails without them.
FOLDERS = ("layers", "obsm", "varm", "obsp", "varp", "uns")
COMPONENTS = "data|indices|indptr"


def _layout(node: Any) -> str:
    marker = text_attribute(node, "encoding-type") or text_attribute(node, "h5sparse_format")
    return marker.removesuffix("_matrix")


def recognise(node: Any) -> bool:
    return isinstance(node, h5py.Group) and _layout(node) in ("csr", "csc")


def read(group: Any, content: Seekable) -> Stored:
    shape = checked_sizes(attribute(group, "shape", attribute(group, "h5sparse_shape")))
    indptr, indices, data = (component(group, x, content) for x in ("indptr", "indices", "data"))
    order = (0, 1) if _layout(group) == "csr" else (1, 0)
    return Compressed(shape, indptr, indices, data, order, kind="AnnData")


def is_annotated(file: Any) -> bool:
    """The oldest files have no marks, and keep each table in one dataset of records."""
    if (table := find(file, "obs")) is None or not has(file, "var"):
        return False
    return "_index" in table.attrs or (isinstance(table, h5py.Dataset) and bool(table.dtype.names))


def old_field(file: Any, member: str, content: Seekable) -> Stored | None:
    """Before version 0.7, the arrays of obsm and varm were the fields of one dataset."""
    parent, _, name = member.rpartition("/")
    if not isinstance(table := find(file, parent), h5py.Dataset) or name not in (
        table.dtype.names or ()
    ):
        return None
    records = Dataset(table, content)
    field = records.dtype[name]
    spec = Spec.dense(records.shape + field.shape, value_type(field.base))
    peak = records.reading_bytes + spec.nbytes
    return Whole("dense", lambda: Dense(checked_values(records.read()[name])), spec, peak)


def tables_for(member: str) -> tuple[str, ...]:
    parent, _, name = member.partition("/")
    if member in ("X", "raw/X"):
        return PLACES[member]
    if parent in PLACES and parent != "X" and name and (parent == "uns" or "/" not in name):
        return PLACES[parent]
    places = ", ".join(x if x.endswith("X") else f"{x}/NAME" for x in PLACES)
    raise Refusal(f"AnnData has no place '{member}': use one of {places}")


def label_reader(file: Any, member: str, content: Seekable) -> LabelReader | None:
    """The tables that go with a member's leading axes."""
    path = member.strip("/")
    tables = PLACES.get(path) or PLACES.get(path.rpartition("/")[0], ())
    read = cache(lambda name: read_table(find(file, name), content))
    return (lambda axis: read(tables[axis]) if axis < len(tables) else None) if tables else None


def check_orientation(labels: Labels, member: str) -> None:
    """Cells by cells is right either way."""
    roles = [axis.role if axis else "" for axis in labels]
    for table, role in zip(tables_for(member), roles, strict=False):
        if table != "obs" and role == "barcodes" and set(roles) != {role}:
            raise Refusal(
                "10x is genes x cells and AnnData cells x genes, so the barcodes would become "
                "genes: put `spcli transpose` before this, or .T in a program"
            )


def write(file: Any, member: str, stream: Stream, compress: bool) -> None:
    """Add a member that the file does not have, to an AnnData file or an empty one."""
    shape, tables = stream.shape, tables_for(member)
    if len(shape) != 2 and (
        stream.layout != "dense" or len(tables) == 2 or len(shape) < len(tables)
    ):
        raise Refusal(f"{member} of an AnnData file is a matrix, not {show_shape(shape)}")
    if not len(file):
        if tables != PLACES["X"]:
            raise Refusal(
                f"a new AnnData file takes its shape from X, so write that before {member}"
            )
        mark(file, "anndata")
        for table, rows, axis in zip_longest(tables, shape, stream.labels):
            write_table(file, table, rows, axis, compress)
        for folder in FOLDERS:
            mark(file.create_group(folder), "dict")
    for axis, table in enumerate(tables):
        if (names := row_names(find(file, table))) is None:
            raise Refusal(f"{member} needs the table {table}, which the file lacks")
        if len(names) != shape[axis]:
            raise Refusal(
                f"the shape {show_shape(shape)} does not fit {member}: "
                f"axis {axis} must match the {len(names)} rows of {table}"
            )

    parent, (*folders, name) = file, member.split("/")
    for folder in folders:
        parent = (
            parent[folder] if has(parent, folder) else mark(parent.create_group(folder), "dict")
        )
    if stream.layout == "dense":
        filters = {"compression": "gzip"} if compress and stream.nnz and shape else {}
        dataset = parent.create_dataset(name, shape, stream.dtype, **filters)
        mark(dataset, "array" if shape else "numeric-scalar")
        for first, block in stream.placed():
            dataset[slice(first, first + block.shape[0]) if shape else ()] = block.values
    else:
        group = mark(parent.create_group(name), f"{stream.layout}_matrix")
        group.attrs["shape"] = shape
        write_arrays(group, stream, ["data", "indptr", "indices"], stream.dtype, compress)
