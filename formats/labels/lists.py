"""Files that people write or export, with a label or a group for each index."""

import contextlib
import re

import numpy as np

from spcli.formats.labels.sheets import Sheet, as_annotation, read_sheet, typed, with_nulls
from spcli.formats.reading import open_source, opened_list
from spcli.formats.recognition import binary_format
from spcli.formats.source import Source
from spcli.formats.tables.dialect import BLANKS, is_number
from spcli.formats.tables.quoting import as_field, as_fields
from spcli.formats.tables.text_file import decoded
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.labels.arrow import TEXT, pa, pc
from spcli.kernels.labels.axis import (
    ABSENT,
    AxisLabels,
    Column,
    are_whole_numbers,
    examples,
    numbers_as_text,
    positions_in,
    repeats,
)
from spcli.kernels.layout import to_dense

DELIMITERS = "\t;,"
IN_QUOTES = r'^"([^"]|"")*"$'
TWO_FIELDS = r'^[^"]*\t|^"([^"]|"")*"[ \t,;]+[^ \t,;]'
# Comments, and the rows that a spreadsheet writes for empty cells.
NO_ITEM = r"^(#([ \t#].*)?|[,;\t]*)$"
USUAL_TITLES = (
    "barcode barcodes cell cells feature features gene genes gene_id gene_ids id ids index label "
    "labels name names x"
).split()
NO_LABELS_TITLE = "index"  # above 0, 1, ...
ROW_NAMES_ADVICE = "save it with row.names=FALSE in R, or index=False in pandas"


