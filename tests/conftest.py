import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

os.environ["NUMBA_OPT"] = "0"  # the bounds-checked kernels compile sooner, and inputs are small

from spcli.cli import run
from spcli.kernels import open_device
from spcli.kernels.cpu.device import Cpu, cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.gpu import cards

SAMPLES = Path(__file__).parent.parent / "samples"
# With this set, commands in this process use so many threads, however many cores there are.
THREADS = int(os.environ.get("SPCLI_TEST_THREADS", 0))
cpu.cores = THREADS or cpu.cores
DEVICES = ["cpu", "checked", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.fixture(scope="session", autouse=True)
def environment(pytestconfig):
    """Keep the user's cache and settings out of the tests."""
    os.environ["SPCLI_CACHE_DIR"] = str(pytestconfig.cache.mkdir("kernels"))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name in ("SPCLI_DEVICE", "SPCLI_DEBUG"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def quiet_floats():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def emulated_gpu(pytestconfig):
    if not os.environ.get("CI"):
        pytest.importorskip("cupy", reason="the emulated GPU needs the `ci` extra")
        if not shutil.which("g++"):
            pytest.skip("the emulated GPU needs g++")
    from emulated_gpu import EmulatedGpu

    return EmulatedGpu(pytestconfig.cache.mkdir("emulated"))


@pytest.fixture
def bounds_checked(monkeypatch):
    import checked_cpu

    monkeypatch.setattr(Cpu, "launch", checked_cpu.launch)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """Slices are tiny, so that small tensors cross many boundaries between them."""
    if request.param == "emulated":
        return request.getfixturevalue("emulated_gpu")
    if request.param == "gpu":
        try:
            return open_device("gpu")
        except Refusal as refusal:
            pytest.skip(str(refusal))
    if request.param == "checked":
        request.getfixturevalue("bounds_checked")
    for name, value in {"slice_size": 5, "cores": THREADS or 3}.items():
        monkeypatch.setattr(cpu, name, value)
    return cpu


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    """For whole commands with `--device gpu`."""
    if request.param == "emulated":
        emulated = request.getfixturevalue("emulated_gpu")
        monkeypatch.setattr(cards, "open_gpu", lambda number: emulated)
    try:
        open_device("gpu")
    except Refusal as refusal:
        pytest.skip(str(refusal))


class Outcome(NamedTuple):
    status: int
    out: bytes
    err: str

    @property
    def text(self):
        return self.out.decode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, holding a.mtx and b.mtx."""
    for name in ("a.mtx", "b.mtx"):
        shutil.copy(SAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def spcli(folder, capfdbinary):
    """Runs a command line in this process, and checks its status."""

    def call(line, *more, status=0):
        capfdbinary.readouterr()
        got = run([*line.split(), *map(str, more)])
        out, err = capfdbinary.readouterr()
        assert status is None or got == status, err.decode()
        if got == 2:
            assert err.count(b"\n") == 1 and b"internal error" not in err, err.decode()
        return Outcome(got, out, err.decode())

    return call


@pytest.fixture
def refused(spcli):
    return lambda line, *more: spcli(line, *more, status=2).err


@pytest.fixture
def shell(folder):
    """Runs a line of bash with the installed command."""

    def call(line, status=0):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line], capture_output=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == status, done.stderr.decode()
        assert b"Traceback" not in done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr.decode())

    return call


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as running:
        yield running
