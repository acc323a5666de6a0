"""info, diff and spy give the same answers block by block."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from spcli.commands.session import Session
from spcli.engine import scan

SIZE = 300
BUDGET = "--max-memory 40K"
FILES = [
    "plain.npz", "symmetric.mtx", "skew.npz", "hermitian.npz", "structural.npz", "late.npz",
    "repeats.npz", "flags.npz", "dense.npy", "cube.npz", "vector.npz", "tall.npz",
]  # fmt: skip


@pytest.fixture
def matrices(spcli):
    rng = np.random.default_rng(0)
    plain = sp.random_array((SIZE, SIZE), density=0.05, rng=rng).tocsr()
    late = (plain + plain.T).tolil()
    late[SIZE - 1, SIZE - 2] = 7
    rows = np.sort(rng.integers(10**12, size=5000))
    found = {
        "plain": plain,
        "skew": plain - plain.T,
        "hermitian": (1 + 1j) * plain + (1 - 1j) * plain.T,
        "structural": plain + 2 * plain.T,
        "late": late.tocsr(),
        "repeats": sp.csr_array((plain.data, plain.indices // 9, plain.indptr), plain.shape),
        "flags": plain > 0.3,
        "tall": sp.coo_array((rng.random(5000), (rows, rows % 7)), (10**12, 7)),
    }
    for name, matrix in found.items():
        sp.save_npz(f"{name}.npz", matrix, compressed=False)
    scipy.io.mmwrite("symmetric.mtx", plain + plain.T, symmetry="symmetric")
    np.save("dense.npy", np.where(plain.toarray() > 0.99, np.nan, plain.toarray()))
    spcli("reshape plain.npz --shape 30,100,30 -o cube.npz")
    spcli("reshape plain.npz --shape -1 -o vector.npz")
    return found


@pytest.fixture
def in_blocks(spcli, monkeypatch):
    """Runs a command under a budget, and checks that it took several blocks."""
    firsts, blocks = [], Session.blocks

    def counted(*arguments):
        for first, tensors in blocks(*arguments):
            firsts.append(first)
            yield first, tensors

    def call(line, status=0):
        firsts.clear()
        with monkeypatch.context() as patch:
            patch.setattr(scan, "LEAST_ROOM", 1 << 14)
            patch.setattr(Session, "blocks", counted)
            outcome = spcli(f"{line} {BUDGET}", status=status)
        assert len(firsts) > 2
        return outcome

    return call


@pytest.mark.parametrize("name", FILES)
def test_info_and_spy(spcli, in_blocks, matrices, name):
    for line in (f"info {name} --json", f"spy {name} --size 120"):
        assert in_blocks(line).text == spcli(line).text
    spcli(f"spy {name} -o whole.png")
    in_blocks(f"spy {name} -o blocks.png")
    assert Path("blocks.png").read_bytes() == Path("whole.png").read_bytes()


def test_info_equals_scipy(in_blocks, matrices):
    symmetries = {"plain": "none", "skew": "skew-symmetric", "late": "none"}
    symmetries |= {"hermitian": "hermitian", "structural": "structural", "repeats": "none"}
    for name, symmetry in symmetries.items():
        facts, matrix = json.loads(in_blocks(f"info {name}.npz --json").text), matrices[name]
        matrix.sum_duplicates()
        rows, columns = matrix.tocoo().coords
        lengths = np.sort(np.diff(matrix.indptr))
        assert (facts["symmetry"], facts["nnz"]) == (symmetry, matrix.nnz)
        assert facts["bandwidth"] == {"lower": max(rows - columns), "upper": max(columns - rows)}
        assert facts["row_lengths"]["median"] == lengths[(SIZE - 1) // 2]
        assert facts["row_lengths"]["max"] == lengths[-1]


@pytest.mark.parametrize(
    "pair",
    [
        "plain.npz symmetric.mtx",
        "late.npz symmetric.mtx --rtol 1e-12",
        "dense.npy plain.npz --strict",
        "flags.npz plain.npz",
        "repeats.npz flags.npz --strict",
    ],
)
def test_diff(spcli, in_blocks, matrices, pair):
    line = f"diff {pair} --json"
    assert in_blocks(line, status=1).text == spcli(line, status=1).text


def test_diff_lists_the_first_of_equal_errors(in_blocks, matrices):
    ones = matrices["flags"].astype(float)
    sp.save_npz("twos.npz", 2 * ones)
    found = json.loads(in_blocks("diff flags.npz twos.npz --json", status=1).text)
    assert found["differing"] == ones.nnz
    positions = [entry["position"] for entry in found["worst"]["differing"]]
    assert positions == np.argwhere(ones.toarray())[:5].tolist()
