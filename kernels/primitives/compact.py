"""Dropping entries of a CSR tensor. One pass counts the others, and a second copies them."""

from functools import cache

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.gather import as_bits
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.primitives.search import share_of
from spcli.kernels.tensor import Csr, Shape, index_dtype

DROPPED = -1


@kernel
def _new_number(old: Array, new_of: Array, p: int) -> Scalar:
    return new_of[old[p]]


@kernel
def _own_if_kept(columns: Array, keep: Array, p: int) -> Scalar:
    return columns[p] | (np.int32(keep[p]) - np.int32(1))  # DROPPED has all bits set


@kernel
def _place_if_counted(_: Array, counts: Array, p: int) -> Scalar:
    return p if counts[p] > 0 else DROPPED


@cache
def _passes(column_of: Kernel) -> tuple[Kernel, Kernel]:
    @kernel
    def count_kept(
        begin: int, end: int, step: int, rows: int, old: Array, rule: Array, indptr: Array,
        counts: Array,
    ) -> None:  # fmt: skip
        _, _, first, last = share_of(indptr, rows, begin, end)
        count = 0
        for p in range(first, last):
            count += column_of(old, rule, p) != DROPPED
        counts[begin // step] = count

    @kernel
    def copy_kept(
        begin: int, end: int, step: int, rows: int, offsets: Array, old: Array, rule: Array,
        indptr: Array, values: Array, out_indptr: Array, out_columns: Array, out: Array,
    ) -> None:  # fmt: skip
        """Copy a span of entries. The next overwrites a dropped one, which spares a branch."""
        at = offsets[begin // step]
        stop = offsets[begin // step + 1]
        top, bottom, first, last = share_of(indptr, rows, begin, end)
        for row in range(top - 1, bottom):
            if row >= top:
                out_indptr[row] = at
            row_end = min(indptr[row + 1], last)
            for p in range(first, row_end):
                if at < stop:
                    column = column_of(old, rule, p)
                    out_columns[at] = column
                    out[at] = values[p]
                    at += column != DROPPED
            first = row_end

    return count_kept, copy_kept


def _compacted(tensor: Csr, shape: Shape, column_of: Kernel, old: Array, rule: Array) -> Csr:
    device, units = tensor.device, tensor.rows + tensor.nnz
    sizes = device.slice_size, tensor.rows
    count_kept, copy_kept = _passes(column_of)
    counts = device.empty(device.slices(units), np.int64)
    device.launch(count_kept, units, *sizes, old, rule, tensor.indptr, counts)
    offsets = running_total(counts)
    entries = int(offsets[-1])
    indptr = device.empty(tensor.rows + 1, np.int64)
    indptr[-1:] = offsets[-1:]
    columns = device.empty(entries, index_dtype(shape[-1]))
    values = device.empty(entries, tensor.dtype)
    source = old, rule, tensor.indptr, as_bits(tensor.values)
    target = indptr, columns, as_bits(values)
    device.launch(copy_kept, units, *sizes, offsets, *source, *target)
    return Csr(shape, indptr, columns, values)


def renumbered(tensor: Csr, old: Array, new_of: Array, shape: Shape) -> Csr:
    """Entry p goes to column new_of[old[p]], unless that is DROPPED. Rows are not sorted again."""
    return _compacted(tensor, shape, _new_number, old, new_of)


def compacted(tensor: Csr, keep: Array) -> Csr:
    """The entries at which `keep` is true."""
    flags = tensor.xp.ascontiguousarray(keep).view(np.uint8)
    return _compacted(tensor, tensor.shape, _own_if_kept, tensor.columns, flags)


def counted_cells(cells: Array, counts: Array) -> tuple[Array, Array]:
    """The places and the values of the cells whose count is not zero."""
    indptr = device_of(cells).upload(np.array([0, cells.size]))
    row = Csr((1, cells.size), indptr, indptr[:0], cells)
    _, places, values = _compacted(row, row.shape, _place_if_counted, indptr[:0], counts).arrays
    return places, values
