"""`reduce`, `--by`, `--exclude` and `--top-k`: hard cases, budgets and the command line."""

import json
import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from bound import Bound, gradient
from cases import REDUCTIONS, largest, reduced
from oracle import assert_same, dense, entries_of, masked_of, sparse

from spcli.kernels.cpu import totals
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.limits import limited
from spcli.kernels.ops.axes import Groups
from spcli.kernels.ops.reduce import Reduce
from spcli.kernels.ops.sum import Sum
from spcli.kernels.primitives import top_k
from spcli.kernels.primitives.segments import segment_sums
from spcli.kernels.tensor import Coo

NAN, INF = math.nan, math.inf


def cells_of(name, operand, device=cpu, **settings):
    return masked_of(Bound(name, operand.tensor(), **settings).on(device).forward()).cells


@pytest.mark.parametrize("function", REDUCTIONS)
def test_ties_nan_and_infinity(function, device):
    rng = np.random.default_rng(0)
    pools = [-2.0, -1, 0, 0, 1, 2] * 4 + [NAN, INF, -INF], [-1, 0, 1j, -1j, 1 + 1j, 1, -1 + 1j]
    for pool in pools:
        a = sparse(rng.choice(pool, (40, 4)), rng.random((40, 4)) < 0.75, "csr")
        turned = sparse(a.cells.T.copy(), a.stored.T, "csr")
        for operand, axis in ((a, 1), (turned, 0)):
            for stored in (False, True):
                settings = {"function": function, "axis": (axis,), "stored": stored}
                got = Bound("reduce", operand.tensor(), **settings).on(device).forward()
                assert_same(got, reduced(operand, **settings))


