"""Tensors as indices in a program."""

import gc
import json

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.engine.values import Value

rng = np.random.default_rng(0)
A = rng.normal(size=(400, 50)) * (rng.random((400, 50)) < 0.3)
P, SIGNED = rng.integers(400, size=400), rng.integers(-400, 400, size=90)
ROWS = A.sum(axis=1) > 0
OPERANDS = "A=a.npz", "p=p.npy", "signed=signed.npy", "parents=parents.npy"
PROGRAMS = {
    "A[p]": A[P],
    "A[signed]": A[SIGNED],
    "A[sum(A, axis=1) > 0, ::2]": A[ROWS, ::2],
    "A[(p > 200) * 1]": A[(P > 200) * 1],
    "A[p[3]]": A[P[3]],
    "A[p[3], p[:50] > 100]": A[P[3], P[:50] > 100],
    "A[p < 0]": A[:0],
    "A[: A.shape[0] // 3]": A[:133],
    "for i in range(4): parents = parents[parents]\nparents": np.zeros(6),
    "for i in range(3): A = A[p]\nA": A[P[P[P]]],
}


@pytest.fixture(autouse=True)
def inputs(folder):
    sp.save_npz("a.npz", sp.csr_array(A), compressed=False)
    for name, cells in {"p": P, "signed": SIGNED, "parents": [0, 0, 1, 2, 3, 4]}.items():
        np.save(f"{name}.npy", cells)


@pytest.mark.parametrize("budget", ["1G", "20K"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_equals_numpy(spcli, program, budget):
    spcli(f"eval -o out.npy --max-memory {budget}", program, *OPERANDS)
    np.testing.assert_array_equal(np.load("out.npy"), PROGRAMS[program])


def test_an_index_out_of_range_is_refused_with_its_place(refused):
    said = refused("eval", "B = 2 * A\nB[p - 900]", *OPERANDS)
    assert "line 2, column 1" in said and f"index {P[0] - 900}" in said


@pytest.mark.parametrize("budget", ["1G", "20K"])
def test_gradient(spcli, budget):
    spcli(f"grad eval sum(A[p]**2) --wrt A -o out.npy --max-memory {budget}", *OPERANDS)
    np.testing.assert_allclose(np.load("out.npy"), 2 * A * np.bincount(P, minlength=400)[:, None])


def test_gradcheck_holds_indices_fixed(spcli):
    outcome = spcli("gradcheck eval tanh(A[p])[sum(A,axis=1)>0] --json", *OPERANDS)
    assert {row["verdict"] for row in json.loads(outcome.text)["operands"]} == {"pass"}


@pytest.mark.parametrize("command", ["grad", "gradcheck"])
@pytest.mark.parametrize(
    "program", ["A**k", "normalize(A,scale=2*k)", "addmm(A,A,eye(50),alpha=k)"]
)
def test_a_number_in_an_option_has_no_gradient(refused, command, program):
    assert "no gradient" in refused(f"{command} eval {program} A=a.npz k=2 --wrt k")


@pytest.mark.parametrize("step", ["A = A[p]", "A = A[sum(A, axis=1) > -9]", "A = (2 * A).T.T"])
def test_no_value_waits_for_the_garbage_collector(spcli, step):
    """It would hold memory that the budget takes to be free."""
    gc.collect()
    gc.disable()
    try:
        spcli("eval -o out.npz --max-memory 20K", f"for i in range(20): {step}\nA", *OPERANDS)
        assert sum(type(x) is Value for x in gc.get_objects()) < 10
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "program", ["A[:x]", "A[x]", "A*(x//1)", "reshape(A,shape=(x,-1))", "A*sum(eye(x))"]
)
def test_a_number_in_an_index_or_a_shape_has_no_gradient(refused, program):
    assert "has no gradient" in refused(f"grad eval {program} A=a.mtx x=2 --wrt x")


def test_a_sparse_mask_stays_sparse(spcli):
    tall = sp.coo_array(([1.0, -2.0, 3.0], ([5, 70, 10**12 - 1], [0, 1, 2])), (10**12, 3))
    sp.save_npz("tall.npz", tall)
    spcli("eval M=sum(A,axis=1)>0;A[M] A=tall.npz --save M=m.npz -o one.npz")
    spcli("slice tall.npz @m.npz -o other.npz")
    for name in ("one.npz", "other.npz"):
        assert sp.load_npz(name).toarray().tolist() == [[1, 0, 0], [0, 0, 3]]
