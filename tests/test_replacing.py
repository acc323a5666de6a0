"""What is left of a file, and beside it, when it is replaced or the process is stopped."""

import contextlib
import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

SLOW_WRITE = "convert in.npy --threads 1 -q -o out/c.npy.xz"
# The command as it runs on a file system that has no O_TMPFILE.
WITH_NAMED_DRAFTS = """from spcli import __main__
from spcli.formats import atomic
atomic._open_nameless = lambda *_: None
__main__.main()"""
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def ordinary_signals():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def has_written(process):
    """Whether it has a file in out/ open, with something in it."""
    with contextlib.suppress(FileNotFoundError):
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            if link.readlink().parent == Path("out").resolve() and link.stat().st_size > 3:
                return True
    return False


@pytest.fixture
def in_mid_write(folder):
    def start(*command):
        np.save("in.npy", np.random.default_rng(0).integers(0, 9, 5_000_000))
        os.mkdir("out")
        Path("out/c.npy.xz").write_text("old")
        process = subprocess.Popen(
            [*command, *SLOW_WRITE.split()], stderr=subprocess.PIPE, preexec_fn=ordinary_signals
        )
        while not has_written(process):
            assert process.poll() is None
            time.sleep(0.01)
        return process

    return start


def assert_died_cleanly(process, number):
    assert process.communicate()[1] == b"" and process.returncode == -number
    assert os.listdir("out") == ["c.npy.xz"] and Path("out/c.npy.xz").read_text() == "old"


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "XCPU", "USR1", "KILL"])
def test_the_process_dies_of_a_signal_and_leaves_no_draft(in_mid_write, name):
    process = in_mid_write("spcli")
    process.send_signal(number := signal.Signals[f"SIG{name}"])
    assert_died_cleanly(process, number)


@pytest.mark.parametrize("name", ["INT", "QUIT", "XCPU", "USR1"])
def test_a_named_draft_is_removed(in_mid_write, name):
    process = in_mid_write(sys.executable, "-c", WITH_NAMED_DRAFTS)
    assert len(os.listdir("out")) == 2
    process.send_signal(number := signal.Signals[f"SIG{name}"])
    assert_died_cleanly(process, number)


def test_an_input_truncated_in_mid_run_leaves_no_draft(in_mid_write):
    process = in_mid_write("spcli")
    os.truncate("in.npy", 0)
    assert_died_cleanly(process, signal.SIGBUS)


@pytest.mark.parametrize("is_nameless", [True, False])
@pytest.mark.parametrize("target", ["c.mtx", "c.npz", "c.h5", "c.h5:member"])
def test_a_successor_is_whole_on_disk_before_the_rename(spcli, monkeypatch, target, is_nameless):
    if not is_nameless:
        monkeypatch.setattr("spcli.formats.atomic._open_nameless", lambda *_: None)
    path, synced = Path(target.partition(":")[0]), []
    spcli("convert b.mtx -o", target)
    old = path.read_bytes()
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.pread(file, 1 << 20, 0), path.read_bytes()))
    )
    spcli("convert a.mtx -o", target)
    assert synced == [(path.read_bytes(), old)] and len(os.listdir()) == 3
    spcli("diff a.mtx", target)


