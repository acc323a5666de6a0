"""Whether a table's first row and first column are names. Where it is in doubt, that is refused."""

import re
from collections.abc import Sequence

from spcli.formats.tables.dialect import Record, is_number, usual_width
from spcli.formats.text.numbers import quoted
from spcli.kernels.errors import Refusal

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-", "?", ".")  # no number, and no name either
FEW = 5
YEAR = r"(18|19|20|21)[0-9][0-9]"


def _is_text(word: str) -> bool:
    return word.lower() not in MISSING and not is_number(word)


def _column(rows: Sequence[Record], number: int) -> list[str]:
    return [row.fields[number] for row in rows if number < len(row.fields)]


def _are_mostly_numbers(words: Sequence[str]) -> bool:
    return sum(map(is_number, words)) > sum(map(_is_text, words))


def _are_years(words: Sequence[str]) -> bool:
    numbers = list(filter(is_number, words))
    return bool(numbers) and all(re.fullmatch(YEAR, word) for word in numbers)


def _may_be_numbers_as_names(first: Record, below: Sequence[Record], delimiter: str) -> bool:
    """Years above counts, or the 0, 1, 2 by which pandas names columns."""
    if _are_years(first.fields) and below and not any(_are_years(row.fields) for row in below):
        return True
    is_counting = all(word == str(number) for number, word in enumerate(first.fields))
    return is_counting and len(first.fields) > 2 and delimiter != " " and bool(below)


def may_be_ids(numbers: Sequence[str]) -> bool:
    """Ids differ. Among a few numbers, a 0 after the first shows values, as the most common one."""
    has_zero = any(re.fullmatch("0([.,]0*)?", word) for word in numbers[1:])
    return len(set(numbers)) == len(numbers) and (len(numbers) > FEW or not has_zero)


def _header_doubt(first: Record) -> Refusal:
    shown = quoted(", ".join(first.fields[:8]))
    return Refusal(
        f"line {first.line}: {shown} may be a header or a row; add --header or --no-header"
    )


def check_no_title(sample: Sequence[Record]) -> None:
    width, share = usual_width(sample)
    top = next((x for x in sample if len(x.fields) >= width and sum(map(bool, x.fields)) > 1), None)
    first = sample[0]
    if share >= 0.5 and top and top is not first and _is_text(first.fields[0]):
        raise Refusal(
            f"line {first.line}: {quoted(first.fields[0])} is no row of a table with {width} "
            f"columns; if the table starts on line {top.line}, add --skip {top.line - 1}"
        )


def lacks_corner(first: Record, below: Sequence[Record]) -> bool:
    """Whether it is a header as R writes it, with no field above the rows' names."""
    names = _column(below, 0)
    are_names = not any(map(is_number, names)) or names == [str(n + 1) for n in range(len(names))]
    return are_names and not any(map(is_number, first.fields))


def starts_with_header(sample: Sequence[Record], value: int | None, delimiter: str) -> bool:
    """Of a table with a row for each entry, whose values are in the column `value`."""
    first, *below = sample
    numeric = []  # the first row's fields above numbers
    for number, word in enumerate(first.fields):
        column = _column(below, number)
        are_numbers = (
            _are_mostly_numbers(column) if number == value else all(map(is_number, column))
        )
        if column and are_numbers:
            numeric.append(word)
    if not any(map(is_number, first.fields)):
        if any(map(_is_text, numeric)) or (numeric and not first.fields[0]):
            return True
    elif (numeric or not below) and first.fields[0]:
        has_names = any(map(_is_text, numeric))
        if not (has_names or _may_be_numbers_as_names(first, below, delimiter)):
            return False
    raise _header_doubt(first)


def grid_starts_with_header(sample: Sequence[Record], delimiter: str) -> bool:
    first, *below = sample
    corner, *others = first.fields[: first.filled]
    if not corner:
        return True
    if not any(map(is_number, others or [corner])):
        if any(map(_is_text, others or [corner])):
            return True
    elif not any(map(_is_text, others)):
        may_be_names = bool(below) and not is_number(corner) and may_be_ids(others)
        if not (may_be_names or _may_be_numbers_as_names(first, below, delimiter)):
            return False
    raise _header_doubt(first)


def starts_with_labels(column: Sequence[str], corner: str | None) -> bool:
    """Of the start of a grid's first column, below any header, which gives it the name `corner`."""
    if corner == "" or (column and not _are_mostly_numbers(column)):
        return True
    are_whole = all(re.fullmatch(r"[0-9]+(e\+[0-9]+)?", word) for word in column)
    are_ids = corner and (corner.lower() in ("id", "index") or may_be_ids(column))
    if any(map(_is_text, column)) or (column and are_whole and are_ids):
        raise Refusal(
            f"its first column ({quoted(', '.join(column[:20]))}) may be labels or values; "
            "add --row-labels or --no-row-labels"
        )
    return False
