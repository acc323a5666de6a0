"""The default cores and memory, under cgroups of both versions and under ulimit."""

import json
import os
from pathlib import Path

import pytest

from spcli.kernels.cpu import resources

VERSION_1 = "4:memory:/jobs/7\n2:cpu,cpuacct:/jobs/7\n1:name=systemd:/\n0::/\n"
VERSION_2 = "0::/jobs/7\n"
NO_LIMIT = 9223372036854771712
MACHINE = 1024 * 1000


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(membership, settings):
        files = {"proc/self/cgroup": membership, "proc/meminfo": "MemAvailable:   1000 kB"}
        for name, content in (files | {f"cgroup/{x}": settings[x] for x in settings}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}".rstrip() + "\n")
        monkeypatch.setattr(resources, "PROC", tmp_path / "proc")
        monkeypatch.setattr(resources, "CGROUPS", tmp_path / "cgroup")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))

    return make


@pytest.mark.parametrize(
    ("membership", "settings", "free"),
    [
        (VERSION_1, {"memory/jobs/7/memory.limit_in_bytes": NO_LIMIT}, MACHINE),
        (VERSION_1, {"memory/memory.limit_in_bytes": 900}, 900),  # as a container sees it
        (
            VERSION_1,
            {
                "memory/jobs/7/memory.limit_in_bytes": 5000,
                "memory/jobs/memory.limit_in_bytes": 900,
                "memory/jobs/memory.stat": "rss 0\ntotal_cache 500\ntotal_rss 200",
            },
            700,
        ),
        (VERSION_2, {"jobs/7/memory.max": "max", "jobs/7/memory.high": "max"}, MACHINE),
        (VERSION_2, {"jobs/memory.max": 900, "jobs/memory.stat": "anon 100\nfile 700"}, 800),
        (VERSION_2, {"jobs/7/memory.max": 900, "jobs/7/memory.high": 600}, 600),
    ],
)
def test_free_memory(machine, membership, settings, free):
    machine(membership, settings)
    assert resources.free_memory() == free


@pytest.mark.parametrize(
    ("membership", "settings", "cores"),
    [
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64),
        (VERSION_1, {"cpu/jobs/cpu.cfs_quota_us": 250, "cpu/jobs/cpu.cfs_period_us": 100}, 3),
        (VERSION_2, {"jobs/7/cpu.max": "max 100"}, 64),
        (VERSION_2, {"jobs/7/cpu.max": "800 100", "jobs/cpu.max": "50 100"}, 1),
    ],
)
def test_usable_cores(machine, membership, settings, cores):
    machine(membership, settings)
    assert resources.usable_cores() == cores


def test_a_large_job_under_ulimit_goes_in_blocks(spcli, shell):
    spcli("random --shape 2e4,2e4 --nnz 1e6 -o r.npz")
    shell("ulimit -v 600000; spcli matmul r.npz r.npz -o /dev/null --to npz --report r.json")
    report = json.loads(Path("r.json").read_text())
    assert report["blocks"] > 1 and 12 * report["result"]["nnz"] > 500e6


def test_a_job_that_cannot_go_in_blocks_is_refused_under_ulimit(shell):
    said = shell("ulimit -v 600000; spcli random --shape 1e6,1e6 --nnz 1e8 -o r.npz", status=2).err
    assert said.count("\n") == 1 and "needs" in said


def test_a_small_job_runs_under_a_tight_ulimit(spcli, shell):
    spcli("matmul a.mtx b.mtx -o c.mtx")
    shell("ulimit -v 400000; spcli matmul a.mtx b.mtx | spcli diff - c.mtx")


def test_more_threads_than_ulimit_has_room_for(shell):
    line = "spcli random --shape 1e6,1e6 --nnz 1e6 --threads 64 -q -o r.mtx.bz2"
    said = shell(f"ulimit -s 300000 -v 1000000; {line}", status=2).err
    assert said.startswith("spcli: cannot start a thread") and said.count("\n") == 1
