"""Products computed only at chosen positions. Each function returns one value per position."""

from functools import cache

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel, reassociating_kernel
from spcli.kernels.primitives.search import lower_bound, row_at
from spcli.kernels.primitives.spgemm import measure
from spcli.kernels.tensor import Csr, index_dtype

SEARCH_COST = 16  # a binary search, in look-ups of a table


@reassociating_kernel
def dense_dots_slice(
    begin: int, end: int, length: int, zero: Scalar,
    a_rows: Array, b_rows: Array, a: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    for p in range(begin, end):
        i = a_rows[p] * length
        j = b_rows[p] * length
        total = zero
        for k in range(length):
            total += a[i + k] * b[j + k]
        out[p] = total


def dense_dots(a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], for two dense matrices."""
    device, length = device_of(a), a.shape[1]
    out, step = device.empty(a_rows.size, a.dtype), max(1, 16 * device.slice_size // (16 + length))
    operands = a_rows, b_rows, a.ravel(), b.ravel()
    device.launch(dense_dots_slice, out.size, length, a.dtype.type(0), *operands, out, step=step)
    return out


@kernel
def mixed_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, a_rows: Array, b_rows: Array,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    for p in range(begin, end):
        j = b_rows[p] * length
        total = zero
        for q in range(indptr[a_rows[p]], indptr[a_rows[p] + 1]):
            total += values[q] * b[j + columns[q]]
        out[p] = total


def mixed_dots(a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
    """out[p] = a[a_rows[p]] . b[b_rows[p]], for a sparse and a dense matrix."""
    out = a.device.empty(a_rows.size, a.dtype)
    operands = a_rows, b_rows, *a.arrays, b.ravel()
    a.device.launch(mixed_dots_slice, out.size, a.width, a.dtype.type(0), *operands, out)
    return out


@kernel
def add_to_marked(p: int, q: int, s: int, a: Array, b: Array, out: Array) -> None:
    out[s] += a[p] * b[q]


@kernel
def add_to_leading(p: int, q: int, s: int, a: Array, b: Array, out: Array) -> None:
    out[p] += a[s] * b[q]


@cache
def _triangles(meet: Kernel, has_table: bool) -> Kernel:
    @kernel
    def triangles_slice(
        begin: int, end: int, rows: int, work: Array,
        lead_indptr: Array, lead_columns: Array, mark_indptr: Array, mark_columns: Array,
        b_indptr: Array, b_columns: Array, a: Array, b: Array, out: Array, table: Array,
    ) -> None:  # fmt: skip
        """Call `meet` for all entries p = (i, k) of Lead, q = (k, j) of B and s = (i, j) of Mark.

        table[j] - 1 is the latest entry of Mark in column j. A thread's rows ascend, so entries
        of earlier rows need no clearing.
        """
        for row in range(row_at(work, rows, begin), row_at(work, rows, end)):
            first = mark_indptr[row]
            last = mark_indptr[row + 1]
            if has_table:
                for s in range(first, last):
                    table[mark_columns[s]] = s + 1
            for p in range(lead_indptr[row], lead_indptr[row + 1]):
                b_first = b_indptr[lead_columns[p]]
                b_last = b_indptr[lead_columns[p] + 1]
                if has_table and b_last - b_first <= SEARCH_COST * (last - first):
                    for q in range(b_first, b_last):
                        if table[b_columns[q]] > first:
                            meet(p, q, table[b_columns[q]] - 1, a, b, out)
                elif b_last - b_first > last - first:
                    for s in range(first, last):
                        q = lower_bound(b_columns, b_first, b_last, mark_columns[s])
                        if q < b_last and b_columns[q] == mark_columns[s]:
                            meet(p, q, s, a, b, out)
                else:
                    for q in range(b_first, b_last):
                        s = lower_bound(mark_columns, first, last, b_columns[q])
                        if s < last and mark_columns[s] == b_columns[q]:
                            meet(p, q, s, a, b, out)

    return triangles_slice


def masked_product(a: Csr, b: Csr, mask: Csr, transpose_b: bool) -> Array:
    """A @ B or A @ B.T at the mask's entries, with no transposing.

    For A @ B, each entry of A leads to a row of B, which is matched against the mask's row. For
    A @ B.T, each entry of the mask does, and is matched against A's row. Both sum in one order.
    """
    device = a.device
    lead, mark, meet = (mask, a, add_to_leading) if transpose_b else (a, mask, add_to_marked)
    work, _ = measure(lead, b)
    table = device.scratch(b.width, index_dtype(mark.nnz))
    out = device.zeros(mask.nnz, a.dtype)
    patterns = lead.indptr, lead.columns, mark.indptr, mark.columns, b.indptr, b.columns
    arrays = work, *patterns, a.values, b.values, out, work if table is None else table
    device.launch(_triangles(meet, table is not None), int(work[-1]) + a.rows, a.rows, *arrays)
    return out
