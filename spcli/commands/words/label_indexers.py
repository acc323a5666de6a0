"""The indices of `slice`, where it is told labels or annotations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spcli.engine.expression import Node
from spcli.engine.labels import Labelling
from spcli.formats.labels.lists import items_of
from spcli.formats.reading import opened_list
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa
from spcli.kernels.labels.axis import (
    AxisLabels,
    Column,
    as_array,
    decoded,
    examples,
    numbers_as_text,
)
from spcli.kernels.labels.lookup import (
    annotations_named,
    could_be_indices,
    indices_of,
    indices_where,
)
from spcli.kernels.labels.matching import Mismatch, match
from spcli.kernels.ops.base import Op
from spcli.kernels.ops.slice import Slice


def label_column(items: Sequence[Any]) -> Column:
    if not all(type(item) in (str, int) for item in items):
        raise Refusal("a list of labels holds texts or whole numbers")
    return pa.array(map(str, items), TEXT)


def listed_indices(listed: Any, axis: int, labels: AxisLabels | None, op: Op) -> Array:
    """Of a column of labels, or of an array of numbers that may be labels. A mask stays one."""
    if isinstance(listed, np.ndarray):
        if listed.dtype == np.bool_ or op.settings["by_position"]:
            return listed
        if op.settings["by_label"]:
            listed = numbers_as_text(listed)
        elif labels and could_be_indices(labels):
            raise Refusal(
                f"the labels of axis {axis} are whole numbers ({examples(labels.names)}), so a "
                "listed number could be a label or an index: add --by-label or --by-position"
            )
        else:
            return listed
    if labels is None or labels.names is None:
        raise Refusal(f"axis {axis} has no labels, in which to find {examples(listed)}")
    return indices_of(labels, listed)


def matched_mask(chosen: Array, own: Column, names: Column, join: str | None) -> Array:
    """The indices among `names` that a mask chooses, whose true items are `chosen` of its `own`."""
    try:
        _, positions = match([names, own], join and "left").positions
    except Mismatch as mismatch:
        raise Refusal(f"the labels of the mask do not match the axis: {mismatch}") from None
    return chosen if positions is None else np.flatnonzero(np.isin(positions, chosen))


def _wanted(text: str, column: Column) -> Column:
    """A value may have a comma in it."""
    if text.startswith("@"):
        with opened_list(text[1:]) as source:
            return items_of(source.stream().read())
    whole = pa.array([text], TEXT)
    if (values := decoded(column)).type == TEXT and values.index(whole[0]).as_py() >= 0:
        return whole
    return pa.array([value.strip() for value in text.split(",")], TEXT)


def narrowed(op: Slice, where: str, a: Node, labelling: Labelling) -> Slice:
    """The slice, of whose indices only those stay that meet NAME=X,Y; on each axis with NAME."""
    name, equals, text = (part.strip() for part in where.partition("="))
    if not equals:
        raise Refusal(f"--where takes NAME=VALUE, not '{where}'")
    labels, wanted = labelling.of(a), op.wanted(a.spec)
    indexers = [*op.indexers, *[slice(None)] * (a.spec.ndim - len(op.indexers))]
    for axis, column in annotations_named(labels, name).items():
        if isinstance(indexers[axis], int):
            raise Refusal(f"--where {name} is about axis {axis}, which an integer drops")
        chosen = as_array(wanted[axis])
        indexers[axis] = chosen[np.isin(chosen, indices_where(column, name, _wanted(text, column)))]
    return Slice(indexers=tuple(indexers), by_position=True)
