"""An NVIDIA GPU as a device, through CuPy."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from spcli.kernels.device import Device
from spcli.kernels.errors import Refusal
from spcli.kernels.gpu.spgemm import spgemm
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import compress_rows
from spcli.kernels.tensor import Csr

THREADS_PER_BLOCK = 128
INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100  # cudaError_t
INSTALL = "install spcli with its cuda12 or cuda13 extra, to match the driver"


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else "cannot be loaded"
        raise Refusal(f"no GPU: CuPy {state}; {INSTALL}, or use --device cpu") from error
    return cupy


def count_gpus() -> int:
    """The number of usable cards. Where there is none, a refusal that says why."""
    runtime = _import_cupy().cuda.runtime
    try:
        count, status = int(runtime.getDeviceCount()), NO_DEVICE
    except runtime.CUDARuntimeError as error:
        count, status = 0, error.status
    if count:
        return count
    causes = {
        INSUFFICIENT_DRIVER: "the NVIDIA driver is missing or older than CuPy's CUDA; update it",
        NO_DEVICE: "the driver finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES",
    }
    cause = causes.get(status, f"CUDA fails with error {status}; check nvidia-smi")
    raise Refusal(f"no GPU: {cause}, or use --device cpu")


def describe_gpu(number: int) -> tuple[str, int]:
    """A card's name, and its memory in bytes."""
    properties = _import_cupy().cuda.runtime.getDeviceProperties(number)
    return properties["name"].decode(), properties["totalGlobalMem"]


def open_gpu(number: int) -> Gpu:
    """Make a card the current one for this thread."""
    if number >= (count := count_gpus()):
        raise Refusal(f"no device gpu:{number}: there are {count}; `spcli devices` lists them")
    cupy = _import_cupy()
    try:
        cupy.cuda.Device(number).use()
        int(cupy.arange(2).sum())  # needs the context, the compiler and its headers
    except (RuntimeError, OSError, ImportError, cupy.cuda.compiler.CompileException) as error:
        raise Refusal(f"cannot start gpu:{number}: {error}; free the card, or {INSTALL}") from error
    return Gpu(cupy, number)


class Gpu(Device):
    slice_size = 16
    tile_width = 1  # neighbouring threads then read neighbouring cells
    block_products = 1 << 26  # of a sparse product, expanded at once

    def __init__(self, cupy: Any, number: int) -> None:
        super().__init__(cupy)
        self.name = f"gpu:{number}"
        self._compiled: set[tuple[Any, ...]] = set()

    def launch(self, kernel: Kernel, work: int, *arguments: Any, step: int = 0) -> None:
        if not work:
            return
        step = step or self.slice_size
        blocks = -(-work // (step * THREADS_PER_BLOCK))
        flat = [x.ravel() if isinstance(x, self.xp.ndarray) else x for x in arguments]
        key = kernel, *(getattr(x, "dtype", int) for x in flat)
        self.compiling, began = key not in self._compiled, time.perf_counter()
        self._start(kernel, blocks, (work, step, *flat))
        if self.compiling:  # the launch itself does not wait for the kernel
            self.compile_seconds += time.perf_counter() - began
            self._compiled.add(key)
            self.compiling = False

    def _start(self, kernel: Kernel, blocks: int, arguments: tuple[Any, ...]) -> None:
        from spcli.kernels.gpu.compile import entry_point

        entry_point(kernel)((blocks,), (THREADS_PER_BLOCK,), arguments)

    def upload(self, array: Array) -> Array:
        self.require(array.nbytes, "an operand")
        uploaded: Array = self.xp.asarray(array)
        return uploaded

    def download(self, array: Array) -> Array:
        return np.asarray(self.xp.asnumpy(array))

    def synchronize(self) -> None:
        self.xp.cuda.runtime.deviceSynchronize()

    def free_memory(self) -> int:
        pooled = self.xp.get_default_memory_pool().free_bytes()
        return int(self.xp.cuda.runtime.memGetInfo()[0] + pooled)

    def argsort(self, keys: Array, extent: int) -> Array:
        order: Array = self.xp.argsort(keys, kind="stable")
        return order

    def group(self, rows: Array, count: int, columns: Array, values: Array) -> tuple[Array, ...]:
        order = self.argsort(rows, count)
        indptr = compress_rows(gather(rows, order), count)
        return indptr, gather(columns, order), gather(values, order)

    def spgemm(self, a: Csr, b: Csr, work: Array) -> Csr:
        return spgemm(a, b, work, self.block_products)

    def dense_product(self, a: Array, b: Array) -> Array:
        self.require(a.shape[0] * a.shape[1] * b.shape[2] * a.dtype.itemsize)
        product: Array = self.xp.matmul(a, b)
        return product
