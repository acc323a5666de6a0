"""Delimited text -> where each field lies. The text ends in a newline, and 8 bytes follow that."""

from spcli.formats.text.line_kernels import HASH, PERCENT, next_line
from spcli.formats.text.parse_kernels import (
    EACH_BYTE,
    MINUS,
    NEWLINE,
    PLUS,
    POINT,
    SPACE,
    TAB,
    is_blank,
    is_digit,
)
from spcli.kernels.cpu.intrinsics import U64, load_word, trailing_zeros
from spcli.kernels.kernel import Array, Scalar, kernel

NO_BYTE = -1
# What a line that starts with # or % is.
ROW, COMMENT, COMMENT_UNLESS_LIKE_A_ROW = range(3)
# Why `split_records` stopped.
DONE, OPEN_QUOTE, STRAY_QUOTE, WRONG_WIDTH, COMMENT_OR_ROW = range(5)


@kernel
def matching_bytes(word: Scalar, byte: int) -> Scalar:
    """The lowest bit that is set lies in the first byte of the word that equals `byte`."""
    differences = word ^ EACH_BYTE * U64(byte)
    return (differences - EACH_BYTE) & ~differences & EACH_BYTE * U64(0x80)


@kernel
def field_end(text: Array, at: int, delimiter: int) -> int:
    other = TAB if delimiter == SPACE else delimiter
    while True:
        word = load_word(text, at)
        found = matching_bytes(word, delimiter) | matching_bytes(word, other)
        found |= matching_bytes(word, NEWLINE)
        if found:
            return int(at + (trailing_zeros(found) >> 3))
        at += 8


@kernel
def is_padding(byte: Scalar, delimiter: int) -> Scalar:
    return byte <= SPACE and is_blank(byte) and (byte != delimiter or delimiter == SPACE)


@kernel
def skip_padding(text: Array, at: int, delimiter: int) -> int:
    while is_padding(text[at], delimiter):
        at += 1
    return at


@kernel
def is_like_a_row(text: Array, at: int, delimiter: int, least: int) -> bool:
    """Of a line that starts as a comment does."""
    is_prose = text[at + 1] <= SPACE and (delimiter == SPACE or least == 1)
    fields, last = 1, at
    at = field_end(text, at, delimiter)
    while text[at] != NEWLINE:
        start = skip_padding(text, at + 1, delimiter)
        at = field_end(text, start, delimiter)
        if delimiter != SPACE or at > start:
            fields, last = fields + 1, start
    if is_prose:  # unless the mark is a label, as in a count of words
        last += (text[last] == MINUS) | (text[last] == PLUS)
        return bool(fields == least and is_digit(text[last + (text[last] == POINT)]))
    return fields >= least


@kernel
def unquote(text: Array, at: int, size: int, delimiter: int) -> tuple[int, int, int, int]:
    """Move a quoted field's content to where its opening quote is.

    Gives the place after the closing quote, the content's end, its line breaks and a fault.
    """
    quote, end, breaks, delimiters = text[at], at, 0, 0
    at += 1
    while at < size and (text[at] != quote or text[at + 1] == quote):
        breaks += text[at] == NEWLINE
        delimiters += text[at] == delimiter
        text[end] = text[at]
        at, end = at + 1 + (text[at] == quote), end + 1
    if at >= size:
        return at, end, breaks, OPEN_QUOTE
    closer = text[skip_padding(text, at + 1, delimiter)]
    is_closed = (closer == NEWLINE) | (closer == delimiter)
    is_closed |= delimiter == SPACE and is_blank(text[at + 1])
    # Files with tabs or blanks are often written with no quoting, so two lone quotes may pair up.
    has_rows_inside = delimiter <= SPACE and breaks > 0 and delimiters > 0
    return at + 1, end, breaks, DONE if is_closed and not has_rows_inside else STRAY_QUOTE


@kernel
def split_records(
    _: int, size: int, text: Array, delimiter: int, quote: int, marked: int,
    kept: int, least: int, most: int,
    starts: Array, ends: Array, lines: Array, outcome: Array,
) -> None:  # fmt: skip
    """Note the first `kept` fields of each row, and write a newline after each of them.

    A row has `least` fields, and none but empty ones after `most`. SPACE stands for any blanks.
    `outcome` gets why it stopped, the rows, and the next record's start, line and fields.
    """
    record = row = line = fields = 0
    fault = DONE
    while record < size:
        at = skip_padding(text, record, delimiter)
        if marked != ROW and (text[at] == HASH) | (text[at] == PERCENT):
            if marked != COMMENT and is_like_a_row(text, at, delimiter, least):
                fault = COMMENT_OR_ROW
                break
            record, line = next_line(text, at), line + 1
            continue
        fields = filled = breaks = 0
        is_last = False
        while not is_last:
            start = at
            if text[at] == quote:
                at, end, inside, fault = unquote(text, at, size, delimiter)
                if fault != DONE:
                    break
                at, breaks = skip_padding(text, at, delimiter), breaks + inside
            else:
                at = end = field_end(text, at, delimiter)
                while end > start and is_padding(text[end - 1], delimiter):
                    end -= 1
                if delimiter == SPACE:
                    at = skip_padding(text, at, delimiter)
            is_last = text[at] == NEWLINE
            text[end] = NEWLINE
            if fields < kept:
                starts[row * kept + fields], ends[row * kept + fields] = start, end
            fields += 1
            if end > start:
                filled = fields
            if delimiter != SPACE and not is_last:
                at = skip_padding(text, at + 1, delimiter)
        if fault == DONE and filled and (fields < least or filled > most):
            fault = WRONG_WIDTH
        if fault != DONE:
            break
        lines[row] = line
        record, row, line = at + 1, row + (filled > 0), line + 1 + breaks
    outcome[0], outcome[1], outcome[2], outcome[3], outcome[4] = fault, row, record, line, fields
