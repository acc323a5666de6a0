"""The `assemble` line for a table that another command was given. It is only a proposal."""

import contextlib
import io
import re
import shlex
from collections.abc import Sequence

from spcli.formats.source import HEAD, Source
from spcli.formats.tables.dialect import (
    Dialect,
    Record,
    choose_delimiter,
    is_number,
    usual_width,
)
from spcli.formats.tables.headers import lacks_corner
from spcli.formats.tables.layout import samples_of, table_records
from spcli.formats.tables.text_file import TextFile
from spcli.kernels.errors import Refusal

WIDEST_LIST = 5  # columns of a table that is more likely a list of entries than a grid
ANY_TABLE = "--axes A,B --value V"


def _columns_options(names: Sequence[str], are_numeric: Sequence[bool]) -> str:
    if all(are_numeric[1:]) and (not names[0] or len(names) > WIDEST_LIST):
        return "--wide"
    if not names[0]:  # the numbers of the rows, from pandas or R
        names, are_numeric = names[1:], are_numeric[1:]
    values = [n for n, name in enumerate(names) if n and name == "value"]
    values += [n for n in range(2, len(names)) if are_numeric[n]]
    axes = shlex.quote(",".join(names[: values[0] if values else 2]))
    return f"--axes {axes} --value {shlex.quote(names[values[0]])}" if values else f"--axes {axes}"


def _table_options(rows: Sequence[Record], width: int) -> str:
    first, *below = (row for row in rows if len(row.fields) == width)
    columns = [[row.fields[n] for row in below or [first]] for n in range(first.filled)]
    are_numeric = [all(map(is_number, column)) for column in columns]
    names, later = first.fields[: first.filled], {word for column in columns for word in column}
    has_header = not names[0] or not any(is_number(name) or name in later for name in names)
    if has_header and not any("," in name for name in names):
        return _columns_options(names, are_numeric)
    options = _columns_options(list(map(str, range(len(names)))), are_numeric)
    if has_header or not any(are_numeric):
        options += " --header" if has_header else " --no-header"
    return options if first is rows[0] else f"{options} --skip {first.line - 1}"


def _text_options(head: bytes) -> str | None:
    """None if it has one column."""
    whole = head[: head.rfind(b"\n") + 1] if len(head) == HEAD else head
    if not whole:
        return "--wide"
    whole = whole.decode(errors="replace").encode()
    file = TextFile(Source(io.BytesIO(whole), "", len(whole)))
    if any(re.match(r"[-+.,0-9]*[ \t]+(qid|[0-9]+):[-+.0-9e]+\s", x) for x in file.sample[:20]):
        return "--as svmlight --base 1"
    samples = samples_of(file, Dialect())
    delimiter = choose_delimiter(samples, 1)
    rows = table_records(samples[delimiter], delimiter, Dialect())
    width, share = usual_width(rows)
    if len(rows[0].fields) == width - 1 > 1 and lacks_corner(rows[0], rows[1:]):
        return "--wide"
    return _table_options(rows, width) if share >= 0.5 else None


def _line(source: Source, options: str) -> str:
    if source.depth:  # in an archive
        return f"`spcli assemble - {options}`, with the table piped in"
    return f"`spcli assemble {shlex.quote(source.name)} {options}`"


def for_text(source: Source) -> str | None:
    """None for text that is no table of several columns."""
    try:
        options = _text_options(source.head)
    except Refusal:
        options = ANY_TABLE
    return options and _line(source, options)


def for_parquet(source: Source) -> str:
    from spcli.formats.tables.parquet_table import ParquetTable, holds_numbers
    from spcli.kernels.labels.arrow import pa

    with contextlib.suppress(Refusal, OSError, pa.ArrowException):
        schema = (table := ParquetTable(source)).schema
        if table.index_of_pandas() is not None and all(map(holds_numbers, schema.types[:-1])):
            return _line(source, "--wide")
        return _line(source, _columns_options(schema.names, list(map(holds_numbers, schema.types))))
    return _line(source, ANY_TABLE)
