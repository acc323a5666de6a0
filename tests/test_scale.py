"""Block by block and on a cluster, results are exactly those in memory."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.engine import sort, spill

STREAMED = [
    "add x.npz y.h5",
    "sub x.npz row.npz",
    "mul x.npz column.npy --axis 0",
    "div y.h5 x.npz --mask x.npz",
    "add x.npz 1",
    "add x.npz 1 --layout csr",
    "map log1p packed.npz",
    "map one x.npz --dtype bool",
    "select x.npz --tril 3 --triu -90 --min 0.2",
    "softmax x.npz",
    "normalize y.h5",
    "slice x.npz 7:390:3,::-2",
    "slice x.npz ::-1",
    "slice packed.npz @rows.txt,@rows.txt",
    "slice x.npz 211",
    "sum x.npz",
    "sum counts.npz --keepdims",
    "sum y.h5 --axis 1",
    "sum x.npz --axis 0 --keepdims",
    "concat x.npz row.npz y.h5",
    "concat x.npz t.mtx coo.npz --axis 1",
    "matmul x.npz small.npz",
    "matmul counts.npz small.npz --dtype float32 --layout coo",
    "matmul x.npz small.npz --transpose-a --transpose-b",
    "matmul x.npz small.npz --mask y.h5",
    "matmul x.npz small.npz --top-k 3",
    "matmul x.npz column.npy",
    "matmul x.npz wide.npy",
    "convert t.mtx",
    "convert bare.tns",
    "convert csc.npz",
    "convert x.npz --layout csc",
    "convert x.npz --layout dense",
    "transpose x.npz",
    "transpose t.mtx",
    "transpose cube.npz --axes 2,0,1",
    "sum cube.npz --axis 0,2",
    "add cube.npz cube.npz",
    "reshape x.npz --shape -1",
    "normalize x.npz --axis 0",
    "matmul x.npz column.npy --top-k 3",
    "grad sum x.npz",
]


@pytest.fixture(autouse=True)
def inputs(spcli, monkeypatch):
    monkeypatch.setattr(sort, "SHORTEST_RUN", 1000)
    monkeypatch.setattr(spill, "STRIDE", 16)
    rng = np.random.default_rng(0)
    x, y = (sp.random_array((400, 400), density=0.05, rng=rng).tocsr() for _ in "xy")
    for name, matrix in {
        "x": x,
        "y": y,
        "row": x[:1],
        "csc": y.tocsc(),
        "coo": y.tocoo(),
        "small": sp.random_array((400, 400), density=0.003, rng=rng).tocsr(),
        "counts": (9 * x).astype(np.int8),
    }.items():
        sp.save_npz(f"{name}.npz", matrix, compressed=False)
    sp.save_npz("packed.npz", x)
    spcli("convert y.npz -o y.h5 --compress")
    spcli("reshape x.npz --shape 40,20,200 -o cube.npz")
    np.save("column.npy", rng.random(400))
    np.save("wide.npy", rng.random((400, 9)))
    np.savetxt("rows.txt", rng.integers(400, size=300))
    # Unsorted, with duplicates, and with fractions only late in an `integer` file.
    entries = [
        f"{i} {j} {n if n < 19000 else n / 7}\n"
        for n, (i, j) in enumerate(rng.integers(1, 401, (20000, 2)))
    ]
    Path("bare.tns").write_text("".join(entries))
    Path("t.mtx").write_text(
        "".join(["%%MatrixMarket matrix coordinate integer general\n400 400 20000\n", *entries])
    )


def blocks():
    return json.loads(Path("r.json").read_text())["blocks"]


def assert_same_arrays(one, other):
    one, other = np.load(one), np.load(other)
    assert list(one) == list(other)
    for key in one:
        np.testing.assert_array_equal(one[key], other[key], strict=True)


@pytest.mark.parametrize("line", STREAMED)
def test_streamed_equals_in_memory(spcli, line):
    spcli(f"{line} -o whole.npz")
    spcli(f"{line} -o streamed.npz --max-memory 90K --report r.json")
    assert blocks() == 1 if line == "slice x.npz 211" else blocks() > 1  # it reads that row alone
    assert_same_arrays("streamed.npz", "whole.npz")


@pytest.mark.parametrize(
    "target",
    [
        "c.mtx",
        "c.mtx.gz",
        "c.tns",
        "c.npy",
        "c.h5",
        "c.h5 --compress",
        "c.h5ad",
        "c.npz --compress",
        "c.mtx --layout csc",
        "c.h5 --layout coo",
    ],
)
def test_a_large_product_goes_to_every_writer(spcli, target):
    spcli("matmul x.npz x.npz -o whole.npz")
    spcli(f"matmul x.npz x.npz --max-memory 600K --report r.json -o {target}")
    assert blocks() > 5
    spcli("diff whole.npz --strict", target.split()[0])


@pytest.mark.parametrize("to", ["mtx", "npz", "h5"])
def test_streaming_through_pipes(shell, to):
    shell(f"""spcli transpose x.npz --max-memory 90K --to {to} |
        spcli transpose --max-memory 90K | spcli diff - x.npz --strict""")


@pytest.mark.parametrize(
    "line", ["add x.npz 1", "convert x.npz --layout dense", "add tall.npz row.npz"]
)
def test_operands_that_fit_and_a_result_that_does_not(spcli, line):
    spcli("slice x.npz :,:1 -o tall.npz")
    spcli(f"{line} -o whole.npz")
    spcli(f"{line} -o streamed.npz --max-memory 450K --report r.json")
    assert blocks() > 1
    assert_same_arrays("streamed.npz", "whole.npz")


def test_hypersparse_text_is_sorted_on_disk(spcli):
    spcli("random --shape 1e12,1e12 --nnz 9000 -o huge.mtx")
    assert spcli("transpose huge.mtx --max-memory 90K").out == spcli("transpose huge.mtx").out


def test_a_failure_in_a_late_block_leaves_nothing(refused, folder):
    damaged = dict(np.load("x.npz"))
    damaged["indices"][-1] = 400
    np.savez("bad.npz", **damaged)
    before = set(folder.iterdir())
    said = refused("matmul bad.npz wide.npy --max-memory 90K -o c.npz")
    assert said.startswith("spcli: bad.npz: index 400") and set(folder.iterdir()) == before


def test_disk_space_is_checked_first(refused, spcli):
    spcli("random --shape 3e6,1 --nnz 3e6 -o tall.npz")
    assert "TB of disk" in refused("matmul tall.npz tall.npz --transpose-b -o c.npz")
    assert "a pipe or device" in refused("matmul tall.npz tall.npz --transpose-b -o /dev/null")


def test_peak_memory_stays_within_the_budget(shell):
    shell("spcli random --shape 2e4,2e4 --nnz 9e5 -o r.npz")
    line = "spcli matmul r.npz r.npz --max-memory 40M --threads 2 -q -o c.npz"
    shell(line)  # compiles
    measure = """import os, sys
