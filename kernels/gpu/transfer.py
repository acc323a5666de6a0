"""Copies between flat, contiguous arrays of the host and of the card.

Only pinned memory is copied at the bus's full speed, but pinning is slow. So a copy goes through
two small pinned buffers: one crosses the bus while the host fills or empties the other.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spcli.kernels.kernel import Array


def _stages(cupy: Any, host: Array, buffer_bytes: int) -> Iterator[tuple[slice, Array]]:
    """Each part of an array, with its buffer. CuPy's pool keeps the buffers for the next copy."""
    cells = buffer_bytes // host.itemsize
    memory = [cupy.cuda.alloc_pinned_memory(buffer_bytes) for _ in range(2)]
    for turn, first in enumerate(range(0, host.size, cells)):
        size = min(cells, host.size - first)
        yield slice(first, first + size), np.frombuffer(memory[turn % 2], host.dtype, size)


def copy_to_card(cupy: Any, card: Any, host: Array, buffer_bytes: int) -> None:
    stream = cupy.cuda.get_current_stream()
    for part, buffer in _stages(cupy, host, buffer_bytes):
        buffer[:] = host[part]
        stream.synchronize()  # frees the other buffer for the next turn
        card[part].set(buffer, stream=stream)
    stream.synchronize()


def copy_to_host(cupy: Any, host: Array, card: Any, buffer_bytes: int) -> None:
    stream = cupy.cuda.get_current_stream()
    target = arrived = host[:0]
    for part, buffer in _stages(cupy, host, buffer_bytes):
        card[part].get(stream=stream, out=buffer, blocking=False)
        target[:] = arrived
        stream.synchronize()
        target, arrived = host[part], buffer
    target[:] = arrived
