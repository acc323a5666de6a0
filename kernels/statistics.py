"""Figures that describe a tensor, and a coarse picture of its pattern."""

import math
from bisect import bisect
from collections import Counter
from itertools import accumulate
from typing import Any

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.layout import to_coo, to_sparse
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.merge import same_pattern
from spcli.kernels.primitives.reduce import SparseSlices
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import Csr, Shape, Sparse, Tensor

SYMMETRIES = ("symmetric", "skew-symmetric", "hermitian", "structural")  # the first that holds


def _symmetries(rows: Sparse, mirrored: Sparse) -> set[str]:
    """Those that some rows of a matrix allow, given the same rows of its transpose."""
    ours, theirs = rows.values, restrict(mirrored, rows).values
    found = {"structural"} if same_pattern(to_coo(rows), to_coo(mirrored)) else set[str]()
    if np.count_nonzero(ours) != np.count_nonzero(theirs):
        return found
    images = {"symmetric": theirs}
    if rows.dtype.kind in "ifc":
        # The least integer is its own negative, as only zero should be.
        images["skew-symmetric"] = np.where(theirs == -theirs, 0, -theirs)
    if rows.dtype.kind == "c":
        images["hermitian"] = theirs.conj()
    return found | {x for x, image in images.items() if np.array_equal(ours, image, equal_nan=True)}


class Figures:
    """Gathered block by block. A dense tensor's rows, symmetry and bandwidth are its non-zeros'."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.entries = self.stored_zeros = self.nans = self.lower = self.upper = 0
        self.extremes: list[Any] = []  # of the values, or of complex ones' magnitudes
        self.rows_of_length = Counter[int]()  # empty rows are never listed
        self.is_square = len(shape) == 2 and shape[0] == shape[1]
        self.symmetries = set(SYMMETRIES)

    def add(self, first_row: int, block: Tensor, mirrored: Tensor | None = None) -> None:
        """A square matrix needs `mirrored`, the same rows of its transpose."""
        sparse = to_sparse(block)
        self.entries += sparse.nnz
        self.stored_zeros += block.nnz - int(np.count_nonzero(block.values))
        values = abs(block.values) if block.dtype.kind == "c" else block.values
        self.nans += (nans := int(np.count_nonzero(values != values)))
        if nans < values.size:
            self.extremes += np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        if sparse.ndim > 1 and sparse.nnz:
            lengths = row_lengths(SparseSlices(sparse, (sparse.ndim - 1,)).indptr)
            lengths, rows = np.unique(lengths[lengths > 0], return_counts=True)
            self.rows_of_length.update(dict(zip(lengths.tolist(), rows.tolist(), strict=True)))
        if sparse.ndim == 2 and sparse.nnz:
            rows, columns = coordinates(sparse)
            diagonals = columns - rows
            self.lower = max(self.lower, first_row - int(diagonals.min()))
            self.upper = max(self.upper, int(diagonals.max()) - first_row)
        if mirrored is not None and self.symmetries:
            self.symmetries &= _symmetries(sparse, to_sparse(mirrored))

    def _row_lengths(self) -> dict[str, Any] | None:
        if len(self.shape) < 2 or not (rows := math.prod(self.shape[:-1])):
            return None
        empty = rows - self.rows_of_length.total()
        lengths, counts = zip((0, empty), *sorted(self.rows_of_length.items()), strict=True)
        ends = list(accumulate(counts))
        percents = {"min": 0, "median": 50, "p99": 99, "max": 100}
        quantiles = {x: lengths[bisect(ends, (rows - 1) * p // 100)] for x, p in percents.items()}
        return {**quantiles, "mean": self.entries / rows, "empty": empty}

    def summary(self) -> dict[str, Any]:
        cells = math.prod(self.shape)
        symmetry = next((name for name in SYMMETRIES if name in self.symmetries), "none")
        return {
            "stored_zeros": self.stored_zeros,
            "density": self.entries / cells if cells else 0.0,
            "min": min(self.extremes, default=None),
            "max": max(self.extremes, default=None),
            "nan": self.nans,
            "row_lengths": self._row_lengths(),
            "symmetry": symmetry if self.is_square else None,
            "bandwidth": {"lower": self.lower, "upper": self.upper}
            if len(self.shape) == 2
            else None,
        }


@kernel
def count_pixels(
    line: int, _: int, width: int, scale: Any, bounds: Array, columns: Array, counts: Array
) -> None:
    for p in range(bounds[line], bounds[line + 1]):
        counts[line * width + min(int((columns[p] + 0.5) * scale), width - 1)] += 1


def add_pixel_counts(sparse: Sparse, counts: Array) -> None:
    """Count the entries under each pixel. Rows run over all axes but the last."""
    height, width = counts.shape
    if not (sparse.nnz and sparse.ndim):
        counts += sparse.nnz
        return
    rows = math.prod(sparse.shape[:-1])
    tops = [(2 * line * rows + height - 1) // (2 * height) for line in range(height + 1)]
    if isinstance(sparse, Csr):
        bounds = sparse.indptr[tops]
    else:
        places = np.zeros(sparse.nnz)
        for indices, size in zip(sparse.coords[:-1], sparse.shape, strict=False):
            places = places * size + indices
        bounds = np.searchsorted(places, np.array(tops, float))
        bounds[-1] = sparse.nnz
    (columns,) = coordinates(sparse, (sparse.ndim - 1,))
    scale = np.float64(width / sparse.shape[-1])
    cpu.launch(count_pixels, height, width, scale, bounds, columns, counts, step=1)
