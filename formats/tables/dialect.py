"""How a table's text is written, and which delimiter its first lines show."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spcli.formats.tables.text_file import MARKS
from spcli.formats.text.numbers import field_value, typed_number
from spcli.kernels.errors import Refusal

BLANKS = " "  # as a delimiter, any number of spaces and tabs
DELIMITERS = {"\t": "tab", ";": "';'", ",": "','", BLANKS: "blanks"}  # each as it is typed


class Dialect(NamedTuple):
    """As the options give it. What is None is left to the file."""

    delimiter: str | None = None
    decimal: str = "."
    encoding: str | None = None
    skip: int = 0
    header: bool | None = None
    comments: bool | None = None
    quotes: bool = True
    exact_labels: bool = False


class Record(NamedTuple):
    line: int
    next_line: int
    fields: list[str]
    is_marked: bool  # it starts as a comment does

    @property
    def filled(self) -> int:
        """Its width without the empty fields at its end."""
        return next((n for n in range(len(self.fields), 0, -1) if self.fields[n - 1]), 0)


def is_number(word: str) -> bool:
    """With either mark for decimals, so that the header does not depend on --decimal."""
    word = word.replace(",", ".")
    return (
        typed_number(word) is not None
        or field_value(word) is not None
        or word.lower() in ("true", "false")
    )


def _field_pattern(delimiter: str, quotes: bool) -> re.Pattern[str]:
    """Its groups are a quoted field, or a bare one; and the newline that may end the record."""
    stops = " \t" if delimiter == BLANKS else re.escape(delimiter)
    padding = "[ \r]*" if delimiter == "\t" else "[ \t\r]*"
    in_quotes = '"((?:[^"]|"")*+)"' if quotes else "(?!)()"
    return re.compile(
        rf"{padding}+(?:{in_quotes}|([^{stops}\n]*+))(?:{padding}+(\n)|{padding}[{stops}])"
    )


def records(
    lines: Sequence[str], first_line: int, delimiter: str, dialect: Dialect
) -> list[Record]:
    """Of a sample, as `split_records` finds them; but with comments, and with any width."""
    pattern, text = _field_pattern(delimiter, dialect.quotes), "".join(lines)
    found, at, line = [], 0, first_line
    while at < len(text):
        start, line_end = at, text.index("\n", at) + 1
        is_marked = dialect.comments is not False and text[at:line_end].lstrip(" ")[0] in MARKS
        fields = []
        for field in pattern.finditer(text, at, line_end if is_marked else len(text)):
            in_quotes, bare, newline = field.groups()
            fields.append(
                bare.strip(" \t\r") if in_quotes is None else in_quotes.replace('""', '"')
            )
            if newline:
                at = field.end()
                break
        next_line = line + text.count("\n", start, at)
        if any(fields):
            found.append(Record(line, next_line, fields, is_marked))
        line = next_line
    return found


def usual_width(sample: Sequence[Record]) -> tuple[int, float]:
    """The most common width above 1, and the share of the rows that have it."""
    widths = [len(record.fields) for record in sample if not record.is_marked]
    common = Counter(width for width in reversed(widths) if width > 1).most_common(1)
    return (common[0][0], common[0][1] / len(widths)) if common else (1, 0)


def _rows(sample: Sequence[Record]) -> list[list[str]]:
    return [list(filter(None, record.fields)) for record in sample if not record.is_marked]


def _numeric_columns(rows: Sequence[Sequence[str]]) -> set[tuple[str, ...]]:
    columns = zip(*(rows[1:] or rows), strict=False)
    return {own for own in columns if all(is_number(x) and x[-1] != "," for x in own)}


def choose_delimiter(samples: dict[str, list[Record]], least_width: int) -> str:
    """`samples` has the records for each delimiter. Where two fit as well, it is refused."""
    widths = {delimiter: usual_width(sample) for delimiter, sample in samples.items()}
    shares = {x: share for x, (width, share) in widths.items() if width >= max(2, least_width)}
    fitting = [delimiter for delimiter, share in shares.items() if share >= 0.5]
    if not fitting:
        if least_width > 1:
            return max(widths, key=lambda delimiter: widths[delimiter][1])
        return next(x for x in reversed(samples) if x != BLANKS or len(samples) == 1)
    best, rival = fitting[0], None
    if best == "\t" and "," in fitting and all(row[0][-1] == "," for row in _rows(samples[best])):
        return ","  # with a tab after each
    if best == ";" and "," in fitting:
        best = max(";", ",", key=shares.__getitem__)
        rival = "," if shares[";"] == shares[","] else None
    if best != BLANKS and BLANKS in fitting:
        # Blanks are common inside labels, but not between numbers.
        rows = _rows(samples[BLANKS])
        are_numbers = all(is_number(x) and x[-1] != "," for row in rows[1:] or rows for x in row)
        has_more = best != "\t" and _numeric_columns(rows) - _numeric_columns(_rows(samples[best]))
        rival = BLANKS if (are_numbers or has_more) and rows != _rows(samples[best]) else rival
    if rival:
        options = " or ".join(f"--delimiter {DELIMITERS[x]}" for x in (best, rival))
        decimals = "; for decimal commas, --decimal ," if "," in (best, rival) else ""
        raise Refusal(f"its fields can be split in two ways: add {options}{decimals}")
    return best
