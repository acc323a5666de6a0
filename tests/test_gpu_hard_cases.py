"""Inputs that break other GPU libraries: at full size on a card, and scaled down in emulation."""

import numpy as np
import pytest
import scipy.sparse as sp
from bound import Bound
from gpu_inputs import assert_equal, csr_of, forward, whole_numbers

from spcli.kernels.cpu.device import cpu


def sizes(small, full):
    cases = [("emulated", small), pytest.param("gpu", full, marks=pytest.mark.gpu)]
    return pytest.mark.parametrize(("device", "size"), cases, indirect=["device"])


def random_matrix(shape, density, dtype="float32"):
    matrix = sp.random_array(shape, density=density, format="csr", dtype=dtype, rng=0)
    matrix.data = whole_numbers(np.random.default_rng(0), matrix.nnz, dtype)
    return matrix


@sizes(100, 5_000)
def test_gram_matrix_of_billions_of_products(device, size):
    x = random_matrix((10 * size, size), 0.05)
    got = forward(device, "matmul", x, x, transpose_a=True)
    cells = x.toarray()
    assert_equal(got, sp.csr_array(cells.T @ cells))


@sizes(700, 1_100_000)
def test_dense_operand_with_more_columns_or_rows_than_a_grid_has(device, size):
    cells = whole_numbers(np.random.default_rng(0), (6, size), "float32")
    narrow, wide = random_matrix((4, 6), 0.5), random_matrix((4, size), 0.01)
    for a, b in ((narrow, cells), (wide, cells.T), (cells.T, narrow.T.tocsr()), (cells, wide.T)):
        b = b.tocsr() if sp.issparse(b) else b
        np.testing.assert_array_equal(forward(device, "matmul", a, b).values, a @ b)


@sizes(50, 46_400)
def test_result_of_more_than_2_to_the_31_entries(device, size):
    if cpu.free_memory() < 10 * size**2 and device.free_memory() < 18 * size**2:
        pytest.skip("neither the card nor the host has the memory")
    factors = np.arange(size, dtype=np.float32) % 251 + 1
    column, row = csr_of(sp.csr_array(factors[:, None])), csr_of(sp.csr_array(factors[None]))
    c = Bound("matmul", column, row).on(device).forward()
    np.testing.assert_array_equal(device.download(c.indptr), np.arange(size + 1) * size)
    for i in (*range(0, size, size // 20), size - 1):
        entries = slice(i * size, (i + 1) * size)
        np.testing.assert_array_equal(device.download(c.columns[entries]), np.arange(size))
        np.testing.assert_array_equal(device.download(c.values[entries]), factors[i] * factors)


@sizes(300, 2_000_000)
def test_one_row_with_half_the_entries(device, size):
    rng = np.random.default_rng(0)
    columns = np.concatenate([np.arange(size), rng.integers(1, size, size - 1)])
    indptr = np.concatenate([[0], np.arange(size, 2 * size)])
    a = sp.csr_array((whole_numbers(rng, columns.size, "float64"), columns, indptr))
    cells, at, square = whole_numbers(rng, (size, 3), "float64"), a.nonzero(), a @ a
    assert_equal(forward(device, "matmul", a, a), square)
    assert_equal(forward(device, "add", a, a), 2 * a)
    square.sort_indices()
    for got, expected in (
        (forward(device, "matmul", a, cells), a @ cells),
        (forward(device, "matmul", a, cells[:, 0]), a @ cells[:, 0]),
        (forward(device, "matmul", a, a, mask=a), square[at]),
        (forward(device, "matmul", cells, cells.T, mask=a), np.vecdot(*(cells[x] for x in at))),
        (forward(device, "sum", a, axis=(1,)), a.sum(axis=1)),
    ):
        np.testing.assert_array_equal(got.values, expected)


@sizes(3, 3)
def test_inner_size_zero(device, size):
    a, b = sp.csr_array((size, 0)), sp.csr_array((0, size))
    product = forward(device, "matmul", a, b)
    assert (product.shape, product.nnz) == ((size, size), 0)
    for left, right in ((a, b.toarray()), (a.toarray(), b), (a.toarray(), b.toarray())):
        cells = forward(device, "matmul", left, right).values
        np.testing.assert_array_equal(cells, np.zeros((size, size)), strict=True)


@sizes(20, 3_000)
def test_non_contiguous_dense_input(device, size):
    a = random_matrix((size, size), 0.1)
    cells = whole_numbers(np.random.default_rng(0), (2 * size, 2 * size), "float32")
    square = np.asfortranarray(cells[:size, :size])
    for b in (cells[::2, ::2], cells[size:, :size][::-1], square, cells[::2, 1]):
        np.testing.assert_array_equal(forward(device, "matmul", a, b).values, a @ b)
