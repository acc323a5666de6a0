"""The same blocks on a Dask cluster. Dask does the scheduling, the transfers and the retries."""

import contextlib
import logging
import os
import signal
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import numpy as np

from spcli.engine.blocks import FileRows, Rows
from spcli.engine.tasks import Done, Read, Task, run_task
from spcli.engine.watchdog import Watchdog
from spcli.formats.atomic import scratch_folder
from spcli.formats.reading import open_path
from spcli.formats.stored import Stored
from spcli.kernels import open_device
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal, TooLarge
from spcli.kernels.kernel import Array
from spcli.kernels.limits import limited
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Tensor

CONNECT_SECONDS = 4
TASKS_PER_WORKER = 2  # in flight; their results wait on the workers
BLOCKS_PER_WORKER = 4  # at least
Stamp = tuple[int, int] | None


def _stamp(path: str) -> Stamp:
    """By which a worker shows that it sees the same file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    return (status := os.stat(path)).st_size, status.st_mtime_ns


@lru_cache(maxsize=64)
def _opened(name: str, path: str, member: str, stamp: Stamp) -> Stored:
    if _stamp(path) != stamp:
        raise Refusal(f"{name}: it changed, or a worker that joined later cannot read it")
    return open_path(path).stored(member)


class SharedFile(NamedTuple):
    """One that each worker opens for itself."""

    name: str
    path: str
    member: str
    stamp: Stamp
    spec: Spec

    def block(self, part: range) -> Tensor:
        stored = _opened(self.name, self.path, self.member, self.stamp)
        return FileRows(self.name, stored, self.spec, self.path, self.member).block(part)


class Shared(NamedTuple):
    """What all tasks of a pass have in common."""

    wholes: list[Tensor]
    files: dict[int, SharedFile]  # by their number among the sources
    device: str
    resident: list[Tensor]  # the whole operands, once a task has put them on a worker's device


def _aligned(array: Array) -> Array:
    """An array off the network may lie anywhere in its message."""
    return np.require(array, None, "A")


def _unpack(shared: Callable[[], Shared]) -> Shared:
    """As a task, so that Dask can send it again if every worker that had it dies."""
    return shared()


def _on_worker(
    shared: Shared, given: Callable[[], tuple[Task, dict[Read, Tensor]]]
) -> Done | Refusal:
    """A refusal is returned, so that the worker logs no traceback."""
    task, sent = given()
    blocks = {read: block.moved(_aligned) for read, block in sent.items()}
    with limited(threads=1), np.errstate(all="ignore"):  # Dask runs a task on each core
        try:
            device = open_device(shared.device)
            if not shared.resident:
                shared.resident[:] = [x.moved(_aligned).moved(device.upload) for x in shared.wholes]
            for read in task.reads():
                if read not in blocks:
                    blocks[read] = shared.files[read.source].block(read.part)
            with device.working():
                return run_task(task, shared.resident, blocks, device)
        except Refusal as refusal:
            return refusal if isinstance(refusal, TooLarge) else Refusal(str(refusal))


class Sealed:
    """Dask takes lists, tuples and dicts apart to look for tasks in them. This it leaves alone."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self) -> Any:
        return self.content


class ClusterWorkers:
    """Of one pass. This process holds one result at a time."""

    def __init__(
        self, cluster: "Cluster", wholes: list[Tensor], sources: Sequence[Rows], device: str
    ):
        self.cluster, self.sources = cluster, sources
        self.in_flight, self.least_blocks = TASKS_PER_WORKER * cluster.workers, cluster.least_blocks
        self.files = {n: x for n, rows in enumerate(sources) if (x := cluster.shared_file(rows))}
        self.shared = cluster.submit(_unpack, Sealed(Shared(wholes, self.files, device, [])))

    def submit(self, task: Task) -> Callable[[], Done]:
        unshared = (read for read in task.reads() if read.source not in self.files)
        blocks = {read: self.sources[read.source].block(read.part) for read in unshared}
        future = self.cluster.submit(_on_worker, self.shared, Sealed((task, blocks)))
        return partial(self._result, future)

    def _result(self, future: Any) -> Done:
        done: Done | Refusal = self.cluster.watchdog.call(future.result, future.key)
        if isinstance(done, Refusal):
            raise done
        return done._replace(block=done.block.moved(_aligned))


class Cluster:
    def __init__(self, address: str, threads: int | None) -> None:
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
        self.owned = contextlib.ExitStack()
        local = self._start_local(dask, distributed, threads) if address == "local" else None
        try:
            self.client = distributed.Client(local or address, timeout=CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise Refusal(f"cannot reach the scheduler at {address}: {error}") from error
        self.watchdog = Watchdog(self.client)
        self.watchdog.call(partial(self.client.wait_for_workers, 1))
        self.workers = max(1, sum(self.watchdog.call(self.client.nthreads).values()))
        self.least_blocks = BLOCKS_PER_WORKER * self.workers

    def _start_local(self, dask: Any, distributed: Any, threads: int | None) -> Any:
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
            n_workers=threads or cpu.cores, threads_per_worker=1, silence_logs=logging.CRITICAL,
        )  # fmt: skip
        return self.owned.enter_context(local)

    def shared_file(self, rows: Rows) -> SharedFile | None:
        """How workers read these rows themselves; None if they must be sent."""
        if not isinstance(rows, FileRows):
            return None
        path = os.path.realpath(rows.path)
        if not (stamp := _stamp(path)):
            return None
        # A worker may just have died.
        ask = partial(self.client.run, _stamp, path, on_error="ignore")
        stamps_on_workers = self.watchdog.call(ask)
        if set(stamps_on_workers.values()) != {stamp}:
            return None
        return SharedFile(rows.name, path, rows.member, stamp, rows.spec)

    def submit(self, *task: Any) -> Any:
        return self.watchdog.call(partial(self.client.submit, *task, pure=False))

    def workers_for(
        self, wholes: list[Tensor], sources: Sequence[Rows], device: str
    ) -> ClusterWorkers:
        return ClusterWorkers(self, wholes, sources, device)

    def close(self) -> None:
        self.watchdog.close_client()
        self.owned.close()
