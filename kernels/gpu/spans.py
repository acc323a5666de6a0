"""A thread's share of a sum: the terms p, p + stride, ... of a span.

A term is `term(p, key, j, width, columns, values, other)`, which reads what it needs of those.
The terms are cut into chunks of a fixed length. One that lies within a single row is summed
beforehand, by other threads, so that no long row holds up the card.
"""

from functools import cache

from spcli.kernels.kernel import Array, Kernel, Scalar, kernel
from spcli.kernels.primitives.search import row_holding

UNROLLED = 4  # terms that a thread reads before it waits for the first


@kernel
def product_term(
    p: int, key: int, j: int, width: int, columns: Array, values: Array, dense: Array
) -> Scalar:
    """For column j of a sparse matrix times a dense, row-major one."""
    return values[p] * dense[columns[p] * width + j]


@kernel
def chunk_total(
    chunk: int, key: int, j: int, width: int, columns: Array, values: Array, totals: Array
) -> Scalar:
    return totals[chunk * width + j]


@kernel
def row_around(indptr: Array, rows: int, first: int, last: int) -> int:
    """The row that has all the entries [first, last), or -1."""
    row = row_holding(indptr, rows, first)
    return row if row >= 0 and indptr[row + 1] >= last else -1


@cache
def span_reducer(combine: Kernel, term: Kernel) -> Kernel:
    @kernel
    def reduce_span(
        total: Scalar, p: int, last: int, stride: int,
        key: int, j: int, width: int, columns: Array, values: Array, other: Array,
    ) -> Scalar:  # fmt: skip
        while p < last:
            for n in range(UNROLLED):
                value = term(min(p + n * stride, last - 1), key, j, width, columns, values, other)
                if p + n * stride < last:
                    total = combine(total, value)
            p += UNROLLED * stride
        return total

    return reduce_span


@cache
def row_reducer(combine: Kernel, term: Kernel) -> Kernel:
    of_terms, of_chunks = span_reducer(combine, term), span_reducer(combine, chunk_total)

    @kernel
    def reduce_row(
        total: Scalar, first: int, last: int, lane: int, lanes: int, chunk_bits: int, totals: Array,
        key: int, j: int, width: int, columns: Array, values: Array, other: Array,
    ) -> Scalar:  # fmt: skip
        """A lane's share of the row [first, last), with `totals` in place of its whole chunks."""
        low = ((first - 1) >> chunk_bits) + 1
        high = last >> chunk_bits
        if low < high:
            head_end = low << chunk_bits
            total = of_terms(
                total, first + lane, head_end, lanes, key, j, width, columns, values, other
            )
            total = of_chunks(
                total, low + lane, high, lanes, key, j, width, columns, values, totals
            )
            first = high << chunk_bits
        return of_terms(total, first + lane, last, lanes, key, j, width, columns, values, other)

    return reduce_row
