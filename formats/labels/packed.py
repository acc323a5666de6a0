"""An axis's labels as bytes, which are an extra array in .npz and Binsparse.

The bytes are an Arrow IPC stream of one table: the labels, if any, and then the annotations. Its
metadata `spcli` is JSON with the rest.
"""

import json
from typing import Any

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa
from spcli.kernels.labels.axis import AxisLabels, Column, is_categorical

DAMAGED = "its labels are damaged; `spcli label --drop` reads it without them"


def pack(axis: AxisLabels) -> Array:
    named = {} if axis.names is None else {axis.title: axis.names}
    facts = {"size": axis.size, "named": bool(named), "role": axis.role}
    metadata = {"spcli": json.dumps(facts | {"masked": sorted(axis.masked)})}
    table = pa.table(axis.columns, [*named, *axis.annotations], metadata=metadata)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _is_supported(column: Column) -> bool:
    if is_categorical(column):
        values = column.dictionary
        is_plain = column.type.index_type == pa.int32() and not is_categorical(values)
        return is_plain and not values.null_count and _is_supported(values)
    is_number = pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64())
    return bool(is_number or column.type in (TEXT, pa.bool_()))


def _facts(table: Any) -> tuple[int, bool, Any, frozenset[str]]:
    match json.loads((table.schema.metadata or {}).get(b"spcli", "null")):
        case {
            "size": int(size),
            "named": bool(named),
            "role": "" | "barcodes" | "obs" as role,
            "masked": list(masked),
        }:
            return size, named, role, frozenset(map(str, masked))
    raise Refusal(DAMAGED)


def unpack(content: Array) -> AxisLabels:
    if content.dtype != np.uint8 or content.ndim != 1:
        raise Refusal(DAMAGED)
    try:
        table = pa.ipc.open_stream(pa.py_buffer(content)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError):
        raise Refusal(DAMAGED) from None
    size, is_named, role, masked = _facts(table)
    columns = [
        (x, own.combine_chunks()) for x, own in zip(table.column_names, table.columns, strict=True)
    ]
    if not all(len(own) == size and _is_supported(own) for _, own in columns):
        raise Refusal(DAMAGED)
    if is_named and (not columns or columns[0][1].type != TEXT or columns[0][1].null_count):
        raise Refusal(DAMAGED)
    title, names = columns.pop(0) if is_named else ("", None)
    return AxisLabels(size, names, dict(columns), title, role, masked)
