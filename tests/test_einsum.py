"""What the tables of ops leave out for einsum, kron, diag and eye: cost, errors, the command."""

import json
import string
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from bound import Bound, gradient
from cases import summed_products
from oracle import assert_same, dense, entries_of, random_masked, sparse

from spcli.kernels.errors import Refusal
from spcli.kernels.primitives import einsum_step, factors
from spcli.kernels.tensor import Coo, Dense

HUGE = 10**12


def operands_for(subscripts, layouts, rng, dtype="float64"):
    sizes = dict(zip("ijklmrs", (9, 8, 7, 6, 3, 5, 4), strict=True))
    words = zip(subscripts.partition("->")[0].split(","), layouts, strict=True)
    made = []
    for word, layout in words:
        x = random_masked(rng, tuple(map(sizes.get, word)), [dtype], ["dense"])
        made.append(
            x
            if layout == "d"
            else sparse(x.cells, rng.random(x.shape) < min(0.25, 130 / x.cells.size))
        )
    return made


@pytest.mark.parametrize("dtype", ["float32", "int64", "complex128"])
@pytest.mark.parametrize(
    "subscripts, layouts, step",
    [
        ("ijk,jr,kr->ir", "sdd", "_sum_rows"),
        ("ijk,ir,kr->rj", "sdd", "_sum_rows"),
        ("ijklm,ir,jr,kr,mr->lr", "sdddd", "_sum_rows"),
        ("ijk,ir,jr,kr->ijk", "sddd", "factor_dots"),
        ("ij,ir,jr->ij", "sdd", "factor_dots"),
        ("ijk,jr->irk", "sd", "times_factors"),
        ("ijk,jr,ks->irs", "sdd", "times_factors"),
        ("ij,jk,ik->ik", "sss", "_masked"),
        ("ij,jk,ik->ik", "sds", "_masked"),
    ],
)
def test_each_kind_of_step(subscripts, layouts, step, dtype, device, monkeypatch):
    module, calls = factors if step == "_sum_rows" else einsum_step, []
    run = getattr(module, step)
    monkeypatch.setattr(module, step, lambda *given: calls.append(step) or run(*given))
    monkeypatch.setattr(factors, "NARROW_TERMS", 3)
    for seed in range(3):
        operands = operands_for(subscripts, layouts, np.random.default_rng(seed), dtype)
        op = Bound("einsum", *(x.tensor() for x in operands), subscripts=subscripts).on(device)
        assert_same(op.forward(), summed_products(subscripts, *operands))
    assert calls


def test_an_absent_entry_takes_no_part_but_a_dense_zero_does(device):
    t, m = sparse([[0.0, 2], [0, 0], [3, 0]]), dense([[np.nan, 0], [1, 0]])
    result = Bound("einsum", t.tensor(), m.tensor(), subscripts="ij,jr->ir").on(device).forward()
    assert_same(result, sparse([[2, 0], [0, 0], [np.nan, 0]], [[True], [False], [True]]))


def test_a_factor_of_no_products_leaves_nothing(device):
    a, b, c = (sparse(x).tensor() for x in ([1.0, 0], [0, 1.0], [np.inf, 2, 3]))
    assert Bound("einsum", a, b, c, subscripts="i,i,j->j").on(device).forward().nnz == 0


def test_huge_shapes_cost_nothing(device):
    coords = np.array([[5, 5, HUGE - 1], [7, HUGE - 2, 7], [0, 2, 1]])
    t, m = Coo((HUGE, HUGE, 3), tuple(coords), np.array([1.0, 2, 3])), np.arange(6.0).reshape(3, 2)
    result = Bound("einsum", t, Dense(m), t, subscripts="ijk,kr,ljk->ir").on(device).forward()
    expected = {(5, 0): 16, (5, 1): 21, (HUGE - 1, 0): 18, (HUGE - 1, 1): 27}
    assert entries_of(result.moved(device.download)) == expected


def star(leaves):
    """Its square is dense."""
    spokes, hub = np.arange(1, leaves + 1), np.zeros(leaves, int)
    rows, columns = np.r_[hub, spokes], np.r_[spokes, hub]
    return Coo((leaves + 1,) * 2, (rows, columns), np.ones(2 * leaves))


@pytest.mark.parametrize("subscripts, total", [("ij,jk,ki->", 0), ("ij,jk,k->i", 100_001e5)])
def test_the_order_avoids_a_huge_intermediate(subscripts, total):
    a = star(100_000)
    last = Dense(np.ones(a.shape[0])) if subscripts.endswith("i") else a
    assert Bound("einsum", a, a, last, subscripts=subscripts).forward().values.sum() == total


def test_mttkrp_and_its_gradients_take_no_memory_for_each_product():
    rng = np.random.default_rng(0)
    t = sp.random_array((3000,) * 3, density=1e-5, rng=rng)
    t.sum_duplicates()
    operands = Coo(t.shape, t.coords, t.data), *(Dense(rng.random((3000, 64))) for _ in "bc")
    op = Bound("einsum", *operands, subscripts="ijk,jr,kr->ir")
    g = op.forward()
    for run in (op.forward, *(lambda wrt=wrt: gradient(op, wrt, g) for wrt in range(3))):
        run()  # which may compile
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < t.nnz * 64 * 8 / 4


def test_a_long_chain():
    letters, m = string.ascii_letters[:41], sparse([[1, 1], [0, 1]])
    subscripts = ",".join(letters[n : n + 2] for n in range(40))
    result = Bound("einsum", *[m.tensor()] * 40, subscripts=f"{subscripts}->aO").forward()
    assert_same(result, sparse([[1, 40], [0, 1]]))


