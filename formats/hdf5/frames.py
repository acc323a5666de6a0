"""AnnData's tables `obs` and `var`, as an axis's labels. Without any, pyarrow is not imported."""

import json
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from spcli.formats.hdf5.marks import OURS, mark
from spcli.formats.hdf5.nodes import Dataset, attribute, find, text_attribute
from spcli.formats.hdf5.strings import AT_ONCE, are_row_numbers, create_strings
from spcli.formats.seekable import Seekable
from spcli.formats.spool import require_disk
from spcli.kernels.errors import Refusal

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels, Column, Role

INDEX = "_index"  # the name of the labels' dataset, unless they have a title
NAME_BYTES = 40  # of disk per row name


def _index_name(table: Any) -> str:
    return text_attribute(table, INDEX) or INDEX


def row_names(table: Any) -> Any:
    """The dataset with one item per row, in any version's encoding of a table."""
    if isinstance(table, h5py.Group):
        table = find(table, _index_name(table))
    return find(table, "values") if isinstance(table, h5py.Group) else table


def _column_names(table: Any) -> list[str]:
    listed = np.ravel(attribute(table, "column-order", ())).tolist()
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in listed]


def _our_facts(table: Any) -> dict[str, Any]:
    facts = json.loads(text_attribute(table, OURS) or "{}")
    return facts if isinstance(facts, dict) else {}


def _has_no_names(table: Any, content: Seekable) -> bool:
    names = row_names(table)
    if not isinstance(names, h5py.Dataset) or not h5py.check_string_dtype(names.dtype):
        return False
    return are_row_numbers(names, content)


def is_replaceable(table: Any, name: str, content: Seekable) -> bool:
    """Whether spcli wrote this part of a table, or it is just the numbers of the rows."""
    written = _our_facts(table).get("columns")
    if isinstance(written, list):
        return name in written
    return name == INDEX and _has_no_names(table, content)


def _role(table: Any) -> "Role":
    if _our_facts(table).get("role") == "barcodes":
        return "barcodes"
    return "obs" if table.name == "/obs" else ""


def _read_records(table: Any, content: Seekable) -> tuple[str, "Column", dict[str, "Column"]]:
    """Before anndata 0.7, a table was one dataset, and its categories were in `uns`."""
    from spcli.formats.hdf5.columns import array_column, checked_categorical, read_column

    Dataset.check_is_inside(table)
    records = table[()] if table.dtype.hasobject else Dataset(table, content).read()
    columns = {name: array_column(records[name], name) for name in table.dtype.names}
    for name, codes in columns.items():
        if (categories := find(table.file, f"uns/{name}_categories")) is not None:
            columns[name] = checked_categorical(
                codes, read_column(categories, content), False, name
            )
    title = table.dtype.names[0]
    return "" if title == "index" else title, columns.pop(title), columns


def read_table(table: Any, content: Seekable) -> "AxisLabels | None":
    if row_names(table) is None:
        return None
    is_records = isinstance(table, h5py.Dataset)
    if is_records and not table.dtype.names:
        return None
    is_bare = not (is_records or _column_names(table) or _our_facts(table))
    if is_bare and _has_no_names(table, content):
        return None
    from spcli.formats.hdf5.columns import is_masked, read_column
    from spcli.kernels.labels.axis import AxisLabels, as_names

    masked = frozenset[str]()
    if is_records:
        title, index, annotations = _read_records(table, content)
    else:
        title = "" if _index_name(table) == INDEX else _index_name(table)
        nodes = {name: find(table, name) for name in _column_names(table)}
        for name in (name for name, node in nodes.items() if node is None):
            raise Refusal(f"{table.name} lacks its column '{name}'")
        index = read_column(find(table, _index_name(table)), content)
        annotations = {name: read_column(node, content) for name, node in nodes.items()}
        masked = frozenset(name for name, node in nodes.items() if is_masked(node))
    for name in (name for name, column in annotations.items() if len(column) != len(index)):
        raise Refusal(f"lengths disagree: the column '{name}' of {table.name} and its labels")
    names = as_names(index, keeps_numbers=bool(_our_facts(table).get("named")))
    if names is None and not annotations:
        return None
    return AxisLabels(len(index), names, annotations, title, _role(table), masked)


def _write_row_numbers(table: Any, rows: int) -> None:
    names = mark(create_strings(table, INDEX, rows, compress=False), "string-array")
    for first in range(0, rows, AT_ONCE):
        numbers = np.arange(first, min(first + AT_ONCE, rows))
        names[first : first + numbers.size] = numbers.astype(f"S{len(str(rows))}").astype(object)


def _is_dataset_name(name: str) -> bool:
    return name not in ("", ".", INDEX) and "/" not in name and "\0" not in name


def write_table(file: Any, name: str, rows: int, axis: "AxisLabels | None", compress: bool) -> None:
    require_disk(NAME_BYTES * rows, f"naming the {rows:,} rows of {name}")
    table, index = mark(file.create_group(name), "dataframe"), INDEX
    columns = dict(axis.annotations) if axis else {}
    for column in (column for column in columns if not _is_dataset_name(column)):
        raise Refusal(f"AnnData cannot hold an annotation that is called '{column}'")
    order = np.array(list(columns), h5py.string_dtype()) if columns else np.zeros(0)
    if axis and axis.names is not None:
        is_free = axis.names.equals(columns.get(axis.title, axis.names))
        index = axis.title if _is_dataset_name(axis.title) and is_free else INDEX
        columns[index] = axis.names
    else:
        _write_row_numbers(table, rows)
    table.attrs.update({INDEX: index, "column-order": order})
    if axis:
        from spcli.formats.hdf5.columns import write_column

        for key, column in columns.items():
            write_column(table, key, column, key in axis.masked, compress)
        facts = {"columns": list(table), "role": axis.role, "named": axis.names is not None}
        table.attrs[OURS] = json.dumps(facts)
