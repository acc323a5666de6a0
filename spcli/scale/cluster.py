"""The same blocks on a Dask cluster. Dask does the scheduling, the transfers and the retries."""

import contextlib
import copy
import itertools
import logging
import os
import signal
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from multiprocessing import resource_tracker
from typing import Any

import numpy as np

from spcli.formats.atomic import scratch_folder
from spcli.formats.reading import open_path
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import empty_like
from spcli.kernels.tensor import Shape, Tensor
from spcli.operands import Found
from spcli.scale.rows import FileRows, Marks, MemoryRows, Rows
from spcli.scale.watchdog import Watchdog
from spcli.scale.work import Parts, Result, Span, Step, ThisProcess, Work

CONNECT_SECONDS = 4
TASKS_PER_WORKER = 2  # in flight; their results wait on the workers
Stamp = tuple[int, int] | None


def _stamp(path: str) -> Stamp:
    """By which a worker shows that it sees the same file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    return (status := os.stat(path)).st_size, status.st_mtime_ns


@lru_cache(maxsize=64)
def _opened(name: str, path: str, member: str, stamp: Stamp) -> FileRows:
    if _stamp(path) != stamp:
        raise Refusal(f"{name}: it changed, or a worker that joined later cannot read it")
    return FileRows(Found(name, "", open_path(path).stored(member)))


class SharedRows(Rows):
    """A file that each worker opens for itself."""

    def __init__(self, shape: Shape, *key: Any) -> None:
        self.shape, self.key = shape, key

    def marks(self, granule: int) -> Marks:
        return _opened(*self.key).marks(granule)

    def block(self, first: int, last: int) -> Tensor:
        return _opened(*self.key).block(first, last)


def _aligned(array: Array) -> Array:
    """An array off the network may lie anywhere in its message."""
    return np.require(array, None, "A")


def _unpack(work: Work) -> Work:
    """As a task, so that Dask can send it again if every worker that had it dies."""
    return work


def _on_worker(step: Step[Any], work: Work, span: Span, given: Parts) -> Any:
    cpu.threads = 1  # Dask runs a task on each core
    with np.errstate(all="ignore"):
        try:
            return step(work, span, {place: x.moved(_aligned) for place, x in given.items()})
        except Refusal as refusal:  # returned, so that the worker logs no traceback
            return Refusal(str(refusal))


class Cluster(ThisProcess):
    def __init__(self, address: str) -> None:
        try:
            import dask
            import distributed
        except ImportError as error:
            raise Refusal("--scheduler needs Dask: install spcli with its dask extra") from error
        dask.config.set(
            {"logging": {"distributed": "critical"}, "distributed.admin.tick.limit": "1h"}
        )
        logging.disable()  # Dask, Tornado and asyncio each log a lost connection with a traceback
        warnings.filterwarnings("ignore", module="distributed")
        self.sent: dict[int, tuple[Any, list[int]]] = {}
        self.owned = contextlib.ExitStack()
        local = self._start_local(dask, distributed) if address == "local" else None
        try:
            self.client = distributed.Client(local or address, timeout=CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise Refusal(f"cannot reach the scheduler at {address}: {error}") from error
        self.watchdog = Watchdog(self.client)
        self.watchdog.call(partial(self.client.wait_for_workers, 1))
        self.workers = max(1, sum(self.watchdog.call(self.client.nthreads).values()))

    def _start_local(self, dask: Any, distributed: Any) -> Any:
        """Its processes end quietly with this one: Ctrl-C is for the client alone."""
        folder = self.owned.enter_context(scratch_folder())
        self.owned.enter_context(dask.config.set({"temporary-directory": folder}))
        os.environ["PYTHONWARNINGS"] = "ignore"
        resource_tracker.ensure_running()  # first, since starting it unblocks signals
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        self.owned.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        local = distributed.LocalCluster(
            host="127.0.0.1", dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            n_workers=cpu.threads, threads_per_worker=1, silence_logs=logging.CRITICAL,
        )  # fmt: skip
        return self.owned.enter_context(local)

    def _remote(self, rows: Rows, whole: list[Tensor]) -> Rows | None:
        """How workers get these rows themselves; None if they must be sent."""
        if isinstance(rows, MemoryRows) and any(rows.tensor is tensor for tensor in whole):
            return rows
        if not isinstance(rows, FileRows) or not all(array.seeks for array in rows.stored.arrays):
            return None
        found = rows.found
        stamp = _stamp(path := os.path.realpath(found.path))
        if not stamp:
            return None
        stamps_on_workers = self.watchdog.call(partial(self.client.run, _stamp, path))
        if set(stamps_on_workers.values()) != {stamp}:
            return None
        return SharedRows(rows.shape, found.name, path, found.member, stamp)

    def _submit(self, *task: Any) -> Any:
        return self.watchdog.call(partial(self.client.submit, *task, pure=False))

    def _send(self, work: Work) -> tuple[Any, list[int]]:
        """The work with its whole tensors, once; and the places whose blocks go with each task."""
        tensors = work.op.tensors()
        whole = [x for place, x in enumerate(tensors) if place not in work.sources]
        remote = {place: self._remote(rows, whole) for place, rows in work.sources.items()}
        light = copy.copy(work)
        light.sources = {place: rows for place, rows in remote.items() if rows}
        light.resident, light.op = [], work.op.with_tensors(
            [empty_like(x.shape, x.dtype) if n in remote else x for n, x in enumerate(tensors)]
        )  # fmt: skip
        future = self._submit(_unpack, light)
        return future, [place for place, rows in remote.items() if not rows]

    def map(self, work: Work, step: Step[Result], spans: Iterable[Span]) -> Iterator[Result]:
        """In order. This process holds one result at a time."""
        if id(work) not in self.sent:
            self.sent[id(work)] = self._send(work)
        shared, places = self.sent[id(work)]
        futures = (
            self._submit(_on_worker, step, shared, span, work.read(span, places)) for span in spans
        )
        pending = deque(itertools.islice(futures, TASKS_PER_WORKER * self.workers))
        while pending:
            future = pending.popleft()
            result = self.watchdog.call(future.result, future.key)
            if isinstance(result, Refusal):
                raise result
            pending.extend(itertools.islice(futures, 1))
            yield result.moved(_aligned) if isinstance(result, Tensor) else result  # type: ignore[misc]

    def results(self, work: Work, spans: Iterable[Span]) -> Iterator[Tensor]:
        return self.map(work, Work.compute, spans)

    def close(self) -> None:
        self.watchdog.close_client()
        self.owned.close()
