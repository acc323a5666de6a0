"""What can be known of the GPU path without a card, and whole commands on one."""

import json
import pkgutil
import re
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bound import Bound, gradient
from cases import random_cases
from gpu_inputs import forward, graded, staircase

import spcli.kernels
from spcli.kernels import open_device
from spcli.kernels.canonical import canonical
from spcli.kernels.gpu import cards
from spcli.kernels.gpu.tuning import Tuning
from spcli.kernels.kernel import is_kernel, references
from spcli.kernels.ops import OPS
from spcli.kernels.tensor import Coo, Csr

HOST_ONLY = ("spcli.kernels.cpu", "spcli.kernels.statistics")
REPLAYS = 5  # ThreadSanitizer can miss a race in any one schedule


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


def is_python(launch):
    return launch.name.startswith("launch_")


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
    forward(emulated_gpu, "reduce", np.full(3, 1e200), function="norm")
    a = graded(80, "float64")
    t, m = Coo((4, 4, 4), (np.arange(4),) * 3, np.ones(4)), np.ones((4, 3))
    forward(emulated_gpu, "einsum", t, m, m, subscripts="ijk,jr,kr->ir")
    forward(emulated_gpu, "einsum", t, m, m, m, subscripts="ijk,ir,jr,kr->ijk")
    forward(emulated_gpu, "matmul", *staircase([3, 200], "float64"))
    forward(emulated_gpu, "matmul", a, np.ones((80, 2)))
    forward(emulated_gpu, "matmul", np.ones((80, 9)), np.ones((9, 80)), mask=a[:1] + a[20:21])


def test_every_python_kernel_compiles_for_sm90(emulated_gpu, launches):
    from emulated_gpu import compiled_for_sm90

    ran = kernel_names(kernel for kernel, _ in emulated_gpu._loaded)
    assert sorted(set(declared_kernels()) - ran) == []
    sources = {x.name: x.source.replace('extern "C" ', "") for x in launches if is_python(x)}
    source = "".join(f"namespace {name}_ {{\n{own}\n}}\n" for name, own in sources.items())
    assert compiled_for_sm90(source).startswith(b"\x7fELF")


def test_python_kernels_are_free_of_races(emulated_gpu, launches):
    """For each kernel, the launch of a few blocks in which most threads have work."""
    from gpu_races import races

    def fitness(launch):
        return -max(launch.grid.blocks, 16), launch.arguments[0] / launch.arguments[1]

    busiest = {x.name: x for x in sorted(filter(is_python, launches), key=fitness)}
    assert not races(emulated_gpu, list(busiest.values()))


def cuda_launches(gpu, dtype, monkeypatch):
    """Tables for one group and for several, and a sort of several tiles."""
    monkeypatch.setattr(gpu, "launches", [])
    forward(gpu, "matmul", *staircase([3, 2, 3, 4, 4, 8, 9, 12, 16, 24], dtype))
    forward(gpu, "transpose", graded(33, dtype))
    return [x for x in gpu.launches if not is_python(x)]


@pytest.mark.parametrize("dtype", ["int64", "complex128"])
def test_cuda_kernels_are_free_of_races(emulated_gpu, monkeypatch, dtype):
    from emulated_gpu import cuda_kernels
    from gpu_races import races

    launches = cuda_launches(emulated_gpu, dtype, monkeypatch)
    assert {x.name for x in launches} == {name for x in launches for name in cuda_kernels(x.source)}
    assert not races(emulated_gpu, REPLAYS * launches)


@pytest.mark.parametrize("name", ["count_hashed", "count_digits"])
def test_a_race_is_found_without_any_one_barrier(emulated_gpu, monkeypatch, name):
    from gpu_races import races

    launches = [x for x in cuda_launches(emulated_gpu, "int64", monkeypatch) if name in x.source]
    source = launches[0].source
    barriers = list(re.finditer(r"__syncthreads\(\);", source))
    assert barriers
    for barrier in barriers:
        broken = source[: barrier.start()] + source[barrier.end() :]
        script = REPLAYS * [x._replace(source=broken) for x in launches]
        assert any(races(emulated_gpu, script) for _ in range(REPLAYS)), barrier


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


def page_rank(steps):
    return f"""
P = normalize(abs(A), axis=0)
x = full((A.shape[0],), 1 / A.shape[0])
for i in range({steps}):
    x = 0.85 * (P @ x) + 0.15 / A.shape[0]
x
"""


PROGRAMS = {
    "comparisons": "A * ((A > 0) | (A < -0.5) & (A != 7)) @ B",
    "mask as an index": "(A @ B)[sum(B, axis=1) > 0.9]",
    "eye": "(A - 2 * eye(A.shape[0])) @ B",
    "full": "A @ full((256, 3), 0.5) + sum(A * A)",
    "loop": page_rank(3),
    "softmax": "softmax(A @ A.T / 16, axis=1) @ B",
    "top_k": "B.T @ matmul(A, B, top_k=2)",
}


@pytest.mark.parametrize("budget", ["", "--max-memory 20k"])
@pytest.mark.parametrize("command", ["eval", "grad eval --wrt A"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_give_the_cpu_result(spcli, card, name, command, budget):
    words = PROGRAMS[name], "A=a.mtx", *(["B=b.mtx"] if "B" in PROGRAMS[name] else [])
    spcli(f"{command} -o cpu.npz", *words)
    spcli(f"{command} -o gpu.npz --device gpu --report r.json {budget}", *words)
    spcli("diff cpu.npz gpu.npz --strict --rtol 1e-10 --atol 1e-14")
    report = json.loads(Path("r.json").read_text())
    assert report["device"] == "gpu:0" and report["result"]["nnz"]
    if budget:
        assert report["blocks"] > 1


@pytest.fixture
def transfers(card, monkeypatch):
    """Counts the arrays that cross the bus, by direction."""
    counts, gpu = Counter(), open_device("gpu")

    def counted(transfer):
        def call(array):
            moved = transfer(array)
            if moved is not array:
                counts[transfer.__name__] += 1
            return moved

        return call

    for direction in ("upload", "download"):
        monkeypatch.setattr(gpu, direction, counted(getattr(gpu, direction)))
    return counts


def test_the_steps_of_a_loop_stay_on_the_card(spcli, transfers):
    spcli("eval -o x.npy --device gpu", page_rank(2), "A=a.mtx")
    short_loop = transfers.copy()
    assert short_loop["upload"] >= 3 and short_loop["download"] == 1  # A's arrays, and the result
    transfers.clear()
    spcli("eval -o x.npy --device gpu", page_rank(12), "A=a.mtx")
    assert transfers == short_loop


@pytest.mark.parametrize(
    ("other", "most"), [("b.mtx", 15), ("b.mtx --mask b.mtx", 8), ("x.npy", 2)]
)
def test_a_product_takes_few_launches(spcli, emulated_gpu, monkeypatch, other, most):
    monkeypatch.setattr(cards, "open_gpu", lambda number: emulated_gpu)
    monkeypatch.setattr(emulated_gpu, "tuning", Tuning())
    monkeypatch.setattr(emulated_gpu, "launches", [])
    np.save("x.npy", np.ones(256))
    spcli(f"matmul a.mtx {other} -o c.npz --device gpu")
    assert 0 < len(emulated_gpu.launches) <= most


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


def test_a_cupy_that_cannot_be_imported_is_no_gpu(shell, folder):
    (folder / "cupy.py").write_text("raise TypeError('C function has wrong signature')")
    assert "CuPy cannot be loaded" in shell("PYTHONPATH=. spcli devices").text
