"""Binsparse in HDF5: a group has the header as an attribute, and the arrays as datasets."""

import json
from functools import partial
from typing import Any

import numpy as np

from spcli.formats import arrays
from spcli.formats.binsparse import ARRAY_NAMES, FORMATS, SPARSE, VERSION, Level, described
from spcli.formats.hdf5.datasets import Appender, write_arrays
from spcli.formats.hdf5.nodes import component, text_attribute
from spcli.formats.labels import members as label_members
from spcli.formats.seekable import Seekable
from spcli.formats.stored import Stored
from spcli.kernels.stream import Stream

COMPONENTS = f"{ARRAY_NAMES}|{label_members.NAME_PATTERN}"


def recognise(node: Any) -> bool:
    return "binsparse" in node.attrs


def read(group: Any, content: Seekable) -> Stored:
    array = partial(component, group, content=content)
    stored = described(text_attribute(group, "binsparse"), array)
    stored.labels = label_members.reader(set(group), array)
    return stored


def write(group: Any, stream: Stream, compress: bool) -> None:
    rank, dtype = len(stream.shape), stream.dtype
    order = (1, 0) if stream.layout == "csc" else tuple(range(rank))
    if stream.layout == "dense":
        levels, names = [Level("dense", rank)][:rank], []
    elif stream.layout == "coo":
        levels, names = [Level("sparse", rank)], [f"indices_{axis}" for axis in range(rank)]
    else:
        levels = [Level("dense", rank - 1), SPARSE]
        names = [f"pointers_to_{rank - 1}", f"indices_{rank - 1}"]

    value_type, declared = dtype, dtype.name
    if dtype.kind == "b":
        value_type, declared = np.dtype(np.uint8), "bint8"
    elif dtype.kind == "c":
        value_type, declared = np.finfo(dtype).dtype, f"complex[{np.finfo(dtype).dtype}]"
    index_types = {x: own.dtype.name for x, own in zip(names, arrays.plan(stream)[1:], strict=True)}
    header: dict[str, Any] = {
        "version": VERSION,
        "format": next((x for x, known in FORMATS.items() if known == (levels, order)), "custom"),
        "shape": stream.shape,
        "number_of_stored_values": stream.nnz,
        "data_types": index_types | {"values": declared},
    }
    if header["format"] == "custom":
        nested: dict[str, Any] = {"level_desc": "element"}
        for level in reversed(levels):
            nested = {"level_desc": level.kind, "rank": level.rank, "level": nested}
        header["custom"] = {"level": nested}
    group.attrs["binsparse"] = json.dumps({"binsparse": header}, indent=2)
    write_arrays(group, stream, ["values", *names], value_type, compress)
    for name, packed in label_members.arrays_of(stream.labels):
        Appender(group, name, packed.size, packed.dtype, compress).append(packed)
