"""Finding the table in a text: its delimiter, its header and its first row."""

import re
from collections.abc import Iterator, Sequence

from spcli.formats.reading import listing
from spcli.formats.tables import headers
from spcli.formats.tables.delimited import Body, TextTable
from spcli.formats.tables.dialect import (
    BLANKS,
    DELIMITERS,
    Dialect,
    Record,
    choose_delimiter,
    is_number,
    records,
    usual_width,
)
from spcli.formats.tables.formulas import without_apostrophe
from spcli.formats.tables.table import Grid, is_column_number
from spcli.formats.tables.text_file import MARKS, TextFile
from spcli.formats.text.numbers import quoted
from spcli.kernels.errors import Refusal

QUOTED_FIELD = r'(?<![^,;\t \n])"(?:[^"]|"")*+"(?=[,;\t \r\n])'


def samples_of(file: TextFile, dialect: Dialect) -> dict[str, list[Record]]:
    """The first records, as each of the possible delimiters splits them."""
    text = "".join(file.sample)
    bare = re.sub(QUOTED_FIELD, "", text) if dialect.quotes and '"' in text else text
    if not dialect.delimiter and re.match(r"(\w+(::[\w.]+)+\r?\n){2}", text):
        raise Refusal("if :: separates its fields, add --delimiter ::; if not, --delimiter ,")
    used = dialect.delimiter or [x for x in DELIMITERS if x in bare or x in ("\t", BLANKS)]
    return {x: records(file.sample, file.first_line, x, dialect) for x in used}


def _names(header: Record, dialect: Dialect) -> list[str]:
    return header.fields if dialect.exact_labels else list(map(without_apostrophe, header.fields))


def _table(
    file: TextFile, dialect: Dialect, delimiter: str, first: Record, names: Sequence[str] | None
) -> TextTable:
    """`first` is the header if there are names, and otherwise the first row."""
    line = first.next_line if names else first.line
    body = Body(line, delimiter, first.filled, len(first.fields), first.line)
    return TextTable(file, dialect, body, names)


def _is_plain_comment(record: Record, width: int, delimiter: str) -> bool:
    """Above the table. Any other line that starts with a mark may be its header or first row."""
    start, *others = record.fields
    is_prose = start[1:2] == " " and not any(map(is_number, others))
    is_lone_mark = start in MARKS and (delimiter == BLANKS or width == 1)
    return len(record.fields) != width or is_lone_mark or is_prose


def table_records(sample: Sequence[Record], delimiter: str, dialect: Dialect) -> list[Record]:
    """Without comments."""
    width, _ = usual_width(sample)
    rows = [record for record in sample if not record.is_marked]
    if dialect.comments is None:
        above = [x for x in sample if not rows or x.line < rows[0].line]
        # Sorted words start with # and %. After prose, such a line is a comment, as in KONECT's.
        first = above[0].fields if above else [""]
        are_rows = first[0] in MARKS and len(first) == width > 1 and is_number(first[-1])
        rows[:0] = [x for x in above if are_rows or not _is_plain_comment(x, width, delimiter)]
    if not rows:
        raise Refusal("it has no rows")
    return rows


def _possible_headers(
    sample: Sequence[Record], delimiter: str, wanted: set[str]
) -> Iterator[Record]:
    """A comment may be the header, as in `# FromNodeId ToNodeId`, unless a real one follows."""
    first_row = next((record for record in sample if not record.is_marked), None)
    for record in sample:
        if not record.is_marked:
            yield record
        elif not (first_row and wanted.issubset(first_row.fields)):
            start, *others = record.fields
            name = start if start in wanted else start.lstrip("#% ")
            fields = [name, *others] if name or delimiter != BLANKS else others
            is_introduced = fields and fields[0].endswith(":") and fields[0] not in wanted
            yield record._replace(fields=fields[1:] if is_introduced else fields)


