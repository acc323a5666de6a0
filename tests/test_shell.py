"""The installed command as a process: pipes, terminals, signals, the cache and safe output."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from conftest import SAMPLES

from spcli.cli import SECTIONS
from spcli.kernels.ops import OPS

A, B = (scipy.io.mmread(SAMPLES / f"{name}.mtx", spmatrix=False).tocsr() for name in "ab")


def equals(path, expected):
    got = sp.load_npz(path) if path.endswith("npz") else scipy.io.mmread(path, spmatrix=False)
    return np.array_equal(got.toarray(), expected.toarray())


def leftovers(folder):
    return sorted(path.name for path in folder.iterdir() if path.name not in ("a.mtx", "b.mtx"))


def on_terminal(*words, **environment):
    main, side = pty.openpty()
    environment = {**os.environ, "NO_COLOR": "1", **environment}
    process = subprocess.Popen(
        ["spcli", *words], stdin=side, stdout=side, stderr=side, env=environment
    )
    os.close(side)
    shown = b""
    with pytest.raises(OSError):  # which is how a terminal ends
        while chunk := os.read(main, 4096):
            shown += chunk
        raise OSError
    os.close(main)
    process.wait()
    return shown.decode()


def test_main_job(shell):
    assert "compute" in shell("spcli matmul a.mtx b.mtx > c.mtx").err
    assert equals("c.mtx", A @ B)


def test_a_pipeline_keeps_the_format_and_is_quiet(shell):
    done = shell(f"spcli transpose {SAMPLES}/b.npz | spcli matmul - a.mtx | cat > c.npz")
    assert not done.err and equals("c.npz", B.T @ A)
    assert "compute" in shell("spcli convert a.mtx --timing | cat").err


@pytest.mark.parametrize("to", ["mtx", "npz", "h5", "npy", "tns"])
def test_every_format_through_pipes(shell, to):
    shell(f"""mkfifo fifo; spcli convert a.mtx --to {to} -o fifo -q &
        spcli add fifo <(spcli convert a.mtx --to {to} | gzip) |
        spcli matmul - - --layout csr -o c.npz""")
    assert equals("c.npz", 4 * A @ A)


def test_piped_formats(spcli):
    np.save("d.npy", np.eye(2))
    for line, start in {
        f"mul 2 {SAMPLES}/a.h5": b"\x89HDF",
        "add d.npy 1": b"\x93NUMPY",
        "select d.npy --nonzero": b"%%MatrixMarket",
        "random --shape 2,2 --nnz 1": b"%%MatrixMarket",
        "sum d.npy": b"2.0\n",
        "div -1 -.5": b"2.0\n",
        "convert 18446744073709551615": b"18446744073709551615\n",
        "mul -Inf -0.0": b"nan\n",
        "add -1 3": b"2\n",
        "mul 1e-3 2j": b"0+0.002j\n",
    }.items():
        assert spcli(line).out.startswith(start)


def test_a_bare_number_is_an_operand(shell):
    assert shell("spcli sum a.mtx | spcli div a.mtx - | spcli mul 3 | spcli sum").text == "3.0\n"


def test_words_that_look_like_options_or_members(spcli, refused):
    os.rename("a.mtx", "2")
    os.rename("b.mtx", "b:c")
    Path("rows.txt").write_text("1\n")
    spcli("matmul ./2 -qo c.npz b:c")
    assert equals("c.npz", A @ B)
    spcli("slice ./2 -3:,@rows.txt -o c.npz")
    assert equals("c.npz", A[-3:, [1]])
    assert "No such option" in refused("convert ./2 -x")
    assert "requires an argument" in refused("convert ./2 -o")
    assert "takes 2 operands" in refused("matmul ./2")
    assert "missing.mtx: No such file" in refused("convert missing.mtx")
    assert "b:c, b:c: cannot multiply 256 x 64 by 256 x 64" in refused("matmul b:c b:c")


def test_terminal_gets_a_preview(folder):
    shown = on_terminal("matmul", "a.mtx", "b.mtx")
    assert "256 x 64 float64 csr" in shown and "more" in shown and "MatrixMarket" not in shown
    assert "·" in on_terminal("slice", "a.mtx", ":3,:3", "-q")
    assert "it is a terminal" in on_terminal("sum")


def test_progress_shows_while_kernels_compile(folder):
    sp.save_npz("rare.npz", A * 1j)
    assert "compiling kernels" in on_terminal(
        "sum", "rare.npz", SPCLI_CACHE_DIR=str(folder / "cold")
    )


def test_report(spcli):
    assert not spcli("matmul a.mtx b.mtx -o c.mtx -q --threads 3 --report r.json").err
    report = json.loads(Path("r.json").read_text())
    assert (report["op"], report["device"], report["threads"]) == ("matmul", "cpu", 3)
    total = report["seconds"].pop("total")
    assert {"read", "compute", "write", "compile", "upload"} <= set(report["seconds"])
    assert 0 < sum(report["seconds"].values()) <= total


def test_names_are_printed_as_text(spcli, refused):
    name = "[bold]\x1b[31m\n[x].mtx"
    assert "[bold]\\x1b[31m\\n[x].mtx" in refused("convert", name)
    os.rename("a.mtx", name)
    for line in ("convert", "info", "spy", "gradcheck sum"):
        done = spcli(line, name)
        assert "[bold]\\x1b[31m" in done.text + done.err and "\x1b" not in done.text + done.err


@pytest.mark.parametrize("name", [name for names in SECTIONS.values() for name in names])
def test_help_has_an_example(spcli, name):
    assert f"spcli {name}" in spcli(f"{name} --help").text.partition("Example:")[2]
    assert name in spcli("--help").text


def test_shell_completion(shell):
    def complete(line):
        words = f"COMP_WORDS='{line}' COMP_CWORD={line.count(' ')}"
        return shell(f"{words} _SPCLI_COMPLETE=bash_complete spcli").text.split()

    assert complete("spcli matm") == ["plain,matmul"]
    assert complete("spcli grad matmul a.mtx --top") == ["plain,--top-k"]
    assert complete("spcli map log") == ["plain,log", "plain,log1p"]
    assert complete("spcli add a.") == ["file,a."]
    assert len(complete("spcli grad ")) == len([*OPS, "eval"])


def test_closed_streams(shell):
    assert "standard output" in shell("spcli info a.mtx >&-", status=2).err
    shell("spcli convert a.mtx -o c.mtx 2>&- <&-")
    assert equals("c.mtx", A)


def test_a_report_replaces_no_tensor(refused):
    assert "holds a tensor" in refused("convert a.mtx -o c.mtx --report a.mtx")


def test_member_of_standard_input(shell):
    np.savez("two.npz", x=[1, 2], y=[3])
    assert shell("cat two.npz | spcli matmul -:x -:x").text == "5\n"


def test_closed_pipe_is_silent(shell):
    assert not shell("spcli random --shape 1e4,1e4 --nnz 1e6 | head -n 1", status=141).err


def test_output_may_be_an_input_or_a_link(spcli, folder):
    os.chmod("b.mtx", 0o640)
    os.symlink("b.mtx", "link.mtx")
    spcli("matmul a.mtx link.mtx -o link.mtx")
    assert os.path.islink("link.mtx") and os.stat("b.mtx").st_mode & 0o777 == 0o640
    assert equals("b.mtx", A @ B) and leftovers(folder) == ["link.mtx"]


def test_output_is_exactly_the_path(spcli, refused, folder):
    spcli("convert a.mtx -o result --to npz")
    spcli("convert a.mtx -o /dev/null")
    assert leftovers(folder) == ["result"]
    assert "--to" in refused("convert a.mtx -o result.txt")
    assert "contradicts" in refused("convert a.mtx -o c.mtx --to npz")
    assert "--compress is for" in refused("convert a.mtx -o c.mtx --compress")
    assert "nowhere/c.mtx" in refused("convert missing.mtx -o nowhere/c.mtx")  # before any work


@pytest.mark.parametrize(
    "target", ["c.mtx", "c.mtx.gz", "c.npz", "c.npy", "c.h5", "c.h5ad", "c.h5:more"]
)
def test_full_disk_leaves_the_old_file(shell, spcli, folder, target):
    path = target.partition(":")[0]
    spcli("convert b.mtx -o", path)
    line = f"spcli random --shape 999,999 --nnz 1e5 -q -o {target}"
    before = Path(path).read_bytes()
    failed = shell(f"ulimit -f 300; {line}", status=2)
    assert failed.err == f"spcli: {path}: File too large\n"
    assert Path(path).read_bytes() == before and leftovers(folder) == [path]


def test_cold_damaged_and_unwritable_caches(shell, folder):
    np.save("v.npy", np.arange(3, dtype=complex))  # no complex kernel is prebuilt
    line = "spcli sum v.npy --dtype int8 -q"
    together = f"export SPCLI_CACHE_DIR=cache; {line} & {line} & {line}; wait"
    assert shell(together).text == "3\n" * 3
    (entry,) = (folder / "cache").iterdir()
    good = entry.read_bytes()
    entry.write_bytes(good[:-200] + bytes(200))
    assert shell(together).text == "3\n" * 3 and entry.read_bytes() != good[:-200] + bytes(200)
    assert shell(f"SPCLI_CACHE_DIR=/dev/null/cache {line}").text == "3\n"


@pytest.mark.parametrize("place", ["environment", "file"])
def test_numba_settings_do_not_reach_the_kernels(shell, folder, place):
    np.save("v.npy", np.arange(3, dtype=complex))
    settings = {"DEBUGINFO": 1, "DISABLE_JIT": 1, "DUMP_IR": 1, "NUM_THREADS": 0, "OPT": "bad"}
    variables = " ".join(f"NUMBA_{name}={value}" for name, value in settings.items())
    if place == "file":
        variables = ""
        Path(".numba_config.yaml").write_text(json.dumps(settings))
    done = shell(f"{variables} SPCLI_CACHE_DIR=cache spcli sum v.npy --dtype int8 -q")
    assert (done.text, done.err) == ("3\n", "") and os.listdir("cache")


def test_a_common_command_imports_no_heavy_library(shell):
    imports = shell("PYTHONPROFILEIMPORTTIME=1 spcli matmul a.mtx b.mtx -o c.mtx -q").err.split()
    heavy = {"numba", "llvmlite", "scipy", "h5py", "pyarrow", "rich", "cupy"}
    assert "numpy" in imports and not heavy & set(imports)
