"""Cards that are too small for the work, or full."""

import json
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.engine import device_choice
from spcli.kernels import open_device

CARD_BYTES = 1 << 20


@pytest.fixture
def small_card(card, monkeypatch):
    """It has no room for a.npz, which takes 1.3 MB."""
    gpu = open_device("gpu")
    from cupy.cuda.memory import OutOfMemoryError

    def refusing(allocate):
        def call(*arguments):
            if (array := allocate(*arguments)).nbytes > CARD_BYTES // 2:
                raise OutOfMemoryError(array.nbytes, CARD_BYTES)
            return array

        return call

    monkeypatch.setattr(gpu, "free_memory", lambda: CARD_BYTES)
    monkeypatch.setattr(gpu, "has_room", lambda size: size <= CARD_BYTES)
    for name in ("upload", "empty", "zeros"):
        monkeypatch.setattr(gpu, name, refusing(getattr(gpu, name)))
    return gpu


@pytest.fixture
def operands(folder):
    a = sp.random_array((900, 240), density=0.5, format="csr", rng=0)
    b = sp.random_array((240, 30), density=0.01, format="csr", rng=1)
    sp.save_npz("a.npz", a)
    sp.save_npz("b.npz", b)
    np.save("x.npy", np.arange(240.0))


def report_of(spcli, line, options):
    spcli(f"{line} -o cpu.npz")
    spcli(f"{line} -o gpu.npz --report r.json {options}")
    spcli("diff cpu.npz gpu.npz --strict --rtol 1e-12")
    return json.loads(Path("r.json").read_text())


@pytest.mark.parametrize(
    "line",
    ["matmul a.npz b.npz", "matmul a.npz x.npy", "eval sum(sqrt(A),axis=1)*2 A=a.npz"],
)
def test_operands_beyond_the_card_go_through_it_in_blocks(spcli, small_card, operands, line):
    report = report_of(spcli, line, "--device gpu")
    assert report["device"] == "gpu:0" and report["blocks"] > 1 and not report["steps_on_cpu"]


def test_a_step_that_cannot_be_cut_to_fit_runs_on_the_cpu(spcli, small_card, operands):
    line = "eval (A.T*2)[:9]@A[:,:3] A=a.npz"
    assert report_of(spcli, line, "--device gpu")["steps_on_cpu"]
    table = spcli("transpose a.npz -o t.npz --device gpu").err
    assert "transpose on the cpu, for lack of room" in table


def test_a_row_beyond_the_card_is_refused_with_its_name(refused, small_card, folder):
    rows = sp.vstack([np.ones((1, 99_000)), sp.csr_array((999, 99_000))], format="csr")
    sp.save_npz("row.npz", rows)
    assert "gpu:0 is out of memory" in refused("map sqrt row.npz -o out.npz --device gpu")


def test_a_block_that_fails_beside_another_is_tried_alone(spcli, card, operands, monkeypatch):
    gpu, busy = open_device("gpu"), threading.Lock()
    line, multiply = "matmul a.npz x.npy --device gpu --max-memory 300K", gpu.spmm
    blocks = report_of(spcli, line, "")["blocks"]

    def one_at_a_time(*arguments):
        if not busy.acquire(blocking=False):
            raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory")
        try:
            time.sleep(0.01)
            return multiply(*arguments)
        finally:
            busy.release()

    monkeypatch.setattr(gpu, "spmm", one_at_a_time)
    assert report_of(spcli, line, "")["blocks"] == blocks > 2


def test_a_strided_array_comes_back_without_room_for_its_copy(card, monkeypatch):
    gpu, cells, copied = open_device("gpu"), np.arange(6000.0).reshape(20, 30, 10), []
    asnumpy = gpu.xp.asnumpy
    monkeypatch.setattr(gpu, "has_room", lambda size: size <= 1000)
    monkeypatch.setattr(gpu.xp, "asnumpy", lambda x: copied.append(x.nbytes) or asnumpy(x))
    got = gpu.download(gpu.upload(cells).transpose(2, 0, 1)[::2])
    np.testing.assert_array_equal(got, cells.transpose(2, 0, 1)[::2])
    assert max(copied) <= 1000


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(device_choice, "gpu_pays", lambda seconds, size: True)


def test_auto_leaves_a_full_card_alone(spcli, small_card, operands, eager):
    assert report_of(spcli, "matmul a.npz b.npz", "--device auto")["device"] == "cpu"


def test_auto_takes_the_card_for_streamed_operands(spcli, card, operands, eager):
    report = report_of(spcli, "matmul a.npz b.npz", "--device auto --max-memory 1M")
    assert report["device"] == "gpu:0" and report["blocks"] > 1


def test_auto_counts_the_compiling_of_a_first_run(monkeypatch, tmp_path):
    seconds = 1.01 * device_choice.GPU_STARTUP_SECONDS / (1 - device_choice.GPU_SHARE_OF_THE_WORK)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    assert not device_choice.gpu_pays(seconds, 0)
    (tmp_path / "cache").mkdir()
    assert device_choice.gpu_pays(seconds, 0)
