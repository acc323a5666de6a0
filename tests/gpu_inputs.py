"""Inputs for the GPU's tests. Values are small positive whole numbers, so sums are exact."""

import numpy as np
import scipy.sparse as sp
from bound import Bound

from spcli.kernels.tensor import Csr, Dense

VALUE_TYPES = ["int64", "float32", "float64", "complex64", "complex128"]


def whole_numbers(rng, shape, dtype):
    real, imag = rng.integers(1, 9, shape), rng.integers(9, 17, shape)
    return (real + 1j * imag if "complex" in dtype else real).astype(dtype)


def graded(size, dtype, seed=0):
    """A square matrix whose rows run from empty to full."""
    rng = np.random.default_rng(seed)
    stored = rng.random((size, size)) < np.linspace(0, 1, size)[:, None] ** 3
    return sp.csr_array(whole_numbers(rng, (size, size), dtype) * stored)


def staircase(lengths, dtype):
    """A and B such that row i of A @ B has lengths[i] entries, of which a third are sums."""
    rng, width = np.random.default_rng(0), 3 * max(lengths)
    rows = []
    for length in lengths:
        columns = rng.choice(width, length, replace=False)
        rows += [np.sort(columns[: 2 * length // 3]), np.sort(columns[length // 3 :])]
    indptr, count = np.cumsum([0, *map(len, rows)]), len(rows)
    values = whole_numbers(rng, indptr[-1], dtype)
    b = sp.csr_array((values, np.concatenate(rows), indptr), (count, width))
    pairs = whole_numbers(rng, count, dtype), np.arange(count), np.arange(0, count + 1, 2)
    return sp.csr_array(pairs), b


def csr_of(matrix):
    return Csr(matrix.shape, matrix.indptr, matrix.indices, matrix.data)


def tensor_of(x):
    return csr_of(x) if sp.issparse(x) else Dense(x) if isinstance(x, np.ndarray) else x


def forward(device, name, *operands, **settings):
    """An op's result on the host, from operands of SciPy, of NumPy or of our own."""
    settings = {key: tensor_of(value) for key, value in settings.items()}
    op = Bound(name, *map(tensor_of, operands), **settings)
    return op.on(device).forward().moved(device.download)


def assert_equal(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    for ours, theirs in zip(got.arrays, csr_of(expected.sorted_indices()).arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs)
