"""Which device computes. A GPU starts up while the operands are being read."""

import contextlib
import threading

from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device, open_device
from spcli.kernels.errors import Refusal
from spcli.kernels.ops.base import Op

# Rough costs, on the side of the CPU: they have not been measured on a card.
GPU_STARTUP_SECONDS = 1.5
TRANSFER_BYTES_PER_SECOND = 5e9
GPU_SHARE_OF_THE_WORK = 0.5  # of the CPU's time: it must also bring the result back


def gpu_pays(op: Op) -> bool:
    transfers = sum(tensor.nbytes for tensor in op.tensors()) / TRANSFER_BYTES_PER_SECOND
    saved = (1 - GPU_SHARE_OF_THE_WORK) * op.cpu_seconds() / cpu.threads
    return saved > GPU_STARTUP_SECONDS + transfers


class DeviceChoice:
    def __init__(self, name: str, is_remote: bool = False) -> None:
        """With `is_remote`, the device is the workers', and is not opened here."""
        self.name, self.is_automatic = name, name == "auto"
        self._device: Device | None = cpu if is_remote else None
        self._starting = threading.Thread(target=self._warm_up, daemon=True)
        if is_remote and self.is_automatic:
            self.name = "cpu"
        elif name not in ("cpu", "auto") and not is_remote:
            self._starting.start()

    def _warm_up(self) -> None:
        with contextlib.suppress(Exception):  # `open` meets the same error, and reports it
            open_device(self.name)

    def open(self, op: Op | None) -> Device:
        """The first call decides. `auto` imports CuPy only for an op that repays it."""
        if self._device is None:
            if self._starting.is_alive():
                self._starting.join()
            self._device = cpu if self.is_automatic else open_device(self.name)
            if self.is_automatic and op and gpu_pays(op):
                with contextlib.suppress(Refusal):
                    self._device = open_device("gpu")
            self.name = self._device.name
        return self._device