def grant_to_one_user(path, attribute):
    """The owner and the user 1234 may read and write, and the group and others nothing."""
    entries = [(0x01, 6, -1), (0x02, 6, 1234), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    return acl


def test_replacing_keeps_the_acl_and_other_attributes(spcli):
    acl = grant_to_one_user("b.mtx", ACCESS_ACL)
    os.setxattr("b.mtx", "user.origin", b"survey")
    spcli("convert a.mtx -o b.mtx")
    assert os.getxattr("b.mtx", ACCESS_ACL) == acl
    assert os.getxattr("b.mtx", "user.origin") == b"survey"


def test_only_a_new_file_takes_the_default_acl(spcli):
    os.chmod("b.mtx", 0o640)
    acl = grant_to_one_user(".", DEFAULT_ACL)
    for path in ("b.mtx", "new.mtx"):
        spcli("convert a.mtx -o", path)
    assert ACCESS_ACL not in os.listxattr("b.mtx") and os.stat("b.mtx").st_mode & 0o777 == 0o640
    assert os.getxattr("new.mtx", ACCESS_ACL) == acl


def replace_often(spcli, target):
    """With ever larger members, none of which fits where an earlier one was."""
    path = target.partition(":")[0]
    for turn in range(12):
        np.save("d.npy", np.full((2, 30_000 + 1000 * turn), turn))
        spcli("convert d.npy -o", target)
        spcli("convert d.npy -o", f"{target}_too")
    spcli("diff d.npy", target)
    assert os.path.getsize(path) < 3 * 2 * os.path.getsize("d.npy")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("track_order", [False, True])
def test_replacing_members_wins_back_room_and_keeps_the_rest(spcli, libver, track_order):
    settings = {"userblock_size": 512, "track_order": track_order, "libver": libver}
    notes = {f"note {n}": f"é{n}" for n in range(12, 0, -1)} | {"fixed": np.bytes_("ab")}
    with h5py.File("g.h5", "w", **settings) as file:
        table = file.create_dataset("z/table", data=np.arange(6), compression="gzip")
        file["twin"], file["soft"] = table, h5py.SoftLink("/z/table")
        file["outside"] = h5py.ExternalLink("missing.h5", "/x")
        file["kind"] = np.dtype([("to", h5py.ref_dtype), ("n", "i4")])
        file.create_dataset("records", (2,), file["kind"])[0] = (table.ref, 7)
        file.create_dataset("regions", (1,), h5py.regionref_dtype)[0] = table.regionref[2:4]
        file["scale"] = np.arange(6) / 2
        table.dims[0].attach_scale(file["scale"])
        for node in (file, file["z"]):
            node.attrs.update(notes | {"none": h5py.Empty("f"), "to": table.ref, "up": file.ref})
        names, attribute_names = list(file), list(file.attrs)
    with open("g.h5", "r+b") as raw:
        raw.write(b"A user block")

    replace_often(spcli, "g.h5:m")

    assert Path("g.h5").read_bytes().startswith(b"A user block")
    with h5py.File("g.h5") as file:
        table = file["z/table"]
        assert [name for name in file if name not in ("m", "m_too")] == names
        assert list(file.attrs) == attribute_names and file.userblock_size == 512
        assert table.compression == "gzip" and list(table) == [0, 1, 2, 3, 4, 5]
        assert file["twin"] == table and file.get("soft", getlink=True).path == "/z/table"
        assert file.get("outside", getlink=True).filename == "missing.h5"
        for attributes in (file.attrs, file["z"].attrs):
            assert {name: attributes[name] for name in notes} == notes
            assert attributes["none"] == h5py.Empty("f")
            assert file[attributes["to"]] == table and file[attributes["up"]] == file["/"]
        (to, number), (null, _) = file["records"]
        assert (file[to], number, bool(null)) == (table, 7, False)
        assert file["records"].id.get_type().committed()
        assert list(file[file["regions"][0]][file["regions"][0]]) == [2, 3]
        assert table.dims[0][0] == file["scale"]
        assert file[file["scale"].attrs["REFERENCE_LIST"][0][0]] == table


def test_members_behind_a_large_user_block_are_kept(spcli, refused):
    with h5py.File("g.h5", "w", userblock_size=1 << 17) as file:
        file["kept"] = np.eye(2)
    spcli("convert a.mtx -o g.h5:added")
    assert "would lose added, kept" in refused("convert a.mtx -o g.h5")


def test_a_repacked_anndata_file_keeps_its_annotations(spcli):
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B"])}, index=["c1", "c2"])
    anndata.AnnData(sp.csr_array(np.eye(2)), obs, uns={"note": "kept"}).write_h5ad("x.h5ad")
    replace_often(spcli, "x.h5ad:obsm/m")
    back = anndata.read_h5ad("x.h5ad")
    pd.testing.assert_frame_equal(back.obs, obs)
    assert back.uns["note"] == "kept" and back.X.nnz == 2


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
@pytest.mark.parametrize("locked", [".", "g.h5"])
def test_members_added_at_once_all_stay_even_under_flock(shell, locked):
    Path("add.sh").write_text(
        "for n in 1 2 3 4; do timeout 60 spcli convert a.mtx -q -o g.h5:m$n & done; wait"
    )
    shell(f"flock {locked} bash add.sh")
    with h5py.File("g.h5") as file:
        assert list(file) == ["m1", "m2", "m3", "m4"]
