"""Running the blocks of a pass in this process, on the CPU or on a card."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from spcli.engine.blocks import Rows
from spcli.engine.chain import Chain
from spcli.engine.device_choice import ROOM, DeviceChoice
from spcli.engine.tasks import Done, Task, run_task
from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.threads import thread_pool
from spcli.kernels.device import Device
from spcli.kernels.errors import TooLarge
from spcli.kernels.tensor import Tensor

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

CARD_QUEUES = 2  # one block crosses the bus while another is computed


class ThisProcess:
    def __init__(
        self, chain: Chain, wholes: list[Tensor], sources: Sequence[Rows], devices: DeviceChoice,
        least_blocks: int,
    ) -> None:  # fmt: skip
        self.steps, self.sources, self.devices = chain.steps, sources, devices
        self.least_blocks, self.wholes = least_blocks, wholes
        self.held_bytes = sum(x.nbytes for x in wholes) + max(chain.workspaces.values(), default=0)
        # A step that knows its entries has been counted on the CPU, and must be filled there.
        self.may_use_card = bool(self.steps) and not any(x.op.knows_entries for x in self.steps)
        self._reading = threading.Lock()
        self._attempts: list[Future[Done | None]] = []
        self._settle()

    def _settle(self) -> None:
        """Choose the device, and put the whole operands there."""
        self.device: Device = self.devices.open() if self.may_use_card else cpu
        if self.device is not cpu and not self.device.has_room(ROOM * self.held_bytes):
            self.device, self.may_use_card = cpu, False
            for step in self.steps:
                self.devices.observer.lacked_room(step.origin)
        self.wholes = [tensor.on(self.device) for tensor in self.wholes]

    @property
    def in_flight(self) -> int:
        return 1 if self.device is cpu else CARD_QUEUES

    @cached_property
    def _threads(self) -> "Executor":
        return thread_pool(CARD_QUEUES)

    def _run(self, task: Task) -> Done:
        with self.device.own_queue(), self.device.working():
            with self._reading:
                blocks = {x: self.sources[x.source].block(x.part) for x in task.reads()}
            return run_task(task, self.wholes, blocks, self.device)

    def _run_on_cpu(self, task: Task) -> Done:
        """Under `auto`, a block's time shows whether the rest of the pass repays the GPU."""
        done = self._run(task)
        if self.may_use_card and self.devices.is_undecided:
            seconds = task.later_blocks * sum(spent for _, spent in done.seconds)
            parts = (self.sources[x.source].spec_of(x.part) for x in task.reads())
            size = task.later_blocks * (done.block.nbytes + sum(part.nbytes for part in parts))
            self.devices.consider(seconds, size + self.held_bytes, self.held_bytes + done.peak)
            self._settle()
        return done

    def _try(self, task: Task) -> Done | None:
        """A refusal is not kept: its traceback would hold the block's arrays on the card."""
        with contextlib.suppress(TooLarge):
            return self._run(task)
        return None

    def _outcome(self, task: Task, attempt: "Future[Done | None]") -> Done:
        """A block that failed beside another is tried alone, which shows if it is too large."""
        self._attempts.remove(attempt)
        if done := attempt.result():
            return done
        for other in self._attempts:
            other.exception()  # waits
        return self._run(task)

    def submit(self, task: Task) -> Callable[[], Done]:
        if self.device is cpu:
            return partial(self._run_on_cpu, task)
        self._attempts.append(self._threads.submit(contextvars.copy_context().run, self._try, task))
        return partial(self._outcome, task, self._attempts[-1])
