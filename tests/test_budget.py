"""Every command keeps `--max-memory` or says what it needs, and no budget changes a result."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.commands.output.timing import Stopwatch
from spcli.engine import sort, step

UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
MEASURE = """import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, 'spcli', sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))"""


@pytest.fixture
def rng(folder):
    return np.random.default_rng(0)


@pytest.fixture
def within(spcli):
    """Gives the path of a command's result under a budget, having compared it with no budget."""

    def call(line, budget, suffix="npz", is_cut=True):
        spcli(f"{line} -o whole.{suffix}")
        spcli(f"{line} -o cut.{suffix} --max-memory {budget} --report r.json")
        if is_cut:
            assert json.loads(Path("r.json").read_text())["blocks"] > 1
        spcli(f"diff cut.{suffix} whole.{suffix} --strict")
        return f"cut.{suffix}"

    return call


def saved(name, matrix):
    sp.save_npz(name, matrix, compressed=False)
    return matrix


def scattered(rng, shape, nnz):
    """COO, with values that add up exactly in any order."""
    coords = tuple(rng.integers(size, size=nnz) for size in shape)
    matrix = sp.coo_array((rng.integers(1, 99, nnz) / 4, coords), shape)
    matrix.sum_duplicates()
    return matrix


def assert_holds(path, expected):
    got, expected = sp.load_npz(path).tocoo(), expected.tocoo()
    got.sum_duplicates()
    expected.sum_duplicates()
    assert got.shape == expected.shape
    np.testing.assert_array_equal(got.coords, expected.coords)
    np.testing.assert_array_equal(got.data, expected.data, strict=True)


def needed_bytes(message):
    found = re.search(r"needs about ([\d.]+) (\w+) of memory", message)
    assert found, message
    return int(float(found[1]) * UNITS[found[2]])


def peak_bytes(line):
    """A small process starts the command, since a child's peak begins at its parent's size."""
    return 1024 * int(subprocess.check_output([sys.executable, "-c", MEASURE, *line.split()]))


def test_reversed_slice_of_a_very_tall_matrix(within, rng):
    tall = saved("tall.npz", scattered(rng, (400_000_000, 1000), 60_000))
    expected = sp.coo_array((tall.data, (tall.shape[0] - 1 - tall.row, tall.col)), tall.shape)
    assert_holds(within("slice tall.npz ::-1", "500K"), expected)


@pytest.mark.parametrize("columns", [1, 7, 10**9])
def test_sum_of_text_whose_lines_are_all_in_one_row(within, rng, monkeypatch, columns):
    """With few columns, nearly all lines are duplicates."""
    monkeypatch.setattr(sort, "SHORTEST_RUN", 5000)
    at, values = rng.integers(1, 1 + columns, 100_000), rng.random(100_000)
    header = f"%%MatrixMarket matrix coordinate real general\n3 {columns} {values.size}\n"
    lines = "".join(f"2 {column} {value}\n" for column, value in zip(at, values, strict=True))
    Path("row.mtx.gz").write_bytes(gzip.compress((header + lines).encode(), 1))
    total = np.load(within("sum row.mtx.gz", "200K", "npy", is_cut=False))
    assert total == pytest.approx(values.sum(), rel=1e-11)


def test_a_wide_right_operand_with_many_threads(within, rng):
    left = saved("left.npz", scattered(rng, (20_000, 1000), 40_000).tocsr())
    wide = saved("wide.npz", scattered(rng, (1000, 4_000_000), 10_000).tocsr())
    assert_holds(within("matmul left.npz wide.npz --threads 64", "2M"), left @ wide)


@pytest.mark.parametrize("name", ["tall.npz", "tall.npy"])
def test_column_sums_of_a_tall_matrix(within, rng, name):
    cells = rng.random((200_000, 2)) * (rng.random((200_000, 2)) < 0.75)
    saved("tall.npz", sp.csr_array(cells))
    np.save("tall.npy", cells)
    got = np.load(within(f"sum {name} --axis 0", "500K", "npy"))
    np.testing.assert_allclose(got, cells.sum(axis=0), rtol=1e-11, strict=True)


