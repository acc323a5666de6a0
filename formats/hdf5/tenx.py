"""10x Genomics: genes x cells in CSC, as a group of data, indices, indptr and shape."""

from functools import partial
from typing import TYPE_CHECKING, Any

import h5py

from spcli.formats.hdf5.nodes import attribute, component, find, has, text_attribute, walk
from spcli.formats.seekable import Seekable
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.stored import Stored, checked_sizes
from spcli.kernels.errors import Refusal

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

COMPONENTS = "data|indices|indptr|shape"
FEATURES = {
    "id": "features/id",
    "gene_symbols": "features/name",
    "feature_types": "features/feature_type",
}
STANDARD_COLUMNS = ("id", "name", "feature_type", "_all_tag_keys")


def recognise(node: Any) -> bool:
    if not has(node, "indptr") or not (has(node, "data") or has(node, "indices")):
        return False
    return not isinstance(find(node, "indptr"), h5py.Group)


def read(group: Any, content: Seekable) -> Stored:
    """People save SciPy's arrays under these names too; there the pointers show the layout."""
    sizes = (
        attribute(group, "shape")
        if "shape" in group.attrs
        else component(group, "shape", content).read()
    )
    shape = checked_sizes(sizes)
    indptr, indices, data = (component(group, x, content) for x in ("indptr", "indices", "data"))
    is_10x = has(group, "barcodes") or has(group, "features") or has(group, "genes")
    layout = "csc" if is_10x else text_attribute(group, "format")
    if layout not in ("csr", "csc"):
        if len(set(shape)) == 1:
            raise Refusal("it is square, and has no 'format' attribute to say csr or csc")
        layout = "csc" if shape and indptr.shape == (shape[-1] + 1,) else "csr"
    order = (0, 1) if layout == "csr" else (1, 0)
    stored = Compressed(shape, indptr, indices, data, order, kind="10x" if is_10x else "")
    if is_10x:
        stored.labels = partial(_read_labels, group, content)
    return stored


def _read_labels(group: Any, content: Seekable, axis: int) -> "AxisLabels | None":
    from spcli.formats.hdf5.columns import read_column
    from spcli.formats.labels.tenx import barcodes, features

    paths = FEATURES if axis == 0 else {"id": "barcodes"}
    if axis == 0 and has(group, "genes"):
        paths = {"id": "genes", "gene_symbols": "gene_names"}
    elif axis == 0 and isinstance(table := find(group, "features"), h5py.Group):
        nodes = walk(table, lambda _: False)
        others = [name for name, node in nodes if isinstance(node, h5py.Dataset)]
        paths = paths | {x: f"features/{x}" for x in others if x not in STANDARD_COLUMNS}
    found = {name: node for name, path in paths.items() if (node := find(group, path)) is not None}
    if "id" not in found:
        return None
    columns = {name: read_column(node, content) for name, node in found.items()}
    ids = columns.pop("id")
    return barcodes(ids) if axis else features(ids, columns)
