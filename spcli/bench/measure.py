"""Timing several engines on one case, in turns, and checking what each of them gives."""

import contextlib
import ctypes
import gc
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spcli.kernels.compare import compare
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.dtypes import is_integral
from spcli.kernels.tensor import Tensor

OURS = "spcli"
M_MMAP_THRESHOLD, FRESH_FROM = -3, 1 << 22
COPY_BYTES = 1 << 28
ROUNDINGS = 1e4  # by which two correct results may differ, relative to the largest value


class Engine(NamedTuple):
    name: str
    run: Callable[[], Any]  # is timed, and returns only when the work is done
    tensor: Callable[[Any], Tensor]  # of what `run` returned
    device: str = "cpu"
    is_finished: bool = True  # if not, its output is unsorted, and it is no peer
    probe: Callable[[], dict[str, float]] = dict  # more figures, from a run of its own


class Case(NamedTuple):
    name: str
    op: str
    group: str  # cases of a group are summarised together
    engines: Sequence[Engine]  # ours first
    entries: int
    flops: float = 0
    operand_bytes: int = 0
    verify: Callable[[Tensor], bool] | None = None  # for a case that may have no peer


def charge_page_faults() -> None:
    """Have glibc give large arrays fresh pages on every run, as in a new process."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, FRESH_FROM)


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect(1)  # some libraries' results refer to themselves, and would pile up
    began = time.perf_counter()
    result = run()
    return time.perf_counter() - began, result


def copy_bandwidth(device: Device) -> float:
    """Bytes read plus bytes written per second, with all threads."""
    source, target = (device.xp.ones(COPY_BYTES, np.uint8) for _ in range(2))
    step = COPY_BYTES // cpu.threads + 1 if device is cpu else COPY_BYTES

    def copy_part(first: int) -> None:
        target[first : first + step] = source[first : first + step]

    def copy() -> None:
        list(cpu.map(copy_part, range(0, COPY_BYTES, step)))
        device.synchronize()

    return 2 * COPY_BYTES / min(timed(copy)[0] for _ in range(4))


def agree(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape != theirs.shape:
        return False
    precision = max(0 if is_integral(x.dtype) else np.finfo(x.dtype).eps for x in (ours, theirs))
    sizes = abs(ours.values[np.isfinite(ours.values)]) if precision else np.zeros(0)
    tolerance = float(ROUNDINGS * precision * sizes.max(initial=0))
    return not any(
        found.entries for found in compare(ours, theirs, 0, tolerance, False, 0).values()
    )


def warm_up(case: Case) -> tuple[list[dict[str, Any]], int]:
    """Each engine's first run, which is checked against ours; and the size of the result."""
    rows, reference = [], None
    for engine in case.engines:
        tensor = engine.tensor(engine.run())
        if reference is None:
            reference, is_right = tensor, case.verify is None or case.verify(tensor)
        else:
            is_right = agree(reference, tensor)
        del tensor
        row: dict[str, Any] = {
            "case": case.name,
            "op": case.op,
            "group": case.group,
            "engine": engine.name,
        }
        row |= {"device": engine.device, "finished": engine.is_finished, "correct": is_right}
        rows.append({**row, **engine.probe()})
    return rows, reference.nbytes if reference else 0


def measure(case: Case, repeat: int, bandwidths: dict[str, float]) -> list[dict[str, Any]]:
    gc.collect()
    rows, result_bytes = warm_up(case)
    rounds = [[timed(engine.run)[0] for engine in case.engines] for _ in range(repeat)]
    for row, seconds in zip(rows, zip(*rounds, strict=True), strict=True):
        median = statistics.median(seconds)
        moved = (case.operand_bytes + result_bytes) / median if case.operand_bytes else None
        row |= {"median_seconds": median, "min_seconds": min(seconds), "max_seconds": max(seconds)}
        row |= {"entries_per_second": case.entries / median, "bytes_per_second": moved}
        row["flops"] = case.flops / median or None
        row["bandwidth_share"] = moved and moved / bandwidths[row["device"]]
    ours = {row["device"]: row["median_seconds"] for row in rows if row["engine"] == OURS}
    for row in rows:
        row["ratio"] = (
            row["median_seconds"] / ours[row["device"]] if row["engine"] != OURS else None
        )
    return rows
