"""The shared kernel module: tensors, ops and their loops, for the CPU and the GPU.

Nothing here knows of files or of the command line. The CPU is opened with the package, so every
NumPy array has its device.
"""

import re
import warnings

from spcli.kernels.cpu.device import cpu as _host  # here, the name `cpu` is the subpackage's
from spcli.kernels.device import Device
from spcli.kernels.errors import Refusal

# Set before any thread starts: one that restores the filters would undo a later setting.
warnings.filterwarnings("ignore", module="cupyx.jit")


def open_device(name: str) -> Device:
    """The device called `cpu`, `gpu` or `gpu:N`."""
    if name == "cpu":
        return _host
    if match := re.fullmatch(r"gpu(?::([0-9]+))?", name):
        from spcli.kernels.gpu.cards import open_gpu

        return open_gpu(int(match[1] or 0))
    raise Refusal(f"unknown device '{name}': use cpu, gpu or gpu:N")
