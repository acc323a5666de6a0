"""The package as users install it, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_shell import A, B, equals

from spcli.kernels.cpu import bitmaps, spgemm
from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.prebuilt import catalogue, library

ROOT = Path(__file__).parent.parent
PACKAGES = {"spcli": "spcli", "kernels": "spcli/kernels", "formats": "spcli/formats"}
BUILT = shutil.ignore_patterns("*.so", "__pycache__")


@pytest.fixture
def lines_for(spcli, monkeypatch):
    def lines(command):
        monkeypatch.setattr(cpu, "loaded", {})
        spcli(command)
        return "".join(f"{catalogue.line_of(*key)}\n" for key in cpu.loaded)

    return lines


def test_every_listed_kernel_is_in_the_library():
    for line in catalogue.PATH.read_text().splitlines():
        assert library.prebuilt(*catalogue.kernel_of(line)), "install the package again"


def test_a_kernel_that_has_changed_is_not_taken_from_the_library(spcli, monkeypatch):
    monkeypatch.setattr(cpu, "loaded", {})
    spcli("matmul a.mtx b.mtx -o c.npz")
    (key,) = (key for key in cpu.loaded if key[0] is spgemm.fill_rows)
    assert library.prebuilt(*key)
    monkeypatch.setattr(bitmaps, "FEW_WORDS", 1)  # a constant of a helper
    assert not library.prebuilt(*key)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_copy_is_whole_and_runs_the_main_job(shell, folder, lines_for, way):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True, ignore=BUILT)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    listed = folder / "source/kernels/cpu/prebuilt/kernels.txt"
    listed.write_text(lines_for("matmul a.mtx b.mtx -o c.mtx"))  # all would take a minute
    pip = f"{sys.executable} -m pip -q"
    if way == "git":
        author = "-c user.name=test -c user.email=test@example.org"
        shell(f"cd source && git init -q && git add . && git {author} commit -qm test")
    else:
        shell(f"{pip} wheel --no-deps ./source")
        assert list(folder.glob("spcli-*-cp3*-linux_*.whl"))
    package = f"git+file://{folder}/source" if way == "git" else "spcli-*.whl"
    shell(f"{pip} install --no-deps --target site {package}")

    for name, installed in PACKAGES.items():
        for module in (ROOT / name).rglob("*"):
            if module.suffix in (".py", ".cu", ".cuh"):
                assert (folder / "site" / installed / module.relative_to(ROOT / name)).exists()
    settings = "PYTHONPATH=site PYTHONPROFILEIMPORTTIME=1 HOME=/dev/null SPCLI_CACHE_DIR="
    assert "llvmlite" not in shell(f"{settings} site/bin/spcli matmul a.mtx b.mtx -o c.mtx").err
    assert equals("c.mtx", A @ B)
    where = [sys.executable, "-c", "import spcli.kernels as k; print(k.__file__)"]
    assert str(folder) in subprocess.check_output(
        where, env={"PYTHONPATH": folder / "site"}, text=True
    )
