"""Waiting for a Dask cluster, but not for ever.

Dask itself waits without end for a worker to join or to resume, and for a silent scheduler.
"""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from spcli.kernels.errors import Explained

PATIENCE_SECONDS = 30.0  # time for a worker to restart, or to free some memory
CHECKS_PER_PATIENCE = 15


def _in_background[Answer](call: Callable[[], Answer]) -> futures.Future[Answer]:
    """On a daemon thread, which may be abandoned. Those of a pool are joined at exit."""
    outcome: futures.Future[Answer] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # a cancellation is no Exception
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _is_stalled(worker: dict[str, Any]) -> bool:
    """A paused worker starts no tasks, but finishes those that it has begun."""
    return worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")


class Watchdog:
    """Calls on a client that end in a one-line refusal if the cluster fails or cannot go on."""

    def __init__(self, client: Any) -> None:
        self.client, self.address = client, client.scheduler.address

    def _ask_scheduler(self, question: str, **arguments: Any) -> Any:
        def ask() -> Any:
            return self.client.sync(getattr(self.client.scheduler, question), **arguments)

        answer = _in_background(ask)
        if not futures.wait([answer], PATIENCE_SECONDS).done or answer.exception():
            raise Explained(f"lost the scheduler at {self.address}")
        return answer.result()

    def _obstacle(self, task: str | None) -> str | None:
        """Why the cluster cannot get on with this task just now."""
        workers = self._ask_scheduler("identity", n_workers=-1)["workers"]
        if not workers:
            return f"the scheduler at {self.address} has no workers"
        if stalled := [address for address, worker in workers.items() if _is_stalled(worker)]:
            assigned = self._ask_scheduler("processing", workers=stalled)
            culprits = [address for address in stalled if task in assigned[address]]
            if culprits or len(stalled) == len(workers):
                return (
                    f"the worker at {(culprits or stalled)[0]} is paused for lack of memory; "
                    "give it more, or make the blocks smaller with --max-memory"
                )
        return None

    def call[Answer](self, function: Callable[[], Answer], task: str | None = None) -> Answer:
        """`task` is the key of the task that the function waits for, if any."""
        outcome, last_healthy = _in_background(function), time.monotonic()
        while not futures.wait([outcome], PATIENCE_SECONDS / CHECKS_PER_PATIENCE).done:
            if not (obstacle := self._obstacle(task)):
                last_healthy = time.monotonic()
            elif time.monotonic() - last_healthy > PATIENCE_SECONDS:
                raise Explained(obstacle)
        if error := outcome.exception():
            self._ask_scheduler("identity")  # its loss shows as errors of many kinds
            raise Explained(f"the cluster failed: {type(error).__name__}: {error}") from error
        return outcome.result()

    def close_client(self) -> None:
        """A scheduler that is gone will not answer the farewell."""
        futures.wait([_in_background(self.client.close)], PATIENCE_SECONDS / CHECKS_PER_PATIENCE)
