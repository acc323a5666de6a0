"""From arrays as a file gives them to a canonical tensor: checked, sorted, duplicates summed."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64, INT64, agrees, checked_cast, is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.compact import compacted
from spcli.kernels.primitives.coordinates import is_ascending
from spcli.kernels.primitives.fold import Fold, fold_rows, from_matrix
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import compress_rows
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.primitives.segments import segment_sums
from spcli.kernels.primitives.sort import inspect_rows, sort_rows
from spcli.kernels.tensor import Coo, Csr, DType, Shape, Sparse, check_shape

FEW_DUPLICATES = 16  # entries for each duplicate


def _narrowed(sums: Array, dtype: DType, estimated: Callable[[], Array]) -> Array:
    """Sums in 64 bits, back in their terms' type if that holds them."""
    if dtype.kind == "b" or not is_integral(dtype):
        return sums.astype(dtype, copy=False)
    if dtype.itemsize < INT64.itemsize:
        narrowed = sums.astype(dtype)
        return narrowed if bool((narrowed == sums).all()) else sums
    estimate = estimated()
    for wide in (dtype, np.uint64):
        if agrees(sums.view(wide), estimate):
            return sums.view(wide)
    raise Refusal("integer overflow: duplicate entries sum to more than 64 bits hold")


def _sum_duplicates(runs: Array, values: Array) -> Array:
    sums = segment_sums(runs, values)
    return _narrowed(sums, values.dtype, lambda: segment_sums(runs, values.astype(FLOAT64)))


def sum_in_parts(parts: Iterable[Array], dtype: DType) -> Array:
    """As `canonical` sums the duplicates of one position, for more of them than fit in memory."""
    from spcli.kernels.cpu.totals import Totals

    totals, estimates = Totals(cpu, plus, 1, dtype), Totals(cpu, plus, 1, FLOAT64)
    for part in parts:
        totals.add_to_first(part)
        if dtype.kind in "iu":
            estimates.add_to_first(part.astype(FLOAT64))
    return _narrowed(totals.finish(), dtype, estimates.finish)


def _without_few_duplicates(matrix: Csr, is_first: Array) -> Csr:
    """Only the entries that share a position are listed and summed."""
    xp, firsts = matrix.xp, compacted(matrix, is_first[:-1])
    shared = xp.flatnonzero(~(is_first[:-1] & is_first[1:]))
    starts = xp.flatnonzero(gather(is_first, shared))
    runs = xp.concatenate([starts, xp.full(1, shared.size)])
    sums = _sum_duplicates(runs, gather(matrix.values, shared))
    repeats_before = starts - xp.arange(starts.size)
    places = gather(shared, starts) - repeats_before
    firsts.values[places] = 0  # a term need not fit the type of its sum
    values = checked_cast(firsts.values, sums.dtype)
    values[places] = sums
    return firsts.with_values(values)


def _without_duplicates(matrix: Csr) -> Csr:
    """For sorted rows."""
    xp, entries = matrix.xp, matrix.nnz
    is_first = matrix.device.empty(entries + 1, np.bool_)  # the last one ends the last run
    is_first[1:-1] = matrix.columns[1:] != matrix.columns[:-1]
    is_first[matrix.indptr] = True
    if FEW_DUPLICATES * (is_first.size - int(xp.count_nonzero(is_first))) < entries:
        return _without_few_duplicates(matrix, is_first)
    runs = xp.flatnonzero(is_first)
    indptr, values = xp.searchsorted(runs, matrix.indptr), _sum_duplicates(runs, matrix.values)
    return Csr(matrix.shape, indptr, gather(matrix.columns, runs[:-1]), values)


def _tidy_rows(matrix: Csr) -> Csr:
    unsorted, repeated = inspect_rows(matrix)
    if unsorted:
        matrix = sort_rows(matrix)
        _, repeated = inspect_rows(matrix)
    return _without_duplicates(matrix) if repeated else matrix


def _grouped(rows: Fold, columns: Fold) -> Csr:
    numbers, indices, values = rows.numbers(), columns.numbers(), rows.tensor.values
    arrays: tuple[Array, ...]
    if is_ascending(numbers):
        arrays = compress_rows(numbers, rows.extent), indices, values
    else:
        arrays = rows.tensor.device.group(numbers, rows.extent, indices, values)
    return Csr((rows.extent, columns.extent), *arrays)


def _by_rows(raw: Coo, tidy: Callable[[Csr], Csr]) -> Sparse:
    """Group the entries by row, stably, and apply `tidy`, which frees them if it sorts them."""
    (folds,) = fold_rows(raw)
    return from_matrix(tidy(_grouped(*folds)), *folds)


def canonical(raw: Sparse) -> Sparse:
    """Sort entries whose indices are in range, and sum duplicates in the order they came."""
    return _tidy_rows(raw) if isinstance(raw, Csr) else _by_rows(raw, _tidy_rows)


def sorted_entries(raw: Coo) -> Sparse:
    """As `canonical`, but duplicates stay apart."""
    return _by_rows(raw, lambda rows: sort_rows(rows) if inspect_rows(rows)[0] else rows)


def check_integers(array: Array, length: int, what: str) -> None:
    if array.dtype.kind not in "iu" and array.size:
        raise Refusal(f"the {what} are {array.dtype}, not integers")
    if array.shape != (length,):
        found = " x ".join(f"{size:,}" for size in array.shape) or "1"
        raise Refusal(f"lengths disagree: {found} {what}, where {length:,} are expected")


def check_indices(indices: Array, length: int, size: int) -> None:
    check_integers(indices, length, "indices")
    if length:
        for extreme in (int(indices.min()), int(indices.max())):
            if not 0 <= extreme < size:
                raise Refusal(f"index {extreme} is out of range for an axis of size {size}")


def check_pointers(indptr: Array, rows: int, entries: int) -> None:
    check_integers(indptr, rows + 1, "pointers")
    if not is_ascending(indptr):
        raise Refusal(f"the pointers go backwards after row {(indptr[1:] < indptr[:-1]).argmax()}")
    if (indptr[0], indptr[-1]) != (0, entries):
        span = f"from {indptr[0]} to {indptr[-1]}"
        raise Refusal(f"lengths disagree: the pointers run {span}, over {entries:,} entries")


def _entries(values: Array) -> int:
    if values.ndim != 1:
        raise Refusal(f"the values have {values.ndim} axes, where a flat array is expected")
    return int(values.size)


def checked_coo(shape: Shape, coords: Sequence[Array], values: Array) -> Sparse:
    """The tensor of untrusted arrays on the host."""
    if len(coords) != len(check_shape(shape)):
        raise Refusal(f"lengths disagree: {len(coords)} index arrays for {len(shape)} axes")
    for indices, size in zip(coords, shape, strict=True):
        check_indices(indices, _entries(values), size)
    return canonical(Coo(shape, tuple(map(np.ascontiguousarray, coords)), values))


def checked_csr(shape: Shape, indptr: Array, columns: Array, values: Array) -> Sparse:
    """The matrix of untrusted arrays on the host."""
    if len(check_shape(shape)) != 2:
        raise Refusal(f"compressed rows or columns need 2 axes, not {len(shape)}")
    check_indices(columns, _entries(values), shape[1])
    check_pointers(indptr, shape[0], values.size)
    return canonical(Csr(shape, indptr, columns, values))