def test_gradient_of_normalized_columns(within, rng):
    cells = saved("x.npz", scattered(rng, (600, 500), 40_000).tocsr()).toarray()
    norms = np.linalg.norm(cells, axis=0)
    expected = (1 / norms - cells * cells.sum(axis=0) / norms**3) * (cells != 0)
    got = sp.load_npz(within("grad normalize x.npz --axis 0 --norm l2", "500K"))
    np.testing.assert_allclose(got.toarray(), expected, rtol=1e-10, atol=1e-15)


def test_convert_of_bsr(within, rng):
    blocks = sp.kron(scattered(rng, (200, 200), 2000), 1 + rng.random((8, 4)), "bsr")
    assert saved("bsr.npz", blocks).blocksize == (8, 4)
    assert_holds(within("convert bsr.npz", "300K"), blocks)


@pytest.mark.parametrize("kinds", ["npz npz", "npz npy", "npy npz", "npy npy"])
def test_a_column_times_a_row(within, rng, kinds):
    column, row = (scattered(rng, shape, 600) for shape in [(500, 1), (1, 400)])
    for name, matrix in {"column": column, "row": row}.items():
        np.save(f"{name}.npy", saved(f"{name}.npz", matrix.tocsr()).toarray())
    line = "mul column.{} row.{}".format(*kinds.split())
    if "npz" in kinds:
        got = sp.load_npz(within(line, "300K")).toarray()
    else:
        got = np.load(within(line, "300K", "npy"))
    np.testing.assert_array_equal(got, column.toarray() * row.toarray(), strict=True)


@pytest.mark.parametrize("budget", ["1K", "1M", "10M", "30M", "45M", "60M", "100M"])
def test_sparse_to_npy(within, rng, budget):
    """The dense result has 39 MB."""
    matrix = saved("x.npz", scattered(rng, (2200, 2200), 50_000).tocsr())
    got = np.load(within("convert x.npz", budget, "npy", is_cut=False))
    assert got.dtype == np.float64 and np.array_equal(got, matrix.toarray())


def test_a_last_duplicate_that_outgrows_int8(within, rng):
    """It widens the operand, and so the product, which the blocks before it cannot know."""
    x = scattered(rng, (20_000, 50), 200_000).tocsr()
    assert x.indptr[-1] - x.indptr[-2] >= 2
    data, indices = np.ones(x.nnz, np.int8), x.indices.copy()
    data[-2:], indices[-1] = 100, indices[-2]
    np.savez("x.npz", data=data, indices=indices, indptr=x.indptr, shape=x.shape, format="csr")
    np.save("w.npy", w := rng.integers(1, 9, (50, 8)).astype(np.float32))
    expected = sp.csr_array((data.astype(np.int64), indices, x.indptr), x.shape) @ w
    got = np.load(within("matmul x.npz w.npy", "300K", "npy"))
    assert got.dtype == np.load("whole.npy").dtype
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_integer_sum_where_blocks_have_no_entries(within, rng, axis):
    part = (4 * scattered(rng, (1000, 300), 20_000)).astype(np.int64)
    gap = sp.csr_array((100_000, 300), dtype=np.int64)
    matrix = saved("gaps.npz", sp.vstack([gap, part, gap, part, gap], "csr"))
    line = "sum gaps.npz" if axis is None else f"sum gaps.npz --axis {axis}"
    got = np.load(within(line, "200K", "npy"))
    np.testing.assert_array_equal(got, matrix.sum(axis=axis), strict=True)


@pytest.fixture(scope="module")
def large_files(tmp_path_factory):
    """Too large to be let past a budget: x.npz as a right operand, and each row of rows.npy."""
    store, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    saved(store / "x.npz", scattered(rng, (1_000_000, 1_000_000), 1_200_000).tocsr())
    np.save(store / "rows.npy", rng.random((2, 2_000_000)))
    return list(store.iterdir())


@pytest.fixture
def large(folder, large_files, monkeypatch):
    """A budget that leaves room for only a row at a time does not do: that would take hours."""
    for path in large_files:
        (folder / path.name).symlink_to(path)
    block_done = Stopwatch.block_done

    def unless_endless(watch, number, share):
        if number > 200 and number / share > 20_000:
            pytest.fail(f"{number} blocks have done only {share:.3%} of the rows")
        block_done(watch, number, share)

    monkeypatch.setattr(Stopwatch, "block_done", unless_endless)