def _named_table(file: TextFile, dialect: Dialect, wanted: set[str]) -> TextTable:
    samples = samples_of(file, dialect)
    found = []
    for delimiter, sample in samples.items():
        candidates = _possible_headers(sample, delimiter, wanted)
        if header := next((x for x in candidates if wanted.issubset(_names(x, dialect))), None):
            found.append((delimiter, header))
    if found:
        # With blanks, a title may happen to have the names too.
        delimiter, header = min(found, key=lambda x: (x[0] == BLANKS, x[1].line, -x[1].filled))
        return _table(file, dialect, delimiter, header, _names(header, dialect))
    delimiter = max(samples, key=lambda x: (usual_width(samples[x])[1], x != BLANKS))
    rows, (width, _) = (
        table_records(samples[delimiter], delimiter, dialect),
        usual_width(samples[delimiter]),
    )
    nearest = max(rows, key=lambda x: (len(wanted.intersection(x.fields)), len(x.fields) == width))
    missing = " or ".join(map(quoted, sorted(wanted.difference(nearest.fields))))
    advice = "; for another delimiter, add --delimiter" if len(nearest.fields) == 1 else ""
    shown = listing([field[:40] for field in nearest.fields])
    raise Refusal(f"no header has the column {missing}; line {nearest.line} has {shown}{advice}")


def _first_rows(file: TextFile, dialect: Dialect, least_width: int) -> tuple[str, list[Record]]:
    """The delimiter and the first records, of a table that no names of columns help to find."""
    samples = samples_of(file, dialect)
    has_quoted_decimals = re.search(r'(^|,)"[-+0-9]+,[0-9]+"(,|\r?$)', "".join(file.sample), re.M)
    if dialect.decimal == "," and not (dialect.delimiter or has_quoted_decimals):
        samples.pop(",", None)
    delimiter = choose_delimiter(samples, least_width)
    return delimiter, table_records(samples[delimiter], delimiter, dialect)


def long_table(
    file: TextFile, dialect: Dialect, axes: Sequence[str], value: str | None
) -> TextTable:
    """A table with a row for each entry, in which these columns are wanted."""
    words = [*axes] if value is None else [*axes, value]
    if wanted := {word for word in words if not is_column_number(word)}:
        if dialect.header is False:
            raise Refusal(f"with --no-header, columns go by number, not as {quoted(min(wanted))}")
        return _named_table(file, dialect, wanted)
    width = max(map(int, words)) + 1
    delimiter, rows = _first_rows(file, dialect, width)
    if width == 1 and delimiter == BLANKS and usual_width(rows)[0] > 1 and not dialect.delimiter:
        raise Refusal(
            "its blanks may separate columns, or be part of the labels: "
            "add --delimiter blanks or --delimiter ','"
        )
    headers.check_no_title(rows)
    has_header = dialect.header
    if has_header is None:
        has_header = headers.starts_with_header(
            rows, None if value is None else int(value), delimiter
        )
    names = _names(rows[0], dialect) if has_header else None
    return _table(file, dialect, delimiter, rows[0], names)


def wide_table(file: TextFile, dialect: Dialect, row_labels: bool | None) -> tuple[TextTable, Grid]:
    delimiter, rows = _first_rows(file, dialect, 1)
    first, *below = rows
    is_one_short = bool(below) and all(row.filled == len(first.fields) + 1 for row in below)
    if is_one_short and (dialect.header or row_labels or headers.lacks_corner(first, below)):
        first = first._replace(fields=["", *first.fields])
    elif is_one_short and not any(map(is_number, first.fields)):
        raise Refusal(
            f"line {first.line} is one field short: if it is a header above rows with labels, as "
            f"from R, add --row-labels; if it is a title, --skip {first.line}"
        )
    else:
        headers.check_no_title(rows)
    first = first._replace(fields=first.fields[: first.filled])
    has_header = dialect.header
    if has_header is None:
        has_header = headers.grid_starts_with_header([first, *below], delimiter)
    names = _names(first, dialect) if has_header else None
    if row_labels is None:
        column = [row.fields[0] for row in (below if names else rows)]
        row_labels = headers.starts_with_labels(column, names[0] if names else None)
    if row_labels and first.filled == 1:
        raise Refusal(f"line {first.line}: it has labels but no values; is --delimiter needed?")
    grid = Grid(0 if row_labels else None, range(int(row_labels), first.filled))
    return _table(file, dialect, delimiter, first, names), grid
