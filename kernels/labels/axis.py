"""The labels and annotations of one axis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import TEXT, pa, pc

type Column = Any  # a pyarrow.Array of bool, numbers, TEXT, or categories of one of these
type Role = Literal["", "barcodes", "obs"]  # an axis that came as 10x's or AnnData's cells

ABSENT = -1  # in place of an index
MOST_EXAMPLES = 3


@dataclass(frozen=True, eq=False, repr=False)
class AxisLabels:
    size: int
    names: Column | None = None  # TEXT with no nulls. An axis may have annotations alone
    annotations: Mapping[str, Column] = field(default_factory=dict)  # a missing value is null
    title: str = ""  # what the names are, as a table's header says it
    role: Role = ""
    masked: frozenset[str] = frozenset()  # annotations that pandas keeps with a mask, as Int64

    @property
    def columns(self) -> list[Column]:
        return [*([] if self.names is None else [self.names]), *self.annotations.values()]

    def taken(self, indices: range | Array) -> "AxisLabels":
        """Categories that are no longer used are dropped, as anndata drops them."""
        listed = as_array(indices)
        chosen = pa.array(listed, mask=listed == ABSENT)
        return replace(
            self,
            size=len(chosen),
            names=None if self.names is None else self.names.take(chosen),
            annotations={
                x: used_categories(own.take(chosen)) for x, own in self.annotations.items()
            },
        )

    def missing_from(self, other: "AxisLabels | None") -> list[str]:
        """Its labels, if the other has none, and the annotations that it lacks or has otherwise."""
        theirs = {x: decoded(own) for x, own in other.annotations.items()} if other else {}
        missing = [
            name
            for name, column in self.annotations.items()
            if name not in theirs or not theirs[name].equals(decoded(column))
        ]
        has_names = other is not None and other.names is not None
        return missing if self.names is None or has_names else ["labels", *missing]

    def names_or_numbers(self) -> Column:
        return numbers_as_text(np.arange(self.size)) if self.names is None else self.names


def as_array(indices: range | Array) -> Array:
    if not isinstance(indices, range):
        return indices
    return (
        np.arange(indices.start, indices.stop, indices.step)
        if indices[1:]
        else np.array(indices, int)
    )


def numbers_as_text(numbers: Array) -> Column:
    return pa.array(numbers).cast(TEXT)


def as_names(column: Column, keeps_numbers: bool = False) -> Column | None:
    """A file's column as labels. None for "0", "1" and so on, where it must have something."""
    names = decoded(column).cast(TEXT).fill_null("")
    return None if not keeps_numbers and are_indices(names) else names


def are_indices(names: Column) -> bool:
    return all(own.equals(numbers_as_text(np.arange(len(own)))) for own in (names[:2], names))


def is_categorical(column: Column) -> bool:
    return bool(pa.types.is_dictionary(column.type))


def categorical(codes: Array, categories: Column, ordered: bool = False) -> Column:
    """A negative code is a missing value."""
    indices = pa.array(codes, mask=codes < 0).cast(pa.int32())
    return pa.DictionaryArray.from_arrays(indices, categories, ordered=ordered)


def codes_of(column: Column) -> Array:
    """Of a categorical column, with ABSENT for a missing value."""
    codes: Array = column.indices.fill_null(ABSENT).to_numpy()
    return codes


def recoded(column: Column, categories: Column) -> Column:
    """The same values, among other categories."""
    new_codes = np.append(positions_in(categories, column.dictionary), ABSENT)
    return categorical(new_codes[codes_of(column)], categories, column.type.ordered)


def used_categories(column: Column) -> Column:
    if not is_categorical(column):
        return column
    used = np.bincount(codes_of(column) + 1, minlength=len(column.dictionary) + 1)[1:] > 0
    return column if used.all() else recoded(column, column.dictionary.filter(pa.array(used)))


def decoded(column: Column) -> Column:
    """With values in place of categories."""
    return column.dictionary_decode() if is_categorical(column) else column


def positions_in(names: Column, wanted: Column) -> Array:
    """For each wanted name, its first index among `names`, or ABSENT."""
    positions: Array = pc.index_in(wanted, value_set=names).fill_null(ABSENT).to_numpy()
    return positions


def repeats(names: Column) -> Column:
    counted = pc.value_counts(names)
    return counted.field("values").filter(pc.greater(counted.field("counts"), 1))


def are_whole_numbers(names: Column) -> bool:
    def holds(part: Column) -> bool:
        return bool(pc.all(pc.match_substring_regex(part, r"^[-+]?[0-9]+$")).as_py())

    return holds(names[:1]) and holds(names)


def sorting_order(names: Column) -> Array:
    """By value if all are whole numbers, of any length; otherwise by code point."""
    keys = {"text": names}
    if are_whole_numbers(names):
        digits = pc.ascii_ltrim(names, "+-0")
        padded = pc.ascii_lpad(digits, pc.max(pc.binary_length(digits)).as_py(), "0")
        magnitudes = pc.rank(padded, tiebreaker="dense").to_numpy().astype(np.int64)
        is_negative = pc.starts_with(names, "-").to_numpy(zero_copy_only=False)
        keys = {"value": pa.array(np.where(is_negative, -magnitudes, magnitudes)), **keys}
    order: Array = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    return order.astype(np.int64)


def examples(names: Column) -> str:
    """A few, for a message."""
    listed = ", ".join(f"'{str(name)[:40]}'" for name in names[:MOST_EXAMPLES].to_pylist())
    return f"{listed}, ..." if len(names) > MOST_EXAMPLES else listed
