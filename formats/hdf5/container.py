"""Finding the tensors in an HDF5 file, and putting one into it."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, BinaryIO

import h5py

from spcli.formats.hdf5 import anndata, binsparse, matlab, tenx
from spcli.formats.hdf5.heaps import open_checked
from spcli.formats.hdf5.nodes import Dataset, find, has, text_attribute, walk
from spcli.formats.reading import binary_format
from spcli.formats.source import Source
from spcli.formats.stored import Contents, DenseArray, Stored, sole
from spcli.kernels.errors import Refusal
from spcli.kernels.stream import Stream

CONVENTIONS = (binsparse, anndata, matlab, tenx)
DEFAULTS = ("", "X", "Problem/A")  # Binsparse's, AnnData's and the SuiteSparse collection's
ALIGNMENT = {"alignment_threshold": 1 << 12, "alignment_interval": 64}  # so datasets can be mapped


def _convention(node: Any) -> ModuleType | None:
    return next((module for module in CONVENTIONS if module.recognise(node)), None)


def _is_component(group: Any, name: str) -> bool:
    return bool((convention := _convention(group)) and re.fullmatch(convention.COMPONENTS, name))


def _default(file: Any, names: list[str]) -> str | None:
    if anndata.is_annotated(file):
        return "X"
    if has(file, "matrix") and "matrix" in names and has(find(file, "matrix"), "barcodes"):
        return "matrix"
    # MATLAB's cell arrays may be where the matrices are.
    lone = None if has(file, "#refs#") else sole(names)
    return next((name for name in DEFAULTS if name in names), lone)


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
    buffer, file = source.buffer, open_checked(source)
    nodes = dict(walk(file, _may_hold_tensors))
    names = [path for path, node in nodes.items() if node is not None and _is_tensor(node)]
    if _convention(file):
        names = ["", *(name for name in names if not _is_component(file, name))]
    # A link that leads out of the file is listed, so that no other member is read in its place.
    names += [path for path, node in nodes.items() if node is None and "" not in names]

    def open_member(name: str) -> Stored | None:
        if (node := find(file, name)) is None:
            return anndata.old_field(file, name, buffer)
        if convention := _convention(node):
            stored: Stored = convention.read(node, buffer)
            return stored
        return DenseArray(Dataset(node, buffer)) if _is_tensor(node) else None

    def is_extra(path: str, node: Any) -> bool:
        owner, _, name = path.rpartition("/")
        if path in names or (owner in names and _is_component(find(file, owner), name)):
            return False
        if isinstance(node, h5py.Group):  # its datasets speak for themselves
            return bool(set(node.attrs) - anndata.MARKS)
        return node is None or not anndata.is_placeholder(path, node)

    def extras() -> Iterator[str]:
        return (path for path, node in walk(file, lambda _: True) if is_extra(path, node))

    return Contents(names, open_member, _default(file, names), extras)


def check_member(file: Any, member: str, force: bool) -> None:
    """Refuse a member whose writing would damage something else."""
    *folders, _ = steps = member.split("/")
    for depth in range(len(steps)):
        if (parent := find(file, "/".join(folders[:depth]))) is None:
            return
        if not isinstance(parent, h5py.Group) or (
            _convention(parent) and (depth or _is_component(parent, steps[depth]))
        ):
            raise Refusal(f"the member '{member}' would lie inside the member {parent.name}")
        if depth and text_attribute(parent, "encoding-type") not in ("", "dict", "raw"):
            raise Refusal(f"the member '{member}' would lie inside the table {parent.name}")
    if not force and (node := find(file, member)) is not None:
        held = list(node) if isinstance(node, h5py.Group) else []
        if not _is_tensor(node) or not all(_is_component(node, name) for name in held):
            raise Refusal(f"the member '{member}' holds more than a tensor; --force replaces it")


def check_existing(path: str, member: str, force: bool) -> bool:
    """Whether the file that is to get a member is an AnnData file."""
    with open(path, "rb") as raw:
        if binary_format((source := Source.of_file(raw, path)).head) != "h5" or source.compression:
            raise Refusal("it is not a plain HDF5 file, so it cannot be given a member")
        with open_checked(source) as file:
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