@pytest.mark.parametrize("function", ["min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_integers_that_no_float_tells_apart(function, axis, device):
    steps = np.array([[1, 3, 2], [2, 0, 3], [3, 1, 0]])
    for cells in (
        2**62 + steps,
        np.iinfo(np.int64).min + steps,
        np.uint64(2**63 - 2) + steps.astype(np.uint64),
        np.uint64(2**64 - 1) - steps.astype(np.uint64),
    ):
        a = sparse(cells, steps != 2 + axis)
        got = cells_of("reduce", a, device, function=function, axis=(axis,))
        np.testing.assert_array_equal(got, getattr(a.cells, function)(axis), strict=True)


@pytest.mark.parametrize("value", [2**53 + 1, 2**63 - 1])
def test_an_extreme_that_float64_would_round_is_refused(value):
    with pytest.raises(Refusal, match="cannot hold these integers"):
        cells_of("reduce", sparse([[value, 0]]), function="max", axis=(0,), stored=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_variance_of_large_values_that_differ_little(axis, device):
    small = np.random.default_rng(0).integers(0, 64, (50, 60)) / 64
    got = cells_of("reduce", sparse(1e9 + small), device, function="var", axis=(axis,), ddof=1)
    np.testing.assert_allclose(got, small.var(axis, ddof=1), rtol=1e-10)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("unit", [1, 1j])
def test_norms_neither_overflow_nor_underflow(axis, unit, device):
    scales = np.array([1e300, 1e160, 1, 1e-170, 2.0**-1070, 0])
    cells = np.outer([3, 4 * unit, 0], scales)
    a = sparse(cells.T.copy() if axis else cells)
    got = cells_of("reduce", a, device, function="norm", axis=(axis,))
    np.testing.assert_allclose(got, 5 * scales, rtol=1e-15)


def test_empty_axes():
    a = sparse(np.zeros((0, 3)))
    assert np.isnan(cells_of("reduce", a, function="mean", axis=(0,))).tolist() == [True] * 3
    assert cells_of("reduce", a, function="norm", axis=(0,), ord=INF).tolist() == [0] * 3
    assert cells_of("reduce", a, function="max", axis=(1,)).shape == (0,)
    with pytest.raises(Refusal, match="size 0"):
        cells_of("reduce", a, function="max", axis=(0,))


def test_cost_follows_the_entries(device):
    side, last = 2**60, 2**60 - 1
    coords = np.array([0, 0, 1, last]), np.array([0, last, 0, last])
    a = Coo((side, side), coords, np.array([-1.0, 4.0, -2.0, -3.0]))
    for function, expected in {
        "mean": (-3 / side, 1 / side),
        "var": (5 / side, 25 / side),
        "max": (0, 4),
        "argmax": (2, 0),
        "argmin": (1, last),
        "count": (2, 2),
    }.items():
        got = Bound("reduce", a, function=function, axis=(0,)).on(device).forward()
        entries = entries_of(got.moved(device.download))
        assert entries == dict(zip([(0,), (last,)], expected, strict=True))
    with pytest.raises(Refusal, match="does not fit int64"):
        Bound("reduce", a, function="argmax").spec()


def test_ties_share_a_gradient_with_absent_zeros_too(device):
    a = sparse([[2.0, 2, 1, 0], [0, -1, 0, 0]], np.arange(4) < [[3], [2]])
    got = gradient(Bound("reduce", a.tensor(), function="max", axis=(1,)).on(device), 0)
    assert masked_of(got).cells.tolist() == [[0.5, 0.5, 0, 0], [1 / 3, 0, 0, 0]]


def test_long_columns_have_the_bits_of_long_rows(monkeypatch):
    """They span several pieces of terms, and several chunks of the thread that counts those."""
    monkeypatch.setattr(totals, "CHUNK", 1001)
    rng = np.random.default_rng(0)
    a = sparse(rng.normal(size=(14_000, 3)), rng.random((14_000, 3)) < [0.2, 0.7, 1], "csr")
    turned = sparse(a.cells.T.copy(), a.stored.T, "csr")
    for function in ("mean", "var", "min", "argmax", "count"):
        expected = cells_of("reduce", turned, function=function, axis=(1,), stored=True)
        assert_same(dense(expected).tensor(), dense(reduced(a, function, True, axis=(0,)).cells))
        for threads in (1, 2):
            with limited(threads=threads):
                got = Reduce(function=function, axis=(0,), stored=True).forward([a.tensor()])
            np.testing.assert_array_equal(masked_of(got).cells, expected, strict=True)


def test_a_grouped_sum_never_wraps():
    a, by = sparse([[2**62], [2**62], [-(2**62)]]), Groups(np.array([0, 1, 1]), 2)
    assert cells_of("sum", a, axis=(0,), by=by).tolist() == [[2**62], [0]]
    with pytest.raises(Refusal, match="overflow"):
        cells_of("sum", a, axis=(0,), by=Groups(np.array([0, 0, 1]), 2))


def test_groupings_are_told_apart_and_can_be_pickled():
    codes = np.arange(5000) % 2
    other = codes.copy()
    other[2500] = 1  # where the repr of an array has dots
    one, two = (Sum(axis=(0,), by=Groups(x, 2)) for x in (codes, other))
    assert one.identity != two.identity
    ones = dense(np.ones(5000)).tensor()
    assert pickle.loads(pickle.dumps(two)).forward([ones]).values.tolist() == [2499, 2501]


@pytest.mark.parametrize("layout", ["csr", "dense"])
def test_top_k_of_a_product_without_what_is_excluded(layout, device, monkeypatch):
    monkeypatch.setattr(top_k, "LEAST_BLOCK", 1)
    rng = np.random.default_rng(0)
    x, y, seen = (
        rng.integers(1, 4, n) * (rng.random(n) < 0.5) for n in ((30, 3), (3, 20), (30, 20))
    )
    a, b = (dense(m) if layout == "dense" else sparse(m, layout=layout) for m in (x, y))
    excluded = sparse(np.zeros((30, 20)), seen != 0, "csr").tensor()  # stored zeros count
    got = Bound("matmul", a.tensor(), b.tensor(), top_k=4, exclude=excluded).on(device).forward()
    assert_same(got, largest(sparse(x @ y, (a.stored @ b.stored) & (seen == 0)), 4))


def test_sigmoid_of_extreme_values(device):
    a = sparse([-1e308, -720.0, 0, 800, INF, -INF], np.ones(6, bool))
    got = cells_of("map", a, device, function="sigmoid")
    np.testing.assert_allclose(got, [0, math.exp(-720), 0.5, 1, 1, 0], rtol=1e-9)
    slopes = masked_of(gradient(Bound("map", a.tensor(), function="sigmoid").on(device), 0))
    np.testing.assert_allclose(slopes.cells, [0, math.exp(-720), 0.25, 0, 0, 0], rtol=1e-9)


def peak_bytes(op, operand):
    tracemalloc.start()
    try:
        op.forward([operand])
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("function", ["sum", *REDUCTIONS])
def test_memory_is_no_more_than_the_op_says(function):
    rng = np.random.default_rng(0)
    cells = rng.integers(1, 99, (400, 300))
    operands = dense(cells), sparse(cells, cells > 1, "csr"), sparse(cells + 1j, cells > 70)
    coords = np.arange(40_000) // 100, np.arange(40_000) << 20
    for a in (*(x.tensor() for x in operands), Coo((400, 2**40), coords, rng.random(40_000))):
        for axis, by in ((0, None), (1, None), (0, Groups(np.arange(400) % 200 - 1, 199))):
            op = Sum() if function == "sum" else Reduce(function=function)
            op = op.replace(axis=(axis,), by=by)
            if op.infer([a]).nnz > 10**6:  # dense, and of the huge shape
                continue
            op.forward([a])  # compiles
            peak = min(peak_bytes(op, a) for _ in range(4))  # Python's own tables grow in some
            assert peak <= op.memory([a]), (a.layout, axis, bool(by))


@pytest.fixture
def x(folder):
    """The cells of x.npz. kinds.txt groups its rows, and halves.txt its columns."""
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(600, 40)) * (rng.random((600, 40)) < 0.5)
    cells[:, :2] = -abs(cells[:, :2])
    cells[:400, 0] = -1  # its first zero comes in a late block
    sp.save_npz("x.npz", sp.csr_array(cells), compressed=False)
    sp.save_npz("seen.npz", sp.random_array((600, 600), density=0.05, rng=rng).tocsr())
    np.save("x.npy", cells)
    kinds = rng.choice(["T", "B", "NK"], 600)
    Path("kinds.txt").write_text("".join(f"{kind}\n" for kind in kinds))
    Path("halves.txt").write_text("low\n" * 20 + "high\n" * 20)
    return cells


def loaded(spcli, line, *more):
    spcli(line, *more, "-o", "out.npy")
    return np.load("out.npy")


@pytest.mark.parametrize(
    ("line", "method"),
    [
        ("sum", "sum"),
        ("reduce mean", "mean"),
        ("reduce std --ddof 1", "std"),
        ("reduce max", "max"),
        ("reduce argmax", "idxmax"),
    ],
)
def test_groups_equal_those_of_pandas(spcli, x, line, method):
    pd = pytest.importorskip("pandas")
    expected = getattr(pd.DataFrame(x).groupby(np.loadtxt("kinds.txt", str)), method)()
    np.testing.assert_allclose(loaded(spcli, f"{line} x.npz --axis 0 --by @kinds.txt"), expected)


def test_groups_of_an_annotation_label_the_result(spcli, x):
    anndata, pd = map(pytest.importorskip, ("anndata", "pandas"))
    kinds = pd.Categorical(np.loadtxt("kinds.txt", str), ["T", "NK", "unused", "B"])
    kinds[7] = None
    obs = pd.DataFrame({"kind": kinds}, index=[f"c{n}" for n in range(len(x))])
    anndata.AnnData(sp.csr_matrix(x), obs).write_h5ad("x.h5ad")
    expected = pd.DataFrame(x).groupby(kinds, observed=True).mean()
    for budget in ("1G", "150K"):
        spcli(f"reduce mean x.h5ad --axis 0 --by kind -o means.h5ad --max-memory {budget}")
        got = anndata.read_h5ad("means.h5ad")
        assert list(got.obs_names) == list(expected.index) == ["T", "NK", "B"]
        np.testing.assert_allclose(got.X.toarray(), expected)


def test_each_function_is_one_of_eval(spcli, x):
    program = "mean = mean(A, axis=0); mean + std(A, axis=0, ddof=1) + norm(A, axis=0, ord=inf)"
    expected = x.mean(0) + x.std(0, ddof=1) + abs(x).max(0)
    np.testing.assert_allclose(loaded(spcli, "eval", program, "A=x.npz"), expected)
    assert int(spcli("eval", "reduce('argmin', A)", "A=x.npz").text) == x.argmin()


STREAMED = [
    *(f"reduce {function} x.npz --axis 0" for function in REDUCTIONS),
    "reduce var x.npz",
    "reduce argmin x.npy",
    "reduce argmax x.npz --axis 1 --stored",
    "sum x.npz --axis 0 --by @kinds.txt",
    "reduce argmax x.npz --axis 0 --by @kinds.txt",
    "reduce var x.npy --axis 1 --by @halves.txt",
    "select x.npz --top-k 3 --min -1",
    "matmul x.npz x.npz --transpose-b --top-k 3 --exclude seen.npz",
    "matmul x.npz x.npy --transpose-b --exclude seen.npz",
    "grad reduce mean x.npz",
    "grad reduce std x.npz --axis 0 --by @kinds.txt",
    "grad sum x.npz --axis 0 --by @kinds.txt",
]


def assert_cut_changes_nothing(spcli, line, *options):
    spcli(f"{line} -o whole.npz")
    spcli(f"{line} -o cut.npz --report r.json", *options)
    assert json.loads(Path("r.json").read_text())["blocks"] > 1
    spcli("diff cut.npz whole.npz --strict")


@pytest.mark.parametrize("line", STREAMED)
def test_no_budget_changes_a_result(spcli, x, line):
    assert_cut_changes_nothing(spcli, line, "--max-memory", "150K")


def test_columns_are_reduced_without_sorting(spcli, x, monkeypatch):
    monkeypatch.delattr("spcli.engine.sort.sort_on_disk")
    by = "sum --by @kinds.txt"
    for line in ("reduce var", "reduce argmin", by, "grad reduce mean", f"grad {by}"):
        assert_cut_changes_nothing(spcli, f"{line} x.npz --axis 0", "--max-memory", "150K")


def test_on_a_cluster(spcli, x, cluster):
    for line in (STREAMED[1], *STREAMED[-7:-3]):
        assert_cut_changes_nothing(spcli, line, "--scheduler", cluster.scheduler_address)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reduce mean a.mtx --ddof 1", "--ddof is only for var and std"),
        ("reduce var a.mtx --ddof -1", "--ddof is from 0"),
        ("reduce max a.mtx --ord 1", "--ord is only for norm"),
        ("reduce norm a.mtx --ord 3", "--ord is 1, 2 or inf"),
        ("sum a.mtx --by kind", "--by needs one --axis"),
        ("select a.mtx --top-k 0", "at least 1"),
        ("matmul a.mtx b.mtx --exclude a.mtx", "a.mtx: the tensor of --exclude"),
        ("map relu a.mtx --slope 2", "only leaky_relu"),
    ],
)
def test_refusals(refused, line, message):
    assert message in refused(line)


def test_long_rows_that_are_summed_side_by_side_keep_their_order(bounds_checked):
    rng = np.random.default_rng(0)
    indptr = np.cumsum([0, *rng.choice([0, 1, 63, 64, 200, 700], 400, p=[0.05] * 2 + [0.225] * 4)])
    values = rng.normal(size=indptr[-1])
    expected = [np.cumsum([0, *row])[-1] for row in np.split(values, indptr[1:-1])]
    np.testing.assert_array_equal(segment_sums(indptr, values), expected)
