"""Files that people write or export, with a label or a group for each index."""

from spcli.formats.reading import opened_list
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import AxisLabels, Column


def items_of(text: bytes) -> Column:
    """Without the blanks around them, and without empty ones."""
    lines = pc.split_pattern_regex(pa.array([text.decode("utf-8-sig")], TEXT), "[\r\n]").values
    lines = pc.utf8_trim_whitespace(lines)
    return lines.filter(pc.not_equal(lines, ""))


def read_labels(path: str, size: int) -> AxisLabels:
    with opened_list(path) as source:
        names = items_of(source.stream().read())
    return AxisLabels(size, names[len(names) - size :])


def read_groups(path: str, size: int, axis: AxisLabels | None) -> tuple[Column, str]:
    return read_labels(path, size).names, ""
