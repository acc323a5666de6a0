"""What can be known of the GPU path without a card, and whole commands on one."""

import json
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bound import Bound, gradient
from cases import random_cases
from gpu_inputs import forward, graded, staircase

import spcli.kernels
from spcli.kernels.canonical import canonical
from spcli.kernels.gpu import device as gpu_module
from spcli.kernels.gpu.spgemm import Tuning
from spcli.kernels.kernel import is_kernel, references
from spcli.kernels.ops import OPS
from spcli.kernels.tensor import Coo, Csr

HOST_ONLY = ("spcli.kernels.cpu", "spcli.kernels.statistics")
REPLAYS = 5  # ThreadSanitizer can miss a race in any one schedule
CPU_KERNELS = {  # the GPU shares these sums between threads instead
    *("mixed_dots_slice", "reduce_slice"),
}


def kernel_names(functions):
    """Of these kernels, and of all that they call."""
    kernels = [function for function in functions if is_kernel(function)]
    called = (kernel_names(references(kernel).values()) for kernel in kernels)
    return {kernel.__name__ for kernel in kernels}.union(*called)


def declared_kernels():
    for module in pkgutil.walk_packages(spcli.kernels.__path__, "spcli.kernels."):
        if not module.name.startswith(HOST_ONLY):
            lines = Path(import_module(module.name).__file__).read_text().split("\n")
            for above, line in zip(lines, lines[1:], strict=False):  # noqa: RUF007
                if above.strip().startswith("@") and above.endswith("kernel"):
                    yield line.split()[1].partition("(")[0]


@pytest.fixture(scope="module")
def launches(emulated_gpu):
    """Those of a tour through every kernel."""
    emulated_gpu.launches = launches = []
    try:
        with np.errstate(all="ignore"):
            tour(emulated_gpu)
    finally:
        emulated_gpu.launches = None
    return launches


def tour(emulated_gpu):
    for name in OPS:
        for _, case in random_cases(name, 400 if name == "matmul" else 100):
            op = case.op(name, emulated_gpu)
            op.forward()
            gradient(op, 0)
    huge = Coo((2**40, 2**40), (np.array([1]), np.array([2])), np.ones(1))
    Bound("reshape", huge, sizes=(2**30, -1)).on(emulated_gpu).forward()
    canonical(
        Csr((1, 2), np.array([0, 2]), np.array([1, 0]), np.ones(2)).moved(emulated_gpu.upload)
    )
    a = graded(80, "float64")
    forward(emulated_gpu, "matmul", a, np.ones((80, 2)))
    forward(emulated_gpu, "matmul", np.ones((80, 9)), np.ones((9, 80)), mask=a[:1] + a[20:21])


def test_every_python_kernel_compiles_for_sm90(emulated_gpu, launches):
    ran = kernel_names(kernel for kernel, _ in emulated_gpu.transpiled)
    assert set(declared_kernels()) - ran == CPU_KERNELS
    assert emulated_gpu.compile_for_sm90().startswith(b"\x7fELF")


def test_python_kernels_are_free_of_races(emulated_gpu, launches):
    """For each kernel, the launch of one or two blocks in which most threads have work."""
    from gpu_races import races

    small = (x for x in launches if x.name.startswith("launch_") and x.grid.blocks <= 2)
    busiest = {x.name: x for x in sorted(small, key=lambda x: x.arguments[0] / x.arguments[1])}
    assert set(busiest) == {x.name for x in launches if x.name.startswith("launch_")}
    assert not races(emulated_gpu.folder, list(busiest.values()))


def cuda_launches(gpu, dtype, monkeypatch):
    """Tables for one group and for several, and long rows that span blocks."""
    monkeypatch.setattr(gpu, "tuning", Tuning(8, 8, 1 << 10, 24, 6))
    monkeypatch.setattr(gpu, "launches", [])
    forward(gpu, "matmul", *staircase([3, 4, 3, 4, 4, 8, 9, 16, 24, 48, 90, 200], dtype))
    return [x for x in gpu.launches if not x.name.startswith("launch_")]


