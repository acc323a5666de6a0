"""Which device computes. A GPU starts up while the operands are being read."""

import contextlib
import os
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
COMPILING_SECONDS = 2.0  # of a first run
TRANSFER_BYTES_PER_SECOND = 5e9
GPU_SHARE_OF_THE_WORK = 0.5  # of the CPU's time: it must also bring the result back
ROOM = 2  # times the operands that a card holds, to work beside them


def _has_compiled_kernels() -> bool:
    folder = os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")
    return os.path.isdir(os.path.expanduser(folder))


def gpu_pays(cpu_seconds: float, moved_bytes: float) -> bool:
    gain = (1 - GPU_SHARE_OF_THE_WORK) * cpu_seconds - moved_bytes / TRANSFER_BYTES_PER_SECOND
    return gain > GPU_STARTUP_SECONDS + (0 if _has_compiled_kernels() else COMPILING_SECONDS)


class DeviceChoice:
    def __init__(self, wanted: str | Device, is_remote: bool, observer: Observer) -> None:
        """With `is_remote`, the device is the workers', and is not opened here."""
        self.observer, self.is_undecided = observer, wanted == "auto" and not is_remote
        wanted = cpu if wanted in ("cpu", "auto") else wanted
        self.name = wanted if isinstance(wanted, str) else wanted.name
        self._device = cpu if is_remote else None if isinstance(wanted, str) else wanted
        self._starting = threading.Thread(target=self._warm_up, daemon=True)
        if self._device is None:
            self._starting.start()

    def _warm_up(self) -> None:
        with contextlib.suppress(Exception):  # `open` meets the same error, and reports it
            open_device(self.name)

    def _started(self, name: str) -> Device:
        with self.observer.phase("startup"):
            if self._starting.is_alive():
                self._starting.join()
            return open_device(name)

    def _take(self, device: Device) -> Device:
        self._device, self.name = device, device.name
        self.observer.track(device)
        return device

    def consider(self, cpu_seconds: float, moved_bytes: float, held_bytes: int) -> None:
        """`auto` stays on the CPU, and imports no CuPy, until some work repays the GPU.

        It stays there for good if the card cannot start, or has no room for `held_bytes`.
        """
        if self.is_undecided and gpu_pays(cpu_seconds, moved_bytes):
            self.is_undecided = False
            with contextlib.suppress(Refusal):
                if (gpu := self._started("gpu")).has_room(ROOM * held_bytes):
                    self._take(gpu)

    def open(self, op: Op | None = None, operands: Sequence[Tensor] = ()) -> Device:
        if self.is_undecided and op:
            size = sum(tensor.nbytes for tensor in operands)
            self.consider(op.cpu_seconds(operands) / cpu.threads, size, size)
        return self._device or self._take(self._started(self.name))
