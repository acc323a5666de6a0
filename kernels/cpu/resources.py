"""The cores and the memory that this process may use, container limits included."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _control_groups() -> Iterator[Path]:
    """The cgroup (version 2) folders whose limits apply, innermost first."""
    if own := re.search(r"^0::/(.*)", _text(Path("/proc/self/cgroup")), re.MULTILINE):
        inner = Path(own[1])
        yield from (CGROUPS / folder for folder in (inner, *inner.parents))


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for group in _control_groups():
        with contextlib.suppress(ValueError):  # absent, or "max"
            quota, period = map(int, _text(group / "cpu.max").split())
            cores = min(cores, math.ceil(quota / period))
    return cores


def free_memory() -> int:
    if available := re.search(r"MemAvailable: *(\d+) kB", _text(Path("/proc/meminfo"))):
        free = int(available[1]) * 1024
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _control_groups():
        limit = _text(group / "memory.max").strip()
        # The page cache gives way, so only anonymous memory counts as used.
        used = re.search(r"^anon (\d+)", _text(group / "memory.stat"), re.MULTILINE)
        if limit.isdigit() and used:
            free = min(free, int(limit) - int(used[1]))
    return max(free, 0)


def processor_name() -> str:
    named = re.search(r"model name\s*: (.*)", _text(Path("/proc/cpuinfo")))
    return named[1] if named else os.uname().machine
