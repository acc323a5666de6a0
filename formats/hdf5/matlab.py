"""MATLAB 7.3: sparse matrices are CSC groups, and dense arrays have their axes reversed."""

from typing import Any

import h5py
import numpy as np

from spcli.formats.hdf5.nodes import Dataset, attribute, component, has, text_attribute
from spcli.formats.stored import (
    Lazy,
    Stored,
    check_dense_shape,
    checked_sizes,
    checked_values,
    entries_in_use,
    in_order,
)
from spcli.kernels.canonical import checked_csr
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Dense, Tensor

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


def read(node: Any, buffer: memoryview) -> Stored:
    dtype = np.dtype(CLASSES[text_attribute(node, "MATLAB_class")])

    def values(dataset: Dataset) -> Any:
        cells = checked_values(dataset.read())
        return cells if cells.dtype.kind == "c" else cells.astype(dtype, copy=False)

    def load_dense() -> Tensor:
        dataset = Dataset(node, buffer)
        if not attribute(node, "MATLAB_empty"):
            return Dense(values(dataset).T)
        if 0 not in (shape := checked_sizes(dataset.read().ravel())):  # it holds its own shape
            raise Refusal("it is marked as empty, but its shape has cells")
        return Dense(np.zeros(check_dense_shape(shape, dtype), dtype))

    def load_sparse() -> Tensor:
        indptr = component(node, "jc", buffer).read()
        entries, height = entries_in_use(indptr), np.ravel(attribute(node, "MATLAB_sparse"))
        shape = checked_sizes([*height.tolist(), indptr.size - 1])
        rows, data = np.zeros(0, np.int32), np.zeros(0, dtype)
        if has(node, "ir") or has(node, "data"):  # an all-zero matrix has neither
            rows, data = (
                component(node, "ir", buffer).read(),
                values(component(node, "data", buffer)),
            )
            if rows.shape == data.shape and rows.ndim == 1:
                rows, data = rows[:entries], data[:entries]
        return in_order(checked_csr(shape[::-1], indptr, rows, data), shape, (1, 0))

    is_dense = isinstance(node, h5py.Dataset)
    return Lazy("dense", load_dense, KIND) if is_dense else Lazy("csc", load_sparse, KIND)
