"""`spcli bench`, `devices --check` and `--device auto`. Nothing here asserts a speed."""

import json
from pathlib import Path

import pytest

from spcli import device_choice
from spcli.bench import process_cases, recipe_cases, scipy_peer
from spcli.bench.measure import warm_up
from spcli.commands import devices
from spcli.kernels.gpu import device as gpu_module
from spcli.kernels.ops import OPS


def test_the_default_suite_has_every_op_and_is_correct(shell):
    report = json.loads(shell("spcli bench --device cpu --repeat 1 --json").text)
    rows = report["results"]
    assert {*OPS, "grad matmul", "read", "write"} <= {row["op"] for row in rows}
    assert {row["op"] for row in rows if row["engine"] == "scipy"} >= set(OPS)
    assert all(row["correct"] and row["median_seconds"] > 0 for row in rows)
    assert report["versions"]["scipy"] and report["hardware"]["threads"]


@pytest.mark.parametrize("op", ["matmul a.mtx b.mtx", "mul a.mtx -2", "select a.mtx --min 0"])
def test_the_users_own_files(spcli, op):
    assert op.split()[0] in spcli(f"bench --repeat 2 {op} --device cpu").text


def test_a_mismatch_is_status_1(spcli, monkeypatch):
    monkeypatch.setitem(scipy_peer.FORMULAS, "add", lambda op, a, b: a + 1.001 * b)
    assert "MISMATCH" in spcli("bench add a.mtx a.mtx --repeat 1 --device cpu", status=1).text


def test_scripts_give_what_the_commands_give(folder):
    shop = process_cases.Workshop(str(folder))
    for form in process_cases.FORMATS:
        assert all(row["correct"] for row in warm_up(shop.op_case("add", "mesh7", 700, form))[0])
    for case in recipe_cases.recipe_cases(10**4, str(folder)):
        assert all(row["correct"] for row in warm_up(case)[0]), case.name


@pytest.fixture
def card(emulated_gpu, monkeypatch):
    monkeypatch.setattr(gpu_module, "open_gpu", lambda number: emulated_gpu)
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "describe_gpu", lambda number: ("emulated", 1 << 34))
    return emulated_gpu


def test_bench_on_the_gpu_shows_transfers_apart(spcli, card):
    rows = json.loads(spcli("bench matmul a.mtx b.mtx --repeat 1 --json").text)["results"]
    (row,) = (row for row in rows if row["device"] == "gpu:0")
    assert row["correct"] and row["transfer_seconds"] > 0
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
    monkeypatch.setattr(device_choice, "GPU_STARTUP_SECONDS", -1)
    assert chosen() == "gpu:0"


def test_auto_imports_no_cupy_for_small_work(shell):
    line = "PYTHONPROFILEIMPORTTIME=1 spcli matmul a.mtx b.mtx --device auto -q"
    assert "cupy" not in shell(line).err


def test_streaming_on_the_gpu(spcli, card):
    spcli("matmul a.mtx b.mtx -o whole.npz")
    spcli("matmul a.mtx b.mtx --device gpu --max-memory 40K -o blocks.npz --report r.json")
    assert json.loads(Path("r.json").read_text())["blocks"] > 1
    spcli("diff whole.npz blocks.npz --strict")