UNCUT = [
    "matmul x.npz x.npz",
    "grad matmul x.npz x.npz --wrt 1",
    "softmax rows.npy",
    "eval X@(X+X) X=x.npz",
]


def test_a_refusal_before_a_size_is_known_gives_a_bound(refused, large):
    assert "needs at least" in refused(f"{UNCUT[-1]} -o cut.npz --max-memory 1M")


@pytest.mark.parametrize("line", UNCUT[:-1])
def test_a_refusal_names_a_budget_that_does(refused, within, large, line):
    said = refused(f"{line} -o cut.npz --max-memory 1M")
    assert "1.05 MB is available" in said and not Path("cut.npz").exists()
    assert 2**20 < needed_bytes(said) < 320e6
    within(line, needed_bytes(said), is_cut=False)


@pytest.mark.parametrize("line", UNCUT)
def test_more_memory_never_turns_success_into_a_refusal(spcli, large, line):
    spcli(f"{line} -o whole.npz")
    statuses = []
    for budget in (1, 20, 28, 40, 56, 80, 112, 160, 320):
        statuses.append(spcli(f"{line} -o cut.npz --max-memory {budget}M", status=None).status)
        if statuses[-1] == 0:
            spcli("diff cut.npz whole.npz --strict")
    assert statuses == sorted(statuses, reverse=True) and set(statuses) == {2, 0}


@pytest.mark.parametrize(
    "line",
    [
        "matmul a.mtx b.mtx",
        "transpose b.mtx",
        "softmax a.mtx --axis 0",
        "sum a.mtx --axis 0",
        "grad matmul a.mtx b.mtx --wrt 1",
        "eval (A@B).T@A A=a.mtx B=b.mtx",
    ],
)
@pytest.mark.parametrize("budget", ["1", "1K", "100K"])
def test_small_inputs_succeed_at_any_budget(within, line, budget):
    within(line, budget, is_cut=False)


@pytest.mark.parametrize("budget", ["50K", "700K"])
@pytest.mark.parametrize("factor", [1 / 7, 1 / 7 + 2j, 1])
def test_a_long_sum_keeps_its_bits(within, rng, budget, factor):
    terms = factor * rng.integers(-(10**12), 10**12, (1001, 77))
    np.save("x.npy", terms)
    np.testing.assert_allclose(np.load(within("sum x.npy", budget, "npy")), terms.sum(), rtol=1e-9)


def test_the_gradient_of_a_sum_is_cut(within, rng):
    x = saved("x.npz", scattered(rng, (3000, 3000), 200_000).tocsr())
    assert_holds(within("grad eval sum(X*X) X=x.npz", "500K"), 2 * x)


def test_a_result_that_fits_nowhere_is_refused(refused, folder):
    before = set(folder.iterdir())
    assert "TB of disk" in refused("eval eye(10**12) -o x.npz")
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("line", ["sum tall.npy --axis 0", "mul column.npy row.npz"])
def test_peak_memory_is_within_the_budget_and_130_mb(rng, line):
    if "tall" in line:
        np.save("tall.npy", rng.random((15_000_000, 2)))
    else:
        np.save("column.npy", rng.random((5000, 1)))
        saved("row.npz", sp.csr_array(rng.random((1, 5000))))
    line = f"spcli {line} --threads 2 -q -o out.npz"
    budgeted, promised = f"{line} --max-memory 20M", 20 * 2**20 + 130e6
    peak_bytes(budgeted)  # compiles
    assert peak_bytes(budgeted) < promised < peak_bytes(line) / 1.5
    for path in Path().iterdir():
        path.unlink()


def test_a_picture_too_large_for_the_budget_is_refused(spcli, refused):
    assert "a picture of this size needs" in refused(
        "spy a.mtx --size 8192 -o a.png --max-memory 5M"
    )
    spcli("spy a.mtx -o a.png --max-memory 1K")


def test_a_stored_product_is_judged_by_its_size_and_not_by_its_bound(spcli, rng, monkeypatch):
    monkeypatch.setattr(step, "LONGEST_CHAIN", 1)
    a = saved("a.npz", scattered(rng, (900_000, 900_000), 2_000_000).tocsr())
    spcli("eval A@A+A A=a.npz --max-memory 100M -o c.npz")
    assert_holds("c.npz", a @ a + a)
