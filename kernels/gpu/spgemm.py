"""C = A @ B on the GPU, with rows binned by work.

One pass counts each row, so C is allocated once and at its size; a second fills it. In both,
ordinary rows get a hash table in shared memory and a group of threads, sized by bin, as in spECK
(Parger and others, 2020) and OpSparse (Du and others, 2022). Those kernels are in hashed.cu.
No workspace grows with the number of products.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.errors import Refusal
from spcli.kernels.gpu.bins import Bins, binned
from spcli.kernels.gpu.long_rows import LongRows
from spcli.kernels.gpu.segments import Reduction, reduce_into
from spcli.kernels.gpu.sources import Grid, source_of
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.rows import (
    balanced_cuts,
    claim_entries,
    entry_bytes,
    row_block,
    running_total,
)
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.tensor import Csr, DType

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

ROOM = 2  # times a result's size, for it to stay on the card: it may have to be converted there
BLOCK_SHARE = 4  # a block of a result that goes to the host takes 1/4 of the card's free memory
MISMATCH = "the GPU's two passes over a sparse product disagree; use --device cpu, and report this"
C_TYPES = {
    "int32": "unsigned",
    "int64": "Word",
    "float32": "float",
    "float64": "double",
    "complex64": "thrust::complex<float>",
    "complex128": "thrust::complex<double>",
}


def cuda_source(inner: DType, column: DType, value: DType) -> str:
    types = {"INNER": inner, "COLUMN": column, "VALUE": value}
    return source_of("hashed.cu", **{name: C_TYPES[dtype.name] for name, dtype in types.items()})


@kernel
def row_length(
    p: int, key: int, j: int, width: int, a_columns: Array, values: Array, b_indptr: Array
) -> Scalar:
    return b_indptr[a_columns[p] + 1] - b_indptr[a_columns[p]]


class Product:
    """The two passes. Each is given the rows as its own method has binned them."""

    def __init__(self, gpu: Gpu, a: Csr, b: Csr) -> None:
        self.gpu, self.tuning, self.a, self.b = gpu, gpu.tuning, a, b
        self.products = gpu.empty(a.rows, np.int64)  # scalar ones, of each row
        lengths = Reduction(plus, row_length, np.int64(0))
        reduce_into(gpu, self.products, lengths, a.indptr, a.columns, a.columns, b.indptr)
        self.failed = gpu.zeros(1, np.int32)
        value = b.dtype if b.dtype.name in C_TYPES else np.dtype(np.int64)  # counting reads none
        self.source = cuda_source(a.columns.dtype, b.columns.dtype, value)
        self.count_slot_bytes = b.columns.dtype.itemsize
        self.fill_slot_bytes = 3 * b.columns.dtype.itemsize + value.itemsize

    def _binned(self, slot_bytes: int, lengths: Array | None) -> Bins:
        tables = (self.tuning.shared_bytes // slot_bytes // self.tuning.least_slots).bit_length()
        return binned(self.gpu, self.a, self.b, tables, self.products, lengths)

    def bins_to_count(self) -> Bins:
        return self._binned(self.count_slot_bytes, None)

    def bins_to_fill(self, lengths: Array) -> Bins:
        return self._binned(self.fill_slot_bytes, lengths)

    def count(self, bins: Bins) -> Array:
        """The number of entries in each row of C."""
        lengths = self.gpu.zeros(self.a.rows, np.int64)
        self._hash("count_hashed", bins, self.tuning.count_slots, self.count_slot_bytes, lengths)
        if bins.long_rows.size:
            LongRows(self.gpu, self.a, self.b, bins.long_rows, self.products).count(lengths)
        return lengths

    def fill(self, bins: Bins, lengths: Array) -> Csr:
        """C. Refuses if a row turns out to have another length."""
        gpu, a, b = self.gpu, self.a, self.b
        entries = (gpu.empty(bins.entries, array.dtype) for array in (b.columns, b.values))
        c = Csr((a.rows, b.width), running_total(lengths), *entries)
        arrays = a.values, b.values, *c.arrays
        self._hash("fill_hashed", bins, self.tuning.fill_slots, self.fill_slot_bytes, *arrays)
        if bins.long_rows.size:
            LongRows(gpu, a, b, bins.long_rows, self.products).fill(c, self.failed)
        self.check()
        return c

    def check(self) -> None:
        if int(self.failed[0]):
            raise Refusal(MISMATCH)

    def _hash(
        self, name: str, bins: Bins, lane_slots: int, slot_bytes: int, *arrays: Array
    ) -> None:
        """All bins whose tables share a block take one launch. Each larger bin takes its own."""
        tuning, a, b, sizes = self.tuning, self.a, self.b, bins.sizes[:-1]
        slots = [tuning.least_slots << number for number in range(len(sizes))]
        lanes = [min(own // lane_slots, tuning.most_threads) for own in slots]
        small = sum(own <= tuning.threads * lane_slots for own in slots)
        source = bins.tally, bins.rows, self.products, self.failed
        patterns = a.indptr, a.columns, b.indptr, b.columns
        for first, last in pairwise([0, *range(small, len(sizes) + 1)]):
            threads = lanes[last - 1]
            blocks = sum(-(-sizes[n] * lanes[n] // threads) for n in range(first, last))
            grid = Grid(blocks, threads, slots[last - 1] * slot_bytes)
            settings = first, slots[first], lanes[first]
            self.gpu.launch_cuda(self.source, name, grid, *settings, *source, *patterns, *arrays)


def product_row_lengths(gpu: Gpu, a: Csr, b: Csr) -> Array:
    product = Product(gpu, a, b)
    lengths = product.count(product.bins_to_count())
    product.check()
    return lengths


def _holder(gpu: Gpu, b: Csr, entries: int) -> Device:
    """The device with room for so many entries of A @ B. Refuses if there is none."""
    holder = gpu if gpu.has_room(ROOM * entries * entry_bytes(b)) else cpu
    claim_entries(b, entries, holder)
    return holder


def _filled_on_host(gpu: Gpu, a: Csr, b: Csr, lengths: Array, entries: int) -> Csr:
    indptr = running_total(lengths)
    columns, values = cpu.empty(entries, b.columns.dtype), cpu.empty(entries, b.dtype)
    c = Csr((a.rows, b.width), gpu.download(indptr), columns, values)
    budget = max(1, gpu.free_memory() // (BLOCK_SHARE * entry_bytes(b)))
    for first, last in pairwise(balanced_cuts(indptr, budget)):
        span, own = slice(int(c.indptr[first]), int(c.indptr[last])), lengths[first:last]
        product = Product(gpu, row_block(a, first, last), b)
        block = product.fill(product.bins_to_fill(own), own)
        gpu.download_into(columns[span], block.columns)
        gpu.download_into(values[span], block.values)
        del product, block  # before the next ones are allocated
    return c


def spgemm(gpu: Gpu, a: Csr, b: Csr) -> Csr:
    product = Product(gpu, a, b)
    bins = product.bins_to_count()
    _holder(gpu, b, bins.entries)  # a hopeless product is refused without counting it
    lengths = product.count(bins)
    del bins
    bins = product.bins_to_fill(lengths)
    if _holder(gpu, b, bins.entries) is gpu:
        return product.fill(bins, lengths)
    product.check()
    return _filled_on_host(gpu, a, b, lengths, bins.entries)
