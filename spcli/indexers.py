"""The indices of `spcli slice`, such as `0:100,::2,5,@rows.txt`."""

import io
import re
import sys

from spcli.arguments import integer
from spcli.formats.reading import binary_format, blamed, open_source
from spcli.formats.source import Source
from spcli.formats.text.entries import Fields, read_batches
from spcli.formats.text.lines import Lines
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Dense

NEGATIVE = "indices in a list count from 0, and cannot be negative"


def _read_list(source: Source) -> Array:
    """One index a line; or all on one line, with blanks or commas; or a dense vector's file."""
    if binary_format(source.head):
        listed = open_source(source).stored("").load()
        if not isinstance(listed, Dense) or listed.ndim != 1 or listed.dtype.kind == "b":
            raise Refusal("a list of indices must be a dense vector of integers")
        return checked_cast(listed.values, INT64)
    text = source.stream().read().decode("utf-8-sig", errors="replace")
    if "\n" not in text.strip() and "#" not in text:
        text = re.sub(r"\s*,\s*|\s+", "\n", text.strip())
    fields = Fields((), INT64, check=lambda _, indices: (indices < 0, NEGATIVE))
    ((_, indices),) = read_batches(Lines(io.BytesIO(text.encode())), fields, len(text))
    return indices


def _indexer(item: str) -> int | slice | Array:
    if item.startswith("@"):
        with blamed(item[1:]), sys.stdin.buffer if item == "@-" else open(item[1:], "rb") as file:
            return _read_list(Source.of_file(file, item[1:]))
    with blamed(f"the index '{item}'"):
        if ":" not in item:
            return integer(item)
        bounds = [integer(bound) if bound.strip() else None for bound in item.split(":")]
        if len(bounds) > 3 or bounds[2:] == [0]:
            raise Refusal("a range is START:STOP:STEP, and its step is not 0")
        return slice(*bounds)


def read_indexers(word: str) -> tuple[int | slice | Array, ...]:
    return tuple(_indexer(item.strip()) for item in word.removesuffix(",").split(","))
