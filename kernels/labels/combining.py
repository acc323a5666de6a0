"""The labels of an axis that several operands share, or that is joined of theirs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import (
    AxisLabels,
    Column,
    Role,
    categorical,
    decoded,
    is_categorical,
    recoded,
)

SOURCE = "source"  # the annotation that keys give


def _natural_key(category: Any) -> Any:
    """s2 comes before s10, as in anndata."""
    if not isinstance(category, str):
        return category
    parts = re.split(r"([0-9]+)", category)
    return [(len(x.lstrip("0")), x.lstrip("0")) if n % 2 else x for n, x in enumerate(parts)]


def _common_type(columns: Sequence[Column]) -> Any:
    """As NumPy promotes numbers. Text holds whatever no number type can."""
    types = {column.type for column in columns}
    if len(types) == 1 or TEXT in types:
        return TEXT if TEXT in types else types.pop()
    dtypes = [np.dtype(own.to_pandas_dtype()) for own in types]
    dtype = np.result_type(*dtypes)
    is_rounded = dtype.kind == "f" and all(own.kind != "f" for own in dtypes)
    return TEXT if is_rounded else pa.from_numpy_dtype(dtype)


def _in_one_type(columns: Sequence[Column]) -> list[Column]:
    if not all(map(is_categorical, columns)) or len({x.type.value_type for x in columns}) > 1:
        values = [decoded(column) for column in columns]
        return [own.cast(_common_type(values), safe=False) for own in values]
    first = columns[0]
    if all(x.type.ordered and x.dictionary.equals(first.dictionary) for x in columns):
        return list(columns)
    every = pc.unique(pa.concat_arrays([column.dictionary for column in columns]))
    categories = first.dictionary
    if len(categories) < len(every):
        categories = pa.array(sorted(every.to_pylist(), key=_natural_key), every.type)
    unordered = pa.dictionary(pa.int32(), every.type)
    return [recoded(column, categories).cast(unordered) for column in columns]


def _agreed(columns: Sequence[Column]) -> Column | None:
    """One column with the values of all, unless two of them differ somewhere."""
    if all(column is columns[0] or column.equals(columns[0]) for column in columns):
        return columns[0]
    alike = _in_one_type(columns)
    filled = pc.coalesce(*map(decoded, alike))
    if any(pc.any(pc.not_equal(filled, decoded(column))).as_py() for column in alike):
        return None
    if is_categorical(alike[0]):
        return recoded(filled.dictionary_encode(), alike[0].dictionary).cast(alike[0].type)
    return filled


def _columns_by_name(axes: Sequence[AxisLabels]) -> dict[str, list[Column]]:
    columns: dict[str, list[Column]] = {}
    for axis in axes:
        for name, column in axis.annotations.items():
            columns.setdefault(name, []).append(column)
    return columns


def _like(axes: Sequence[AxisLabels], size: int, names: Column, annotations: Any) -> AxisLabels:
    title = next((axis.title for axis in axes if axis.title), "")
    roles = {axis.role for axis in axes}
    role: Role = "barcodes" if "barcodes" in roles else "obs" if "obs" in roles else ""
    masked = frozenset[str]().union(*(axis.masked for axis in axes))
    return AxisLabels(size, names, annotations, title, role, masked)


def shared(axes: Sequence[AxisLabels]) -> AxisLabels:
    """It has the first names, and each annotation on which the axes with those names agree."""
    names = next((axis.names for axis in axes if axis.names is not None), None)
    same = [x for x in axes if x.names is None or x.names is names or x.names.equals(names)]
    agreed = {name: _agreed(columns) for name, columns in _columns_by_name(same).items()}
    annotations = {name: column for name, column in agreed.items() if column is not None}
    return _like(same, axes[0].size, names, annotations)


def _end_to_end(axes: Sequence[AxisLabels], name: str) -> Column:
    """An annotation. It is missing along the axes that lack it."""
    present = _in_one_type([axis.annotations[name] for axis in axes if name in axis.annotations])
    rest = iter(present)
    return pa.concat_arrays(
        [
            next(rest) if name in x.annotations else present[0].take(pa.nulls(x.size, pa.int32()))
            for x in axes
        ]
    )


def joined(axes: Sequence[AxisLabels], keys: Sequence[str], is_inner: bool) -> AxisLabels:
    """With `is_inner`, only the annotations that all axes have are kept."""
    annotations = {
        name: _end_to_end(axes, name)
        for name, columns in _columns_by_name(axes).items()
        if not is_inner or len(columns) == len(axes)
    }
    names, sizes = None, [axis.size for axis in axes]
    if any(axis.names is not None for axis in axes):
        parts = [axis.names_or_numbers() for axis in axes]
        for number, key in enumerate(keys):
            suffix, dash = pa.scalar(key, TEXT), pa.scalar("-", TEXT)
            parts[number] = pc.binary_join_element_wise(parts[number], suffix, dash)
        names = pa.concat_arrays(parts)
    whole = _like(axes, sum(sizes), names, annotations)
    return _with_source(whole, keys, sizes) if keys else whole


def _with_source(axis: AxisLabels, keys: Sequence[str], sizes: Sequence[int]) -> AxisLabels:
    """The `source` of an earlier merge stays, under a numbered name."""
    spare = next(name for n in count(1) if (name := f"{SOURCE}_{n}") not in axis.annotations)
    annotations = {spare if x == SOURCE else x: own for x, own in axis.annotations.items()}
    annotations[SOURCE] = categorical(np.repeat(np.arange(len(keys)), sizes), pa.array(keys, TEXT))
    return replace(axis, annotations=annotations)
