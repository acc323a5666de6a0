"""A large last step is computed in blocks while it is written, although it would fit."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.engine import chain, step
from spcli.kernels.cpu import spgemm
from spcli.kernels.ops.counted_product import CountedProduct


@pytest.fixture(autouse=True)
def a(folder, monkeypatch):
    monkeypatch.setattr(step, "WORTH_OVERLAPPING", 1000)
    monkeypatch.setattr(chain, "REUSED_BLOCK", 100_000)
    matrix = sp.random_array((900, 900), density=0.01, format="csr", rng=0)
    sp.save_npz("a.npz", matrix)
    np.save("x.npy", np.random.default_rng(0).random((900, 40)))
    return matrix


def report():
    return json.loads(Path("r.json").read_text())


@pytest.mark.parametrize("suffix", ["npz", "h5", "mtx"])
@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_a_sparse_product(spcli, a, suffix, layout):
    spcli(f"matmul a.npz a.npz --layout {layout} -o c.{suffix} --report r.json")
    assert report()["blocks"] > 1 and report()["result"]["nnz"] == (a @ a).nnz
    spcli(f"convert c.{suffix} -o back.npz")
    np.testing.assert_allclose(sp.load_npz("back.npz").toarray(), (a @ a).toarray())


def test_a_dense_result_may_replace_its_operand(spcli, a):
    expected = a @ np.load("x.npy")
    spcli("matmul a.npz x.npy -o x.npy --report r.json")
    assert report()["blocks"] > 1
    np.testing.assert_allclose(np.load("x.npy"), expected)


@pytest.mark.parametrize("budget", ["", "--max-memory 1100K"])
def test_each_row_of_a_product_in_memory_is_counted_once(spcli, monkeypatch, budget):
    counted, count = [], spgemm._row_lengths

    def noting(cpu, a, *more):
        counted.append(a.rows)
        return count(cpu, a, *more)

    monkeypatch.setattr(spgemm, "_row_lengths", noting)
    spcli(f"matmul a.npz a.npz -o c.npz --report r.json {budget}")
    assert report()["blocks"] > 1 and counted == [900]


def test_an_overflow_in_a_late_block_leaves_no_output(spcli, a):
    a.data = np.ones(a.nnz, np.int64)
    a.data[-1] = 1 << 62
    sp.save_npz("left.npz", a)
    a.data[:] = 4
    sp.save_npz("right.npz", a)
    assert "overflow" in spcli("matmul left.npz right.npz -o c.npz", status=2).err
    assert not Path("c.npz").exists()
    assert spcli("matmul left.npz right.npz", status=2).out == b""


def test_blocks_count_as_computing(spcli, monkeypatch):
    forward = CountedProduct.forward

    def slowly(self, operands):
        time.sleep(0.01)
        return forward(self, operands)

    monkeypatch.setattr(CountedProduct, "forward", slowly)
    spcli("matmul a.npz a.npz -o c.npz --report r.json")
    assert report()["seconds"]["compute"] >= 0.01 * report()["blocks"] > 0.02
