"""`spcli bench`, `devices --check` and `--device auto`. Nothing here asserts a speed."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from spcli.bench import (
    inputs,
    process_cases,
    recipe_cases,
    recipe_scripts,
    reduction_cases,
    scipy_peer,
)
from spcli.bench.measure import warm_up
from spcli.bench.report import summary
from spcli.commands import devices
from spcli.commands.bench import SUITES
from spcli.engine import device_choice
from spcli.kernels.gpu import cards
from spcli.kernels.ops import OPS
from spcli.kernels.ops.map import Map


def test_the_default_suite_has_every_op_and_is_correct(shell):
    report = json.loads(shell("spcli bench --device cpu --repeat 1 --json").text)
    rows = report["results"]
    timed = set(OPS) - {"label"}  # which computes nothing
    assert {*timed, "grad matmul", "read", "write"} <= {row["op"] for row in rows}
    assert {row["op"] for row in rows if row["engine"] == "scipy"} >= timed
    assert all(row["correct"] and row["median_seconds"] > 0 for row in rows)
    checks = {tuple(row["checked_against"]) for row in rows if row["engine"] == "spcli"}
    assert checks == {("scipy",), ("differences",)} and report["failed_peers"] == []
    assert report["versions"]["scipy"] and report["hardware"]["threads"]


@pytest.mark.parametrize("op", ["matmul a.mtx b.mtx", "mul a.mtx -2", "select a.mtx --min 0"])
def test_the_users_own_files(spcli, op):
    text = spcli(f"bench --repeat 2 {op} --device cpu").text
    assert op.split()[0] in text and "checked against" in text


def test_a_mismatch_is_status_1(spcli, monkeypatch):
    monkeypatch.setitem(scipy_peer.FORMULAS, "add", lambda op, a, b: a + 1.001 * b)
    assert "MISMATCH" in spcli("bench add a.mtx a.mtx --repeat 1 --device cpu", status=1).text


def checks_of_ours(spcli, command, program, operands, status=0):
    words = program, *operands.split(), "--json"
    text = spcli(f"bench --repeat 1 --device cpu {command}", *words, status=status).text
    report = json.loads(text)
    assert report["failed_peers"] == []
    (ours,) = (row for row in report["results"] if row["engine"] == "spcli")
    return ours["correct"], ours["checked_against"]


@pytest.mark.parametrize(
    "program",
    [
        "A @ A.T - 2 * A",
        "L = select(A + A.T, tril=-1); sum(matmul(L, L, mask=L))",
        "softmax(A.T / sqrt(A.shape[0]))",
        "y = x\nfor i in range(3):\n y = relu(A @ y) * x\ny",
    ],
)
def test_a_program_is_checked_against_scipy(spcli, program):
    spcli("random --shape 30,30 --nnz 200 -o s.npz")
    np.save("x.npy", np.linspace(-1, 2, 30))
    assert checks_of_ours(spcli, "eval", program, "A=s.npz x=x.npy") == (True, ["scipy"])


def test_a_wrong_step_inside_a_program_is_a_mismatch(spcli, monkeypatch):
    monkeypatch.setitem(scipy_peer.FORMULAS, "add", lambda op, a, b: a + 1.001 * b)
    assert checks_of_ours(spcli, "eval", "(A + A).T", "A=a.mtx", status=1) == (False, ["scipy"])


@pytest.mark.parametrize(
    "program", ["(A > 0) * A", "softmax(A - A)", "softmax(A * sum(A, axis=0))"]
)
def test_a_program_that_scipy_cannot_follow_is_not_called_checked(spcli, program):
    assert checks_of_ours(spcli, "eval", program, "A=a.mtx") == (None, [])


@pytest.mark.parametrize(
    ("command", "first", "rest", "judge"),
    [
        ("grad matmul", "a.mtx", "b.mtx --wrt 1", "differences"),
        ("grad matmul", "a.mtx", "b.mtx --cotangent g.mtx", "scipy"),
        ("grad eval", "tanh(A @ B)", "A=a.mtx B=b.mtx --wrt B --cotangent g.mtx", "differences"),
    ],
)
def test_a_gradient_is_checked(spcli, command, first, rest, judge):
    spcli("matmul a.mtx b.mtx -o g.mtx")
    assert checks_of_ours(spcli, command, first, rest) == (True, [judge])


def test_a_wrong_gradient_is_a_mismatch(spcli, monkeypatch):
    monkeypatch.setattr(Map, "gradient", lambda self, g, wrt, operands: g)
    outcome = checks_of_ours(spcli, "grad eval", "sin(A).T", "A=a.mtx", status=1)
    assert outcome == (False, ["differences"])


def test_the_summary_has_the_median_the_geometric_mean_and_the_worst():
    rows = [
        {
            "case": ratio,
            "group": "g",
            "device": "cpu",
            "engine": x,
            "finished": True,
            "ratio": ratio,
        }
        for ratio in (1, 2, 32)
        for x in ("spcli", "scipy")
    ]
    (group,) = summary(rows)
    assert [group[x] for x in ("median", "geometric_mean", "worst")] == pytest.approx([2, 4, 1])


def test_recipes_are_timed_as_they_are_typed_in_the_docs():
    page = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text()
    for recipe in recipe_cases.RECIPES.values():
        assert f"\n{recipe.command}\n" in page


def test_scripts_give_what_the_commands_give(folder):
    shop = process_cases.Workshop(str(folder))
    for form in process_cases.FORMATS:
        rows = warm_up(shop.op_case("add", "mesh7", 700, form)).rows
        assert [row["correct"] for row in rows] == [True, True]


@pytest.mark.parametrize("name", recipe_cases.RECIPES)
def test_recipes_give_what_their_scripts_give(folder, name):
    if name == "nearest neighbours":
        pytest.importorskip("sparse_dot_topn")
    (case,) = recipe_cases.recipe_cases(10**4, str(folder), f"{name},")
    assert [row["correct"] for row in warm_up(case).rows] == [True, True]


@pytest.mark.parametrize(
    ("name", "script", "right", "wrong"),
    [
        ("check my kernel", "CHECK", "1e-10", "1e-3"),
        ("spy", "SPY", "rows * 1024", "(1023 - rows) * 1024"),
        ("random", "RANDOM", "ENTRIES", "(ENTRIES - 1)"),
    ],
)
def test_recipes_that_write_no_result_tensor_can_fail(
    folder, monkeypatch, name, script, right, wrong
):
    monkeypatch.setattr(
        recipe_scripts, script, getattr(recipe_scripts, script).replace(right, wrong)
    )
    (case,) = recipe_cases.recipe_cases(10**4, str(folder), name)
    assert [row["correct"] for row in warm_up(case).rows] == [False, False]


def test_a_script_that_crashes_is_named(folder, monkeypatch):
    monkeypatch.setattr(recipe_scripts, "SPY", "1 / 0")
    (case,) = recipe_cases.recipe_cases(10**4, str(folder), "spy")
    first_run = warm_up(case)
    assert [row["correct"] for row in first_run.rows] == [None]
    assert "ZeroDivisionError" in first_run.failed_peers[0]["error"]


def test_a_result_without_a_peer_is_not_called_checked(spcli):
    line = "bench matmul a.mtx b.mtx --top-k 1 --repeat 1 --device cpu"
    report = json.loads(spcli(line, "--json").text)
    assert [(x["correct"], x["checked_against"]) for x in report["results"]] == [(None, [])]
    assert report["failed_peers"] == []
    assert "not checked" in spcli(line).text


@pytest.mark.parametrize("stage", ["converting", "running"])
def test_a_peer_that_crashes_is_named_with_its_error(spcli, monkeypatch, stage):
    def crash(*arguments):
        raise MemoryError("no room")

    if stage == "converting":
        monkeypatch.setattr(scipy_peer, "to_scipy", crash)
    else:
        monkeypatch.setitem(scipy_peer.FORMULAS, "add", crash)
    line = "bench add a.mtx a.mtx --repeat 1 --device cpu"
    report = json.loads(spcli(line, "--json").text)
    assert [row["correct"] for row in report["results"]] == [None]
    (failure,) = report["failed_peers"]
    assert (failure["engine"], failure["error"]) == ("scipy", "MemoryError: no room")
    assert "scipy on cpu: MemoryError: no room" in spcli(line).text


@pytest.mark.parametrize("suite", SUITES)
def test_only_without_a_match_is_an_error_and_builds_nothing(refused, monkeypatch, suite):
    monkeypatch.setattr(inputs, "random_tensor", lambda *_: pytest.fail("an input was built"))
    assert "no case has 'typo'" in refused(f"bench --suite {suite} --only typo --device cpu")


def test_reductions_agree_with_their_scripts(folder):
    cases = reduction_cases.reduction_cases(str(folder), "column", entries=2000)
    for case in islice(cases, len(reduction_cases.FORMULAS)):
        assert [row["correct"] for row in warm_up(case).rows] == [True, True], case.name


def test_a_blown_up_file_is_a_kronecker_product(folder, refused):
    own = scipy.io.mmread("a.mtx", spmatrix=False).toarray() != 0
    side = max(own.shape)
    cells = scipy_peer.to_scipy(inputs.matrix("kron a.mtx", 30 * int(own.sum()))).toarray() != 0
    blocks = cells.reshape(10, side, 10, side).swapaxes(1, 2)[..., : len(own), : own.shape[1]]
    used = blocks[blocks.any(axis=(2, 3))]
    assert len(used) == 28 and (used == own).all()
    assert "--suite large" in refused("bench --blow-up a.mtx")


def test_only_picks_cases_by_name(spcli):
    report = json.loads(spcli("bench --repeat 1 --device cpu --json --only", "read npz").text)
    names = {row["case"] for row in report["results"]}
    assert names == {"read npz, 100,000 entries", "read npz --compress, 100,000 entries"}


@pytest.fixture
def card(emulated_gpu, monkeypatch):
    monkeypatch.setattr(cards, "open_gpu", lambda number: emulated_gpu)
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "describe_gpu", lambda number: ("emulated", 1 << 34))
    return emulated_gpu


def test_bench_on_the_gpu_shows_transfers_apart(spcli, card):
    rows = json.loads(spcli("bench matmul a.mtx b.mtx --repeat 1 --json").text)["results"]
    (row,) = (row for row in rows if row["device"] == "gpu:0")
    assert row["correct"] and row["transfer_seconds"] > 0
    assert row["checked_against"] == ["spcli on cpu"]
    program = "bench grad eval tanh(A@B) A=a.mtx B=b.mtx --wrt A --repeat 1 --json"
    rows = json.loads(spcli(program).text)["results"]
    assert [(row["device"], row["correct"]) for row in rows] == [("cpu", True), ("gpu:0", True)]
    assert "with transfers" in spcli("bench matmul a.mtx b.mtx --repeat 1 --device gpu").text


def test_devices_check_finds_a_faulty_card(spcli, card, monkeypatch):
    from spcli.bench import suites

    monkeypatch.setattr(suites, "self_check", lambda field: suites.streaming("uniform", 800, field))
    assert spcli("devices --check").text.count("passed") == 2
    download = card.download
    monkeypatch.setattr(card, "download", lambda x: download(x) * (1 + (x.dtype.kind == "f")))
    assert "FAILED: A + B" in spcli("devices --check", status=1).text


def test_devices_check_on_the_cpu(shell):
    assert "passed" in shell("spcli devices --check").text


def test_auto_takes_the_gpu_only_where_it_pays(spcli, card, monkeypatch):
    def chosen():
        assert "--device auto" in spcli("matmul a.mtx b.mtx --device auto --report r.json").err
        return json.loads(Path("r.json").read_text())["device"]

    assert chosen() == "cpu"
    monkeypatch.setattr(device_choice, "GPU_STARTUP_SECONDS", -99)
    assert chosen() == "gpu:0"


def test_auto_imports_no_cupy_for_small_work(shell):
    line = "PYTHONPROFILEIMPORTTIME=1 spcli matmul a.mtx b.mtx --device auto -q"
    assert "cupy" not in shell(line).err


def test_streaming_on_the_gpu(spcli, card):
    spcli("matmul a.mtx b.mtx -o whole.npz")
    spcli("matmul a.mtx b.mtx --device gpu --max-memory 40K -o blocks.npz --report r.json")
    assert json.loads(Path("r.json").read_text())["blocks"] > 1
    spcli("diff whole.npz blocks.npz --strict")
