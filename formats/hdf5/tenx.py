"""10x Genomics: genes x cells in CSC, as a group of data, indices, indptr and shape."""

from typing import Any

import h5py

from spcli.formats.hdf5.nodes import attribute, component, find, has, text_attribute
from spcli.formats.seekable import Seekable
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.stored import Stored, checked_sizes
from spcli.kernels.errors import Refusal

COMPONENTS = "data|indices|indptr|shape"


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
    return Compressed(shape, indptr, indices, data, order, kind="10x" if is_10x else "")
