"""Texts as fields of CSV or TSV. They get quotes only if they would not be read back without."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import Column

# Any of the delimiters, so that a reader can tell which is in use; a comment's mark; or padding.
NEEDS_QUOTES = r'[",;\t\r\n]|^[#% ]| $|^$'


def in_quotes(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def as_field(text: str) -> str:
    return in_quotes(text) if re.search(NEEDS_QUOTES, text) else text


def as_fields(texts: "Column") -> "Column":
    from spcli.kernels.labels.arrow import TEXT, pa, pc

    if not (need_quotes := pc.match_substring_regex(texts, NEEDS_QUOTES)).true_count:
        return texts
    quote, nothing = pa.array(['"', ""], TEXT)
    doubled = pc.replace_substring(texts, '"', '""')
    return pc.if_else(
        need_quotes, pc.binary_join_element_wise(quote, doubled, quote, nothing), texts
    )
