"""Tensors as a dense array and a mask of stored positions, with no help from the product."""

import math
from typing import NamedTuple

import numpy as np

from spcli.kernels.tensor import Coo, Csr, Dense, Number

LAYOUTS = ("coo", "csr", "dense")
DENSITIES = (0, 0.2, 0.4, 0.4, 0.7, 1)
DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


class Masked(NamedTuple):
    cells: np.ndarray  # zero where nothing is stored; or a Python number
    stored: np.ndarray
    layout: str  # for an expected result, "dense" or "coo" for any sparse one

    @property
    def shape(self):
        return self.stored.shape

    @property
    def is_dense(self):
        return self.layout == "dense"

    @property
    def nonzeros(self):
        """The pattern that it has as a mask, or when it is made sparse."""
        return self.cells != 0 if self.is_dense else self.stored

    def tensor(self):
        if not isinstance(self.cells, np.ndarray):
            return Number(self.cells)
        if self.is_dense:
            return Dense(self.cells)
        coords, values = np.nonzero(self.stored), self.cells[self.stored]
        if self.layout == "coo" or self.stored.ndim < 2:
            return Coo(self.shape, tuple(x.copy() for x in coords), values)
        indptr = np.concatenate([[0], np.cumsum(self.stored.sum(axis=-1).ravel())])
        return Csr(self.shape, indptr, coords[-1].copy(), values)


def dense(cells):
    cells = np.asarray(cells)
    return Masked(cells, np.ones(cells.shape, bool), "dense")


def sparse(cells, stored=None, layout="coo"):
    cells = np.asarray(cells)
    stored = np.asarray(cells != 0 if stored is None else stored)
    cells, stored = np.broadcast_arrays(cells, stored)
    return Masked(np.where(stored, cells, cells.dtype.type(0)), stored, layout)


def number(value):
    return Masked(value, np.array(True), "dense")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank):
    return tuple(pick(rng, (0, 1, 1, *[2, 3, 4, 5, 7] * 4)) for _ in range(rank))


def random_cells(rng, shape, dtype):
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return np.asarray(
            rng.integers(-120 * (kind == "i"), 2 if kind == "b" else 120, shape), dtype
        )
    cells = rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind == "c" else 0)
    return np.asarray(cells * (rng.random(shape) > 0.1), dtype)


def random_masked(rng, shape, dtypes=DTYPES, layouts=None):
    """Sparse ones may be empty or full, and hold stored zeros."""
    cells, layout = random_cells(rng, shape, pick(rng, dtypes)), pick(rng, layouts or LAYOUTS)
    if layout == "dense" or not shape:
        return dense(cells)
    return sparse(cells, rng.random(shape) < pick(rng, DENSITIES), layout)


def entries_of(tensor):
    """Positions as tuples of Python ints, and values. Checks that the tensor is canonical."""
    if isinstance(tensor, Csr):
        assert tensor.indptr.shape == (math.prod(tensor.shape[:-1]) + 1,)
        assert (tensor.indptr[0], tensor.indptr[-1]) == (0, tensor.nnz)
        rows = np.repeat(np.arange(tensor.rows), np.diff(tensor.indptr))
        leading = np.unravel_index(rows, tensor.shape[:-1]) if rows.size else ()
        coords = *leading, tensor.columns
    else:
        coords = tensor.coords
    positions = (
        list(zip(*(x.tolist() for x in coords), strict=True)) if coords else [()] * tensor.nnz
    )
    assert positions == sorted(set(positions)) and len(positions) == tensor.nnz
    assert all(0 <= i < size for at in positions for i, size in zip(at, tensor.shape, strict=True))
    return dict(zip(positions, tensor.values.tolist(), strict=True))


def masked_of(tensor):
    tensor = tensor.moved(tensor.device.download)
    if isinstance(tensor, Dense):
        return dense(tensor.values)
    cells, stored = np.zeros(tensor.shape, tensor.dtype), np.zeros(tensor.shape, bool)
    for position, value in entries_of(tensor).items():
        cells[position], stored[position] = value, True
    return Masked(cells, stored, tensor.layout)


def assert_same(tensor, expected, exact=False):
    """Shape, dtype, pattern and values, and that the tensor is canonical."""
    got = masked_of(tensor)
    assert (got.shape, got.cells.dtype) == (expected.shape, expected.cells.dtype)
    if got.shape:
        assert got.is_dense == expected.is_dense
        np.testing.assert_array_equal(got.stored, expected.stored)
    if exact or got.cells.dtype.kind in "biu":
        np.testing.assert_array_equal(got.cells, expected.cells)
        return
    finite = np.isfinite(expected.cells)
    tolerance = 300 * np.finfo(got.cells.dtype).eps
    scale = np.abs(expected.cells[finite]).max(initial=1)
    if got.cells.dtype.kind == "c":  # libraries disagree on the parts of a complex infinity
        np.testing.assert_array_equal(np.isfinite(got.cells), finite)
        got, expected = (x._replace(cells=x.cells[finite]) for x in (got, expected))
    np.testing.assert_allclose(got.cells, expected.cells, tolerance, tolerance * scale)
