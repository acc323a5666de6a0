"""C = A (+) B on the CPU, on the union of irregular patterns.

One pass notes the steps of the merge path, and a second follows them to fill C. Neither branches on
which operand comes next.
"""

from functools import cache

import numpy as np

from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.merge_path import locate, next_key, readable_entries, unfilled
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.tensor import Csr

# The kinds of step. PAIRED takes an entry of A whose position B has too; the next step takes B's.
FROM_B, FROM_A, ROW_END, PAIRED = range(4)
SIGN_BIT = np.uint64(63)


@kernel
def take_step(
    step: int, row: int, i: int, a_last: int, b_last: int,
    a_indptr: Array, a_columns: Array, b_indptr: Array, b_columns: Array, path: Array,
) -> tuple[Scalar, Scalar]:  # fmt: skip
    """Note a step, and give the row and the place in A after it."""
    j = step - row - i
    a_key = next_key(a_columns, i, a_indptr[row + 1], a_last)
    b_key = next_key(b_columns, j, b_indptr[row + 1], b_last)
    row_ends = np.int64((a_key & b_key) >> SIGN_BIT)
    from_a = np.int64(a_key <= b_key) - row_ends
    path[step] = np.uint8(from_a + 2 * np.int64(a_key == b_key))
    return row + row_ends, i + from_a


@kernel
def trace_slice(
    begin: int, end: int, size: int, rows: int, a_last: int, b_last: int,
    a_indptr: Array, a: Array, b_indptr: Array, b: Array, path: Array, starts: Array, counts: Array,
) -> None:  # fmt: skip
    """Given the columns `a` and `b`, note a slice's steps, its start, and its entries of C.

    A step waits for the one before it, so three stretches of the path are walked side by side.
    """
    second = begin + (end - begin) // 3
    third = second + (second - begin)
    row1, i1 = locate(begin, rows, a_indptr, a, b_indptr, b)
    row2, i2 = locate(second, rows, a_indptr, a, b_indptr, b)
    row3, i3 = locate(third, rows, a_indptr, a, b_indptr, b)
    starts[begin // size * 2] = row1
    starts[begin // size * 2 + 1] = i1
    for n in range(second - begin):
        row1, i1 = take_step(begin + n, row1, i1, a_last, b_last, a_indptr, a, b_indptr, b, path)
        row2, i2 = take_step(second + n, row2, i2, a_last, b_last, a_indptr, a, b_indptr, b, path)
        row3, i3 = take_step(third + n, row3, i3, a_last, b_last, a_indptr, a, b_indptr, b, path)
    for step in range(third + (second - begin), end):
        row3, i3 = take_step(step, row3, i3, a_last, b_last, a_indptr, a, b_indptr, b, path)
    count = 0
    for step in range(begin, end):
        count += path[step] <= FROM_A
    counts[begin // size] = count


@cache
def _merger(combine: Kernel) -> Kernel:
    @kernel
    def merge_slice(
        begin: int, end: int, size: int, a_last: int, b_last: int, zero: Scalar,
        path: Array, starts: Array, offsets: Array,
        a_columns: Array, a_values: Array, b_columns: Array, b_values: Array,
        indptr: Array, columns: Array, values: Array,
    ) -> None:  # fmt: skip
        at = offsets[begin // size]
        stop = offsets[begin // size + 1]
        row = starts[begin // size * 2]
        i = starts[begin // size * 2 + 1]
        last_row = starts[begin // size * 2 + 2]
        follows_pair = begin > 0 and path[begin - 1] == PAIRED
        if at == stop:
            for own in range(row, last_row):
                indptr[own + 1] = at
            end = begin
        for step in range(begin, end):
            kind = np.int64(path[step])
            j = step - row - i
            if follows_pair:
                columns[at] = b_columns[j]
                values[at] = combine(a_values[i - 1], b_values[j])
                at += 1
            else:
                # The entry that is not taken goes to the next place, which is written again.
                a_place = at + np.int64(kind != FROM_A)
                b_place = at + np.int64(kind != FROM_B)
                if a_place < stop:
                    columns[a_place] = a_columns[min(i, a_last)]
                    values[a_place] = combine(a_values[min(i, a_last)], zero)
                if b_place < stop:
                    columns[b_place] = b_columns[min(j, b_last)]
                    values[b_place] = combine(zero, b_values[min(j, b_last)])
                at += kind <= FROM_A
            if row < last_row:
                indptr[row + 1] = at
            follows_pair = kind == PAIRED
            row += kind == ROW_END
            i += kind & FROM_A

    return merge_slice


def trace(a: Csr, b: Csr, steps: int) -> tuple[Array, Array, Array]:
    """The first steps of the path; each slice's first row and place in A; and its entries of C."""
    device, slices = a.device, a.device.slices(steps)
    (a_columns, _), (b_columns, _) = readable_entries(a), readable_entries(b)
    path, counts = device.empty(steps, np.uint8), device.empty(slices, np.int64)
    starts = device.empty(2 * slices + 1, np.int64)
    starts[-1:] = a.rows
    sizes = device.slice_size, a.rows, a_columns.size - 1, b_columns.size - 1
    patterns = a.indptr, a_columns, b.indptr, b_columns
    device.launch(trace_slice, steps, *sizes, *patterns, path, starts, counts)
    return path, starts, counts


def merge_along_path(combine: Kernel, a: Csr, b: Csr) -> Csr:
    device, steps = a.device, a.rows + a.nnz + b.nnz
    path, starts, counts = trace(a, b, steps)
    offsets, of_a, of_b = running_total(counts), readable_entries(a), readable_entries(b)
    c = unfilled(a, int(offsets[-1]))
    sizes = device.slice_size, of_a[0].size - 1, of_b[0].size - 1
    arrays = path, starts, offsets, *of_a, *of_b, *c.arrays
    device.launch(_merger(combine), steps, *sizes, a.dtype.type(0), *arrays)
    return c
