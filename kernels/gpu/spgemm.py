"""C = A @ B on the GPU, with rows binned by work. The kernels are in spgemm.cu.

One pass counts each row, so C is allocated once and at its size; a second fills it. In both,
ordinary rows get a hash table in shared memory and a group of threads, sized by bin, as in spECK
(Parger and others, 2020) and OpSparse (Du and others, 2022). Longer rows get a bitmap in global
memory, which any number of blocks share. No workspace grows with the number of products.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from importlib.resources import files
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.gpu.strands import longest_unshared
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import (
    balanced_cuts,
    entry_bytes,
    row_block,
    row_lengths,
    running_total,
)
from spcli.kernels.primitives.scalars import larger
from spcli.kernels.primitives.segments import reduce_segments, segment_sums
from spcli.kernels.primitives.spgemm import measure_by_rows, product_holder
from spcli.kernels.tensor import Csr, DType

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

WORD_BITS = 64
SLOTS_PER_LANE = 4
FULLEST = 0.75  # the share of a table's slots that its row may need
STEPS_PER_ENTRY = 64  # a row with more work than this for each entry moves up to more threads
BLOCK_SHARE = 4  # a block of a result that goes to the host takes 1/4 of the card's free memory
MISMATCH = "the GPU's two passes over a sparse product disagree; use --device cpu, and report this"
C_TYPES = {
    "int32": "unsigned",
    "int64": "unsigned long long",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Tuning(NamedTuple):
    threads: int = 256  # in a block; a power of two
    least_slots: int = 16  # in the smallest table; a power of two
    shared_bytes: int = 48 << 10  # what every card gives a block without being asked
    piece: int = 1 << 12  # products of a long row that one block takes
    bitmap_words: int = 1 << 23  # for all the long rows that are worked on at once


class Grid(NamedTuple):
    blocks: int
    threads: int  # in a block
    shared_bytes: int  # for a block


@cache
def cuda_source(inner: DType, column: DType, value: DType) -> str:
    types = {"INNER": inner, "COLUMN": column, "VALUE": value}
    macros = "".join(f"#define {name} {C_TYPES[dtype.name]}\n" for name, dtype in types.items())
    return macros + files("spcli.kernels.gpu").joinpath("spgemm.cu").read_text()


class Bitmaps(NamedTuple):
    """The columns of a batch of long rows."""

    rows: Array
    blocks: int
    arguments: tuple[Any, ...]  # with which the kernels that visit every product start
    bits: Array
    ranks: Array  # the set bits before each word
    row_ranks: Array  # and before each row


class Product:
    """The two passes, where row i takes work[i + 1] - work[i] scalar products."""

    def __init__(self, gpu: Gpu, a: Csr, b: Csr, work: Array) -> None:
        self.gpu, self.tuning, self.a, self.b, self.work = gpu, gpu.tuning, a, b, work
        self.products = row_lengths(work)
        self.patterns = a.indptr, a.columns, b.indptr, b.columns
        self.words = -(-b.width // WORD_BITS)
        self.failed = gpu.zeros(1, np.int32)
        value = b.dtype if b.dtype.name in C_TYPES else np.dtype(np.int64)  # counting reads none
        self.source = cuda_source(a.columns.dtype, b.columns.dtype, value)

    def count(self) -> Array:
        """The number of entries in each row of C."""
        lengths = self.gpu.zeros(self.a.rows, np.int64)
        bounds = self.gpu.xp.minimum(self.products, self.b.width)
        long_rows = self._hash("count_hashed", bounds, self.b.columns.dtype.itemsize, lengths)
        for batch in self._bitmaps(long_rows):
            lengths[batch.rows] = row_lengths(batch.row_ranks)
        self._check()
        return lengths

    def fill(self, indptr: Array) -> Csr:
        """C, given its row pointers. Refuses if a row turns out to have another length."""
        gpu, a, b, entries = self.gpu, self.a, self.b, int(indptr[-1])
        columns, values = gpu.empty(entries, b.columns.dtype), gpu.empty(entries, b.dtype)
        lengths, factors = row_lengths(indptr), (a.values, b.values)
        self.failed |= (lengths > self.products).any()  # no kernel sees a row without products
        arrays = *factors, indptr, columns, values
        for batch in self._bitmaps(self._hash("fill_hashed", lengths, entry_bytes(b), *arrays)):
            self.failed |= (row_lengths(batch.row_ranks) != gather(lengths, batch.rows)).any()
            self._check()  # before anything is written out of its row
            places = batch.bits, batch.ranks, gather(indptr, batch.rows) - batch.row_ranks[:-1]
            self._each_word("list_columns", batch.bits.size, self.words, *places, columns, values)
            self._launch("add_ranked", batch.blocks, 0, *batch.arguments, *places, *factors, values)
        self._check()
        return Csr((a.rows, b.width), indptr, columns, values)

    def _check(self) -> None:
        if int(self.failed[0]):
            raise Refusal(MISMATCH)

    def _launch(self, name: str, blocks: int, shared_bytes: int, *arguments: Any) -> None:
        grid = Grid(blocks, self.tuning.threads, shared_bytes)
        self.gpu.launch_cuda(self.source, name, grid, arguments)

    def _each_word(self, name: str, size: int, *arguments: Any) -> None:
        self._launch(name, -(-size // self.tuning.threads), 0, size, *arguments)

    def _binned(self, entries: Array, capacities: list[int]) -> list[Array]:
        """The rows that first fit each capacity, then the rest. Rows without products drop out."""
        gpu, xp = self.gpu, self.gpu.xp
        steps = self.products + row_lengths(self.a.indptr)
        needs = xp.where(self.products > 0, xp.maximum(entries, steps // STEPS_PER_ENTRY + 1), 0)
        bins = xp.searchsorted(gpu.upload(np.array([0, *capacities])), needs).astype(np.uint8)
        order = gpu.argsort(bins, len(capacities) + 2)
        numbers = xp.arange(1, len(capacities) + 3, dtype=np.uint8)
        starts = gpu.download(xp.searchsorted(gather(bins, order), numbers)).tolist()
        return [order[first:last] for first, last in pairwise(starts)]

    def _hash(self, name: str, entries: Array, slot_bytes: int, *arrays: Array) -> Array:
        """Run a kernel on the rows whose entries fit a table, and return the other rows."""
        threads, least_slots, shared_bytes = self.tuning[:3]
        doublings = (shared_bytes // slot_bytes // least_slots).bit_length()
        sizes = [least_slots << doubling for doubling in range(doublings)]
        *bins, long_rows = self._binned(entries, [int(FULLEST * slots) for slots in sizes])
        for slots, rows in zip(sizes, bins, strict=True):
            lanes = min(threads, slots // SLOTS_PER_LANE)
            groups = threads // lanes
            head = rows.size, lanes, slots, rows, self.work, self.failed, *self.patterns
            self._launch(name, -(-rows.size // groups), groups * slots * slot_bytes, *head, *arrays)
        return long_rows

    @cached_property
    def _offsets(self) -> Array:
        """The running total of scalar products by entry of A."""
        return running_total(gather(row_lengths(self.b.indptr), self.a.columns))

    def _bitmaps(self, long_rows: Array) -> Iterator[Bitmaps]:
        gpu, piece, words = self.gpu, self.tuning.piece, self.words
        at_once = max(1, self.tuning.bitmap_words // max(1, words))
        for first in range(0, long_rows.size, at_once):
            rows = long_rows[first : first + at_once]
            pieces = running_total((gather(self.products, rows) + (piece - 1)) // piece)
            arguments = rows.size, piece, words, rows, pieces, self._offsets, *self.patterns
            blocks, size = int(pieces[-1]), rows.size * words
            bits, counts = gpu.zeros(size, np.uint64), gpu.empty(size, np.int32)
            self._launch("mark_columns", blocks, 0, *arguments, bits)
            self._each_word("count_bits", size, bits, counts)
            ranks = running_total(counts)
            yield Bitmaps(rows, blocks, arguments, bits, ranks, ranks[::words])


def measure_product(gpu: Gpu, a: Csr, b: Csr) -> tuple[Array, Array]:
    """`Device.measure_product`. If A has a long row, threads share the rows."""
    if not a.nnz or row_lengths(a.indptr).max() <= longest_unshared(gpu, a):
        return measure_by_rows(a, b)
    lengths = gather(row_lengths(b.indptr), a.columns)
    return segment_sums(a.indptr, lengths), reduce_segments(larger, a.indptr, lengths)


def spgemm(gpu: Gpu, a: Csr, b: Csr, work: Array) -> Csr:
    """A @ B, on the card if it fits there. Otherwise it goes to the host, block by block."""
    product = Product(gpu, a, b, work)
    indptr = running_total(product.count())
    entries = int(indptr[-1])
    if (holder := product_holder(b, entries)) is b.device:
        return product.fill(indptr)

    del product
    columns, values = holder.empty(entries, b.columns.dtype), holder.empty(entries, b.dtype)
    c = Csr((a.rows, b.width), gpu.download(indptr), columns, values)
    budget = max(1, gpu.free_memory() // (BLOCK_SHARE * entry_bytes(b)))
    for first, last in pairwise(balanced_cuts(indptr, budget)):
        span, pointers = slice(int(c.indptr[first]), int(c.indptr[last])), slice(first, last + 1)
        product = Product(gpu, row_block(a, first, last), b, work[pointers])
        block = product.fill(indptr[pointers] - span.start)
        gpu.download_into(columns[span], block.columns)
        gpu.download_into(values[span], block.values)
        del product, block  # before the next ones are allocated
    return c
