"""Finding indices by their labels and annotations."""

from collections.abc import Sequence

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import (
    ABSENT,
    AxisLabels,
    Column,
    are_indices,
    are_whole_numbers,
    codes_of,
    decoded,
    examples,
    is_categorical,
    positions_in,
    repeats,
    sorting_order,
    used_categories,
)
from spcli.kernels.ops.axes import Groups


def could_be_indices(axis: AxisLabels) -> bool:
    """Whether a number in a list means one thing as a label, and another as an index."""
    return axis.names is not None and are_whole_numbers(axis.names) and not are_indices(axis.names)


def indices_of(axis: AxisLabels, wanted: Column) -> Array:
    """In the order of `wanted`."""
    assert axis.names is not None
    indices = positions_in(axis.names, wanted)
    if len(unknown := wanted.filter(pa.array(indices == ABSENT))):
        cause = f"{len(unknown):,} of {len(wanted):,} are no labels ({examples(unknown)})"
        for name, column in axis.annotations.items():
            if (values := decoded(column)).type == TEXT and pc.any(
                pc.is_in(unknown, values)
            ).as_py():
                raise Refusal(f"{cause}; for the annotation {name}, use --where {name}=@FILE")
        raise Refusal(f"{cause}; the axis has {examples(axis.names)}")
    matching = axis.names.filter(pc.is_in(axis.names, wanted))
    if len(matching) > np.unique(indices).size:
        raise Refusal(f"the axis has these labels more than once: {examples(repeats(matching))}")
    return indices.astype(np.int64)


def indices_where(column: Column, name: str, wanted: Column) -> Array:
    """`wanted` is text. A value that the column cannot have is taken for a mistake."""
    values = decoded(column)
    try:
        wanted = wanted.cast(values.type)
    except pa.ArrowInvalid:
        raise Refusal(f"{name} holds {values.type}, not {examples(wanted)}") from None
    known = column.dictionary if is_categorical(column) else values
    unknown = wanted.filter(pc.invert(pc.is_in(wanted, known)))
    if len(unknown) and values.type == TEXT:
        known = pc.unique(known).drop_null()
        raise Refusal(f"{name} has no value {examples(unknown)}; it has {examples(known)}")
    return np.flatnonzero(pc.is_in(values, wanted).to_numpy(zero_copy_only=False))


def annotations_named(labels: Sequence[AxisLabels | None], name: str) -> dict[int, Column]:
    """By axis. There is at least one."""
    if found := {
        n: x.annotations[name] for n, x in enumerate(labels) if x and name in x.annotations
    }:
        return found
    known = dict.fromkeys(x for axis in labels if axis for x in axis.annotations)
    raise Refusal(f"there is no annotation '{name}'; there is {', '.join(known) or 'none'}")


def grouped(column: Column, title: str) -> Groups:
    """As pandas groups: categories in their order, other values sorted, missing ones in none."""
    if not is_categorical(column):
        values = pc.unique(column).drop_null()
        values = values.take(sorting_order(values)) if column.type == TEXT else values.sort()
        codes = positions_in(values, column)
    else:
        column = used_categories(column)
        values, codes = column.dictionary, codes_of(column)
    names = values if values.type == TEXT else pa.array(map(str, values.to_pylist()), TEXT)
    return Groups(codes, len(names), AxisLabels(len(names), names, title=title))
