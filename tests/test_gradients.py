"""Every op's gradient, against finite differences of dense formulas and through gradcheck."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
from bound import Bound, gradient, tensor_operands
from cases import FUNCTIONS, SMOOTH_DTYPES, broadcastable, map_, random_cases
from oracle import assert_same, dense, entries_of, masked_of, random_masked, sparse

from spcli.kernels.cpu.device import cpu
from spcli.kernels.gradcheck.check import check_gradient
from spcli.kernels.gradcheck.point import Point
from spcli.kernels.ops import OPS, op_class
from spcli.kernels.primitives import adjoint, fold
from spcli.kernels.tensor import Coo

STEP = 1e-6


def dense_gradient(case, wrt, g):
    """Entry by entry, from the NumPy formula alone. NaN where that is not smooth."""
    operand = case.operands[wrt]
    cells = np.asarray(operand.cells, np.result_type(operand.cells, 1.0))

    def loss(position, step):
        moved = cells.copy()
        moved[position] += step
        operands = [*case.operands[:wrt], operand._replace(cells=moved), *case.operands[wrt + 1 :]]
        result = case.formula(*operands)
        return np.sum(np.conj(g.cells) * result.cells, where=result.stored & g.stored).real

    expected = np.zeros_like(cells)
    for position in map(tuple, np.argwhere(operand.stored)):
        for unit in (1, 1j)[: 1 + (cells.dtype.kind == "c")]:
            down, center, up = (loss(position, k * STEP * unit) for k in (-1, 0, 1))
            is_smooth = abs(up + down - 2 * center) < 1e-2 * STEP and cells[position] != 0
            expected[position] += unit * (up - down) / (2 * STEP) if is_smooth else np.nan
    return expected


def check_gradients(name, case, rng, device):
    """Returns how many entries were compared with differences."""
    op, compared = case.op(name, device), 0
    g = random_masked(rng, broadcastable(rng, op.shape()), SMOOTH_DTYPES)
    given = g.tensor().moved(device.upload) if rng.random() < 0.8 else None
    for wrt, operand in enumerate(case.operands):
        got = masked_of(gradient(op, wrt, given))
        assert got.is_dense == operand.is_dense
        assert got.cells.dtype == np.result_type(operand.cells, 1.0)
        np.testing.assert_array_equal(got.stored, operand.stored)
        if operand.stored.sum() <= 80:
            expected = dense_gradient(case, wrt, dense(1.0) if given is None else g)
            known = np.isfinite(expected)
            np.testing.assert_allclose(got.cells[known], expected[known], 1e-4, 1e-4)
            compared += known.sum()
    return compared


@pytest.mark.parametrize("name", OPS)
def test_gradient_equals_dense_differences(name, device):
    cases = random_cases(name, 150 if name == "matmul" else 40, SMOOTH_DTYPES)
    assert sum(check_gradients(name, case, rng, device) for rng, case in cases) > 100


def test_matmul_gradient_of_hypersparse_operands(device, monkeypatch):
    for module in (fold, adjoint):
        monkeypatch.setattr(module, "pointer_limit", lambda entries: 1)
    cases = random_cases("matmul", 100, SMOOTH_DTYPES)
    assert sum(check_gradients("matmul", case, rng, device) for rng, case in cases) > 100


@pytest.mark.parametrize("function", [*FUNCTIONS, "pow"])
def test_gradient_of_every_function(function):
    compared = passed = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        case = map_(rng, SMOOTH_DTYPES, function)
        compared += check_gradients("map", case, rng, cpu)
        verdict = check_gradient(case.op("map", cpu).function(), 0, rng)
        assert not verdict.faults
        passed += verdict.outcome == "pass"
    assert compared > 20 and passed >= 4


@pytest.mark.parametrize("name", OPS)
def test_gradcheck_passes_every_op(name, device):
    checked = 0
    for rng, case in random_cases(name, 30, ["float64", "complex64", "int8"]):
        function = case.op(name, device).function()
        for wrt in tensor_operands(function):
            verdict = check_gradient(function, wrt, rng)
            assert not verdict.faults
            checked += verdict.entries - verdict.skipped
    assert checked > 100


@pytest.mark.parametrize("name", OPS)
def test_gradcheck_fails_every_op_whose_rule_is_one_percent_off(name, monkeypatch):
    rule = op_class(name).gradient

    def skewed(self, g, wrt, operands):
        right = rule(self, g, wrt, operands)
        return right.with_values(1.01 * right.values)

    monkeypatch.setattr(op_class(name), "gradient", skewed)
    caught = 0
    for rng, case in random_cases(name, 20, SMOOTH_DTYPES):
        function = case.op(name, cpu).function()
        point = Point(function, 0, None, rng)
        if (abs(point.gradient[point.usable & (point.x != 0)]) > 1e-3).any():
            assert check_gradient(function, 0, rng, point.cotangent).faults
            caught += 1
    assert caught >= 5


def test_matmul_gradients_equal_the_dense_formulas(device):
    rng = np.random.default_rng(0)
    a, b, g = (random_masked(rng, (9, 9), ["complex128"], ["csr"]) for _ in range(3))
    a, b, g = (
        sparse(rng.normal(size=(9, 9)) + x.cells, rng.random((9, 9)) < 0.5) for x in (a, b, g)
    )
    op, cotangent = Bound("matmul", a.tensor(), b.tensor()).on(device), g.tensor()
    got = [gradient(op, wrt, cotangent.moved(device.upload)) for wrt in (0, 1)]
    assert_same(got[0], sparse(g.cells @ np.conj(b.cells).T, a.stored))
    assert_same(got[1], sparse(np.conj(a.cells).T @ g.cells, b.stored))


def test_cancelled_entries_and_stored_zeros_get_their_gradient():
    a = sparse([[1.0, 0.0, 0.0]], [[True, True, False]])
    assert_same(
        gradient(Bound("add", a.tensor(), sparse(-a.cells).tensor()), 0), sparse(1.0, a.stored)
    )
    b = dense([[2.0, 3.0, 4.0]])
    assert_same(gradient(Bound("mul", a.tensor(), b.tensor()), 0), sparse(b.cells, a.stored))
    assert_same(
        gradient(Bound("matmul", a.tensor(), b.tensor(), transpose_b=True), 0),
        sparse(b.cells, a.stored),
    )


@pytest.mark.parametrize("function", ["relu", "abs"])
def test_kinks_have_derivative_zero(function):
    a = sparse([0.0, 2.0], True)
    assert_same(gradient(Bound("map", a.tensor(), function=function), 0), sparse([0.0, 1.0], True))


def test_gradient_of_identity_squared_is_the_identity():
    eye = sparse(np.eye(4, dtype=int), layout="csr").tensor()
    for wrt in (0, 1):
        assert_same(gradient(Bound("matmul", eye, eye), wrt), sparse(np.eye(4)))


def test_default_cotangent_is_never_dense():
    n = 10**12
    a = Coo((n, n), (np.array([0, 5, 5]), np.array([5, 0, n - 1])), np.array([2.0, 3.0, 4.0]))
    assert entries_of(gradient(Bound("matmul", a, a), 0)) == {(0, 5): 7, (5, 0): 2, (5, n - 1): 0}
    assert entries_of(gradient(Bound("matmul", a, a), 1)) == {(0, 5): 3, (5, 0): 2, (5, n - 1): 2}
    assert set(entries_of(gradient(Bound("add", a, dense(1.0).tensor()), 0)).values()) == {1}


@pytest.fixture
def factors(folder):
    rng = np.random.default_rng(1)
    a, b, g = (
        sp.random_array((30, 30), density=0.3, dtype=complex, rng=rng).tocsr() for _ in "abg"
    )
    for name, matrix in {"x": a, "y": b, "g": g}.items():
        sp.save_npz(f"{name}.npz", matrix)
    return a, b, g


@pytest.mark.parametrize(
    ("formula", "status"),
    [
        (lambda b, g: g @ b.conj().T, 0),
        (lambda b, g: (g @ b.conj().T).astype(np.complex64), 0),
        (lambda b, g: g @ b.conj(), 1),
        (lambda b, g: g @ b.T, 1),
        (lambda b, g: -g @ b.conj().T, 1),
    ],
    ids=["right", "single precision", "dropped transpose", "missing conjugate", "wrong sign"],
)
def test_candidates(spcli, factors, formula, status):
    a, b, g = factors
    sp.save_npz("mine.npz", formula(b, g).multiply(a != 0).tocsr())
    line = "gradcheck matmul x.npz y.npz --wrt 0 --cotangent g.npz --candidate mine.npz"
    assert ("fail" if status else "pass") in spcli(line, status=status).text


def test_candidate_outside_the_pattern_fails(spcli, factors):
    _, b, g = factors
    sp.save_npz("mine.npz", g @ b.conj().T)
    line = "gradcheck matmul x.npz y.npz --wrt 0 --cotangent g.npz --candidate mine.npz"
    assert "outside the operand's pattern" in spcli(line, status=1).text


@pytest.mark.parametrize("factor", [0, 2])
def test_one_wrong_entry_in_a_million_is_located(spcli, factor):
    spcli("random --shape 1e5,1e5 --nnz 1e6 -o big.npz")
    spcli("grad map sin big.npz -o mine.npz")
    line = "gradcheck map sin big.npz --candidate mine.npz --json"
    assert json.loads(spcli(line).text)["passed"]
    mine = sp.load_npz("mine.npz").tocoo()
    right = mine.data[654321]
    mine.data[654321] *= factor
    sp.save_npz("mine.npz", mine, compressed=False)
    (worst,) = json.loads(spcli(line, status=1).text)["operands"][0]["worst"]
    assert worst["position"] == [mine.row[654321], mine.col[654321]]
    assert worst["measured"] == pytest.approx(right, rel=1e-6)


@pytest.mark.parametrize(
    "op",
    [
        *("matmul w.npz w.npz", "add w.npz v.npz", "mul w.npz v.npz", "div w.npz v.npz"),
        *("softmax w.npz", "normalize w.npz", "normalize w.npz --norm l1", "sum w.npz"),
        *(
            f"map {name} w.npz"
            for name in ("sin", "tanh", "relu", "log1p", "sqrt", "asin", "expm1")
        ),
    ],
)
def test_values_of_many_magnitudes_pass(spcli, op):
    rng = np.random.default_rng(2)
    matrix = sp.random_array((60, 60), density=0.2, rng=rng).tocsr()
    for name in "wv":
        matrix.data = rng.normal(size=matrix.nnz) * 10.0 ** rng.integers(-14, 14, matrix.nnz)
        sp.save_npz(f"{name}.npz", matrix)
    rows = json.loads(spcli(f"gradcheck {op} --json").text)["operands"]
    assert [row["verdict"] for row in rows] == ["pass"] * op.count(".npz")


def test_a_small_wrong_entry_does_not_hide_behind_large_ones(spcli):
    sp.save_npz("x.npz", sp.csr_array(np.array([[1e12, 3e11, 1e-6, 2e-6]])))
    sp.save_npz("mine.npz", sp.csr_array(np.array([[2e12, 6e11, 2e-6, 8e-6]])))
    assert "[0, 3]" in spcli("gradcheck map square x.npz --candidate mine.npz", status=1).text


@pytest.mark.parametrize(
    ("op", "x", "candidate", "status"),
    [
        ("sum", [1, 2, 1e-12], [1, 1, 0], 1),
        ("sum", [1, 2, 1e6, -1e6], [1, 1, 1, 1], 0),
        ("sum", [1, 2, 9e18, -9e18], [1, 1, 1, 1], 0),
        ("map sin", [1e12, 2e12], [0, 0], 1),
        ("map relu", [0, 2], [999, 1], 1),
        ("map asinh", [1e200], [1e-200], 0),
        ("map tanh", [0.1, 7.8], 1 - np.tanh(np.float32([0.1, 7.8])) ** 2, 0),
    ],
)
def test_rounding_neither_hides_errors_nor_invents_them(spcli, op, x, candidate, status):
    np.save("x.npy", np.array(x, float))
    np.save("mine.npy", candidate)
    spcli(f"gradcheck {op} x.npy --candidate mine.npy", status=status)
    spcli(f"gradcheck {op} x.npy")


def test_a_cotangent_that_is_not_finite_skips_only_what_it_reaches(spcli):
    np.save("x.npy", [1.0, 2, 3])
    np.save("g.npy", [1, np.nan, 2])
    (row,) = json.loads(spcli("gradcheck map sin x.npy --cotangent g.npy --json").text)["operands"]
    assert (row["skipped"], row["verdict"]) == (1, "pass")


@pytest.mark.parametrize("name", ["mul", "div"])
def test_gradient_of_an_outer_product_never_forms_it(name):
    n = 10**6
    op = Bound(name, dense(np.full((n, 1), 3.0)).tensor(), dense(np.ones((1, n))).tensor())
    assert set(gradient(op, 0).values.flat) == {n}
    assert set(gradient(op, 1).values.flat) == {3 * n if name == "mul" else -3 * n}


def test_kinks_and_non_finite_points_are_skipped(spcli, refused):
    np.save("x.npy", [0.0, np.inf, np.nan, -1.0, 2.0])
    (row,) = json.loads(spcli("gradcheck map relu x.npy --json").text)["operands"]
    assert (row["entries"], row["skipped"], row["verdict"]) == (5, 3, "pass")
    sp.save_npz("empty.npz", sp.csr_array((3, 3)))
    assert "nothing was checked" in refused("gradcheck transpose empty.npz")
    assert "nothing was checked" in refused("gradcheck add 1 2")


def test_grad_command(spcli, refused):
    spcli("grad --wrt 1 mul a.mtx -2 -o d.npy")
    assert np.load("d.npy") == 64  # the sum of a's entries
    spcli("grad mul a.mtx -2 -o d.npz")
    assert set(sp.load_npz("d.npz").data) == {-2}
    assert "--wrt 2" in refused("grad mul a.mtx 2 --wrt 2")
    assert "cotangent" in refused("grad matmul a.mtx b.mtx --cotangent a.mtx")
