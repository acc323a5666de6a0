"""AnnData: observations x variables, as groups of data, indices and indptr."""

from typing import Any

import h5py
import numpy as np

from spcli.formats.hdf5.datasets import write_arrays
from spcli.formats.hdf5.nodes import Dataset, attribute, component, find, has, text_attribute
from spcli.formats.seekable import Seekable
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.spool import require_disk
from spcli.formats.stored import Stored, Whole, checked_sizes, checked_values, value_type
from spcli.kernels.errors import Refusal, show_shape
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
VERSIONS = {"anndata": "0.1.0", "dict": "0.1.0", "csr_matrix": "0.1.0", "csc_matrix": "0.1.0"}
COMPONENTS = "data|indices|indptr"
MARKS = {"encoding-type", "encoding-version", "_index", "column-order"}
NAME_BYTES = 40  # of disk per row name
NAMES_AT_ONCE = 1 << 15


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


def _row_names(table: Any) -> Any:
    """The dataset with one item per row, in any version's encoding of a table."""
    if isinstance(table, h5py.Group):
        table = find(table, text_attribute(table, "_index") or "_index")
    return find(table, "values") if isinstance(table, h5py.Group) else table


def is_placeholder(path: str, dataset: Any) -> bool:
    """Whether a dataset is just the row numbers that stand in for names."""
    if path not in ("obs/_index", "var/_index") or not h5py.check_string_dtype(dataset.dtype):
        return False
    return all(
        name == b"%d" % number
        for first in range(0, len(dataset), NAMES_AT_ONCE)
        for number, name in enumerate(dataset[first : first + NAMES_AT_ONCE], first)
    )


def _mark(node: Any, encoding: str) -> Any:
    node.attrs.update(
        {"encoding-type": encoding, "encoding-version": VERSIONS.get(encoding, "0.2.0")}
    )
    return node


def _add_table(file: Any, name: str, rows: int) -> None:
    require_disk(NAME_BYTES * rows, f"naming the {rows:,} rows of {name}")
    table = _mark(file.create_group(name), "dataframe")
    table.attrs.update({"_index": "_index", "column-order": np.zeros(0)})
    names = _mark(table.create_dataset("_index", (rows,), h5py.string_dtype()), "string-array")
    for first in range(0, rows, NAMES_AT_ONCE):
        numbers = np.arange(first, min(first + NAMES_AT_ONCE, rows))
        names[first : first + numbers.size] = numbers.astype(f"S{len(str(rows))}").astype(object)


def tables_for(member: str) -> tuple[str, ...]:
    parent, _, name = member.partition("/")
    if member in ("X", "raw/X"):
        return PLACES[member]
    if parent in PLACES and parent != "X" and name and (parent == "uns" or "/" not in name):
        return PLACES[parent]
    places = ", ".join(x if x.endswith("X") else f"{x}/NAME" for x in PLACES)
    raise Refusal(f"AnnData has no place '{member}': use one of {places}")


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
        _mark(file, "anndata")
        for table, rows in zip(tables, shape, strict=True):
            _add_table(file, table, rows)
        for folder in FOLDERS:
            _mark(file.create_group(folder), "dict")
    for axis, table in enumerate(tables):
        if (names := _row_names(find(file, table))) is None:
            raise Refusal(f"{member} needs the table {table}, which the file lacks")
        if len(names) != shape[axis]:
            raise Refusal(
                f"the shape {show_shape(shape)} does not fit {member}: "
                f"axis {axis} must match the {len(names)} rows of {table}"
            )

    parent, (*folders, name) = file, member.split("/")
    for folder in folders:
        parent = (
            parent[folder] if has(parent, folder) else _mark(parent.create_group(folder), "dict")
        )
    if stream.layout == "dense":
        filters = {"compression": "gzip"} if compress and stream.nnz and shape else {}
        dataset = parent.create_dataset(name, shape, stream.dtype, **filters)
        _mark(dataset, "array" if shape else "numeric-scalar")
        for first, block in stream.placed():
            dataset[slice(first, first + block.shape[0]) if shape else ()] = block.values
    else:
        group = _mark(parent.create_group(name), f"{stream.layout}_matrix")
        group.attrs["shape"] = shape
        write_arrays(group, stream, ["data", "indptr", "indices"], stream.dtype, compress)
