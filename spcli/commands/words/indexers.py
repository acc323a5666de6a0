"""The indices of `spcli slice`, such as `0:100,::2,5,@rows.txt`."""

import re
import sys
from collections.abc import Iterable
from itertools import chain

import numpy as np

from spcli.commands.words.arguments import integer
from spcli.formats.blame import blamed
from spcli.formats.reading import open_source
from spcli.formats.recognition import binary_format
from spcli.formats.source import Source
from spcli.formats.text.entries import Fields, read_batches
from spcli.formats.text.lines import Lines, words_of
from spcli.formats.text.numbers import quoted, whole_field
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_dense
from spcli.kernels.tensor import Dense

NEGATIVE = "indices in a list count from 0, and cannot be negative"
TRUTHS = {"true": True, "false": False}


def _read_mask(texts: Iterable[str], lines: Lines) -> Array:
    """The words true and false, as R, pandas and spreadsheets write them."""
    truths = []
    for text in texts:
        for word in " ".join(words_of(text)).replace(",", " ").split():
            if word.lower() not in TRUTHS:
                raise lines.refusal(f"{quoted(word)} is neither true nor false")
            truths.append(TRUTHS[word.lower()])
    return np.array(truths)


def _read_list(source: Source) -> Array:
    """Indices, or a mask: one item a line; or all on one line; or a vector's file."""
    if binary_format(source.head) or source.head.startswith(b"%%"):
        listed = open_source(source).stored("").load()
        is_vector = listed.cells in listed.shape
        if is_vector and listed.dtype.kind == "b":
            return to_dense(listed).values.ravel()
        if not (is_vector and isinstance(listed, Dense)):
            raise Refusal("it is neither a dense vector of indices nor a bool vector")
        return checked_cast(listed.values.ravel(), INT64)
    lines = Lines(source.stream())
    first = next((line for line in lines if words_of(line)), "")
    words = " ".join(words_of(first)).replace(",", " ").split()
    if words and words[0].lower() in TRUTHS:
        return _read_mask(chain([first], lines), lines)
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
