"""A spreadsheet runs a cell such as =A1 or @x as a formula, unless an apostrophe comes first.

A label that would look guarded already gets one more, so that taking one off gives any label back.
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from spcli.kernels.labels import Labels

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels, Column

FORMULA = r"^'*[-+=@\t\r]"
HARMLESS = r"^'*([-+]|[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)$"  # a sign, or a number


def _is_formula(text: str) -> bool:
    return bool(re.match(FORMULA, text)) and not re.fullmatch(HARMLESS, text)


def without_apostrophe(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text) else text


def _are_formulas(texts: "Column") -> "Column":
    from spcli.kernels.labels.arrow import pc

    found = pc.match_substring_regex(texts, FORMULA)
    return (
        pc.and_not(found, pc.match_substring_regex(texts, HARMLESS)) if found.true_count else found
    )


def without_apostrophes(texts: "Column") -> "Column":
    """The same object, if none has one."""
    from spcli.kernels.labels.arrow import pc

    if not (have_one := pc.starts_with(texts, "'")).true_count:
        return texts
    return pc.if_else(
        pc.and_(have_one, _are_formulas(texts)), pc.utf8_slice_codeunits(texts, 1), texts
    )


class Guard:
    """Puts apostrophes before formulas, and counts them."""

    def __init__(self) -> None:
        self.count = 0

    def text(self, text: str) -> str:
        if not _is_formula(text):
            return text
        self.count += 1
        return f"'{text}"

    def column(self, texts: "Column") -> "Column":
        from spcli.kernels.labels.arrow import pc

        if not (are_formulas := _are_formulas(texts)).true_count:
            return texts
        self.count += are_formulas.true_count
        return pc.if_else(are_formulas, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)

    def _axis(self, axis: "AxisLabels") -> "AxisLabels":
        names = None if axis.names is None else self.column(axis.names)
        return replace(axis, names=names, title=self.text(axis.title))

    def labels(self, labels: Labels) -> Labels:
        return tuple(axis and self._axis(axis) for axis in labels)

    def report(self) -> str:
        counted = "1 label" if self.count == 1 else f"{self.count:,} labels"
        return (
            f"{counted} that a spreadsheet would run as a formula got a leading apostrophe; "
            "--exact-labels turns this off"
        )
