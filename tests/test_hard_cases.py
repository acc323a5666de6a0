"""Cases that break other libraries, huge shapes, integer limits and long rows."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse as sp
from bound import Bound
from oracle import assert_same, dense, entries_of, number, sparse

from spcli.kernels.canonical import canonical
from spcli.kernels.cpu import spmm
from spcli.kernels.dtypes import checked_cast
from spcli.kernels.errors import Refusal
from spcli.kernels.limits import limited
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Coo, Csr

HUGE = 10**12
LARGEST = 2**63 - 1


@pytest.fixture
def run(device):
    def forward(name, *operands, **settings):
        tensors = (x.tensor() if hasattr(x, "tensor") else x for x in operands)
        op = Bound(name, *tensors, **settings).on(device)
        return op.forward().moved(device.download)

    return forward


def listed(shape, entries):
    positions = sorted(entries)
    coords = tuple(np.array(indices) for indices in zip(*positions, strict=True))
    return Coo(shape, coords, np.array([entries[at] for at in positions]))


def csr_of(matrix):
    return Csr(matrix.shape, matrix.indptr, matrix.indices, matrix.data)


def test_transposed_coo_in_a_following_mul(run):
    a = np.array([[0, 1, 2], [3, 0, 4], [5, 6, 0]])
    assert_same(run("mul", run("transpose", sparse(a)), sparse(a)), sparse(a.T * a))


def test_sub_with_differing_patterns(run):
    a, b = sparse([[1.0, 0, 2, 0]], layout="csr"), sparse([[0, 3.0, 2, 0]], layout="csr")
    assert_same(run("sub", a, b), sparse([[1.0, -3, 0, 0]], [[True, True, True, False]]))


def test_batched_csr_with_an_empty_first_batch(run):
    cells = np.array([np.zeros((2, 2)), [[1, 2], [0, 3]]])
    a = sparse(cells, layout="csr")
    assert_same(run("matmul", a, a), sparse(cells @ cells))
    assert_same(run("transpose", a, order=(0, 2, 1)), sparse(cells.mT))
    assert_same(run("add", a, a), sparse(2 * cells))


def test_sparse_row_times_a_dense_matrix(run):
    got = run("mul", sparse([[1, 2, 3]], layout="csr"), dense([[1, 2, 3], [4, 5, 6]]))
    assert_same(got, sparse([[1, 4, 9], [4, 10, 18]]))


def test_reshape_past_32_bits(run):
    got = run(
        "reshape", listed((1045507, 523266), {(1045506, 523265): 1, (9000, 7): 2}), sizes=(-1, 1)
    )
    assert got.shape == (1045507 * 523266, 1)
    assert entries_of(got) == {(9000 * 523266 + 7, 0): 2, (got.shape[0] - 1, 0): 1}


def test_concat_past_2_to_the_31_columns(run):
    width = 2**31 - 1
    a = Csr((1, width), np.array([0, 1]), np.array([width - 1]), np.array([7]))
    assert entries_of(run("concat", a, a, a, axis=1)) == {(0, n * width - 1): 7 for n in (1, 2, 3)}


def test_small_integers_and_bools_give_int64(run):
    a = sparse(np.full((2, 2), 100, np.int8))
    assert_same(run("mul", a, a), sparse(np.full((2, 2), 10000)))
    assert_same(run("matmul", a, a), sparse(np.full((2, 2), 20000)))
    paths = sparse(np.ones((3, 3), bool))
    assert_same(run("matmul", paths, paths), sparse(np.full((3, 3), 3)))


def test_unsorted_and_repeated_columns(device):
    raw = Csr((2, 4), np.array([0, 4, 5]), np.array([3, 1, 3, 0, 2]), np.array([1, 2, 4, 8, 16]))
    assert_same(canonical(raw.moved(device.upload)), sparse([[8, 2, 0, 5], [0, 0, 16, 0]]))


@pytest.mark.parametrize(
    ("values", "dtype", "total", "widened"),
    [
        ([100, 20], "int8", 120, "int8"),
        ([100, 100], "int8", 200, "int64"),
        ([True, True], "bool", True, "bool"),
        ([2**62, 2**62], "int64", 2**63, "uint64"),
        ([-1, 2**63 - 1, 2**63 - 1], "int64", 2**64 - 3, "uint64"),
        ([2**63, 5], "uint64", 2**63 + 5, "uint64"),
        ([2**24, 1, 1], "float32", 2**24 + 2, "float32"),
    ],
)
@pytest.mark.parametrize("others", [0, 100])
def test_duplicates_are_summed_in_64_bits(values, dtype, total, widened, others):
    positions = np.array([0] * len(values) + list(range(1, others + 1)))
    got = canonical(Coo((101,), (positions,), np.array(values + [1] * others, dtype)))
    assert (got.values.tolist(), got.dtype) == ([total] + [1] * others, widened)


@pytest.mark.parametrize("side", [8, 40, 150, 1000])
def test_few_or_many_duplicates_are_summed_as_scipy_sums_them(side, device):
    rng = np.random.default_rng(side)
    coords, values = rng.integers(side, size=(2, 1500)), rng.integers(-9, 9, 1500)
    got = canonical(Coo((side, side), tuple(coords), values).moved(device.upload))
    expected = sp.csr_array((values, tuple(coords)), (side, side))
    assert [x.tolist() for x in got.moved(device.download).arrays] == [
        x.tolist() for x in (expected.indptr, expected.indices, expected.data)
    ]


@pytest.mark.parametrize(
    ("name", "operands", "settings"),
    [
        ("add", ([LARGEST], [1]), {}),
        ("sub", ([-LARGEST], [2]), {}),
        ("mul", ([2**32], [2**31]), {}),
        ("mul", ([1], 2**64 + 1), {}),
        ("add", (np.array([2**63], np.uint64), [0, 1]), {}),
        ("matmul", ([2**62, 2**62], [1, 1]), {}),
        ("matmul", ([2**62, 2**32, -(2**62)], [2**62, 2**32, 2**62]), {}),
        ("sum", ([LARGEST, 1],), {}),
        ("map", ([-(2**63)],), {"function": "abs"}),
        ("map", ([2],), {"function": "pow", "exponent": 63}),
        ("map", ([2],), {"function": "pow", "exponent": 10**6}),
    ],
)
def test_overflow_is_an_error(run, name, operands, settings):
    with pytest.raises(Refusal, match="overflow"):
        run(name, *(number(x) if isinstance(x, int) else sparse(x) for x in operands), **settings)


def test_results_at_the_edge_of_int64_are_exact(run):
    assert run("add", sparse([LARGEST - 1]), sparse([1])).values.tolist() == [LARGEST]
    assert run("mul", sparse([-(2**32)]), sparse([2**31])).values.tolist() == [-(2**63)]
    assert run("matmul", dense([LARGEST, 1, -2]), dense([1, 1, 1])).values == LARGEST - 1
    big = sparse(np.array([2**64 - 1], np.uint64))
    assert run("sub", big, sparse(np.array([2**64 - 6], np.uint64))).values.tolist() == [5]


def test_absent_takes_no_part(run):
    a, odd = sparse([[0.0, 2.0]], layout="csr"), [[np.nan, 1.0]]
    assert_same(run("mul", a, dense(odd)), a)
    assert_same(run("div", a, dense(odd)), a)
    assert_same(run("matmul", a, dense(odd), transpose_b=True), dense([[2.0]]))
    assert_same(run("div", a, sparse([[1.0, 0.0]])), sparse([[0, np.inf]]))


def test_top_k_breaks_ties_by_column_and_ranks_nan_last(run):
    row, one = sparse([[np.nan, -np.inf, -1, -1, -1, np.nan]]), sparse([[1.0]])
    for k, columns in {2: [2, 3], 4: [1, 2, 3, 4], 5: [0, 1, 2, 3, 4]}.items():
        assert [j for _, j in entries_of(run("matmul", one, row, top_k=k))] == columns


@pytest.mark.parametrize("function", ["log1p", "expm1"])
def test_small_complex_numbers_keep_their_digits(run, function):
    (got,) = run("map", sparse([3e-20 + 4e-20j]), function=function).values
    assert abs(got / (3e-20 + 4e-20j) - 1) < 1e-15


def test_norms_of_extreme_values(run):
    a = sparse([[3e200, 4e200], [3e-200, 4e-200]])
    assert_same(run("normalize", a), sparse([[0.6, 0.8]] * 2))
    assert_same(run("normalize", sparse([1e308, 1e308]), norm="l1"), sparse([0.5, 0.5]))
    assert_same(
        run("normalize", sparse(np.complex64([3e38j, 3e38]))),
        sparse(np.complex64([1j, 1]) / 2**0.5),
    )
    assert_same(run("map", sparse([5e-324, 1e-310j]), function="sign"), sparse([1, 1j]))


def test_top_k_goes_in_blocks_along_batch_axes_too():
    q, k = dense(np.ones((1000, 1, 1))), dense(np.arange(20000.0)[None])
    best = Bound("matmul", q.tensor(), k.tensor(), top_k=1).within(1 << 26).forward()
    assert entries_of(best) == {(n, 0, 19999): 19999 for n in range(1000)}


def test_huge_shapes(run):
    entries = {(0, 0): 1, (HUGE - 1, 4): 2, (4, HUGE - 2): 3}
    a = listed((HUGE, HUGE), entries)
    assert entries_of(run("matmul", a, a)) == {(0, 0): 1, (HUGE - 1, HUGE - 2): 6}
    assert entries_of(run("transpose", a)) == {(j, i): x for (i, j), x in entries.items()}
    assert entries_of(run("mul", a, run("transpose", a))) == {(0, 0): 1}
    assert run("add", a, run("transpose", a)).nnz == 5
    assert entries_of(run("mul", a, listed((1, HUGE), {(0, 4): 5}))) == {(HUGE - 1, 4): 10}
    assert entries_of(run("div", a, a)) == dict.fromkeys(entries, 1)
    assert entries_of(run("sum", a, axis=(0,))) == {(0,): 1, (4,): 2, (HUGE - 2,): 3}
    assert entries_of(run("softmax", a, axis=0)) == dict.fromkeys(entries, 1)
    assert entries_of(run("matmul", a, a, top_k=1)) == entries_of(run("matmul", a, a))
    assert entries_of(run("matmul", a, a, mask=a)) == {
        (0, 0): 1,
        (4, HUGE - 2): 0,
        (HUGE - 1, 4): 0,
    }
    picked = run("slice", a, indexers=(slice(None, None, -1), np.array([4, 4, 0])))
    assert entries_of(picked) == {(0, 0): 2, (0, 1): 2, (HUGE - 1, 2): 1}
    assert entries_of(run("concat", a, a, axis=1))[4, 2 * HUGE - 2] == 3
    for name, other in (("add", number(1)), ("add", listed((1, HUGE), {(0, 4): 5}))):
        with pytest.raises(Refusal, match=r"needs .*B of memory"):
            run(name, a, other)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((HUGE, HUGE), (10**8,) * 3),
        ((LARGEST, LARGEST - 2), (LARGEST - 2, LARGEST)),
        ((HUGE, 3, HUGE, 1), (1, 6, 10**18, 5 * 10**5)),
    ],
)
def test_reshape_of_more_than_2_to_the_63_cells(run, old, new):
    def position(linear, shape):
        return tuple(linear // math.prod(shape[n + 1 :]) % size for n, size in enumerate(shape))

    cells = math.prod(old)
    linears = [0, cells - 1, *(cells * n // 13 + n for n in range(1, 13))]
    got = run(
        "reshape", listed(old, {position(x, old): n for n, x in enumerate(linears)}), sizes=new
    )
    assert entries_of(got) == {position(x, new): n for n, x in enumerate(linears)}


def test_every_permutation_of_huge_axes(run):
    rng = np.random.default_rng(0)
    entries = {tuple((rng.integers(3, size=3) * 10**11).tolist()): n for n in range(20)}
    for axes in itertools.permutations(range(3)):
        expected = {tuple(at[axis] for axis in axes): x for at, x in entries.items()}
        assert entries_of(run("transpose", listed((HUGE,) * 3, entries), order=axes)) == expected


def test_slices_of_long_axes_beside_an_empty_one(run):
    nothing = np.zeros(1, int), np.zeros(0, int), np.zeros(0)
    late, backwards = slice(3 * 10**9, None), slice(None, None, -1)
    got = run("slice", Csr((0, HUGE, 3), *nothing), indexers=(slice(None), late, -1))
    assert (got.shape, got.nnz) == ((0, HUGE - 3 * 10**9), 0)
    assert run("slice", Csr((HUGE, 0, 3), *nothing), indexers=(backwards,)).shape == (HUGE, 0, 3)


def skewed_matrix(seed, size, entries):
    """One row and one column hold a fifth of the entries each."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(size, size=(2, entries))
    rows[: entries // 5], columns[-entries // 5 :] = 1, size - 1
    return sp.coo_array((rng.integers(1, 9, entries), (rows, columns)), (size, size))


@pytest.mark.parametrize("size", [3000, 600_000])
def test_wide_and_skewed_matrices_equal_scipy(run, device, monkeypatch, size):
    monkeypatch.setattr(device, "slice_size", 700)
    raw = skewed_matrix(0, size, 3000)
    a, b = raw.tocsr(), skewed_matrix(1, size, 3000).T.tocsr()

    def same(got, expected):
        expected = expected.tocsr()
        expected.sort_indices()
        for ours, theirs in zip(got.arrays, csr_of(expected).arrays, strict=True):
            np.testing.assert_array_equal(ours, theirs)

    same(
        canonical(Coo(raw.shape, raw.coords, raw.data).moved(device.upload)).moved(device.download),
        a,
    )
    same(run("transpose", csr_of(a)), a.T)
    same(run("add", csr_of(a), csr_of(b)), a + b)
    same(run("matmul", csr_of(a), csr_of(b)), a @ b)
    same(run("matmul", csr_of(b), csr_of(a)), b @ a)
    for swap, right in ((False, b), (True, b.T)):
        masked = run("matmul", csr_of(a), csr_of(b), mask=csr_of(b), transpose_b=swap)
        np.testing.assert_array_equal(masked.values, (a @ right)[b.nonzero()])


@pytest.mark.parametrize("width", [1, 3, 8, 70])
def test_sparse_times_a_dense_matrix_too_large_for_the_cache(run, monkeypatch, width):
    monkeypatch.setattr(spmm, "CACHED", 0)
    a = sp.random_array((300, 20000), density=0.002, rng=0).tocsr()
    b = np.random.default_rng(0).random((20000, width))
    assert_same(run("matmul", csr_of(a), dense(b)), dense(a @ b))


def test_transpose_of_a_banded_matrix(run):
    a = sp.diags_array([1.0, 2, 3, 4, 5, 6], offsets=[-9, -2, 0, 1, 3, 8], shape=(700, 700)).tocsr()
    assert_same(run("transpose", csr_of(a)), sparse(a.T.toarray()))


def test_long_sums_are_accurate(run):
    values = np.full(20_000, 0.1, np.float32)
    assert run("sum", sparse(values)).values == np.float32(math.fsum(values.tolist()))


def test_values_do_not_depend_on_the_thread_count():
    a = csr_of(sp.random_array((3000, 3000), density=0.02, rng=0).tocsr())
    for name, count, settings in (("matmul", 2, {}), ("sum", 1, {}), ("normalize", 1, {"axis": 0})):
        results = set()
        for threads in (1, 2, 7):
            with limited(threads=threads):
                results.add(Bound(name, *[a] * count, **settings).forward().values.tobytes())
        assert len(results) == 1


def test_a_product_too_large_is_refused_before_it_is_counted():
    n = 10**6
    column = Coo((n, 1), (np.arange(n), np.zeros(n, int)), np.ones(n))
    with pytest.raises(Refusal, match="1,000,000,000,000 entries needs 12 TB"):
        Matmul(transpose_b=True).forward([column, column])
    with pytest.raises(Refusal, match="16 TB of memory"):
        Bound("matmul", column, column, transpose_b=True).forward()


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (128, "int8", "range"),
        (-1, "uint64", "range"),
        (2.0**63, "int64", "range"),
        (2, "bool", "range"),
        (0.5, "int32", "whole"),
        (np.nan, "int32", "whole"),
        (1j, "float64", "imaginary"),
        (1e39, "float32", "infinite"),
        (1e39j, "complex64", "infinite"),
    ],
)
def test_lossy_casts_are_refused(device, value, dtype, cause):
    with pytest.raises(Refusal, match=cause):
        checked_cast(device.upload(np.array([0, value])), np.dtype(dtype))
    assert checked_cast(device.upload(np.array([1 + 0j])), np.dtype(dtype)).item() == 1
