"""The CPU as a device. Each algorithm is imported when it is first used, to keep start-up short."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spcli.kernels.cpu import resources
from spcli.kernels.cpu.launch import Signature, parameter_kind, run_slices
from spcli.kernels.cpu.prebuilt.library import prebuilt
from spcli.kernels.cpu.threads import map_on_threads, one_ahead
from spcli.kernels.device import Device
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.limits import limits

if TYPE_CHECKING:
    from spcli.kernels.cpu.loader import Loader
    from spcli.kernels.primitives.terms import Terms
    from spcli.kernels.tensor import Csr, Shape

FEW_SLICES = 4  # are done before another thread would wake
VALUE_SLICES = 4  # slices per call to NumPy, which takes the GIL between calls


class Cpu(Device):
    name = "cpu"
    slice_size = 1 << 14
    bulk_size = 0  # which stands for `slice_size`

    def __init__(self) -> None:
        super().__init__(np)
        self.cores = resources.usable_cores()
        self._lock = threading.Lock()
        self._loader: Loader | None = None
        self.loaded: dict[tuple[Kernel, Signature], Any] = {}

    @property
    def threads(self) -> int:
        return limits().threads or self.cores

    def _linked_now(self, kernel: Kernel, signature: Signature) -> Any:
        """A kernel that is not prebuilt. It is compiled first if the cache lacks it."""
        from spcli.kernels.cpu.loader import Loader

        self._loader = loader = self._loader or Loader()
        if not (code := loader.cache.find(kernel, signature)):
            self.compiling = True
            code = loader.cache.compile(kernel, signature)
            self.compiling = False
        return loader.link(code, kernel, signature)

    def _load(self, kernel: Kernel, signature: Signature) -> Any:
        """The kernel as a function to call."""
        with self._lock:
            if (kernel, signature) not in self.loaded:
                began = time.perf_counter()
                entry = prebuilt(kernel, signature) or self._linked_now(kernel, signature)
                self.loaded[kernel, signature] = entry
                self.compile_seconds += time.perf_counter() - began
            return self.loaded[kernel, signature]

    def launch(self, kernel: Kernel, work: int, *arguments: Any, step: int = 0) -> None:
        if not work:
            return
        entry = self._load(kernel, tuple(map(parameter_kind, arguments)))
        is_brief = not step and work < FEW_SLICES * self.slice_size
        run_slices(entry, work, step or self.slice_size, arguments, 1 if is_brief else self.threads)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Apply a function on several threads. Results come in order."""
        yield from map_on_threads(function, items, self.threads)

    def ahead[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        """Yield the items, while another thread makes the next."""
        return one_ahead(items)

    def map_values(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Work on a few rows at a time, on all threads, so that temporaries stay in cache."""
        cells = VALUE_SLICES * self.slice_size
        if max(x.size for x in arrays) <= cells or not all(x.flags.c_contiguous for x in arrays):
            return function(*arrays)
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        rows, piece = shape[0], cells // max(1, math.prod(shape[1:]))
        if not piece:
            return function(*arrays)

        def part(first: int, last: int) -> Array:
            has_rows = (x.ndim == len(shape) and len(x) == rows for x in arrays)
            return function(
                *(x[first:last] if cut else x for x, cut in zip(arrays, has_rows, strict=True))
            )

        def fill(first: int) -> None:
            for at in range(first, min(first + share, rows), piece):
                out[at : at + piece] = part(at, at + piece)

        out = self.empty(shape, part(0, 0).dtype)
        share = piece * max(1, -(-rows // (piece * self.threads)))
        list(self.map(fill, range(0, rows, share)))
        return out

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def synchronize(self) -> None:
        """A launch returns only when it is done."""

    def free_memory(self) -> int:
        return resources.free_memory()

    def running_total(self, lengths: Array) -> Array:
        indptr = self.zeros(lengths.size + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=indptr[1:])
        return indptr

    def compress_rows(self, rows: Array, count: int) -> Array:
        from spcli.kernels.cpu.pointers import compress_rows

        return compress_rows(self, rows, count)

    def argsort(self, keys: Array, extent: int) -> Array:
        from spcli.kernels.cpu.group import argsort

        return argsort(self, keys, extent)

    def group(self, rows: Array, count: int, columns: Array, values: Array) -> tuple[Array, ...]:
        from spcli.kernels.cpu.group import group

        return group(self, rows, count, columns, values)

    def sort_rows(self, matrix: Csr) -> Csr:
        from spcli.kernels.cpu.sort import sort_rows

        return sort_rows(self, matrix)

    def rank_positions(
        self, coords: Sequence[Array], sizes: Shape
    ) -> tuple[Array, tuple[Array, ...]]:
        from spcli.kernels.cpu.rank import rank_positions

        return rank_positions(self, coords, sizes)

    def merge(self, combine: Kernel, a: Csr, b: Csr, union: bool) -> Csr:
        from spcli.kernels.cpu.intersect import intersect
        from spcli.kernels.cpu.merge import merge_along_path
        from spcli.kernels.cpu.runs import is_regular, merge_by_runs

        if is_regular(a, b):
            return merge_by_runs(self, combine, a, b, union)
        return merge_along_path(combine, a, b) if union else intersect(self, combine, a, b)

    def reduce_segments(self, combine: Kernel, indptr: Array, values: Array, terms: Terms) -> Array:
        from spcli.kernels.cpu.segments import reduce_in_pieces

        return reduce_in_pieces(self, combine, indptr, values, terms)

    def reduce_scattered(
        self, combine: Kernel, slots: Array, count: int, values: Array, terms: Terms
    ) -> tuple[Array, Array]:
        from spcli.kernels.cpu.totals import Totals

        totals = Totals(self, combine, count, values.dtype, terms)
        totals.add(slots, values)
        return totals.finish(), totals.counts

    def add_rows(self, matrix: Array) -> Array:
        from spcli.kernels.cpu.totals import add_rows

        return add_rows(matrix)

    def top_k_product(self, a: Csr, b: Csr, k: int, excluded: Csr | None) -> Csr:
        from spcli.kernels.cpu.top_k import top_k_product

        return top_k_product(self, a, b, k, excluded)

    def largest_entries(self, indptr: Array, values: Array, k: int) -> Array:
        from spcli.kernels.cpu.heaps import largest_entries

        return largest_entries(self, indptr, values, k)

    def spgemm(self, a: Csr, b: Csr) -> Csr:
        from spcli.kernels.cpu.spgemm import spgemm

        return spgemm(self, a, b)

    def product_row_lengths(self, a: Csr, b: Csr) -> Array:
        from spcli.kernels.cpu.spgemm import count_product
        from spcli.kernels.cpu.work import measure

        return np.diff(count_product(self, a, b, measure(a, b)[0]).indptr)

    def spmm(self, a: Csr, b: Array, width: int) -> Array:
        from spcli.kernels.cpu.spmm import spmm_by_rows

        return spmm_by_rows(self, a, b, width)

    def sum_factor_rows(self, indptr: Array, values: Array, picks: Array, cells: Array) -> Array:
        from spcli.kernels.cpu.factors import sum_factor_rows

        return sum_factor_rows(self, indptr, values, picks, cells)

    def masked_product(self, a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
        from spcli.kernels.cpu.masked import masked_by_rows

        return masked_by_rows(self, a, b, mask, transpose_b)

    def dense_dots(self, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
        from spcli.kernels.cpu.dots import dense_dots

        return dense_dots(self, a, a_rows, b, b_rows)

    def mixed_dots(self, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
        from spcli.kernels.cpu.dots import mixed_dots

        return mixed_dots(self, a, a_rows, b, b_rows)

    def dense_product(self, a: Array, b: Array) -> Array:
        from spcli.kernels.cpu.dense import dense_product

        return dense_product(self, a, b)


cpu = Cpu()
