"""h5Seurat: features x cells. Sparse matrices are CSC, and R reverses the axes of dense ones."""

from typing import Any

import h5py

from spcli.formats.file_arrays import (
    with_axes_reversed,
)
from spcli.formats.hdf5.nodes import Dataset, attribute, component, find, has, text_attribute
from spcli.formats.seekable import Seekable
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.stored import DenseArray, Stored, checked_sizes
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Shape

KIND = "h5Seurat"
COMPONENTS = "data|indices|indptr"
TABLES = ("meta.data", "meta.features")


def is_seurat(file: Any) -> bool:
    return "active.assay" in file.attrs


def defaults(file: Any) -> list[str]:
    """The active assay's counts, or else its normalised data. Seurat 5 has them in layers."""
    assay = f"assays/{text_attribute(file, 'active.assay')}"
    return [f"{assay}/{x}" for x in ("counts", "layers/counts", "data", "layers/data")]


def recognise(node: Any) -> bool:
    if isinstance(node, h5py.Dataset):
        return node.ndim > 1 and is_seurat(node.file) and node.dtype.kind in "biuf"
    return has(node, "indptr") and is_seurat(node.file)


def _shape(group: Any) -> Shape:
    """`dims` is optional. The names of the features and the cells tell it too."""
    if "dims" in group.attrs:
        return checked_sizes(attribute(group, "dims"))
    rows = "/cell.names" if group.parent.name == "/graphs" else "features"
    names = [find(group.parent, path) for path in (rows, "/cell.names")]
    if not all(isinstance(x, h5py.Dataset) and x.ndim == 1 for x in names):
        raise Refusal(f"{group.name} has no 'dims' attribute to give its shape")
    return tuple(x.size for x in names)


def read(node: Any, content: Seekable) -> Stored:
    if isinstance(node, h5py.Dataset):
        return DenseArray(with_axes_reversed(Dataset(node, content)), KIND)
    indptr, indices, data = (component(node, x, content) for x in ("indptr", "indices", "data"))
    return Compressed(_shape(node), indptr, indices, data, order=(1, 0), kind=KIND)
