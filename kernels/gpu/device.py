"""An NVIDIA GPU as a device, through CuPy."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spcli.kernels.device import Device
from spcli.kernels.dtypes import widest
from spcli.kernels.errors import DeviceFull
from spcli.kernels.gpu import merge, pointers, row_order, sampled, scattered, segments, spgemm, spmm
from spcli.kernels.gpu.radix import sorted_by
from spcli.kernels.gpu.sources import Grid
from spcli.kernels.gpu.transfer import copy_to_card, copy_to_host
from spcli.kernels.gpu.tuning import Tuning
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.primitives.rank import rank_by_sorting
from spcli.kernels.primitives.terms import Terms
from spcli.kernels.tensor import Csr, Shape, index_dtype

if TYPE_CHECKING:
    from spcli.kernels.gpu.compile import Parameters

# What the driver, the runtime and cuBLAS say when they lack memory outside CuPy's pool.
NO_MEMORY = "OUT_OF_MEMORY|MemoryAllocation|ALLOC_FAILED"


class Gpu(Device):
    slice_size = 8
    shortage = DeviceFull
    buffer_bytes = 1 << 24  # of each pinned buffer; CuPy copies a smaller array by itself

    def __init__(self, cupy: Any, number: int, tuning: Tuning) -> None:
        super().__init__(cupy)
        self.name, self.number, self.tuning = f"gpu:{number}", number, tuning
        self._loaded: dict[tuple[Any, ...], Any] = {}
        self._lock = threading.Lock()

    def use(self) -> None:
        super().use()
        self.xp.cuda.runtime.setDevice(self.number)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self.use()
        try:
            yield
        except (self.xp.cuda.memory.OutOfMemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search(NO_MEMORY, str(error)):
                raise
            self.xp.get_default_memory_pool().free_all_blocks()
            message = f"{self.name} is out of memory; free it, or use --device cpu"
            raise DeviceFull(message, 2, 1) from None  # nothing tells how much it lacks

    @contextlib.contextmanager
    def own_queue(self) -> Iterator[None]:
        self.use()
        with self.xp.cuda.Stream.ptds:
            yield

    def launch(self, kernel: Kernel, work: int, *arguments: Any, step: int = 0) -> None:
        if not work:
            return
        step, threads, array = step or self.slice_size, self.tuning.threads, self.xp.ndarray
        plain = self._plain((work, step, *arguments))
        key = kernel, tuple([(type(x) is array, x.dtype) for x in plain])
        entry = self._loaded.get(key) or self._load(key)
        self._start(entry, Grid(-(-work // (step * threads)), threads), plain)

    def launch_warps(self, kernel: Kernel, threads: int, *arguments: Any) -> None:
        """As `launch`, with a unit for each thread, and up to the end of the last warp."""
        self.launch(kernel, threads + -threads % self.tuning.warp, *arguments, step=1)

    def launch_cuda(self, source: str, name: str, grid: Grid, *arguments: Array | int) -> None:
        """Run a kernel of CUDA C. It gets ints as `Long`, and arrays as `Cells`."""
        if grid.blocks:
            entry = self._loaded.get((source, name)) or self._load((source, name))
            self._start(entry, grid, self._plain(arguments))

    def _plain(self, arguments: Sequence[Any]) -> list[Any]:
        """NumPy scalars, and contiguous arrays."""
        array = self.xp.ndarray
        return [
            x.ravel() if type(x) is array else np.int64(x) if isinstance(x, int) else x
            for x in arguments
        ]

    def _load(self, key: tuple[Kernel, Parameters] | tuple[str, str]) -> Any:
        from spcli.kernels.gpu.compile import transpiled

        with self._lock:
            self.compiling, began = True, time.perf_counter()
            try:
                source, name = key if isinstance(key[0], str) else transpiled(*key)
                self._loaded[key] = self._compiled(source, name)
            finally:
                self.compile_seconds += time.perf_counter() - began
                self.compiling = False
        return self._loaded[key]

    def _compiled(self, source: str, name: str) -> Any:
        from spcli.kernels.gpu.compile import cuda_kernel

        entry = cuda_kernel(source, name)
        if self.tuning.shared_bytes > Tuning().shared_bytes:
            entry.max_dynamic_shared_size_bytes = self.tuning.shared_bytes
        return entry

    def _start(self, entry: Any, grid: Grid, arguments: list[Any]) -> None:
        entry((grid.blocks,), (grid.threads,), tuple(arguments), shared_mem=grid.shared_bytes)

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
        if not array.flags.c_contiguous and not self.has_room(2 * array.nbytes):
            axis = int(np.argmax(array.shape))  # the card must first copy it, so half at a time
            before, middle = (slice(None),) * axis, array.shape[axis] // 2
            halves = array[*before, :middle], array[*before, middle:]
            return np.concatenate(list(map(self.download, halves)), axis)
        if array.nbytes <= self.buffer_bytes:
            return np.asarray(self.xp.asnumpy(array))
        downloaded = np.empty(array.size, array.dtype)
        self.download_into(downloaded, array)
        return downloaded.reshape(array.shape)

    def download_into(self, host: Array, array: Array) -> None:
        """Copy an array's cells, in C order, to a flat one of the same type and size."""
        copy_to_host(self.xp, host, self.xp.ascontiguousarray(array).ravel(), self.buffer_bytes)

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def has_room(self, size: int) -> bool:
        return size <= self.xp.cuda.runtime.memGetInfo()[0] or super().has_room(size)

    def free_memory(self) -> int:
        """The pool first gives back what it can. Its split blocks serve no large allocation."""
        self.xp.get_default_memory_pool().free_all_blocks()
        return int(self.xp.cuda.runtime.memGetInfo()[0])

    def running_total(self, lengths: Array) -> Array:
        return pointers.running_total(self, lengths)

    def compress_rows(self, rows: Array, count: int) -> Array:
        return pointers.compress_rows(self, rows, count)

    def argsort(self, keys: Array, extent: int) -> Array:
        places = self.xp.arange(keys.size, dtype=index_dtype(keys.size))
        return sorted_by(self, keys, extent, places)[1]

    def group(self, rows: Array, count: int, columns: Array, values: Array) -> tuple[Array, ...]:
        rows, columns, values = sorted_by(self, rows, count, columns, values)
        return self.compress_rows(rows, count), columns, values

    def sort_rows(self, matrix: Csr) -> Csr:
        return row_order.sort_rows(self, matrix)

    def largest_entries(self, indptr: Array, values: Array, k: int) -> Array:
        return row_order.largest_entries(self, indptr, values, k)

    def rank_positions(
        self, coords: Sequence[Array], sizes: Shape
    ) -> tuple[Array, tuple[Array, ...]]:
        return rank_by_sorting(coords, sizes)

    def merge(self, combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
        return merge.merge(self, combine, a, b, union)

    def reduce_segments(self, combine: Kernel, indptr: Array, values: Array, terms: Terms) -> Array:
        return segments.reduce_segments(self, combine, indptr, values, terms)

    def reduce_scattered(
        self, combine: Kernel, slots: Array, count: int, values: Array, terms: Terms
    ) -> tuple[Array, Array]:
        if values.dtype.kind in "biu":
            values = values.astype(np.int64, copy=False)
        return scattered.reduce_scattered(self, combine, slots, count, values, terms)

    def add_rows(self, matrix: Array) -> Array:
        sums: Array = matrix.sum(axis=0, dtype=widest(matrix.dtype))
        return sums

    def spgemm(self, a: Csr, b: Csr) -> Csr:
        return spgemm.spgemm(self, a, b)

    def product_row_lengths(self, a: Csr, b: Csr) -> Array:
        return spgemm.product_row_lengths(self, a, b)

    def spmm(self, a: Csr, b: Array, width: int) -> Array:
        return spmm.spmm(self, a, b, width)

    def sum_factor_rows(self, indptr: Array, values: Array, picks: Array, cells: Array) -> Array:
        return spmm.sum_factor_rows(self, indptr, values, picks, cells)

    def masked_product(self, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
        return sampled.masked_product(self, a, b, mask, transpose_b)

    def dense_dots(self, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
        return sampled.dense_dots(self, a, a_rows, b, b_rows)

    def mixed_dots(self, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
        return sampled.mixed_dots(self, a, a_rows, b, b_rows)

    def dense_product(self, a: Array, b: Array) -> Array:
        self.require(a.shape[0] * a.shape[1] * b.shape[2] * a.dtype.itemsize)
        product: Array = self.xp.matmul(a, b)
        return product
