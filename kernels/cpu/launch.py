"""Calling a compiled kernel on several threads, which take slices from a shared counter."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spcli.kernels.cpu.threads import thread_pool
from spcli.kernels.limits import limits

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 1024
ENTRY_PARAMETERS = 4  # counter, work, step and threads come before the kernel's own

Signature = tuple[str, ...]  # the `parameter_kind` of each argument


class PerThread(NamedTuple):
    """A kernel argument that stands for zeroed scratch space, private to each thread."""

    size: int
    dtype: Any

    @property
    def nbytes(self) -> int:
        return int(self.size * np.dtype(self.dtype).itemsize)


def parameter_kind(argument: Any) -> str:
    """How an argument is passed: `int` by value, `*T` as an array, `&T` as a scalar's address."""
    if isinstance(argument, int):
        return "int"
    if isinstance(argument, np.ndarray) and not argument.flags.c_contiguous:
        raise TypeError("kernels take contiguous arrays")
    name = str(np.dtype(argument.dtype).char).replace("?", "B")
    return ("&" if isinstance(argument, np.generic) else "*") + name


def entry_type(signature: Signature) -> Any:
    """A function of 64-bit words. Calling it releases the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (ENTRY_PARAMETERS + len(signature)))


def _in_memory(argument: Any) -> Any:
    """An int as it is, and anything else as an array that has an address."""
    if isinstance(argument, PerThread):
        return np.zeros(argument.size, argument.dtype)
    return argument if isinstance(argument, int) else np.asarray(argument)


@cache
def _helpers() -> ThreadPoolExecutor:
    """The pool that all launches share. It starts threads only as they are needed."""
    return thread_pool(MAX_THREADS)


def run_slices(
    entry: Callable[..., None], work: int, step: int, arguments: Sequence[Any], most_threads: int
) -> None:
    """Run a linked kernel to its end, on as many threads as have work and scratch space."""
    counter = np.zeros(1, np.int64)
    threads = min(most_threads, -(-work // step))
    if scratch := sum(x.nbytes for x in arguments if isinstance(x, PerThread)):
        threads = max(1, min(threads, limits().scratch // scratch))

    def take_slices() -> None:
        held = [_in_memory(x) for x in (counter, work, step, threads, *arguments)]
        entry(*(x if isinstance(x, int) else x.__array_interface__["data"][0] for x in held))

    helpers = [_helpers().submit(take_slices) for _ in range(threads - 1)]
    take_slices()
    for helper in helpers:
        if not helper.cancel():  # one that has not started would find no slice left
            helper.result()
