"""An axis's labels and annotations as TSV, which `lists.read_labels` reads back."""

from collections.abc import Iterator

import numpy as np

from spcli.formats.labels.lists import NO_LABELS_TITLE, is_plainly_a_title
from spcli.formats.tables.quoting import as_field, as_fields, in_quotes
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import AxisLabels, Column, decoded, numbers_as_text

ROWS_AT_ONCE = 1 << 16
DEFAULT_TITLE = "label"


def _fields(column: Column) -> Column:
    """A missing value is an empty field."""
    values = decoded(column)
    texts = values.cast(TEXT)
    if pa.types.is_floating(values.type):  # so that they are read back as floats
        texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)$", r"\1.0")
    return as_fields(texts).fill_null("")


def _header(axis: AxisLabels) -> str:
    title = NO_LABELS_TITLE if axis.names is None else axis.title or DEFAULT_TITLE
    if axis.names is None or axis.annotations or is_plainly_a_title(title, axis.names):
        return "\t".join(map(as_field, [title, *axis.annotations]))
    # Quotes set it apart from the labels, unless it needs them anyway.
    return in_quotes(title) if as_field(title) == title else DEFAULT_TITLE


def tsv_of(axis: AxisLabels) -> Iterator[str]:
    yield _header(axis) + "\n"
    for first in range(0, axis.size, ROWS_AT_ONCE):
        last = min(first + ROWS_AT_ONCE, axis.size)
        rows = slice(first, last)
        names = numbers_as_text(np.arange(first, last)) if axis.names is None else axis.names[rows]
        fields = map(_fields, [names, *(own[rows] for own in axis.annotations.values())])
        lines = pc.binary_join_element_wise(*fields, pa.scalar("\t", TEXT))
        yield "\n".join(lines.to_pylist()) + "\n"
