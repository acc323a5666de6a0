"""The indices of `spcli slice`, such as `0:100,::2,5,@rows.txt`."""

import re
import sys

import numpy as np

from spcli.arguments import integer
from spcli.formats.reading import binary_format, blamed, open_source
from spcli.formats.source import Source
from spcli.formats.text.entries import Fields, read_batches
from spcli.formats.text.lines import Lines, words_of
from spcli.formats.text.numbers import quoted, whole_field
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Dense

NEGATIVE = "indices in a list count from 0, and cannot be negative"


def _read_list(source: Source) -> Array:
    """One index a line; or all on one line, with blanks or commas; or a dense vector's file."""
    if binary_format(source.head) or source.head.startswith(b"%%"):
        listed = open_source(source).stored("").load()
        is_vector = isinstance(listed, Dense) and listed.cells in listed.shape
        if not is_vector or listed.dtype.kind == "b":
            raise Refusal("a list of indices must be a dense vector of integers")
        return checked_cast(listed.values.ravel(), INT64)
    lines = Lines(source.stream())
    first = next((line for line in lines if words_of(line)), "")
    words = " ".join(words_of(first)).replace(",", " ").split()
    if len(words) > 1:
        if any(map(words_of, lines)) or re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", first):
            raise Refusal(f"{quoted(first)} is unclear: give one index a line, in plain digits")
        return np.array([whole_field(word, "the index") for word in words])
    lines.put_back(first)
    fields = Fields((), INT64, check=lambda _, indices: (indices < 0, NEGATIVE))
    ((_, indices),) = read_batches(lines, fields, source.size)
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
