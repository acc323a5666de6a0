"""Stable parallel counting sort, which transposes matrices and orders entries.

Entries are first dealt into at most 2^10 buckets of neighbouring rows, so that few cache lines are
being written at once. Each bucket is then sorted on its own, in cache. Where writes stay close
together anyway, and a counter per row and per thread is cheap, each row is its own bucket.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.cpu.intrinsics import prefetch
from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.cpu.lookahead import stays_local
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.gather import as_bits
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.tensor import index_dtype

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

BUCKET_BITS = 10
BUCKET_ENTRIES = 1 << 15  # fit the second-level cache. Fewer would only make more buckets to deal
RADIX_BITS = 20  # of a wide key, per round of `argsort`
PIECES_PER_THREAD = 4


@kernel
def count_buckets(
    begin: int, end: int, step: int, shift: int, buckets: int, rows: Array, counts: Array
) -> None:
    own = begin // step * buckets
    for p in range(begin, end):
        counts[own + (rows[p] >> shift)] += 1


@kernel
def deal(
    begin: int, end: int, step: int, shift: int, buckets: int, cursors: Array,
    rows: Array, columns: Array, values: Array,
    out_rows: Array, out_columns: Array, out_values: Array,
) -> None:  # fmt: skip
    own = begin // step * buckets
    for p in range(begin, end):
        row = rows[p]
        at = cursors[own + (row >> shift)]
        cursors[own + (row >> shift)] = at + 1
        prefetch(out_columns, at + 16)  # each bucket's next line; no hardware follows so many
        prefetch(out_values, at + 8)
        if shift:
            prefetch(out_rows, at + 32)
            out_rows[at] = row & ((1 << shift) - 1)
        out_columns[at] = columns[p]
        out_values[at] = values[p]


@kernel
def sort_bucket(
    bucket: int, _: int, shift: int, count: int, starts: Array,
    low_rows: Array, columns: Array, values: Array, indptr: Array,
    spare_columns: Array, spare_values: Array,
) -> None:  # fmt: skip
    """indptr[row + 1] holds the row's length, then its start, and at last its end."""
    first, last = starts[bucket], starts[bucket + 1]
    ends = (bucket << shift) + 1
    for p in range(first, last):
        indptr[ends + low_rows[p]] += 1
        spare_columns[p - first] = columns[p]
        spare_values[p - first] = values[p]
    at = first
    for row in range(ends, min(ends + (1 << shift), count + 1)):
        length = indptr[row]
        indptr[row] = at
        at += length
    for p in range(first, last):
        at = indptr[ends + low_rows[p]]
        indptr[ends + low_rows[p]] = at + 1
        columns[at] = spare_columns[p - first]
        values[at] = spare_values[p - first]


def group(cpu: Cpu, rows: Array, count: int, columns: Array, values: Array) -> tuple[Array, ...]:
    entries, bits = rows.size, as_bits(values)
    if not entries:
        return cpu.zeros(count + 1, np.int64), columns, values
    bucket_bits = min(max((entries // BUCKET_ENTRIES).bit_length(), BUCKET_BITS - 3), BUCKET_BITS)
    shift = max(0, (count - 1).bit_length() - bucket_bits)
    pieces = PIECES_PER_THREAD * cpu.threads
    if shift and 2 * count * cpu.threads <= entries and stays_local(rows):
        shift, pieces = 0, cpu.threads
    buckets, step = ((count - 1) >> shift) + 1, max(cpu.slice_size, -(-entries // pieces))
    counts = np.zeros((-(-entries // step), buckets), np.int64)
    cpu.launch(count_buckets, entries, step, shift, buckets, rows, counts, step=step)

    sizes = counts.sum(axis=0)
    starts = running_total(sizes)
    cursors = np.empty_like(counts)
    cursors[0] = starts[:-1]
    for piece in range(1, len(counts)):
        np.add(cursors[piece - 1], counts[piece - 1], out=cursors[piece])
    low_rows = cpu.empty(entries if shift else 0, np.uint16 if shift <= 16 else np.int64)
    out = cpu.empty(entries, columns.dtype), cpu.empty(entries, bits.dtype)
    source = rows, columns, bits
    cpu.launch(deal, entries, step, shift, buckets, cursors, *source, low_rows, *out, step=step)
    indptr = starts
    if shift:
        indptr = cpu.zeros(count + 1, np.int64)
        spare = (PerThread(int(sizes.max()), array.dtype) for array in out)
        cpu.launch(
            sort_bucket, buckets, shift, count, starts, low_rows, *out, indptr, *spare, step=1
        )
    return indptr, out[0], out[1].view(values.dtype)


def argsort(cpu: Cpu, keys: Array, extent: int) -> Array:
    """Radix sort, least significant digit first."""
    order = np.arange(keys.size, dtype=index_dtype(keys.size))
    width = max(1, (extent - 1).bit_length())
    widest = min(RADIX_BITS, max(BUCKET_BITS, keys.size.bit_length()))
    digit_bits = -(-width // -(-width // widest))
    for shift in range(0, width, digit_bits):
        digits = ((keys >> shift) & ((1 << digit_bits) - 1)).astype(np.int32, copy=False)
        _, order, keys = group(cpu, digits, 1 << digit_bits, order, keys)
    return order
