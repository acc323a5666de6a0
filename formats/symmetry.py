"""Matrices that a file gives by one triangle."""

from collections.abc import Iterator

import numpy as np

from spcli.formats.stored import Entries, Stored, sorting_bytes
from spcli.kernels.canonical import checked_coo
from spcli.kernels.dtypes import arithmetic, is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import Dense, Tensor

SYMMETRIES = ("symmetric", "skew-symmetric", "hermitian")
BOTH_TRIANGLES = "it has entries in both triangles, but a {} matrix lists only one"
SKEW_DIAGONAL = "a skew-symmetric matrix has zeros on its diagonal"


class TriangleCheck:
    """Finds the entries that contradict a symmetry, in one batch of entries after another."""

    def __init__(self, symmetry: str) -> None:
        self.symmetry = symmetry
        self.is_lower: bool | None = None

    def __call__(self, coords: Array, values: Array) -> tuple[Array, str]:
        rows, columns = coords
        if self.symmetry == "skew-symmetric" and values.size:
            on_diagonal = (rows == columns) & (values != 0)
            if on_diagonal.any():
                return on_diagonal, SKEW_DIAGONAL
        if self.is_lower is None and (off_diagonal := rows != columns).any():
            first = off_diagonal.argmax()
            self.is_lower = bool(rows[first] > columns[first])
        return rows < columns if self.is_lower else rows > columns, BOTH_TRIANGLES.format(
            self.symmetry
        )


def mirror(
    coords: tuple[Array, ...], values: Array, symmetry: str
) -> tuple[tuple[Array, ...], Array]:
    """The entries of both triangles, in an order that leaves sorted rows once grouped by row."""
    rows, columns = coords
    outside = rows != columns
    images = values[outside]
    if symmetry == "hermitian" and values.dtype.kind == "c":
        images = images.conj()
    elif symmetry == "skew-symmetric":
        images = arithmetic(lambda x: Dense(-x.values), [Dense(images)], lambda size: size).values
        if is_integral(values.dtype):
            fits = values.dtype.kind == "i" and (images.astype(values.dtype) == images).all()
            images, values = (
                x.astype(values.dtype if fits else np.int64) for x in (images, values)
            )
    halves = [(rows, columns, values), (columns[outside], rows[outside], images)]
    if (rows < columns).any():
        halves.reverse()
    rows, columns, values = map(np.concatenate, zip(*halves, strict=True))
    return (rows, columns), values


class Mirrored(Stored):
    """A square sparse matrix, of which `triangle` is stored."""

    def __init__(self, triangle: Stored, triangle_spec: Spec, symmetry: str) -> None:
        self.triangle, self.symmetry, self.check = triangle, symmetry, TriangleCheck(symmetry)
        self.layout, self.kind, self.size = triangle.layout, triangle.kind, 2 * triangle.size
        self.has_batches = triangle.has_batches
        self._spec = Spec.sparse(triangle_spec.shape, triangle_spec.dtype, 2 * triangle_spec.nnz)

    def spec(self) -> Spec:
        return self._spec

    def loading_bytes(self) -> int:
        spec = self._spec
        both = working_bytes(spec) + sorting_bytes(spec.shape, spec.dtype, spec.nnz)
        return self.triangle.loading_bytes() + both

    def _mirrored(self, coords: tuple[Array, ...], values: Array) -> Entries:
        wrong, cause = self.check(np.array(coords), values)
        if wrong.any():
            raise Refusal(cause)
        return mirror(coords, values, self.symmetry)

    def batches(self, entries: int) -> Iterator[Entries]:
        for coords, values in self.triangle.batches(max(1, entries // 2)):
            yield self._mirrored(tuple(indices.astype(np.int64) for indices in coords), values)

    def load(self) -> Tensor:
        triangle = self.triangle.load()
        assert not isinstance(triangle, Dense)
        return checked_coo(triangle.shape, *self._mirrored(coordinates(triangle), triangle.values))
