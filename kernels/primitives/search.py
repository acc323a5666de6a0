"""Binary searches that kernels share."""

from spcli.kernels.kernel import Array, Scalar, kernel


@kernel
def lower_bound(array: Array, low: int, high: int, target: Scalar) -> int:
    """The first position in [low, high) of a sorted array that holds at least `target`, or high."""
    while low < high:
        middle = (low + high) >> 1
        if array[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def row_at(indptr: Array, rows: int, unit: int) -> int:
    """The first row that starts at or after a unit of work, counting one per row and per entry.

    A launch over rows + entries units gives the slice [begin, end) the rows from row_at(begin) to
    row_at(end): whole rows, and about equal work.
    """
    low = 0
    high = rows
    while low < high:
        middle = (low + high) >> 1
        if indptr[middle] + middle < unit:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def share_of(indptr: Array, rows: int, begin: int, end: int) -> tuple[int, int, int, int]:
    """The rows [top, bottom) that start in a slice, and its entries [first, last).

    The launch is over rows + entries units, so threads share a long row and a run of empty ones.
    The first entries may be of row top - 1.
    """
    top = row_at(indptr, rows, begin)
    bottom = row_at(indptr, rows, end)
    return top, bottom, begin - top, end - bottom


@kernel
def row_holding(indptr: Array, rows: int, entry: int) -> int:
    return lower_bound(indptr, 0, rows, entry + 1) - 1
