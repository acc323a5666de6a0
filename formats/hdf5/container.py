"""Finding the tensors in an HDF5 file."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import h5py

from spcli.formats import foreign
from spcli.formats.hdf5 import anndata, binsparse, matlab, seurat, tenx
from spcli.formats.hdf5.frames import is_replaceable
from spcli.formats.hdf5.heaps import open_checked
from spcli.formats.hdf5.marks import MARKS
from spcli.formats.hdf5.nodes import Dataset, find, has, text_attribute, walk
from spcli.formats.source import Source
from spcli.formats.stored import Contents, DenseArray, Stored, sole

CONVENTIONS = (binsparse, anndata, matlab, seurat, tenx)
DEFAULTS = ("", "X", "Problem/A")  # Binsparse's, AnnData's and the SuiteSparse collection's
JULIA_USER_BLOCKS = (b"Julia data file", b"HDF5-based Julia")


def convention_of(node: Any) -> ModuleType | None:
    return next((module for module in CONVENTIONS if module.recognise(node)), None)


def is_component(group: Any, name: str) -> bool:
    return bool((convention := convention_of(group)) and re.fullmatch(convention.COMPONENTS, name))


def _default(file: Any, names: list[str]) -> str | None:
    if anndata.is_annotated(file):
        return "X"
    if seurat.is_seurat(file):
        return next((name for name in seurat.defaults(file) if name in names), None)
    if has(file, "matrix") and "matrix" in names and has(find(file, "matrix"), "barcodes"):
        return "matrix"
    # MATLAB's cell arrays may be where the matrices are.
    lone = None if has(file, "#refs#") else sole(names)
    return next((name for name in DEFAULTS if name in names), lone)


def is_tensor(node: Any) -> bool:
    if convention_of(node):
        return True
    if not isinstance(node, h5py.Dataset) or "MATLAB_class" in node.attrs:
        return False
    return node.dtype.kind in "biufc" or node.dtype.names == ("real", "imag")


def _is_octave(node: Any) -> bool:
    """Octave marks its variables. Read as plain datasets, they would come out transposed."""
    return isinstance(node, h5py.Group) and "OCTAVE_NEW_FORMAT" in node.attrs


def _may_hold_tensors(group: Any) -> bool:
    """Tables and MATLAB's bookkeeping hold numbers too, but are listed as no tensors."""
    is_table = text_attribute(group, "encoding-type") == "dataframe"
    is_table |= str(group.name).rpartition("/")[2] in seurat.TABLES
    is_bookkeeping = str(group.name).startswith("/#")
    return not (is_table or is_bookkeeping or _is_octave(group) or convention_of(group))


def contents(source: Source) -> Contents:
    if source.head.startswith(JULIA_USER_BLOCKS):  # its datasets have their axes reversed
        raise foreign.JULIA.refusal()
    content, file = source.seekable, open_checked(source)
    nodes = dict(walk(file, _may_hold_tensors))
    names = [path for path, node in nodes.items() if node is not None and is_tensor(node)]
    if convention_of(file):
        names = ["", *(name for name in names if not is_component(file, name))]
    # A link that leads out of the file is listed, so that no other member is read in its place.
    names += [path for path, node in nodes.items() if node is None and "" not in names]
    octave = [path for path, node in nodes.items() if _is_octave(node)]
    if octave and not names:
        raise foreign.OCTAVE.refusal()
    names += octave

    def open_member(name: str) -> Stored | None:
        stored = open_tensor(name)
        if stored and anndata.is_annotated(file):
            stored.labels = anndata.label_reader(file, name, content)
        return stored

    def open_tensor(name: str) -> Stored | None:
        if name.strip("/").partition("/")[0] in octave:
            raise foreign.OCTAVE.refusal()
        if (node := find(file, name)) is None:
            return anndata.old_field(file, name, content)
        if convention := convention_of(node):
            stored: Stored = convention.read(node, content)
            return stored
        return DenseArray(Dataset(node, content)) if is_tensor(node) else None

    def is_extra(path: str, node: Any) -> bool:
        owner, _, name = path.rpartition("/")
        if path in names or (owner in names and is_component(find(file, owner), name)):
            return False
        table, column, *_ = f"{path}/".split("/")
        if (
            table in ("obs", "var")
            and column
            and is_replaceable(find(file, table), column, content)
        ):
            return False
        if isinstance(node, h5py.Group):  # its datasets speak for themselves
            return bool(set(node.attrs) - MARKS)
        return True

    def extras() -> Iterator[str]:
        return (path for path, node in walk(file, lambda _: True) if is_extra(path, node))

    return Contents(names, open_member, _default(file, names), extras)
