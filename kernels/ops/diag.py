"""A vector as the diagonal of a matrix, or a matrix's diagonal as a vector."""

import numpy as np

from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.layout import every_cell
from spcli.kernels.ops.axes import NEW, Axis, Pairing, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.primitives.coordinates import coordinates, keep_entries
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.primitives.search import lower_bound
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Coo, Csr, Dense, Shape, Tensor, check_shape, index_dtype


def _on_diagonal(vector: Tensor, shape: Shape, offset: int) -> Coo:
    entries = every_cell(vector)
    places = coordinates(entries)[0].astype(index_dtype(max(shape)))
    return Coo(shape, (places + max(0, -offset), places + max(0, offset)), entries.values)


def _length(shape: Shape, offset: int) -> int:
    return max(0, min(shape[0] - max(0, -offset), shape[1] - max(0, offset)))


@kernel
def find_diagonal(
    begin: int, end: int, first_row: int, offset: int, indptr: Array, columns: Array, found: Array
) -> None:
    """found[n] is the entry at place n of the diagonal, or -1."""
    for n in range(begin, end):
        row = first_row + n
        p = lower_bound(columns, indptr[row], indptr[row + 1], row + offset)
        found[n] = p if p < indptr[row + 1] and columns[p] == row + offset else -1


def _diagonal_of(matrix: Tensor, offset: int) -> Tensor:
    length = _length(matrix.shape, offset)
    offset = offset if length else max(-matrix.shape[0], min(offset, matrix.shape[1]))
    if isinstance(matrix, Dense):
        places = matrix.xp.arange(length)
        return Dense(matrix.values[places + max(0, -offset), places + max(0, offset)])
    if isinstance(matrix, Csr):
        found, first_row = matrix.device.empty(length, np.int64), max(0, -offset)
        arrays = matrix.indptr, matrix.columns, found
        matrix.device.launch(find_diagonal, length, first_row, offset, *arrays)
        stored = matrix.xp.flatnonzero(found >= 0)
        return Coo((length,), (stored,), gather(matrix.values, gather(found, stored)))
    rows, columns = coordinates(matrix)
    places = Coo((length,), (columns if offset < 0 else rows,), matrix.values)
    return keep_entries(places, columns - rows == offset)


class Diag(Op):
    """Make a sparse diagonal matrix of a vector, or take a matrix's diagonal."""

    example = "spcli diag degrees.npy -o d.mtx"
    offset: int = option("int", "K", "Above the main diagonal; if negative, below.", default=0)
    # A block of rows is not checked again. That of a diagonal matrix has the whole's width.
    is_part, width = False, 0

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        if a.ndim not in (1, 2):
            raise Refusal(f"diag takes a vector or a matrix, not {show_shape(a.shape)}")
        if a.ndim == 1:
            side = a.shape[0] + abs(self.offset)
            shape = (a.shape[0], self.width) if self.is_part else (side, side)
            return Spec.sparse(check_shape(shape), a.dtype, a.nnz)
        if min(a.shape) == 1 < max(a.shape) and not self.is_part:
            raise Refusal(
                f"{show_shape(a.shape)} could be a vector or a matrix: reshape it to -1 for a "
                "diagonal matrix, or slice it for the one entry on its diagonal"
            )
        return like(a, (_length(a.shape, self.offset),), a.dtype)

    def forward(self, operands: Operands) -> Tensor:
        (a,) = operands
        if a.ndim == 1:
            return _on_diagonal(a, self.infer(operands).shape, self.offset)
        return _diagonal_of(a, self.offset)

    def axes(self, operands: Specs) -> list[Axis]:
        (a,), first = operands, max(0, -self.offset)
        if a.ndim == 2:
            rows = range(first, first + _length(a.shape, self.offset))
            return [Axis("taken", ((0, 0),), indices=rows)]
        return [NEW, NEW] if self.offset else [kept((0, 0)), Axis("kept", ((0, 0),), False)]

    def paired(self, operands: Specs) -> list[Pairing]:
        """On a diagonal, row and column stand for the same thing."""
        return [((0, 0), (0, 1))] if operands[0].ndim == 2 else []

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        offset = part.start + max(0, self.offset)
        return self.replace(offset=offset, is_part=True, width=operands[0].shape[-1])

    def gradient_is_separable(self, wrt: int, operands: Specs) -> bool:
        return False

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        (a,), result = operands, self.forward(operands)
        on_result = restrict(g, result)
        if a.ndim == 1:
            return a.with_values(on_result.values)
        return _on_diagonal(on_result, a.shape, self.offset if result.nnz else 0)
