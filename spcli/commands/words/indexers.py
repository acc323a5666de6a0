"""The indices of `spcli slice`, such as `0:100,::2,5,@rows.txt`."""

import contextlib
import io
import re
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spcli.commands.words.arguments import integer
from spcli.engine.expression import Node
from spcli.engine.labels import Labelling
from spcli.formats.blame import explained
from spcli.formats.reading import open_source, opened_list
from spcli.formats.recognition import binary_format
from spcli.formats.source import Source
from spcli.formats.text.entries import Fields, read_batches
from spcli.formats.text.lines import Lines, words_of
from spcli.formats.text.numbers import quoted, whole_field
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op
from spcli.kernels.ops.index import true_indices
from spcli.kernels.ops.slice import Indexer, Slice
from spcli.kernels.tensor import Dense, Tensor

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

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


class _Mask(NamedTuple):
    tensor: Tensor
    labels: "AxisLabels | None"


def _read_list(source: Source) -> Array | _Mask:
    """Indices, or a mask: one item a line; or all on one line; or a vector's file."""
    if binary_format(source.head) or source.head.startswith(b"%%"):
        listed = (stored := open_source(source).stored("")).load()
        is_vector = listed.cells in listed.shape
        if is_vector and listed.dtype.kind == "b":
            return _Mask(listed, stored.labels and stored.labels(listed.shape.index(listed.cells)))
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


def _range(item: str) -> slice:
    bounds = [integer(bound) if bound.strip() else None for bound in item.split(":")]
    if len(bounds) > 3 or bounds[2:] == [0]:
        raise Refusal("a range is START:STOP:STEP, and its step is not 0")
    return slice(*bounds)


def _read_file(path: str, names: Any, by_label: bool) -> Any:
    """As `_read_list`. For an axis that has `names`, it may also give a column of labels."""
    with opened_list(path) as source:
        if names is None or binary_format(source.head) or source.head.startswith(b"%%"):
            return _read_list(source)
        from spcli.formats.labels.lists import items_of

        text = source.stream().read()
        if not by_label:
            with contextlib.suppress(Refusal):
                return _read_list(Source(io.BytesIO(text), source.name, len(text)))
        return items_of(text, names)


def by_position(op: Op, a: Node, labelling: Labelling) -> Op:
    """A slice as it is typed -> one that has only indices."""
    assert isinstance(op, Slice)
    if op.by_label and op.by_position:
        raise Refusal("--by-label and --by-position exclude each other")
    words = str(op.indexers).removesuffix(",").split(",") if op.indexers else []
    if len(words) > a.spec.ndim:
        raise Refusal(f"{len(words)} axes are indexed, but the tensor has {a.spec.ndim}")

    def indexer(word: str, axis: int) -> Indexer:
        if not word.startswith("@"):
            with explained(f"the index '{word}'"):
                return _range(word) if ":" in word else integer(word)
        labels, size = labelling.of_axis(a, axis), a.spec.shape[axis]
        names = labels.names if labels else None
        listed = _read_file(word[1:], names, op.by_label)
        if isinstance(listed, _Mask):
            chosen, own = true_indices(listed.tensor), listed.labels and listed.labels.names
            if names is not None and own is not None and labelling.join != "position":
                from spcli.commands.words.label_indexers import matched_mask

                return matched_mask(chosen, own, names, labelling.join)
            if (cells := listed.tensor.cells) != size:
                raise Refusal(f"the mask for axis {axis} has {cells} items, not {size}")
            return chosen
        if names is not None or op.by_label:
            from spcli.commands.words.label_indexers import listed_indices

            if (indices := listed_indices(listed, axis, labels, op)) is not listed:
                return indices
        return op.listed(listed, axis, size)

    indexers = tuple(indexer(word.strip(), axis) for axis, word in enumerate(words))
    sliced = Slice(indexers=indexers, by_position=True)
    for condition in op.where or ():
        from spcli.commands.words.label_indexers import narrowed

        sliced = narrowed(sliced, condition, a, labelling)
    return sliced