print(os.wait4(os.spawnvp(os.P_NOWAIT, 'spcli', sys.argv[1:]), 0)[2].ru_maxrss)"""
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", measure, *line.split()]))
    assert os.path.getsize("c.npz") > 10 * 40 * 2**20 and peak < 40 * 2**20 + 100e6
    os.remove("c.npz")


def test_distributed_equals_in_memory(spcli, cluster):
    for line in [*STREAMED[::3], "matmul x.npz x.npz", "matmul y.h5 x.npz", "slice wide.npy ::-1"]:
        spcli(f"{line} -o whole.npz")
        spcli(f"{line} -o spread.npz --report r.json --scheduler", cluster.scheduler_address)
        assert blocks() > 1
        assert_same_arrays("spread.npz", "whole.npz")


def test_a_killed_worker_changes_nothing(spcli, cluster, monkeypatch):
    from spcli.commands.output.timing import Stopwatch

    calls = iter(range(10**6))

    def kill_in_mid_run(*_):
        if next(calls) == 6:
            os.kill(next(iter(cluster.workers.values())).pid, 9)

    spcli("matmul y.h5 x.npz -o whole.npz")
    monkeypatch.setattr(Stopwatch, "block_done", kill_in_mid_run)
    spcli(
        "matmul y.h5 x.npz -o spread.npz --max-memory 400K --scheduler", cluster.scheduler_address
    )
    assert next(calls) > 20
    assert_same_arrays("spread.npz", "whole.npz")


def test_local_cluster(shell):
    assert not shell("spcli matmul x.npz y.h5 --scheduler local -q -o spread.npz").err
    shell("spcli matmul x.npz y.h5 | spcli diff - spread.npz --strict")


def test_errors_on_a_cluster(refused, cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert f"cannot reach the scheduler at {address}" in refused(
            "map abs x.npz --scheduler", address
        )
    assert "overflow" in refused(
        "mul counts.npz 9000000000000000000 --scheduler", cluster.scheduler_address
    )
    assert "row by row" in refused(
        "reshape x.npz --shape -1 --scheduler", cluster.scheduler_address
    )