def _text(content: bytes) -> str:
    text = decoded(content, advice="save it as that").removeprefix("\ufeff")
    if "\0" in text:
        raise Refusal("it is binary, or text in UTF-16 instead of UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _lines(text: str, known: Column | None = None) -> Column:
    """Those with an item, without the blanks around them. What is `known` is always an item."""
    lines = pc.split_pattern(pa.array([text], TEXT), "\n").values
    lines = pc.ascii_trim_whitespace(lines)
    is_item = pc.invert(pc.match_substring_regex(lines, NO_ITEM))
    return lines.filter(is_item if known is None else pc.or_(is_item, pc.is_in(lines, known)))


def _unquoted(lines: Column) -> Column:
    if not pc.starts_with(lines, '"').true_count:
        return lines
    inner = pc.replace_substring(pc.utf8_slice_codeunits(lines, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(lines, IN_QUOTES), inner, lines)


def items_of(text: bytes, known: Column | None = None) -> Column:
    """One on each line. A comment starts with # and a blank, so #tag is an item."""
    items = _unquoted(_lines(_text(text), known))
    return items.filter(pc.not_equal(items, ""))


def _one_column(text: str, size: int) -> Column:
    """The lines of a list that should have `size` items, and perhaps a header."""
    lines = _lines(text)
    if len(lines) > size:
        plain = lines.filter(pc.invert(pc.starts_with(lines, "#")))
        lines = plain if len(plain) in (size, size + 1) else lines
    if len(several := lines.filter(pc.match_substring_regex(lines, TWO_FIELDS))):
        raise Refusal(
            f"{examples(several[:1])} is several fields, but the file is no table with a header; "
            f"if the first is a row's name, {ROW_NAMES_ADVICE}"
        )
    return lines


def _check_no_gap(text: str, first: str) -> None:
    """Of a list with the right count, whose first line could be a header."""
    if len(re.findall(r"\n[ \t,;]*(?=\n)", text.strip())) == 1:
        raise Refusal(
            f"it has one empty line, which is a missing cell if '{first}' is a header; fill it "
            "in or remove it"
        )


def _wrong_count(count: int, what: str, size: int) -> Refusal:
    advice = "; if the first is a header, put a # before it" if count == size + 1 else ""
    return Refusal(f"it has {count:,} {what}, but the axis has {size:,} indices{advice}")


def is_plainly_a_title(title: str, labels: Column) -> bool:
    """If not, a list with a header cannot be told from one that is one too long."""
    is_above_numbers = not title.lstrip("+-").isdigit() and are_whole_numbers(labels)
    return title.lower() in USUAL_TITLES or is_above_numbers


def _listed_labels(text: str, size: int) -> AxisLabels:
    lines = _one_column(text, size)
    if len(names := _unquoted(lines)) == size:
        if size and is_plainly_a_title(names[0].as_py(), names[1:]):
            _check_no_gap(text, names[0].as_py())
        return AxisLabels(size, names)
    if len(names) == size + 1:
        title = names[0].as_py()
        # Quotes that it does not need, where the labels have none but those that they need.
        stands_out = lines[0].as_py() != as_field(title) and lines[1:].equals(as_fields(names[1:]))
        if is_plainly_a_title(title, names[1:]) or stands_out:
            return AxisLabels(size, names[1:], title=title)
    raise _wrong_count(len(names), "labels", size)


def _counts_rows(ids: Column, first: int) -> bool:
    return bool(ids.equals(numbers_as_text(np.arange(first, first + len(ids)))))


def _check_unrelated(ids: Column, names: Column) -> None:
    """Barcodes differ in their endings between programs, and after `concat --keys`."""
    ours, theirs = (pc.replace_substring_regex(x, "-.*", "") for x in (ids, names))
    if len(ids) == len(names) and ours.equals(theirs):
        return
    if pc.is_in(ours, theirs).true_count:
        raise Refusal(
            f"its labels ({examples(ids)}) are like the axis's ({examples(names)}), but end "
            "otherwise and are in another order; make them equal, or add --join position"
        )


def _in_order_of(names: Column, sheet: Sheet) -> Sheet:
    """A table that is about these labels may have them in any order, and others too.

    One that has none of them, or only where they stand already, gives the axis new labels.
    """
    header, ids = pa.array([0]), sheet[0][1:]
    is_known = pc.is_in(ids, names)
    renames = len(ids) == len(names) and pc.equal(ids, names).equals(is_known)
    if not is_known.true_count:
        _check_unrelated(ids, names)
    if renames or not is_known.true_count:
        return sheet
    rows = _matched(ids, pa.array(np.arange(1, len(ids) + 1)), names, "row")
    return [column.take(pa.concat_arrays([header, rows])) for column in sheet]


def _tabled_labels(sheet: Sheet, size: int) -> AxisLabels:
    if (rows := len(sheet[0])) == size:
        raise Refusal(
            f"its {size:,} lines may be labels, or a table with no header; for labels, put each "
            "in quotes, and for a table, add a first line that names the columns"
        )
    if rows != size + 1:
        raise Refusal(f"it has {rows - 1:,} rows below its header, for {size:,} indices")
    (title, *titles), (names, *columns) = [x[0].as_py() for x in sheet], [x[1:] for x in sheet]
    if not title and size and (_counts_rows(names, 0) or _counts_rows(names, 1)):
        raise Refusal(f"its first column, for the labels, only counts the rows; {ROW_NAMES_ADVICE}")
    if "" in titles or len(set(titles)) < len(titles):
        raise Refusal("each column of annotations needs a name of its own in the header")
    annotations = {name: as_annotation(own) for name, own in zip(titles, columns, strict=True)}
    masked = [
        x
        for x, own in annotations.items()
        if own.null_count and own.type in (pa.int64(), pa.bool_())
    ]
    if title == NO_LABELS_TITLE and annotations and _counts_rows(names, 0):
        names, title = None, ""
    return AxisLabels(size, names, annotations, title, masked=frozenset(masked))


def _sheet(text: str, size: int) -> Sheet | None:
    """None for a list, some of whose items may have commas."""
    try:
        return read_sheet(text, DELIMITERS)
    except Refusal:
        if len(_lines(text)) == size and "\t" not in text:
            return None
        raise


def read_labels(path: str, size: int, names: Column | None = None) -> AxisLabels:
    """One label a line; or a table with a header: labels, and then annotations.

    `names` are those that the axis has now.
    """
    with opened_list(path) as source:
        text = _text(source.stream().read())
        sheet = _sheet(text, size)
        if sheet and len(sheet) == 1 and len(sheet[0]) == size:  # each line ends in a delimiter
            return AxisLabels(size, sheet[0])
        if sheet and names is not None and len(sheet[0]) != size:
            sheet = _in_order_of(names, sheet)
        return _tabled_labels(sheet, size) if sheet else _listed_labels(text, size)


def _matched(ids: Column, groups: Column, names: Column, what: str = "group") -> Column:
    """The file may have more ids than the axis."""
    if ids.equals(names):
        return groups
    positions = positions_in(ids, names)
    if len(missing := names.filter(pa.array(positions == ABSENT))):
        raise Refusal(
            f"it has no {what} for {len(missing):,} of the axis's {len(names):,} labels "
            f"({examples(missing)}); its first column has {examples(ids)}"
        )
    if len(repeated := repeats(ids.filter(pc.is_in(ids, names)))):
        raise Refusal(f"it has these labels more than once: {examples(repeated)}")
    return groups.take(pa.array(positions))


def _vector_groups(source: Source, size: int, names: Column | None) -> Column:
    stored = open_source(source).stored("")
    labels, vector = stored.labels and stored.labels(0), stored.load()
    if vector.cells not in vector.shape or vector.dtype.kind == "c":
        raise Refusal(f"it is {show_shape(vector.shape)} {vector.dtype}, and no real vector")
    is_labelled = labels is not None and labels.names is not None and labels.size == vector.cells
    if vector.cells != size and not (is_labelled and names is not None):
        raise Refusal(f"it has {vector.cells:,} groups, but the axis has {size:,} indices")
    values = to_dense(vector).values.ravel()
    groups = pa.array(values, mask=values != values)
    if labels and is_labelled and names is not None:
        return _matched(labels.names, groups, names)
    return groups


def _paired_groups(sheet: Sheet, size: int, names: Column | None) -> tuple[Column, str]:
    if len(sheet) != 2:
        raise Refusal(f"it has {len(sheet)} columns, where a label and a group are expected")
    ids, groups = sheet
    if names is None:  # so the first column can only be the rows' numbers, from 0 or from 1
        starts = (first for first in (0, 1) if _counts_rows(ids[-size:], first))
        if (first := next(starts, None)) is None:
            raise Refusal("the axis has no labels to match its first column; give groups alone")
        names = numbers_as_text(np.arange(first, first + size))
    has_header = not pc.is_in(ids[:1], names)[0].as_py() and groups[1:].index(groups[0]).as_py() < 0
    return _matched(ids, groups, names), groups[0].as_py() if has_header else ""


def _starts_with_labels(text: str, size: int, names: Column | None) -> bool:
    """Whether most lines start with a label, or a row's number, and then go on."""
    starts = pc.extract_regex(_lines(text), r'^"?(?P<id>[^", ;\t]+)"?[, ;\t]+[^, ;\t]').drop_null()
    if not len(starts):
        return False
    known = numbers_as_text(np.arange(size + 1)) if names is None else names
    return bool(2 * pc.is_in(known, starts.field("id")).true_count > size)


def _text_groups(text: str, size: int, names: Column | None) -> tuple[Column, str]:
    is_paired = _starts_with_labels(text, size, names)  # if not, blanks are part of the groups
    sheet = read_sheet(text, DELIMITERS + BLANKS) if is_paired else _sheet(text, size)
    if sheet and (len(sheet) > 1 or is_paired):
        return _paired_groups(sheet, size, names)
    if is_paired:
        raise Refusal("it has labels and groups, but its first line is not two fields")
    groups = sheet[0] if sheet else _unquoted(_one_column(text, size))
    # A first line that is a number, or is there again, is a group.
    first = groups[0].as_py() if len(groups) else "0"
    may_be_header = not is_number(first) and groups[1:].index(first).as_py() < 0
    if len(groups) == size:
        if may_be_header:
            _check_no_gap(text, first)
        return groups, ""
    if len(groups) == size + 1 and may_be_header:
        return groups[1:], groups[0].as_py()
    raise _wrong_count(len(groups), "groups", size)


def read_groups(path: str, size: int, axis: AxisLabels | None) -> tuple[Column, str]:
    """Each index's group, or null; and what a header calls the groups."""
    names = axis.names if axis else None
    with opened_list(path) as source:
        if binary_format(source.head) or source.head.startswith((b"%%", b"# spcli shape=")):
            groups, title = _vector_groups(source, size, names), ""
        else:
            texts, title = _text_groups(_text(source.stream().read()), size, names)
            groups = typed(texts := with_nulls(texts))
            groups = groups if pa.types.is_floating(groups.type) else texts
    if pa.types.is_floating(groups.type):  # whole numbers, as numpy.savetxt and MATLAB keep them
        with contextlib.suppress(pa.ArrowInvalid):
            groups = groups.cast(pa.int64())
    return groups, title
