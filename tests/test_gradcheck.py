"""`gradcheck --candidate`: right gradients pass at any precision, and wrong ones do not."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from bound import Bound

from spcli.kernels.cpu.device import cpu
from spcli.kernels.gradcheck.check import check_gradient
from spcli.kernels.tensor import Dense

PRECISIONS = [np.float32, np.float64]


def naive_sum(terms, axis):
    """One addition after another, in the terms' own precision."""
    return np.cumsum(terms, axis).take([-1], axis)


def long_product(rng, dtype, draw="normal"):
    a, b, g = (getattr(rng, draw)(size=s).astype(dtype) for s in [(6, 5), (5, 5000), (6, 5000)])
    return "matmul", {}, [a, b], g, naive_sum(g[:, None] * b, 2)[..., 0]


def positive_product(rng, dtype):
    return long_product(rng, dtype, "uniform")


def complex_product(rng, dtype):
    a, b, g = (
        rng.normal(size=s).astype(dtype) + 1j * rng.normal(size=s).astype(dtype)
        for s in [(6, 5), (5, 2000), (6, 2000)]
    )
    return "matmul", {}, [a, b], g, naive_sum(g[:, None] * b.conj(), 2)[..., 0]


def broadcast_quotient(rng, dtype):
    a, b, g = (rng.normal(size=s).astype(dtype) for s in [(1, 40), (2000, 40), (2000, 40)])
    return "div", {}, [a, b], g, naive_sum(g / b, 0)


def softmax(rng, dtype):
    x, g = rng.normal(size=(2, 5, 2000)).astype(dtype)
    y = np.exp(x) / naive_sum(np.exp(x), 1)
    return "softmax", {}, [x], g, y * (g - naive_sum(g * y, 1))


def normalize(rng, dtype):
    """In many rows one entry has all of the norm, so that its gradient cancels."""
    x, g = rng.normal(size=(2, 2000, 2)).astype(dtype)
    x[:, 1] *= 10.0 ** rng.integers(-18, 1, len(x))
    norm = np.sqrt(naive_sum(x * x, 1))
    return "normalize", {}, [x], g, g / norm - x * naive_sum(g * x, 1) / norm**3


def tanh(rng, dtype):
    x, g = rng.normal(size=(2, 5000)).astype(dtype)
    return "map", {"function": "tanh"}, [8 * x], g, g * (1 - np.tanh(8 * x) ** 2)


FORMULAS = [
    *(long_product, positive_product, complex_product, broadcast_quotient),
    *(softmax, normalize, tanh),
]


def judged(name, settings, operands, g, candidate, device=cpu):
    op = Bound(name, *map(Dense, operands), **settings).on(device)
    tensors = (Dense(x).moved(device.upload) for x in (g, candidate))
    return check_gradient(op.function(), 0, np.random.default_rng(0), *tensors)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("formula", FORMULAS)
