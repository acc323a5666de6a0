"""MATLAB 7.3: sparse matrices are CSC groups, and dense arrays have their axes reversed."""

from typing import Any

import h5py
import numpy as np

from spcli.formats.file_arrays import (
    Converted,
    FileArray,
    RawArray,
    Reshaped,
    at_most,
    with_axes_reversed,
)
from spcli.formats.hdf5.nodes import Dataset, attribute, component, has, text_attribute
from spcli.formats.seekable import Seekable
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.stored import (
    DenseArray,
    Stored,
    check_dense_shape,
    checked_sizes,
    checked_values,
    entries_in_use,
)
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType

KIND = "MATLAB 7.3"
COMPONENTS = "data|ir|jc"
CLASSES = {
    "double": "float64",
    "single": "float32",
    "logical": "bool",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def recognise(node: Any) -> bool:
    return text_attribute(node, "MATLAB_class") in CLASSES


def _values(dataset: Dataset, dtype: DType) -> FileArray:
    """In the type of their MATLAB class, unless they are complex."""

    def convert(cells: Array) -> Array:
        cells = checked_values(cells)
        return cells if cells.dtype.kind == "c" else cells.astype(dtype, copy=False)

    return dataset if dataset.dtype == dtype else Converted(convert, dataset)


def _dense(node: Any, content: Seekable, dtype: DType) -> Stored:
    dataset = Dataset(node, content)
    if not attribute(node, "MATLAB_empty"):
        return DenseArray(with_axes_reversed(_values(dataset, dtype)), KIND)
    if 0 not in (shape := checked_sizes(dataset.read().ravel())):  # it holds its own shape
        raise Refusal("it is marked as empty, but its shape has cells")
    return DenseArray(
        Reshaped(RawArray(content, 0, 0, dtype), check_dense_shape(shape, dtype)), KIND
    )


def _sparse(group: Any, content: Seekable, dtype: DType) -> Stored:
    indptr = component(group, "jc", content)
    entries, height = entries_in_use(indptr), np.ravel(attribute(group, "MATLAB_sparse"))
    shape = checked_sizes([*height.tolist(), indptr.cells - 1])
    rows: FileArray = RawArray(content, 0, 0, indptr.dtype)
    data: FileArray = RawArray(content, 0, 0, dtype)
    if has(group, "ir") or has(group, "data"):  # an all-zero matrix has neither
        rows = component(group, "ir", content)
        data = _values(component(group, "data", content), dtype)
        if rows.shape == data.shape:
            rows, data = at_most(entries, rows), at_most(entries, data)
    return Compressed(shape, indptr, rows, data, order=(1, 0), kind=KIND)


def read(node: Any, content: Seekable) -> Stored:
    dtype = np.dtype(CLASSES[text_attribute(node, "MATLAB_class")])
    return (_dense if isinstance(node, h5py.Dataset) else _sparse)(node, content, dtype)
