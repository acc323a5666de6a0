"""The CPU as a device: compiled kernels on a pool of threads."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from spcli.kernels.cpu import resources
from spcli.kernels.device import Device
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.limits import limits

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from spcli.kernels.cpu.loader import Loader
    from spcli.kernels.tensor import Csr

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024
VALUE_SLICES = 4  # slices per call to NumPy, which takes the GIL between calls


class PerThread(NamedTuple):
    """A kernel argument that stands for zeroed scratch space, private to each thread."""

    size: int
    dtype: Any

    @property
    def nbytes(self) -> int:
        return int(self.size * np.dtype(self.dtype).itemsize)


def _kind(argument: Any) -> str:
    if isinstance(argument, int):
        return "int"
    if isinstance(argument, np.ndarray) and not argument.flags.c_contiguous:
        raise TypeError("kernels take contiguous arrays")
    name = str(np.dtype(argument.dtype).char).replace("?", "B")
    return ("&" if isinstance(argument, np.generic) else "*") + name


def _thread_pool(threads: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor  # 9 ms that small jobs never need

    return ThreadPoolExecutor(threads, initializer=np.seterr, initargs=("ignore",))


class Cpu(Device):
    name = "cpu"
    slice_size = 1 << 14
    bulk_size = 0

    def __init__(self) -> None:
        super().__init__(np)
        self.cores = resources.usable_cores()
        self._lock = threading.Lock()
        self._loader: Loader | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._linked: dict[tuple[Kernel, tuple[str, ...]], Any] = {}

    @property
    def threads(self) -> int:
        return limits().threads or self.cores

    def _load(self, kernel: Kernel, signature: tuple[str, ...]) -> Any:
        with self._lock:
            if (kernel, signature) not in self._linked:
                began = time.perf_counter()
                from spcli.kernels.cpu.loader import Loader

                self._loader = loader = self._loader or Loader()
                if not (code := loader.cached(kernel, signature)):
                    self.compiling = True
                    code = loader.compile(kernel, signature)
                    self.compiling = False
                self._linked[kernel, signature] = loader.link(code, len(signature))
                self.compile_seconds += time.perf_counter() - began
            return self._linked[kernel, signature]

    def launch(self, kernel: Kernel, work: int, *arguments: Any, step: int = 0) -> None:
        if not work:
            return
        step = step or self.slice_size
        entry = self._load(kernel, tuple(map(_kind, arguments)))
        counter = np.zeros(1, np.int64)
        threads = min(self.threads, -(-work // step))
        if scratch := sum(x.nbytes for x in arguments if isinstance(x, PerThread)):
            threads = max(1, min(threads, limits().scratch // scratch))

        def take_slices() -> None:
            own = [np.zeros(*x) if isinstance(x, PerThread) else x for x in arguments]
            own = [
                x if isinstance(x, int) else np.asarray(x)
                for x in (counter, work, step, threads, *own)
            ]
            entry(*(x if isinstance(x, int) else x.__array_interface__["data"][0] for x in own))

        helpers = []
        for _ in range(threads - 1):
            self._pool = self._pool or _thread_pool(MAX_THREADS)
            helpers.append(self._pool.submit(take_slices))
        take_slices()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply a function on several threads. Results come in order, and few wait unread."""
        rest = iter(items)
        first = list(islice(rest, 2))
        if len(first) < 2 or self.threads == 1:
            yield from map(function, chain(first, rest))
            return
        pool = _thread_pool(self.threads)
        pending: deque[Future[Result]] = deque()
        try:
            for item in chain(first, rest):
                pending.append(pool.submit(copy_context().run, function, item))
                if len(pending) > 2 * self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        """From the third item on, each is made on another thread while the one before is in use."""
        yield from islice(items, 1)
        if (item := next(items, None)) is None:
            return
        pool = _thread_pool(1)
        try:
            while item is not None:
                coming = pool.submit(copy_context().run, lambda: next(items, None))
                yield item
                item = coming.result()
        finally:
            pool.shutdown(wait=False)

    def map_values(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """In pieces, on all threads: temporaries then stay in cache. 0-D arrays broadcast."""
        size, piece = max(array.size for array in arrays), VALUE_SLICES * self.slice_size
        if size <= piece or any(array.shape not in ((), (size,)) for array in arrays):
            return function(*arrays)

        def part(first: int, last: int) -> Array:
            return function(*(array[first:last] if array.ndim else array for array in arrays))

        def fill(first: int) -> None:
            for at in range(first, min(first + share, size), piece):
                out[at : at + piece] = part(at, at + piece)

        out = self.empty(size, part(0, 0).dtype)
        share = piece * -(-size // (piece * self.threads))
        list(self.map(fill, range(0, size, share)))
        return out

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def synchronize(self) -> None:
        """A launch returns only when it is done."""

    def free_memory(self) -> int:
        return resources.free_memory()

    def argsort(self, keys: Array, extent: int) -> Array:
        from spcli.kernels.cpu.group import argsort

        return argsort(keys, extent)

    def group(self, rows: Array, count: int, columns: Array, values: Array) -> tuple[Array, ...]:
        from spcli.kernels.cpu.group import group

        return group(rows, count, columns, values)

    def reduce_scattered(
        self, combine: Kernel, slots: Array, count: int, values: Array
    ) -> tuple[Array, Array]:
        from spcli.kernels.cpu.totals import Totals

        totals = Totals(combine, count, values.dtype)
        totals.add(slots, values)
        return totals.finish(), totals.counts

    def add_rows(self, matrix: Array) -> Array:
        from spcli.kernels.cpu.totals import add_rows

        return add_rows(matrix)

    def top_k_product(self, a: Csr, b: Csr, k: int) -> Csr:
        from spcli.kernels.cpu.top_k import top_k_product

        return top_k_product(a, b, k)

    def spgemm(self, a: Csr, b: Csr, work: Array) -> Csr:
        from spcli.kernels.cpu.spgemm import spgemm

        return spgemm(a, b, work)

    def product_row_lengths(self, a: Csr, b: Csr, work: Array) -> Array:
        from spcli.kernels.cpu.spgemm import product_row_lengths

        return product_row_lengths(a, b, work)

    def dense_product(self, a: Array, b: Array) -> Array:
        from spcli.kernels.cpu.dense import dense_product

        return dense_product(a, b)


cpu = Cpu()