def test_naive_arithmetic_passes_and_one_wrong_entry_does_not(formula, dtype):
    for seed in range(3):
        *problem, candidate = formula(np.random.default_rng(seed), dtype)
        assert candidate.real.dtype == dtype
        assert judged(*problem, candidate).outcome == "pass"
        entry = np.argsort(abs(candidate), None)[candidate.size * 9 // 10]
        candidate.flat[entry] *= 1.005
        positions = [mismatch.position for mismatch in judged(*problem, candidate).worst]
        assert positions == [np.unravel_index(entry, candidate.shape)]


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_sum_that_drops_its_last_term_fails(dtype):
    name, settings, (a, b), g, _ = long_product(np.random.default_rng(0), dtype)
    assert judged(name, settings, [a, b], g, g[:, :-1] @ b[:, :-1].T).outcome == "fail"


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_small_wrong_entry_beside_large_ones_fails(dtype, device):
    x = np.array([1e12, 3e11, 1e-6, 2e-6, 0], dtype)
    problem = "map", {"function": "square"}, [x], np.ones_like(x)
    assert judged(*problem, 2 * x, device).outcome == "pass"
    verdict = judged(*problem, 2 * x + np.array([0, 0, 0, 1e-8, 1e-3], dtype), device)
    assert [mismatch.position for mismatch in verdict.worst] == [(4,), (3,)]


def test_a_tie_for_the_max_norm_is_no_licence():
    x, g = np.array([2.0, 2.0, 1.0], np.float32), np.array([1.0, 3.0, 4.0], np.float32)
    problem = "normalize", {"norm": "max"}, [x], g
    assert judged(*problem, np.array([-1.0, 0.0, 2.0])).outcome == "pass"
    assert judged(*problem, np.array([-2.5, 1.5, 2.0])).outcome == "fail"


def test_differences_allow_for_the_rounding_that_a_long_row_shares():
    rng = np.random.default_rng(1)
    for name in ("softmax", "normalize"):
        x, g = map(Dense, rng.random((2, 200_000, 2)))
        assert check_gradient(Bound(name, x, axis=0).function(), 0, rng, g).outcome == "pass"


def test_a_million_entries_give_no_slack(spcli):
    x = np.random.default_rng(0).random(10**6)
    np.save("x.npy", x)
    line = "gradcheck map sin x.npy --candidate mine.npy"
    np.save("mine.npy", np.cos(x) + 5e-3 * (np.arange(x.size) == 654321))
    assert "[654321]" in spcli(line, status=1).text
    np.save("mine.npy", np.cos(x) * np.where(np.arange(x.size) < x.size - 32, 1, 2))
    assert "at 32 of 1,000,000 entries" in spcli(line, "--rtol", 1e-2, status=1).text


def test_tolerances_apply_to_each_entry(spcli):
    np.save("x.npy", [1.0, 2.0])
    np.save("mine.npy", [2.0, 4.01])
    statuses = {"--rtol 3e-3": 0, "--rtol 2e-3": 1, "--atol 0.011": 0, "--atol 0.009": 1}
    for option, status in statuses.items():
        spcli(f"gradcheck map square x.npy --candidate mine.npy {option}", status=status)


@pytest.fixture
def positive(folder):
    rng = np.random.default_rng(0)
    s = sp.random_array((200, 200), density=0.05, rng=rng).tocsr()
    files = {"s": s, "s32": s.astype(np.float32), "minus": -s, "zeros": 0 * s}
    for name, matrix in (files | {"empty": sp.csr_array(s.shape), "nan": np.nan * s}).items():
        sp.save_npz(f"{name}.npz", matrix)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("softmax s.npz --candidate zeros.npz", "add --cotangent g.npy"),
        ("softmax s32.npz --candidate empty.npz", "add --cotangent g.npy"),
        ("normalize s.npz --norm l1 --candidate zeros.npz", "add --cotangent g.npy"),
        ("normalize s.npz --cotangent s.npz --candidate zeros.npz", "add --cotangent g.npy"),
        ("map sin s.npz --cotangent zeros.npz --candidate zeros.npz", "add --cotangent g.npy"),
        ("softmax s.npz --cotangent 1", "leave out --cotangent"),
        ("map sin s.npz --cotangent zeros.npz", "leave out --cotangent"),
        ("matmul s.npz s.npz --cotangent empty.npz", "leave out --cotangent"),
        ("map sin s.npz --candidate zeros.npz --rtol 1", "smaller --rtol or --atol"),
        ("map sin s.npz --candidate zeros.npz --atol 2", "smaller --rtol or --atol"),
        ("map sin s.npz --atol 2", "smaller --rtol or --atol"),
        ("map relu minus.npz --candidate zeros.npz", "zero for any cotangent"),
        ("map relu zeros.npz --candidate zeros.npz", "at a kink"),
        ("map sin s.npz --cotangent nan.npz --candidate zeros.npz", "not finite"),
    ],
)
def test_a_check_that_can_tell_nothing_is_an_error(refused, positive, line, advice):
    message = refused(f"gradcheck {line}")
    assert "nothing was checked" in message and advice in message


def test_where_the_true_gradient_is_zero_a_wrong_one_still_fails(spcli, positive):
    spcli("gradcheck softmax s.npz --candidate s.npz", status=1)
    spcli("gradcheck softmax s.npz --cotangent s.npz --candidate zeros.npz", status=1)


def test_an_operand_that_was_not_checked_does_not_pass(spcli, positive):
    report = json.loads(spcli("gradcheck mul s.npz zeros.npz --cotangent s.npz --json").text)
    assert [row["verdict"] for row in report["operands"]] == ["skipped", "pass"]
    assert "zero for any cotangent" in report["operands"][0]["reason"]


@pytest.mark.parametrize("precision", [None, 8, 9])
@pytest.mark.parametrize("formula", [long_product, complex_product])
def test_float32_is_told_from_its_digits_in_text(spcli, formula, precision):
    *_, (a, b), g, mine = formula(np.random.default_rng(0), np.float32)
    for name, cells in {"a": a, "b": b, "g": g, "mine": mine}.items():
        scipy.io.mmwrite(f"{name}.mtx", cells, precision=precision)
    line = "gradcheck matmul a.mtx b.mtx --wrt 0 --cotangent g.mtx --candidate mine.mtx --rtol 0"
    spcli(line)
    mine[2, 3] *= 1.005
    scipy.io.mmwrite("mine.mtx", mine, precision=precision)
    assert "at 1 of 30 entries" in spcli(line, status=1).text


@pytest.mark.parametrize("mine", [1.0, 0.25, 1 / 3])
def test_other_digits_are_judged_as_float64_and_the_failure_says_what_to_type(spcli, mine):
    np.save("a.npy", [[1.0]])
    np.save("b.npy", [[1e7, -1e7, 0.5]])
    scipy.io.mmwrite("mine.mtx", np.array([[mine]]))
    line = "gradcheck matmul a.npy b.npy --wrt 0 --json --candidate"
    assert "--dtype float32" in spcli(line, "mine.mtx", status=1).text
    scipy.io.mmwrite("mine.mtx", np.array([[1e3]]))
    assert "float32" not in spcli(line, "mine.mtx", status=1).text