@pytest.mark.parametrize("name, settings", [("einsum", {"subscripts": "ij,jk"}), ("kron", {})])
def test_integers_never_wrap(name, settings):
    a, b = sparse([[1 << 40, 0], [0, 1]]).tensor(), Dense(np.full((2, 2), 1 << 30))
    with pytest.raises(Refusal, match="overflow"):
        Bound(name, a, b, **settings).forward()


@pytest.mark.parametrize(
    "line, cause",
    [
        ("einsum ij,jk- a.mtx b.mtx", "in quotes"),
        ("einsum ij,jk->ik a.mtx", "for 2 operands, not 1"),
        ("einsum ij,kj->ik a.mtx b.mtx", "b.mtx: 'j' has the size 64"),
        ("einsum ijk->i a.mtx", "does not fit its shape, 256 x 256"),
        ("einsum ii b.mtx", "'i' has the size 64"),
        ("einsum ij->ii a.mtx", "names 'i' twice"),
        ("einsum ij->k a.mtx", "no operand does"),
        ("einsum i...->i a.mtx", "needs '...'"),
        ("eye --shape 2,3,4", "one size or two"),
        ("diag 3", "a vector or a matrix"),
    ],
)
def test_refusals(refused, line, cause):
    assert cause in refused(line)


def test_diag_does_not_guess_what_one_column_is(refused):
    np.save("v.npy", np.ones((4, 1)))
    assert "reshape it to -1" in refused("diag v.npy")


def test_matmul_points_to_einsum_for_a_result_that_is_too_large(spcli, refused):
    spcli("random --shape 1e7,1e7,5 --nnz 9 -o t.npz")
    np.save("m.npy", np.ones((5, 3)))
    assert "einsum '...ik,kj->...ij'" in refused("matmul t.npz m.npy -o c.npz")
    spcli("einsum ...ik,kj->...ij t.npz m.npy -o c.npz")
    assert sp.load_npz("c.npz").nnz == 27


def test_a_pipeline_and_a_program(shell):
    a, b = (scipy.io.mmread(f"{name}.mtx", spmatrix=False).toarray() for name in "ab")
    expected = np.kron(np.eye(2, 3), np.diag(np.einsum("ii,ij->j", a, b), -1))
    shell(
        "spcli eye --shape 2,3 -o i.npz && spcli einsum 'ii,ij->j' a.mtx b.mtx"
        " | spcli diag --offset -1 | spcli kron i.npz - -o piped.npy"
    )
    program = 'kron(eye(2, 3), diag(einsum("ii,ij->j", A, B), offset=-1))'
    shell(f"spcli eval '{program}' A=a.mtx B=b.mtx -o program.npy")
    for path in ("piped.npy", "program.npy"):
        np.testing.assert_allclose(np.load(path), expected)


@pytest.mark.parametrize("shape", [(0,), (3,), (2, 5), (5, 2), (HUGE, 2)])
def test_eye(spcli, shape):
    spcli(f"eye --shape {','.join(map(str, shape))} --dtype int8 -o i.npz")
    eye = sp.load_npz("i.npz").tocoo()
    assert (eye.shape, eye.dtype) == ((shape[0], shape[-1]), np.int8) and all(eye.data == 1)
    np.testing.assert_array_equal(eye.coords, [np.arange(min(shape))] * 2)


@pytest.mark.parametrize("line", ["einsum ijk,jr,kr->ir t.npz m.npy m.npy", "kron s.npz s.npz"])
def test_large_work_goes_in_blocks(spcli, line):
    spcli("random --shape 5000,300,300 --nnz 3e5 -o t.npz")
    spcli("random --shape 90,90 --nnz 1000 -o s.npz")
    np.save("m.npy", np.random.default_rng(0).random((300, 8)))
    spcli(f"{line} -o whole.npz")
    spcli(f"{line} -o cut.npz --max-memory 4M --report r.json")
    with open("r.json") as report:
        assert json.load(report)["blocks"] > 1
    spcli("diff whole.npz cut.npz --strict")


def test_labels_are_matched_and_carried(spcli, folder):
    (folder / "a.csv").write_text("u,i,v\nann,x,1\nbob,y,2\n")
    (folder / "names.txt").write_text("y\nx\n")
    np.save("w.npy", np.array([10.0, 100.0]))
    spcli("assemble a.csv --axes u,i --value v -o a.npz")
    spcli("label w.npy --axis 0 --set names.txt -o w.npz")
    lines = spcli("einsum ui,i->u a.npz w.npz --to csv").text.split()
    assert lines[1:] == ["ann,100.0", "bob,20.0"]
    assert spcli("diag w.npz --to csv").text.split()[1:] == ["y,y,10.0", "x,x,100.0"]


def test_a_diagonal_goes_by_the_labels_or_is_refused(spcli, refused, folder):
    (folder / "l.csv").write_text("r,c,v\na,a,1\na,b,2\nb,b,3\nc,a,4\nc,c,5\n")
    (folder / "order.txt").write_text("c\na\nb\n")
    spcli("assemble l.csv --axes r,c --value v -o l.npz")
    spcli("slice l.npz :,@order.txt -o turned.npz")
    assert spcli("diag turned.npz --offset 1 --to csv").text.split()[1:] == ["a,2"]
    spcli("slice turned.npz 0:2 -o two.npz")
    assert "--join" in refused("diag two.npz")
    assert spcli("diag two.npz --join inner --to csv").text.split()[1:] == ["a,1", "b,3"]
    assert spcli("diag two.npz --join position --to csv").text.split()[1:] == []
