"""MTTKRP and tensor times matrix as SciPy's or PyTorch's users write them: by unfolding.

The tensor becomes a matrix with a row for each fibre along its last axis that has entries.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spcli.kernels.ops.subscripts import parsed
from spcli.kernels.tensor import Tensor


class Library(NamedTuple):
    dense: Callable[[Any], Any]  # of a NumPy array
    csr: Callable[[Any], Any]  # of SciPy's


SCIPY = Library(np.asarray, lambda matrix: matrix)


def _factor_axes(subscripts: str, operands: Sequence[Any]) -> list[int] | None:
    """For each factor, the axis of the tensor that it meets. None for any other einsum."""
    (names, *of_factors), result = parsed(subscripts, [x.shape for x in operands])
    if not (len(set(names)) == len(names) > 2 and result and result[-1] not in names):
        return None
    if not of_factors or any(own[1:] != result[-1:] or own[0] not in names for own in of_factors):
        return None
    axes = [names.index(own[0]) for own in of_factors]
    kept = tuple(name for axis, name in enumerate(names) if axis not in axes)
    is_known = len(kept) == 1 or axes == [len(names) - 1]
    return axes if is_known and kept == result[:-1] and len(set(axes)) == len(axes) else None


def suits(subscripts: str, operands: Sequence[Tensor]) -> bool:
    tensor, *factors = operands
    if any(1 in x.shape or not x.nnz for x in operands) or not all(x.is_dense for x in factors):
        return False
    return not tensor.is_dense and _factor_axes(subscripts, operands) is not None


def einsum(subscripts: str, tensor: Any, *factors: Any, library: Library = SCIPY) -> Any:
    axes = _factor_axes(subscripts, [tensor, *factors]) or []
    return _unfolded_product(tensor, dict(zip(axes, factors, strict=True)), library)


def _unfolded_product(tensor: Any, factors: dict[int, Any], library: Library) -> Any:
    """Of a sorted COO array, and a matrix for each of some axes."""
    (*leading, last), (*sizes, length) = tensor.coords, tensor.shape
    is_first = np.zeros(tensor.nnz, bool)
    is_first[0] = True
    for indices in leading:
        is_first[1:] |= indices[1:] != indices[:-1]
    starts = np.flatnonzero(is_first)
    indptr, places = np.append(starts, tensor.nnz).astype(last.dtype), [x[starts] for x in leading]
    fibres = scipy.sparse.csr_array((tensor.data, last, indptr), (starts.size, length))

    matrices = {axis: library.dense(factor) for axis, factor in factors.items()}
    rows = library.csr(fibres) @ matrices.pop(len(sizes)) if len(sizes) in factors else None
    for axis, matrix in matrices.items():
        picked = matrix[library.dense(places[axis])]
        rows = picked if rows is None else rows.__imul__(picked)
    assert rows is not None
    if len(sizes) not in factors:
        return np.asarray(library.csr(fibres.T) @ rows)
    if len(factors) == 1:
        count, width = rows.shape
        coords = *(x.repeat(width) for x in places), np.tile(np.arange(width, dtype="i4"), count)
        result = scipy.sparse.coo_array((np.asarray(rows).ravel(), coords), (*sizes, width))
        result.has_canonical_format = True
        return result
    (kept,) = set(range(len(sizes))) - set(factors)
    ones, pointers = np.ones(starts.size, tensor.dtype), np.arange(starts.size + 1)
    sums = scipy.sparse.csc_array((ones, places[kept], pointers), (sizes[kept], starts.size))
    return np.asarray(library.csr(sums) @ rows)
