"""Tables of labels and annotations, and the types of their columns."""

import contextlib
import io

from spcli.formats.source import Source
from spcli.formats.tables.dialect import Dialect, records
from spcli.formats.tables.table import Advised, Rows
from spcli.formats.tables.text_file import TextFile
from spcli.kernels.errors import Refusal
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import Column, categorical, positions_in, sorting_order

type Sheet = list[Column]  # of text, with any header as the first row

INTEGER = r"^(0|-?[1-9][0-9]*)$"
DECIMAL = r"(?i)^-?((0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]{1,3})?|inf|nan)$"
LONG_INTEGER = r"^-?[0-9]{16,}$"  # which a float may not hold


def read_sheet(text: str, delimiters: str) -> Sheet | None:
    """Split at the first of the delimiters that its first row has. None if it has none."""
    content, dialect = text.encode(), Dialect()
    if not any(delimiter in text for delimiter in delimiters):
        return None
    from spcli.formats.tables.delimited import Body, TextTable
    from spcli.formats.tables.layout import table_records

    try:
        file = TextFile(Source(io.BytesIO(content), "", len(content)))
        for delimiter in delimiters:
            sample = records(file.sample, file.first_line, delimiter, dialect)
            if len((first := table_records(sample, delimiter, dialect)[0]).fields) > 1:
                break
        else:
            return None
        body = Body(first.line, delimiter, first.filled, first.filled, first.line)

        def columns(rows: Rows) -> Sheet:
            return [rows.cells(n).as_text().column() for n in range(first.filled)]

        parts = TextTable(file, dialect, body, None).map(columns, range(first.filled))
        return [pa.concat_arrays(own) for own in zip(*parts, strict=True)]
    except Advised as refusal:
        raise Refusal(refusal.cause) from None


def with_nulls(texts: Column) -> Column:
    """An empty cell is missing. Among numbers or truths, so are R's NA and NumPy's nan."""

    def without(*words: str) -> Column:
        return pc.if_else(pc.is_in(texts, pa.array(words, TEXT)), pa.scalar(None, TEXT), texts)

    filled, known = without(""), without("", "NA", "nan", "NaN")
    return known if known.null_count > filled.null_count and typed(known).type != TEXT else filled


def _all_match(texts: Column, pattern: str) -> bool:
    return all(pc.all(pc.match_substring_regex(x, pattern)).as_py() for x in (texts[:1], texts))


def typed(texts: Column) -> Column:
    """As bool, int64 or float64 where that loses nothing: 007, or 1.1 beside 1.10, stay text."""
    if not len(present := texts.drop_null()):
        return texts
    if _all_match(present, "(?i)^(true|false)$"):
        return pc.equal(pc.ascii_lower(texts), "true")
    with contextlib.suppress(pa.ArrowInvalid):
        if _all_match(present, INTEGER):
            return texts.cast(pa.int64())
        if _all_match(present, DECIMAL):
            floats = texts.cast(pa.float64())
            is_lossy = (
                pc.match_substring_regex(present, LONG_INTEGER).true_count
                or pc.is_inf(floats).true_count
                > pc.match_substring(present, "inf", ignore_case=True).true_count
                or pc.count_distinct(floats) != pc.count_distinct(texts)
            )
            return texts if is_lossy else floats
    return texts


def as_annotation(texts: Column) -> Column:
    """An empty cell is missing. Text that repeats becomes categories, as anndata makes it."""
    column = typed(with_nulls(texts))
    if column.type != TEXT:
        return column
    distinct = pc.unique(column).drop_null()
    if not 0 < len(distinct) < len(column) - column.null_count:
        return column
    categories = distinct.take(sorting_order(distinct))
    return categorical(positions_in(categories, column), categories)
