"""Which device computes. A GPU starts up while the operands are being read."""

import contextlib
import threading
from collections.abc import Sequence

from spcli.engine.observer import Observer
from spcli.kernels import open_device
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.errors import Refusal
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Tensor

# Rough costs, on the side of the CPU: they have not been measured on a card.
GPU_STARTUP_SECONDS = 1.5
TRANSFER_BYTES_PER_SECOND = 5e9
GPU_SHARE_OF_THE_WORK = 0.5  # of the CPU's time: it must also bring the result back


def gpu_pays(op: Op, operands: Sequence[Tensor]) -> bool:
    transfers = sum(tensor.nbytes for tensor in operands) / TRANSFER_BYTES_PER_SECOND
    saved = (1 - GPU_SHARE_OF_THE_WORK) * op.cpu_seconds(operands) / cpu.threads
    return saved > GPU_STARTUP_SECONDS + transfers


class DeviceChoice:
    def __init__(self, wanted: str | Device, is_remote: bool, observer: Observer) -> None:
        """With `is_remote`, the device is the workers', and is not opened here."""
        self.observer, self._is_undecided = observer, wanted == "auto" and not is_remote
        wanted = cpu if wanted in ("cpu", "auto") else wanted
        self.name = wanted if isinstance(wanted, str) else wanted.name
        self._device = cpu if is_remote else None if isinstance(wanted, str) else wanted
        self._starting = threading.Thread(target=self._warm_up, daemon=True)
        if self._device is None:
            self._starting.start()

    def _warm_up(self) -> None:
        with contextlib.suppress(Exception):  # `open` meets the same error, and reports it
            open_device(self.name)

    def _take(self, name: str) -> Device:
        with self.observer.phase("startup"):
            if self._starting.is_alive():
                self._starting.join()
            self._device = device = open_device(name)
        self.name = device.name
        self.observer.track(device)
        return device

    def open(self, op: Op | None = None, operands: Sequence[Tensor] = ()) -> Device:
        """`auto` stays on the CPU, and imports no CuPy, until a step repays the GPU."""
        if self._is_undecided and op and gpu_pays(op, operands):
            self._is_undecided = False
            with contextlib.suppress(Refusal):
                self._take("gpu")
        return self._device or self._take(self.name)
