"""Timing several engines on one case, in turns, and checking what each of them gives."""

import contextlib
import ctypes
import gc
import mmap
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spcli.kernels.compare import compare
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.dtypes import is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Tensor

OURS = "spcli"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
FRESH_FROM = 1 << 22  # bytes
COPY_BYTES = 1 << 28
WOKEN_PER_SECOND, MOST_WOKEN = 4e9, 6 << 30  # bytes: more than a run can fill
ROUNDINGS = 1e4  # by which two correct results may differ, relative to the largest value


class ProcessFailure(Refusal):
    """A timed process ended with an error."""


class Engine(NamedTuple):
    name: str
    run: Callable[[], Any]  # is timed, and returns only when the work is done
    tensor: Callable[[Any], Tensor]  # of what `run` returned
    device: str = "cpu"
    is_finished: bool = True  # if not, its output is unsorted, and it is no peer
    probe: Callable[[], dict[str, float]] = dict  # more figures, from a run of its own
    prepare: Callable[[], None] = lambda: None  # before each timed run


class Oracle(NamedTuple):
    """An independent check of our result that is not timed."""

    name: str
    accepts: Callable[[Tensor], bool | None]  # None if it can tell nothing


class Case(NamedTuple):
    name: str
    op: str
    group: str  # cases of a group are summarised together
    engines: Sequence[Engine]  # ours first
    entries: int
    flops: float = 0
    operand_bytes: int = 0
    oracle: Oracle | None = None  # is asked only if no peer gave a result


class FirstRun(NamedTuple):
    engines: list[Engine]  # those that gave a result
    rows: list[dict[str, Any]]  # one for each of them; "correct" is None if nothing checked it
    failed_peers: list[dict[str, str]]
    result_bytes: int
    seconds: list[float]  # for each engine


def charge_page_faults() -> None:
    """Have glibc give large arrays fresh pages on every run, as in a new process."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, FRESH_FROM)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2 * FRESH_FROM)  # as glibc would pair them


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect(1)  # some libraries' results refer to themselves, and would pile up
    began = time.perf_counter()
    result = run()
    return time.perf_counter() - began, result


def copy_bandwidth(device: Device) -> float:
    """Bytes read plus bytes written per second, with all threads."""
    device.use()
    source, target = (device.xp.ones(COPY_BYTES, np.uint8) for _ in range(2))
    step = COPY_BYTES // cpu.threads + 1 if device is cpu else COPY_BYTES

    def copy_part(first: int) -> None:
        target[first : first + step] = source[first : first + step]

    def copy() -> None:
        list((cpu.map if device is cpu else map)(copy_part, range(0, COPY_BYTES, step)))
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


def _row(case: Case, engine: Engine) -> dict[str, Any]:
    return {
        "case": case.name,
        "op": case.op,
        "group": case.group,
        "engine": engine.name,
        "device": engine.device,
        "finished": engine.is_finished,
    } | engine.probe()


def _failure(case: Case, engine: Engine, error: Exception) -> dict[str, str]:
    text = str(error) if isinstance(error, ProcessFailure) else f"{type(error).__name__}: {error}"
    return {"case": case.name, "engine": engine.name, "device": engine.device, "error": text}


def _judge_ours(case: Case, result: Tensor, other_rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Our first result is right if a peer has it too. Our own on another device proves nothing."""
    peers = [row for row in other_rows if row["engine"] != OURS]
    if peers:
        agreeing = [row for row in peers if row["correct"]]
        names = dict.fromkeys(row["engine"] for row in agreeing or peers)
        return {"correct": bool(agreeing), "checked_against": list(names)}
    if case.oracle and (is_right := case.oracle.accepts(result)) is not None:
        return {"correct": is_right, "checked_against": [case.oracle.name]}
    return {"correct": None, "checked_against": []}


def _first_result(engine: Engine) -> tuple[float, Tensor]:
    seconds, result = timed(engine.run)
    return seconds, engine.tensor(result)


def warm_up(case: Case) -> FirstRun:
    """Run each engine once, and compare the results with that of the first."""
    first, *others = case.engines
    seconds, reference = _first_result(first)
    all_seconds = [seconds]
    first_row, engines, rows, failed_peers = _row(case, first), [first], [], []
    for engine in others:
        try:
            seconds, tensor = _first_result(engine)
        except Exception as error:
            if engine.name == OURS:
                raise
            failed_peers.append(_failure(case, engine, error))
            continue
        check = {
            "correct": agree(reference, tensor),
            "checked_against": [f"{OURS} on {first.device}"],
        }
        del tensor
        engines.append(engine)
        all_seconds.append(seconds)
        rows.append(_row(case, engine) | check)
    first_row |= _judge_ours(case, reference, rows)
    return FirstRun(engines, [first_row, *rows], failed_peers, reference.nbytes, all_seconds)


def mismatches(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for row in rows if row["correct"] is False]


def _wake_memory(size: int) -> None:
    """A virtual machine hands free pages back to its host, and is slow to get them again.

    So one engine would pay for them, and the next would inherit them. Now neither pays.
    """
    np.empty(min(size, MOST_WOKEN, cpu.free_memory() // 2), np.uint8)[:: mmap.PAGESIZE] = 1


def _seconds(engine: Engine, expected: float) -> float:
    engine.prepare()
    _wake_memory(int(expected * WOKEN_PER_SECOND))
    return timed(engine.run)[0]


def measure(case: Case, repeat: int, bandwidths: dict[str, float]) -> FirstRun:
    """The first run, with the times of later ones added to its rows."""
    gc.collect()
    first_run = warm_up(case)
    engines, rows, _, result_bytes, latest = first_run
    rounds = []
    for _ in range(repeat):
        rounds.append(latest := list(map(_seconds, engines, latest)))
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
    return first_run