@pytest.mark.parametrize("dtype", ["int64", "complex128"])
def test_cuda_kernels_are_free_of_races(emulated_gpu, monkeypatch, dtype):
    from emulated_gpu import cuda_kernels
    from gpu_races import races

    launches = cuda_launches(emulated_gpu, dtype, monkeypatch)
    assert {x.name for x in launches} == set(cuda_kernels(launches[0].source))
    assert not races(emulated_gpu.folder, REPLAYS * launches)


def test_a_race_is_found_without_any_one_barrier(emulated_gpu, monkeypatch):
    from gpu_races import races

    launches = cuda_launches(emulated_gpu, "int64", monkeypatch)
    source = launches[0].source
    barriers = list(re.finditer(r"__syncthreads\(\);", source))
    assert barriers
    for barrier in barriers:
        broken = source[: barrier.start()] + source[barrier.end() :]
        script = REPLAYS * [x._replace(source=broken) for x in launches]
        assert any(races(emulated_gpu.folder, script) for _ in range(REPLAYS))


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    if request.param == "emulated":
        emulated = request.getfixturevalue("emulated_gpu")
        monkeypatch.setattr(gpu_module, "open_gpu", lambda number: emulated)
    elif not json.loads(request.getfixturevalue("spcli")("devices --json").text)["devices"][1:]:
        pytest.skip("no GPU")


@pytest.mark.parametrize(
    "line",
    [
        "matmul a.mtx b.mtx",
        "matmul a.mtx b.mtx --layout csc --dtype float32",
        "add a.mtx 1 --mask a.mtx --layout coo",
        "mul b.mtx -2 --layout dense",
        "sum a.mtx",
        "grad matmul a.mtx a.mtx --cotangent a.mtx --wrt 1",
    ],
)
def test_commands_give_the_cpu_result(spcli, card, line):
    spcli(f"{line} -o cpu.npz")
    spcli(f"{line} -o gpu.npz --device gpu --report r.json")
    spcli("diff cpu.npz gpu.npz --strict --rtol 1e-12")
    report = json.loads(Path("r.json").read_text())
    assert report["device"] == "gpu:0" and report["seconds"]["upload"] > 0


def test_gradcheck_on_the_gpu(spcli, card):
    assert "on gpu:0" in spcli("gradcheck matmul a.mtx b.mtx --device gpu").text


class CudaError(RuntimeError):
    def __init__(self, status):
        self.status = status


def cupy_that_finds(outcome):
    def count():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    runtime = SimpleNamespace(getDeviceCount=count, CUDARuntimeError=CudaError)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, "CuPy is not installed; install spcli with its cuda12 or cuda13 extra"),
        (cupy_that_finds(CudaError(35)), "driver is missing"),
        (cupy_that_finds(CudaError(100)), "finds no device"),
        (cupy_that_finds(1), "no device gpu:1"),
    ],
)
def test_a_missing_gpu_is_an_error(refused, monkeypatch, cupy, message):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert message in refused("matmul a.mtx b.mtx --device gpu:1")
    monkeypatch.setenv("SPCLI_DEVICE", "gpu:1")
    assert message in refused("matmul a.mtx b.mtx")
    assert "unknown device" in refused("convert a.mtx --device tpu")


def test_a_full_card_is_an_error(refused, emulated_gpu, monkeypatch):
    from cupy.cuda.memory import OutOfMemoryError

    def full(array):
        raise OutOfMemoryError(8, 0)

    monkeypatch.setattr(gpu_module, "open_gpu", lambda number: emulated_gpu)
    monkeypatch.setattr(emulated_gpu.xp, "asarray", full)
    assert "GPU is out of memory" in refused("matmul a.mtx b.mtx --device gpu")
