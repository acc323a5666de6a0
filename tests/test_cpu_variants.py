"""The CPU picks a kernel by the operands' patterns. Each is right, and all give the same bits."""

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.bench.scipy_peer import from_scipy, to_scipy
from spcli.kernels.canonical import sorted_entries
from spcli.kernels.cpu import lookahead, packing, runs, spmm
from spcli.kernels.cpu.device import Cpu
from spcli.kernels.ops.elementwise import Add, Mul, Sub
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.tensor import Coo, Csr, Dense

pytestmark = pytest.mark.parametrize("device", ["cpu", "checked"], indirect=True)


@pytest.fixture
def launched(device, monkeypatch):
    names, launch = set(), Cpu.launch

    def noting(self, kernel, *arguments, **step):
        names.add(kernel.__name__)
        launch(self, kernel, *arguments, **step)

    monkeypatch.setattr(Cpu, "launch", noting)
    return names


def matrix(rng, shape, dtype="float64"):
    """Rows are empty, short, long, full, or have the columns of the row before."""
    stored = rng.random(shape) < rng.choice([0, 0.02, 0.1, 0.6, 1], (shape[0], 1))
    for row in np.flatnonzero(rng.random(shape[0] - 1) < 0.3):
        stored[row + 1] = stored[row]
    cells = rng.integers(1, 9, shape) if dtype == "int64" else rng.random(shape) + 0.5
    return sp.csr_array((cells * stored).astype(dtype))


def bits(tensor):
    return [x.tobytes() for x in tensor.arrays]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_sparse_products(launched, monkeypatch, dtype):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b = matrix(rng, (30, 25), dtype), matrix(rng, (25, rng.choice([7, 150, 900])), dtype)
        operands, results = [from_scipy(a), from_scipy(b)], []
        for is_local, least_run in ((True, 99), (False, 99), (True, 0), (False, 0)):
            monkeypatch.setattr(lookahead, "stays_local", lambda _, answer=is_local: answer)
            monkeypatch.setattr(packing, "LEAST_RUN", least_run)
            monkeypatch.setattr(packing, "LEAST_USES", 0)
            results.append(bits(product := Matmul().forward(operands)))
            assert to_scipy(product).has_canonical_format and product.nnz == (a @ b).nnz
            np.testing.assert_allclose(to_scipy(product).toarray(), (a @ b).toarray(), 1e-5)
        assert results[1:] == results[:-1]
    assert {"fill_ranked", "count_packed", "count_rows"} <= launched


@pytest.mark.parametrize("op, formula", [(Add, np.add), (Sub, np.subtract), (Mul, np.multiply)])
def test_merges(launched, monkeypatch, op, formula):
    monkeypatch.setattr(runs, "SAMPLE", 1)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b = (matrix(rng, (9, 40)) for _ in "ab")
        b = b if seed else sp.csr_array(b.shape)
        results = []
        for most_bits in (0, np.inf):
            monkeypatch.setattr(runs, "MOST_BITS", most_bits)
            results.append(bits(result := op().forward([from_scipy(a), from_scipy(b)])))
            expected = formula(a.toarray(), b.toarray())
            np.testing.assert_array_equal(to_scipy(result).toarray(), expected)
            assert result.nnz == np.count_nonzero(expected)
        assert results[0] == results[1]
    assert {"merge_runs", "fill_common" if op is Mul else "merge_slice"} <= launched


@pytest.mark.parametrize("slice_size", [1, 7, 50, 1000])
@pytest.mark.parametrize("first_column", [0, 1 << 40])
def test_intersections(device, monkeypatch, slice_size, first_column):
    monkeypatch.setattr(device, "slice_size", slice_size)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b = (matrix(rng, (9, 70)) for _ in "ab")
        b = b if seed else sp.csr_array(b.shape)
        operands = [
            Csr((9, first_column + 70), x.indptr, x.indices + np.int64(first_column), x.data)
            for x in (a, b)
        ]
        result, expected = Mul().forward(operands), a.toarray() * b.toarray()
        rows, columns = coordinates(result)
        np.testing.assert_array_equal([rows, columns - first_column], np.nonzero(expected))
        np.testing.assert_array_equal(result.values, expected[expected != 0])


@pytest.mark.parametrize("prefetches", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_no_column_of_a_dense_product_depends_on_the_width(device, monkeypatch, dtype, prefetches):
    monkeypatch.setattr(spmm, "CACHED", 0)
    monkeypatch.setattr(spmm, "stays_local", lambda _: not prefetches)
    rng = np.random.default_rng(0)
    a, b = matrix(rng, (12, 700), dtype), rng.random((700, 77)).astype(dtype)
    widest = Matmul().forward([from_scipy(a), Dense(b)]).values
    np.testing.assert_allclose(widest, a.astype(float) @ b, 50 * np.finfo(dtype).eps)
    for width in (1, 3, 13):
        product = Matmul().forward([from_scipy(a), Dense(b[:, :width].copy())]).values
        np.testing.assert_array_equal(product, widest[:, :width], strict=True)


@pytest.mark.parametrize("length", [1, 31, 33, 256, 257, 1100])
def test_rows_are_sorted_stably(device, length):
    rng = np.random.default_rng(length)
    rows, columns = rng.permutation(3 * length) % 3, rng.integers(length // 2 + 1, size=3 * length)
    result = sorted_entries(Coo((3, length), (rows, columns), np.arange(3.0 * length)))
    order = np.lexsort((columns, rows))
    np.testing.assert_array_equal(coordinates(result), [rows[order], columns[order]])
    np.testing.assert_array_equal(result.values, order)
