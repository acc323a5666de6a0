"""An NVIDIA GPU as a device, through CuPy."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.dtypes import widest
from spcli.kernels.errors import Refusal
from spcli.kernels.gpu.sampled import dense_dots, masked_by_strands, mixed_dots
from spcli.kernels.gpu.spgemm import Grid, Product, Tuning, measure_product, spgemm
from spcli.kernels.gpu.spmm import spmm_by_cells
from spcli.kernels.gpu.strands import reduce_by_strands
from spcli.kernels.gpu.transfer import copy_to_card, copy_to_host
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.merge_path import merge_along_path
from spcli.kernels.primitives.rank import rank_by_sorting
from spcli.kernels.primitives.rows import compress_rows, row_lengths
from spcli.kernels.primitives.segments import reduce_segments
from spcli.kernels.primitives.sort import sort_by_runs
from spcli.kernels.primitives.terms import Terms
from spcli.kernels.tensor import Csr, Shape

THREADS_PER_BLOCK = 128
RESULT_SHARE = 0.5  # of the free memory; the rest is for workspace and for converting the result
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
    return _gpu(cupy, number)


@cache
def _gpu(cupy: Any, number: int) -> Gpu:
    """The one device object of a card, in which its compile time adds up."""
    return Gpu(cupy, number)


class Gpu(Device):
    slice_size = 16
    strand_length = 16  # terms of a shared sum that one thread takes
    tuning = Tuning()
    buffer_bytes = 1 << 24  # of each pinned buffer; CuPy copies a smaller array by itself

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
        with self._compiling_once(kernel, *(getattr(x, "dtype", int) for x in flat)):
            self._start(kernel, blocks, (work, step, *flat))

    def launch_cuda(
        self, source: str, name: str, grid: Grid, arguments: tuple[Array | int, ...]
    ) -> None:
        """Run a kernel of CUDA C. It gets ints as `long long`, and arrays as bare pointers."""
        if not grid.blocks:
            return
        xp = self.xp
        plain = [np.int64(x) if isinstance(x, int) else xp.ascontiguousarray(x) for x in arguments]
        with self._compiling_once(source, name):
            self._start_cuda(source, name, grid, tuple(plain))

    @contextmanager
    def _compiling_once(self, *key: Any) -> Iterator[None]:
        """Count a kernel's first launch as compiling: a launch does not wait for it to run."""
        if key in self._compiled:
            yield
            return
        self.compiling, began = True, time.perf_counter()
        try:
            yield
        finally:
            self.compile_seconds += time.perf_counter() - began
            self.compiling = False
        self._compiled.add(key)

    def _start(self, kernel: Kernel, blocks: int, arguments: tuple[Any, ...]) -> None:
        from spcli.kernels.gpu.compile import entry_point

        entry_point(kernel)((blocks,), (THREADS_PER_BLOCK,), arguments)

    def _start_cuda(self, source: str, name: str, grid: Grid, arguments: tuple[Any, ...]) -> None:
        from spcli.kernels.gpu.compile import cuda_kernel

        kernel = cuda_kernel(source, name)
        kernel((grid.blocks,), (grid.threads,), arguments, shared_mem=grid.shared_bytes)

    def upload(self, array: Array) -> Array:
        """An array that is already on the card is returned as it is."""
        if isinstance(array, self.xp.ndarray):
            return array  # type: ignore[no-any-return]
        self.require(array.nbytes, "an operand")
        if array.nbytes <= self.buffer_bytes or not array.dtype.isnative:
            return self.xp.asarray(array)  # type: ignore[no-any-return]
        if np.isfortran(array):  # the card transposes faster than the host
            return self.upload(array.transpose()).transpose()
        uploaded: Array = self.xp.empty(array.size, array.dtype)
        copy_to_card(self.xp, uploaded, array.ravel(), self.buffer_bytes)
        return uploaded.reshape(array.shape)

    def download(self, array: Array) -> Array:
        """An array that is already on the host is returned as it is."""
        if isinstance(array, np.ndarray):
            return array
        if array.nbytes <= self.buffer_bytes:
            return np.asarray(self.xp.asnumpy(array))
        downloaded = np.empty(array.size, array.dtype)
        self.download_into(downloaded, array)
        return downloaded.reshape(array.shape)

    def download_into(self, host: Array, array: Array) -> None:
        """Copy an array's cells, in C order, to a flat one of the same type and size."""
        copy_to_host(self.xp, host, self.xp.ascontiguousarray(array).ravel(), self.buffer_bytes)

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

    def sort_rows(self, matrix: Csr) -> Csr:
        return sort_by_runs(matrix)

    def rank_positions(
        self, coords: Sequence[Array], sizes: Shape
    ) -> tuple[Array, tuple[Array, ...]]:
        return rank_by_sorting(coords, sizes)

    def merge(self, combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
        return merge_along_path(combine, a, b, union)

    def reduce_segments(self, combine: Kernel, indptr: Array, values: Array, terms: Terms) -> Array:
        return reduce_by_strands(self, combine, indptr, values, terms)

    def reduce_scattered(
        self, combine: Kernel, slots: Array, count: int, values: Array, terms: Terms
    ) -> tuple[Array, Array]:
        order = self.argsort(slots, count)
        indptr = compress_rows(gather(slots, order), count)
        return reduce_segments(combine, indptr, gather(values, order), terms), row_lengths(indptr)

    def add_rows(self, matrix: Array) -> Array:
        sums: Array = matrix.sum(axis=0, dtype=widest(matrix.dtype))
        return sums

    def holder(self, size: int) -> Device:
        return self if size <= RESULT_SHARE * self.free_memory() else cpu

    def measure_product(self, a: Csr, b: Csr) -> tuple[Array, Array]:
        return measure_product(self, a, b)

    def spgemm(self, a: Csr, b: Csr, work: Array) -> Csr:
        return spgemm(self, a, b, work)

    def product_row_lengths(self, a: Csr, b: Csr, work: Array) -> Array:
        return Product(self, a, b, work).count()

    def spmm(self, a: Csr, b: Array, width: int) -> Array:
        return spmm_by_cells(self, a, b, width)

    def masked_product(self, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
        return masked_by_strands(self, a, b, mask, transpose_b)

    def dense_dots(self, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
        return dense_dots(self, a, a_rows, b, b_rows)

    def mixed_dots(self, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
        return mixed_dots(self, a, a_rows, b, b_rows)

    def dense_product(self, a: Array, b: Array) -> Array:
        self.require(a.shape[0] * a.shape[1] * b.shape[2] * a.dtype.itemsize)
        product: Array = self.xp.matmul(a, b)
        return product
