"""The columns of AnnData's and 10x's tables, to and from Arrow."""

from typing import Any

import h5py
import numpy as np

from spcli.formats.hdf5.marks import mark
from spcli.formats.hdf5.nodes import Dataset, attribute, find, text_attribute
from spcli.formats.hdf5.strings import (
    AT_ONCE,
    Strings,
    create_strings,
    of_fixed_length,
    of_objects,
    read_strings,
)
from spcli.formats.seekable import Seekable
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import Column, categorical, codes_of, is_categorical

OFFSET_BYTES = 8
WAY_OUT = "`spcli label --drop` reads the tensor without its labels"


def text_column(strings: Strings) -> Column:
    buffers = [None, *map(pa.py_buffer, strings)]
    try:
        return pa.Array.from_buffers(pa.large_binary(), strings.offsets.size - 1, buffers).cast(
            TEXT
        )
    except pa.ArrowInvalid:
        raise Refusal(f"a label or an annotation is not UTF-8; {WAY_OUT}") from None


def array_column(values: Array, name: str) -> Column:
    """NaN is a missing value."""
    if values.ndim == 1 and h5py.check_string_dtype(values.dtype):
        return text_column((of_fixed_length if values.dtype.kind == "S" else of_objects)(values))
    if values.ndim != 1 or values.dtype.kind not in "biuf" or values.itemsize > 8:
        raise Refusal(f"{name} is not a column of numbers or text; {WAY_OUT}")
    values = values.astype(values.dtype.name.replace("float16", "float32"))
    return pa.array(values, mask=values != values if values.dtype.kind == "f" else None)


def _plain(node: Any, content: Seekable, name: str = "") -> Column:
    if not isinstance(dataset := find(node, name), h5py.Dataset) or dataset.shape is None:
        raise Refusal(f"{node.name}/{name} is missing, or no dataset; {WAY_OUT}")
    if h5py.check_string_dtype(dataset.dtype):
        cpu.require(OFFSET_BYTES * dataset.size, dataset.name)
        parts = map(text_column, read_strings(dataset, content))
        return pa.chunked_array(parts, TEXT).combine_chunks()
    return array_column(Dataset(dataset, content).read(), dataset.name)


def checked_categorical(codes: Column, categories: Column, ordered: bool, name: str) -> Column:
    is_sound = pa.types.is_signed_integer(codes.type) and not categories.null_count
    if not is_sound or (len(codes) and pc.max(codes).as_py() >= len(categories)):
        raise Refusal(f"the codes of {name} do not fit its categories; {WAY_OUT}")
    return categorical(codes.to_numpy(), categories, ordered)


def is_masked(node: Any) -> bool:
    return text_attribute(node, "encoding-type").startswith("nullable-")


def _unencoded(node: Any, content: Seekable) -> Column:
    if not is_masked(node):
        return _plain(node, content)
    values, mask = (_plain(node, content, name) for name in ("values", "mask"))
    if mask.type != pa.bool_() or len(mask) != len(values):
        raise Refusal(f"the mask of {node.name} does not fit its values; {WAY_OUT}")
    return pc.if_else(mask, pa.scalar(None, values.type), values)


def read_column(node: Any, content: Seekable) -> Column:
    """Before anndata 0.8, codes were the column's dataset, and their categories lay beside it."""
    if text_attribute(node, "encoding-type") == "categorical":
        codes, categories, described = (
            _plain(node, content, "codes"),
            find(node, "categories"),
            node,
        )
    elif isinstance(node, h5py.Dataset) and "categories" in node.attrs:
        categories = described = find(node.parent, f"__categories/{node.name.rpartition('/')[2]}")
        codes = _plain(node, content)
    else:
        return _unencoded(node, content)
    if categories is None:
        raise Refusal(f"{node.name} lacks its categories; {WAY_OUT}")
    ordered = bool(np.any(attribute(described, "ordered", False)))
    return checked_categorical(codes, _unencoded(categories, content), ordered, node.name)


def _write_plain(group: Any, name: str, column: Column, compress: bool) -> None:
    if column.type != TEXT:
        values = column.to_numpy(zero_copy_only=False)
        filters = {"compression": "gzip"} if compress and len(values) else {}
        mark(group.create_dataset(name, data=values, **filters), "array")
        return
    if pc.any(pc.match_substring(column, "\0")).as_py():
        raise Refusal("a label or an annotation has a NUL character, which AnnData cannot hold")
    dataset = mark(create_strings(group, name, len(column), compress), "string-array")
    for first in range(0, len(column), AT_ONCE):
        part = column[first : first + AT_ONCE].cast(pa.large_binary())
        dataset[first : first + len(part)] = part.to_numpy(zero_copy_only=False)


def write_column(group: Any, name: str, column: Column, masked: bool, compress: bool) -> None:
    """A missing value changes a column's type as it does in pandas, unless that is `masked`."""
    if column.type == TEXT and column.null_count:  # older anndata has no mask for text
        column = column.dictionary_encode()
    if is_categorical(column):
        node = mark(group.create_group(name), "categorical")
        node.attrs["ordered"] = column.type.ordered
        codes = codes_of(column).astype(np.min_scalar_type(-len(column.dictionary) - 1))
        _write_plain(node, "codes", pa.array(codes), compress)
        return _write_plain(node, "categories", column.dictionary, compress)
    is_bool = column.type == pa.bool_()
    if not (is_bool and column.null_count) and not (masked and (is_bool or _is_integer(column))):
        return _write_plain(group, name, column, compress)
    node = mark(group.create_group(name), "nullable-boolean" if is_bool else "nullable-integer")
    _write_plain(node, "values", column.fill_null(False if is_bool else 0), compress)
    _write_plain(node, "mask", column.is_null(), compress)


def _is_integer(column: Column) -> bool:
    return bool(pa.types.is_integer(column.type))
