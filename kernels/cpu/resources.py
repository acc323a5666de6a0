"""The cores and the memory that this process may use, under cgroups and `ulimit`."""

import contextlib
import math
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
PROC = Path("/proc")
MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")  # the last is version 1's

# `ulimit -v` and `-d`, with the line of /proc/self/status that shows how much of each is taken.
ULIMITS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}
# What libraries take of those limits when they are loaded, which may be in the middle of a job.
LIBRARY_BYTES = {"llvmlite.binding": 170 << 20, "numba": 130 << 20}
# Each core has threads in two or three pools, with 8 MB of stack each, and a buffer for BLAS.
BYTES_PER_CORE = 64 << 20
LEAST_SHARE = 1 / 8  # of what a tight ulimit leaves: a small job may need neither of the above
THREADS_SHARE = 1 / 4  # of the room under a ulimit, for further cores


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _figure(text: str, name: str) -> int:
    """The number on the line with this name, or 0."""
    line = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(line[1]) if line else 0


def _control_groups(controller: str) -> Iterator[Path]:
    """The cgroup folders whose limits apply. In a container, only the outermost may exist."""
    for line in _text(PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 has one tree for all
            root = CGROUPS
        elif controller in controllers.split(","):
            root = CGROUPS / controller
        else:
            continue
        inner = Path(path.lstrip("/"))
        yield from (root / folder for folder in (inner, *inner.parents))


def _room_under_ulimits() -> Iterator[int]:
    """What each limit leaves, once the libraries and the first core have theirs."""
    for kind, name in ULIMITS.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left = limit - 1024 * _figure(_text(PROC / "self/status"), name)
            coming = sum(size for name, size in LIBRARY_BYTES.items() if name not in sys.modules)
            yield max(left - coming - BYTES_PER_CORE, int(LEAST_SHARE * left))


def _room_in_control_groups() -> Iterator[int]:
    for group in _control_groups("memory"):
        limits = [_text(group / name).strip() for name in MEMORY_LIMITS]
        if numbers := [int(limit) for limit in limits if limit.isdigit()]:
            # The page cache gives way, so only anonymous memory counts as used.
            usage = _text(group / "memory.stat")
            yield min(numbers) - (_figure(usage, "anon") or _figure(usage, "total_rss"))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _control_groups("cpu"):
        setting = _text(group / "cpu.max") or (
            f"{_text(group / 'cpu.cfs_quota_us')} {_text(group / 'cpu.cfs_period_us')}"
        )
        with contextlib.suppress(ValueError):  # absent, or "max"
            quota, period = map(int, setting.split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    for room in _room_under_ulimits():
        cores = min(cores, 1 + int(THREADS_SHARE * room / BYTES_PER_CORE))
    return max(cores, 1)


def free_memory() -> int:
    available = 1024 * _figure(_text(PROC / "meminfo"), "MemAvailable")
    machine = available or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    beside_threads = (int((1 - THREADS_SHARE) * room) for room in _room_under_ulimits())
    return max(min([machine, *_room_in_control_groups(), *beside_threads]), 0)


def processor_name() -> str:
    named = re.search(r"model name\s*: (.*)", _text(PROC / "cpuinfo"))
    return named[1] if named else os.uname().machine
