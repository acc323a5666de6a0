"""Finding the tensors in an HDF5 file, and putting one into it."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, BinaryIO

import h5py

from spcli.formats.hdf5 import anndata, binsparse, matlab, tenx
from spcli.formats.hdf5.heaps import open_checked
from spcli.formats.hdf5.nodes import Dataset, find, has, text_attribute, walk
from spcli.formats.source import Source
from spcli.formats.stored import Contents, DenseArray, Stored
from spcli.kernels.errors import Refusal
from spcli.kernels.stream import Stream

CONVENTIONS = (binsparse, anndata, matlab, tenx)
COMPONENT = re.compile(
    r"values|fill_value|(indices|pointers_to)_\d+|data|indices|indptr|shape|ir|jc"
)
DEFAULTS = ("", "X", "Problem/A")  # Binsparse's, AnnData's and the SuiteSparse collection's
ALIGNMENT = {"alignment_threshold": 1 << 12, "alignment_interval": 64}  # so datasets can be mapped


def _convention(node: Any) -> ModuleType | None:
    return next((module for module in CONVENTIONS if module.recognise(node)), None)


def _is_tensor(node: Any) -> bool:
    if _convention(node):
        return True
    if not isinstance(node, h5py.Dataset) or "MATLAB_class" in node.attrs:
        return False
    return node.dtype.kind in "biufc" or node.dtype.names == ("real", "imag")


def _may_hold_tensors(group: Any) -> bool:
    """Tables and MATLAB's bookkeeping hold numbers too, but are listed as no tensors."""
    is_table = text_attribute(group, "encoding-type") == "dataframe"
    return not (is_table or str(group.name).startswith("/#") or _convention(group))


def contents(source: Source) -> Contents:
    buffer, file = source.buffer, open_checked(source.buffer)
    nodes = dict(walk(file, _may_hold_tensors))
    names = [path for path, node in nodes.items() if node is not None and _is_tensor(node)]
    if _convention(file):
        names = ["", *(name for name in names if not COMPONENT.fullmatch(name))]
    # A link that leads out of the file is listed, so that no other member is read in its place.
    names += [path for path, node in nodes.items() if node is None and "" not in names]
    default = next((name for name in DEFAULTS if name in names), None)

    def open_member(name: str) -> Stored | None:
        if (node := find(file, name)) is None:
            return None
        if convention := _convention(node):
            stored: Stored = convention.read(node, buffer)
            return stored
        return DenseArray(Dataset(node, buffer)) if _is_tensor(node) else None

    def extras() -> Iterator[str]:
        for path, node in walk(file, lambda _: True):
            owner, _, name = path.rpartition("/")
            in_tensor = path in names or (owner in names and COMPONENT.fullmatch(name))
            if not (in_tensor or isinstance(node, h5py.Group)) and not (
                node is not None and anndata.is_placeholder(path, node)
            ):
                yield path

    return Contents(names, open_member, default, extras)


def check_member(file: Any, member: str, force: bool) -> None:
    """Refuse a member whose writing would damage something else."""
    *folders, _ = steps = member.split("/")
    for depth in range(len(steps)):
        if (parent := find(file, "/".join(folders[:depth]))) is None:
            return
        if not isinstance(parent, h5py.Group) or (
            _convention(parent) and (depth or COMPONENT.fullmatch(steps[depth]))
        ):
            raise Refusal(f"the member '{member}' would lie inside the tensor {parent.name}")
    if not force and (node := find(file, member)) is not None:
        held = list(node) if isinstance(node, h5py.Group) else []
        if not _is_tensor(node) or not all(map(COMPONENT.fullmatch, held)):
            raise Refusal(f"the member '{member}' holds more than a tensor; --force replaces it")


def check_existing(path: str, member: str, force: bool) -> bool:
    """Whether the file that is to get a member is an AnnData file."""
    with open(path, "rb") as raw, open_checked(Source.of_file(raw, path).buffer) as file:
        check_member(file, member, force)
        return anndata.is_annotated(file)


def write(stream: Stream, raw: BinaryIO, as_anndata: bool, member: str, compress: bool) -> None:
    """Into a seekable file that is empty, or a copy of the one whose member is replaced."""
    with h5py.File(raw, "r+" if raw.seek(0, 2) else "w", **ALIGNMENT) as file:
        folder, _, name = member.rpartition("/")
        if name and has(parent := find(file, folder), name):
            del parent[name]
        if as_anndata:
            anndata.write(file, member or "X", stream, compress)
        else:
            binsparse.write(file.create_group(member) if member else file, stream, compress)
