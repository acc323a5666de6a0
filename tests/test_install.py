"""The package as users install it, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_shell import A, B, equals

ROOT = Path(__file__).parent.parent
PACKAGES = {"spcli": "spcli", "kernels": "spcli/kernels", "formats": "spcli/formats"}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_copy_is_whole_and_runs_the_main_job(shell, folder, way):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    pip = f"{sys.executable} -m pip -q"
    if way == "git":
        author = "-c user.name=test -c user.email=test@example.org"
        shell(f"cd source && git init -q && git add . && git {author} commit -qm test")
    else:
        shell(f"{pip} wheel --no-deps ./source")
    package = f"git+file://{folder}/source" if way == "git" else "spcli-*.whl"
    shell(f"{pip} install --no-deps --target site {package}")

    for name, installed in PACKAGES.items():
        for module in (ROOT / name).rglob("*"):
            if module.suffix in (".py", ".cu"):
                assert (folder / "site" / installed / module.relative_to(ROOT / name)).exists()
    shell("PYTHONPATH=site site/bin/spcli matmul a.mtx b.mtx -o c.mtx")
    assert equals("c.mtx", A @ B)
    where = [sys.executable, "-c", "import spcli.kernels as k; print(k.__file__)"]
    assert str(folder) in subprocess.check_output(
        where, env={"PYTHONPATH": folder / "site"}, text=True
    )
