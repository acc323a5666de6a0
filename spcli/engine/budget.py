"""What a run may use, and how its memory is shared out."""

from typing import NamedTuple

from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.errors import TooLarge, show_bytes
from spcli.kernels.limits import Limits

TENSOR_SHARE = 3 / 4  # of the budget. The rest is for the threads' scratch space and for buffers
SCRATCH_SHARE = 1 / 8
LEAST_ROOM = 24 << 20  # bytes beyond any budget, for what cannot be cut further
BYTES_PER_THREAD = 32 << 20  # of budget, since each thread has buffers for reading and writing


class Resources(NamedTuple):
    memory: int
    threads: int | None = None  # None for all usable cores
    device: str | Device = "cpu"  # as it is typed, or open already
    scheduler: str | None = None
    spill_folder: str | None = None

    @property
    def room(self) -> int:
        """Bytes for tensors. Work that needs more is cut, if it can be."""
        return int(TENSOR_SHARE * self.memory)

    @property
    def utmost(self) -> int:
        """Bytes for tensors that cannot be cut."""
        return self.room + LEAST_ROOM

    def limits(self) -> Limits:
        threads = min(self.threads or cpu.cores, 1 + self.memory // BYTES_PER_THREAD)
        return Limits(threads, self.utmost, int(SCRATCH_SHARE * self.memory), self.spill_folder)

    def refusal(self, what: str, size: int, how_near: str = "about") -> TooLarge:
        """For tensors of `size` bytes. It names the budget that would do."""
        need = max(int(max(size - LEAST_ROOM / 2, 0) / TENSOR_SHARE), self.memory) + 1
        sizes = (
            f"{how_near} {show_bytes(need)} of memory, but {show_bytes(self.memory)} is available"
        )
        return TooLarge(f"{what} needs {sizes}", need, self.memory)
