"""Putting a tensor into an HDF5 file, as all of it or as one member."""

from typing import Any, BinaryIO

import h5py

from spcli.formats.hdf5 import anndata, binsparse
from spcli.formats.hdf5.container import convention_of, is_component, is_tensor
from spcli.formats.hdf5.datasets import ALIGNMENT
from spcli.formats.hdf5.heaps import open_checked
from spcli.formats.hdf5.nodes import find, has, text_attribute
from spcli.formats.recognition import is_hdf5
from spcli.formats.source import Source
from spcli.kernels.errors import Refusal
from spcli.kernels.labels import Labels
from spcli.kernels.stream import Stream


def check_member(file: Any, member: str, force: bool) -> None:
    """Refuse a member whose writing would damage something else."""
    *folders, _ = steps = member.split("/")
    for depth in range(len(steps)):
        if (parent := find(file, "/".join(folders[:depth]))) is None:
            return
        if not isinstance(parent, h5py.Group) or (
            convention_of(parent) and (depth or is_component(parent, steps[depth]))
        ):
            raise Refusal(f"the member '{member}' would lie inside the member {parent.name}")
        if depth and text_attribute(parent, "encoding-type") not in ("", "dict", "raw"):
            raise Refusal(f"the member '{member}' would lie inside the table {parent.name}")
    if not force and (node := find(file, member)) is not None:
        held = list(node) if isinstance(node, h5py.Group) else []
        if not is_tensor(node) or not all(is_component(node, name) for name in held):
            raise Refusal(f"the member '{member}' holds more than a tensor; --force replaces it")


def check_existing(path: str, member: str, force: bool) -> bool:
    """Whether the file that is to get a member is an AnnData file."""
    with open(path, "rb") as raw:
        if (source := Source.of_file(raw, path)).compression or not is_hdf5(source):
            raise Refusal("it is not a plain HDF5 file, so it cannot be given a member")
        with open_checked(source) as file:
            check_member(file, member, force)
            return anndata.is_annotated(file)


def frame_of(path: str, member: str) -> Labels:
    """The labels that an AnnData file has for a member's leading axes."""
    with open(path, "rb") as raw, open_checked(source := Source.of_file(raw, path)) as file:
        read = anndata.label_reader(file, member, source.seekable)
        return tuple(map(read, range(len(anndata.tables_for(member))))) if read else ()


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
