"""A tensor's values at the stored positions of another, with broadcasting."""

from typing import NamedTuple

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.coordinates import coordinates, ravel
from spcli.kernels.primitives.fold import ANY_INDEX, as_matrix, fold
from spcli.kernels.primitives.gather import as_bits, gather
from spcli.kernels.primitives.merge import same_pattern
from spcli.kernels.primitives.search import lower_bound
from spcli.kernels.tensor import Dense, Sparse, Tensor

NEARBY = 16  # entries worth scanning before a binary search


class Sample(NamedTuple):
    values: Array  # zero where absent; broadcasts against the pattern's values
    stored: Array | None = None  # None where nothing is absent

    def only_stored(self, terms: Array) -> Array:
        """Zero the terms of absent entries, which take no part even with inf or NaN."""
        if self.stored is None:
            return terms
        kept: Array = device_of(terms).xp.where(self.stored, terms, terms.dtype.type(0))
        return kept


@kernel
def look_up(
    begin: int, end: int, wanted_rows: Array, wanted_columns: Array,
    indptr: Array, columns: Array, values: Array, out: Array, stored: Array,
) -> None:  # fmt: skip
    """Find the wanted positions. While they ascend in a row, a search resumes from the last."""
    row = -1
    column = 0
    at = 0
    for p in range(begin, end):
        if wanted_rows[p] != row or wanted_columns[p] < column:
            row = wanted_rows[p]
            at = indptr[row]
        column = wanted_columns[p]
        last = indptr[row + 1]
        if at + NEARBY < last and columns[at + NEARBY] < column:
            at = lower_bound(columns, at + NEARBY, last, column)
        while at < last and columns[at] < column:
            at += 1
        if at < last and columns[at] == column:
            out[p] = values[at]
            stored[p] = True


def sample(tensor: Tensor, pattern: Tensor) -> Sample:
    """The tensor's values at the pattern's entries, which are all its cells if it is dense.

    The tensor must broadcast to the pattern's shape.
    """
    if isinstance(tensor, Dense) and isinstance(pattern, Dense):
        return Sample(tensor.values)
    device = tensor.device
    if isinstance(pattern, Dense):
        assert not isinstance(tensor, Dense)
        marks = tensor.with_values(device.xp.ones(tensor.nnz, np.bool_))
        return Sample(scatter(tensor), scatter(marks))

    own = tuple(axis for axis, size in enumerate(tensor.shape) if size != 1)
    theirs = tuple(axis + pattern.ndim - tensor.ndim for axis in own)
    if isinstance(tensor, Dense):
        if not own:
            return Sample(tensor.values.reshape(()))
        cells = ravel(coordinates(pattern, theirs), tuple(tensor.shape[axis] for axis in own))
        return Sample(gather(tensor.values.ravel(), cells))
    if same_pattern(tensor, pattern):
        return Sample(tensor.values)

    cut = max(1, len(own) - 1)  # a vector becomes one column, so that no search is needed
    rows, wanted_rows = fold((tensor, own[:cut]), (pattern, theirs[:cut]))
    columns, wanted_columns = fold((tensor, own[cut:]), (pattern, theirs[cut:]), limit=ANY_INDEX)
    matrix = as_matrix(rows, columns)
    out, stored = device.zeros(pattern.nnz, tensor.dtype), device.zeros(pattern.nnz, np.bool_)
    wanted = wanted_rows.numbers(), wanted_columns.numbers()
    source = matrix.indptr, matrix.columns, as_bits(matrix.values)
    device.launch(look_up, pattern.nnz, *wanted, *source, as_bits(out), stored)
    return Sample(out, stored)


def scatter(tensor: Sparse) -> Array:
    """The dense array."""
    cells = tensor.device.zeros(tensor.shape, tensor.dtype)
    if tensor.nnz:
        (whole,) = fold((tensor, tuple(range(tensor.ndim))), limit=ANY_INDEX)
        cells.reshape(-1)[whole.numbers()] = tensor.values
    return cells


def filled(pattern: Tensor, values: Array) -> Array:
    """Values that broadcast against a pattern's, as an array with one for each entry."""
    if values.shape == pattern.values.shape:
        return pattern.xp.asarray(values)  # type: ignore[no-any-return]
    out = pattern.device.empty(pattern.values.shape, values.dtype)
    out[...] = values
    return out


def is_stored(marks: Sparse, pattern: Tensor) -> Array:
    """For each of the pattern's entries, in a flat array, whether `marks` stores its position."""
    ones = marks.with_values(marks.xp.ones(marks.nnz, np.bool_))
    return filled(pattern, sample(ones, pattern).values).ravel()


def restrict(tensor: Tensor, pattern: Tensor) -> Tensor:
    """The pattern, holding the tensor's values."""
    return pattern.with_values(filled(pattern, sample(tensor, pattern).values))
