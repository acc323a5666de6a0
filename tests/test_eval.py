"""The language of `eval`, through the command, against dense NumPy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.formats.reading import open_path
from spcli.kernels.layout import to_dense
from spcli.kernels.tensor import Dense

rng = np.random.default_rng(0)
A, B = (rng.normal(size=(6, 5)) * (rng.random((6, 5)) < 0.6) for _ in "AB")
A[:, 3] = 0
X, W, G = rng.normal(size=(5, 4)), rng.normal(size=(4, 3)), rng.normal(size=(6, 3))
Q, N = A.astype(np.float32), (9 * B).astype(np.int8)
V, M = np.array([4, 0, 4, 2]), np.array([True, False, False, True, True])
SPARSE, DENSE = {"A": A, "B": B, "Q": Q, "N": N}, {"X": X, "W": W, "G": G, "V": V, "M": M}
OPERANDS = [*(f"{name}={name}.npz" for name in SPARSE), *(f"{name}={name}.npy" for name in DENSE)]
SAME_IN_NUMPY = [
    *["A + B", "A - B", "A * B", "A / (B + 9)", "A @ X", "A.T @ B", "-A", "A ** 3", "1 - 2 * A"],
    *["A - B - A * B / 4", "A * A.shape[0] + A.shape[-1]", "A * 1j", "A"],
    *["A[1:4]", "A[::-1, 1::2]", "A[-2:, :-1]", "A[4:2]", "A[2]", "A[:, -1]", "X[2, 1]"],
    *["A[[5, 0, 5, -2]]", "A[:, [1, 0, 1, 1, 0]]", "A[V]", "A[:, V]", "A[:, M]", "X[~M]"],
    *["X[[True, False, True, True, False]]", "A[..., 1]", "A[1, ...]", "A[: A.shape[0] - 2]"],
]


@pytest.fixture(autouse=True)
def inputs(folder):
    for name, cells in SPARSE.items():
        sp.save_npz(f"{name}.npz", sp.csr_array(cells))
    for name, cells in DENSE.items():
        np.save(f"{name}.npy", cells)
    sp.save_npz("damaged.npz", sp.csr_array(A))
    arrays = dict(np.load("damaged.npz"))
    arrays["indices"][-1] = 77
    np.savez("damaged.npz", **arrays)


@pytest.fixture
def evaluate(spcli):
    def call(program, *more, command="eval"):
        spcli(f"{command} -o out.npz --force", program, *OPERANDS, *more)
        return load("out.npz")

    return call


def load(path):
    return open_path(path).stored("").load()


def assert_equals(tensor, expected):
    """In shape, dtype and values."""
    got, expected = to_dense(tensor).values, np.asarray(expected)
    tolerance = 1e-6 if expected.dtype == np.float32 else 1e-11
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("program", SAME_IN_NUMPY)
def test_operators_and_indexing(evaluate, program):
    assert_equals(evaluate(program), eval(program, SPARSE | DENSE))


VALUES = {
    "A[[0, 2], [1, 4]]": A[np.ix_([0, 2], [1, 4])],
    "A[:, sum(abs(A), axis=0) > 0]": A[:, A.any(axis=0)],
    "A ** 0": (A != 0) * 1.0,
    "concat(A, B, G, axis=1)": np.hstack([A, B, G]),
    "reshape(A, shape=(3, 2, -1))[..., 1:3]": A.reshape(3, 2, -1)[..., 1:3],
    "sum(A, axis=(0,), keepdims=True)": A.sum(axis=0, keepdims=True),
    "matmul(A, B, transpose_b=True)": A @ B.T,
    "addmm(G, A, X @ W, alpha=2, beta=-1)": 2 * A @ X @ W - G,
    "select(A, tril=-1)": np.tril(A, -1),
    "tanh(relu(A))": np.tanh(np.maximum(A, 0)),
    "eye(A.shape[1]) - A.T @ A": np.eye(5) - A.T @ A,
    "full((2, 3), 1.5)": np.full((2, 3), 1.5),
    "full(A.shape, sum(X))": np.full(A.shape, X.sum()),
    "full(3, 7)": np.full(3, 7),
    "C = A; A = B; A = A * 2  # again\nC - A": A - 2 * B,
    "S = 0\nfor i in range(A.shape[0]):\n  S = S + i * A[i]\nS": np.arange(6) @ A,
    "for i in range(3):\n  for j in range(i):\n    A = A * 2\nA": 8 * A,
    "C = A\nfor i in range(0): C = B\nC": A,
    "for i in range(0): A = B\nA": A,
    "for i in range(10000): X = X + 1\nX": X + 10000,
    "Q / sqrt(Q.shape[1])": Q / np.float32(5**0.5),
    "s = 1 / 3\nQ * s": Q * (1 / 3),
    "sum(Q)": Q.sum(),
    "Q * sum(A)": Q * A.sum(),
    "Q * X[0, 0]": Q * X[0, 0],
    "A * sum(Q[0, :1])": A * Q[0, 0],
}


@pytest.mark.parametrize("program", VALUES)
def test_functions_loops_and_weak_numbers(evaluate, program):
    assert_equals(evaluate(program), VALUES[program])


def test_eye_is_sparse_and_full_is_dense(evaluate):
    assert evaluate("eye(1000)").nnz == 1000
    assert isinstance(evaluate("full((2, 2), 0)"), Dense)


@pytest.mark.parametrize(
    "program",
    ["A > 0", "A <= -0.5", "0.3 < A", "A != 0", "A < B", "(A > 0) & (B < 0)", "(A > 0) | (B != 0)"],
)
def test_a_comparison_that_zero_fails_stores_only_true_cells(evaluate, program):
    got, expected = evaluate(program), eval(program, dict(SPARSE))
    assert_equals(got, expected)
    assert not isinstance(got, Dense) and got.nnz == expected.sum() > 0


@pytest.mark.parametrize("program", ["A == 0", "A >= 0", "A < 0.5", "A <= B", "~(A > 0)"])
def test_a_comparison_that_zero_passes_is_dense(evaluate, program):
    assert_equals(got := evaluate(program), eval(program, dict(SPARSE)))
    assert isinstance(got, Dense)


def test_a_comparison_finds_empty_columns(evaluate):
    assert_equals(evaluate("sum(abs(A), axis=0) <= 0"), np.arange(5) == 3)


COMMANDS = {
    "A - A": "sub A.npz A.npz",
    "A / B": "div A.npz B.npz",
    "N + N": "add N.npz N.npz",
    "Q * 0": "mul Q.npz 0",
    "N ** 2": "map pow N.npz --exponent 2",
    "N[1:, ::-2]": "slice N.npz 1:,::-2",
    "sum(N, axis=0)": "sum N.npz --axis 0",
    "softmax(Q, axis=0)": "softmax Q.npz --axis 0",
    "add(Q, 1, mask=B)": "add Q.npz 1 --mask B.npz",
    "matmul(Q, N, transpose_b=True, top_k=2)": "matmul Q.npz N.npz --transpose-b --top-k 2",
    "normalize(A, axis=0, norm='l1', scale=1e4)": "normalize A.npz --axis 0 --norm l1 --scale 1e4",
    "convert(A, dtype='float32')": "convert A.npz --dtype float32",
}


@pytest.mark.parametrize("program", COMMANDS)
def test_a_step_equals_its_command(spcli, evaluate, program):
    spcli(f"{COMMANDS[program]} -o command.npz")
    assert type(evaluate(program)) is type(load("command.npz"))
    spcli("diff out.npz command.npz --strict")


def test_save_writes_the_last_value_of_a_name(evaluate, refused):
    program = "C = A; C = C + B; spare = Q.T; C @ X"
    got = evaluate(program, "--save", "C=c.mtx", "--save", "spare=s.npy", "--dtype", "float32")
    assert_equals(got, ((A + B) @ X).astype(np.float32))
    assert_equals(load("c.mtx"), A + B)
    np.testing.assert_array_equal(np.load("s.npy"), Q.T, strict=True)
    assert "no step of that name" in refused("eval --save D=d.npz", program, *OPERANDS)


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_program_from_a_file(spcli, refused, start, newline):
    lines = ["# doubles it, déjà vu", "for i in range(n):", "    A = A + A", "", "A.T", ""]
    Path("job.txt").write_bytes((start + newline.join(lines)).encode())
    spcli("eval -f job.txt A=A.npz n=3 -o out.npz")
    assert_equals(load("out.npz"), 8 * A.T)
    assert "line 3, column 9: unknown name 'A'" in refused("eval -f job.txt n=3")


def test_an_unused_operand_is_not_read(evaluate):
    assert_equals(evaluate("-A", "D=damaged.npz", "E=missing.npz"), -A)


REFUSALS = {
    "import os\nA": (1, 1, "not allowed"),
    "C = A\nfrom os import system\nC": (2, 1, "not allowed"),
    "1 + A.__class__": (1, 5, "not allowed"),
    "f = lambda: open('marker', 'w')\nA": (1, 5, "not allowed"),
    "sum([open('marker', 'w') for x in A])": (1, 5, "not allowed"),
    "convert(A, dtype=f\"{open('marker', 'w')}\")": (1, 18, "not allowed"),
    "C = A\nwhile open('marker', 'w'): C = A\nC": (2, 1, "not allowed"),
    "__import__('os').mkdir('marker')": (1, 1, "not allowed"),
    "A + open('marker', 'w')": (1, 5, "unknown function 'open'"),
    "for i in range(open('marker', 'w')): A = A\nA": (1, 16, "unknown function 'open'"),
    "é = A; é + Z": (1, 12, "unknown name 'Z'"),
    "2 * sum(A, axes=0)": (1, 5, "no keyword 'axes'"),
    "sum(A, axis=V[1])": (1, 1, "axis must be"),
    "C = A.T\nfor i in range(2):\n    C = C @ G\nC": (3, 9, "5 x 3 by 6 x 3"),
    "1 + A[M]": (1, 5, "5 items, not 6"),
    "A[0, 0, 0]": (1, 1, "3 axes"),
    "~A": (1, 1, "bool"),
    "0 < A < 1": (1, 1, "brackets"),
    "A[0] = 1\nA": (1, 1, "plain name"),
    "C = A\nD = C": (2, 1, "ends in an expression"),
    "C = A\nC + * 2": (2, 5, "syntax"),
}


@pytest.mark.parametrize("program", REFUSALS)
def test_refusals_have_their_place_and_run_nothing(refused, folder, program):
    (line, column, cause), before = REFUSALS[program], set(folder.iterdir())
    said = refused("eval -o out.npz", program, *OPERANDS)
    assert said.startswith(f"spcli: line {line}, column {column}: ") and cause in said
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("first", ["C = D + A", "C = D[:, sum(D, axis=0) > 0]"])
def test_shapes_are_checked_before_data_is_loaded(refused, first):
    operands = "D=damaged.npz", *OPERANDS
    assert "damaged.npz: index 77" in refused("eval", f"{first}\nY = D @ X\nC", *operands)
    assert "line 2, column 5: cannot" in refused("eval", f"{first}\nY = D @ W\nC", *operands)


EXCESSES = {
    "long": ("A" + " " * 100_000, "longer than 100,000"),
    "long sum": ("A" + " + A" * 300, "nested more than 200"),
    "very long sum": ("A" + "+A" * 45_000, "nested more than 200"),
    "signs": ("-" * 90_000 + "A", "nested more than 200"),
    "brackets": ("(" * 5000 + "A" + ")" * 5000, "nested"),
    "loop": ("for i in range(1000000000000): A = -A\nA", "500,000 steps"),
    "computed loop": ("for i in range(10 ** 12): A = -A\nA", "500,000 steps"),
    "loops": ("for i in range(999):\n for j in range(A.shape[0] * 99): A = -A\nA", "500,000 steps"),
    "number": ("A * 9 ** 9 ** 9 ** 9", "line 1, column"),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_limits(refused, name):
    program, cause = EXCESSES[name]
    assert cause in refused("eval -o out.npz --", program, "A=A.npz")


def test_timing_has_a_line_for_each_step(spcli):
    program = "C = A + B\nfor i in range(3):\n    C = tanh(C)\nsum(C @ X)"
    table = spcli("eval --timing --report r.json", program, *OPERANDS).err
    steps = json.loads(Path("r.json").read_text())["steps"]
    assert [(step["step"], step["place"], step["shape"]) for step in steps] == [
        ("A + B", "line 1, column 5", [6, 5]),
        ("tanh(C)", "line 3, column 9", [6, 5]),
        ("C @ X", "line 4, column 5", [6, 4]),
        ("sum(C @ X)", "line 4, column 1", []),
    ]
    assert all(step["seconds"] > 0 for step in steps)
    rows = re.findall(r"^(\S.*?) +(\d+)  +.* float64 (?:dense|sparse) .*s$", table, re.MULTILINE)
    assert rows == [("A + B", "1"), ("tanh(C)", "3"), ("C @ X", "4"), ("sum(C @ X)", "4")]


@pytest.mark.parametrize("name", ["A", "X", "W"])
def test_gradient_of_a_layer(evaluate, name):
    passed = G * (A @ X @ W > 0)
    assert 0 < np.count_nonzero(passed) < G.size
    expected = {
        "A": passed @ (X @ W).T * (A != 0),
        "X": A.T @ passed @ W.T,
        "W": (A @ X).T @ passed,
    }
    got = evaluate("relu(A @ X @ W)", command=f"grad eval --wrt {name} --cotangent G.npy")
    assert_equals(got, expected[name])
    assert got.nnz == np.count_nonzero((SPARSE | DENSE)[name])


def test_gradient_of_an_operand_that_is_used_again(evaluate, refused):
    program = "C = A\nfor i in range(2): C = C * A + B\nsum(C)"
    assert_equals(evaluate(program, command="grad eval --wrt A"), (3 * A**2 + B) * (A != 0))
    assert "uses: A, B" in refused("grad eval --wrt X", program, *OPERANDS)


def test_gradcheck(spcli):
    words = "tanh(A @ X) @ W", *OPERANDS
    rows = json.loads(spcli("gradcheck eval --json", *words).text)["operands"]
    assert [row["verdict"] for row in rows] == ["pass"] * 3
    right = np.tanh(A @ X).T @ G
    for status, candidate in enumerate([right, right + 1e-3 * np.eye(4, 3)]):
        np.save("dw.npy", candidate)
        spcli("gradcheck eval --wrt W --cotangent G.npy --candidate dw.npy", *words, status=status)


@pytest.mark.parametrize("program", ["A | A", "A & (A > 0)", "(A > 0) | 1.5", "A < 1j"])
def test_a_test_of_the_wrong_type_is_refused(refused, program):
    assert "line 1" in refused("eval", program, "A=a.mtx")
