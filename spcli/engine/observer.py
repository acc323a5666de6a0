"""What the engine tells of its work. This one ignores all of it."""

import contextlib

from spcli.engine.expression import Origin
from spcli.kernels.device import Device
from spcli.kernels.spec import Spec


class Observer:
    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """`read`, `upload`, `download`, `startup`, `compute`; or `wait`, for another thread."""
        return contextlib.nullcontext()

    def computing_ahead(self) -> contextlib.AbstractContextManager[None]:
        """On any thread, while the command's own waits or writes."""
        return contextlib.nullcontext()

    def track(self, device: Device) -> None:
        """The work goes on on this device."""

    def lacked_room(self, origin: Origin) -> None:
        """A step runs on the CPU, since the card cannot hold it."""

    def step_ran(self, origin: Origin, result: Spec) -> None:
        """A step has run, or has joined a chain that will."""

    def step_took(self, origin: Origin, seconds: float) -> None:
        """For all of a step, or for one block."""

    def block_done(self, number: int, share: float) -> None:
        """So many blocks of a pass are done, and so much of it."""
