"""Figures that describe a tensor, and a coarse picture of its pattern."""

import math
from typing import Any

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.layout import to_coo, to_sparse
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.merge import same_pattern
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.primitives.reduce import SparseSlices
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import Csr, Sparse, Tensor


def value_range(tensor: Tensor) -> dict[str, Any]:
    """The range of the stored values, or of complex ones' magnitudes. NaNs are counted apart."""
    values = abs(tensor.values) if tensor.dtype.kind == "c" else tensor.values
    nans = int(np.count_nonzero(values != values))
    if nans == values.size:
        return {"min": None, "max": None, "nan": nans}
    return {"min": np.fmin.reduce(values, None), "max": np.fmax.reduce(values, None), "nan": nans}


def row_figures(tensor: Sparse) -> dict[str, Any] | None:
    """The distribution of entries per row. Empty rows are counted, never listed."""
    if tensor.ndim < 2 or not (rows := math.prod(tensor.shape[:-1])):
        return None
    lengths = row_lengths(SparseSlices(tensor, (tensor.ndim - 1,)).indptr)
    lengths = np.sort(lengths[lengths > 0])
    empty = rows - lengths.size

    def ranked(percent: int) -> int:
        at = (rows - 1) * percent // 100 - empty
        return int(lengths[at]) if at >= 0 else 0

    quantiles = {"min": ranked(0), "median": ranked(50), "p99": ranked(99), "max": ranked(100)}
    return {**quantiles, "mean": tensor.nnz / rows, "empty": empty}


def symmetry(matrix: Sparse) -> str | None:
    """Name a square matrix's symmetry. It is `structural` where only the pattern has one."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        return None
    mirrored = permute(matrix, (1, 0))
    ours, theirs = matrix.values, restrict(mirrored, matrix).values
    if np.count_nonzero(ours) == np.count_nonzero(theirs):
        images = {"symmetric": theirs}
        if matrix.dtype.kind in "ifc":
            # The least integer is its own negative, as only zero should be.
            images |= {
                "skew-symmetric": np.where(theirs == -theirs, 0, -theirs),
                "hermitian": theirs.conj(),
            }
        for name, image in images.items():
            if np.array_equal(ours, image, equal_nan=True):
                return name
    return "structural" if same_pattern(to_coo(matrix), to_coo(mirrored)) else "none"


def bandwidth(matrix: Sparse) -> dict[str, int] | None:
    if matrix.ndim != 2:
        return None
    rows, columns = coordinates(matrix)
    diagonals = columns - rows
    return {"lower": -int(diagonals.min(initial=0)), "upper": int(diagonals.max(initial=0))}


@kernel
def count_pixels(
    line: int, _: int, width: int, scale: Any, bounds: Array, columns: Array, counts: Array
) -> None:
    for p in range(bounds[line], bounds[line + 1]):
        counts[line * width + min(int((columns[p] + 0.5) * scale), width - 1)] += 1


def pixel_counts(tensor: Tensor, height: int, width: int) -> Array:
    """The entries under each pixel. Rows run over all axes but the last."""
    sparse, counts = to_sparse(tensor), np.zeros((height, width), np.int64)
    if not (sparse.nnz and sparse.ndim):
        return counts + sparse.nnz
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
    return counts
