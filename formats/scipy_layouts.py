"""SciPy's BSR and DIA matrices, which are read as lists of entries."""

from collections.abc import Iterator

import numpy as np

from spcli.formats.file_arrays import FileArray, Reshaped
from spcli.formats.sparse_arrays import Compressed, SparseArrays
from spcli.formats.stored import DenseArray, Entries, checked_values
from spcli.kernels.canonical import canonical, check_integers
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import unravel
from spcli.kernels.tensor import Coo, Shape, Tensor, index_dtype

PLACED_AT_ONCE = 1 << 16  # entries


def _from_batches(stored: SparseArrays, batches: Iterator[Entries]) -> Tensor:
    count, end = stored.values.cells, 0
    coords = [cpu.empty(count, index_dtype(size)) for size in stored.shape]
    values = cpu.empty(count, stored.dtype)
    for own_coords, own_values in batches:
        for whole, part in zip((*coords, values), (*own_coords, own_values), strict=True):
            whole[end : end + part.size] = part
        end += own_values.size
    return canonical(Coo(stored.shape, tuple(indices[:end] for indices in coords), values[:end]))


class Blocks(SparseArrays):
    """A CSR matrix whose entries are dense blocks of one shape."""

    layout = "bsr"

    def __init__(self, shape: Shape, indptr: FileArray, indices: FileArray, blocks: FileArray):
        if len(blocks.shape) != 3 or 0 in blocks.shape[1:] or any(np.mod(shape, blocks.shape[1:])):
            raise Refusal("its blocks do not tile its shape")
        super().__init__(shape, blocks, indices, indptr)
        count, self.height, self.width = blocks.shape
        grid_shape = shape[0] // self.height, shape[1] // self.width
        self.grid = Compressed(grid_shape, indptr, indices, Reshaped(blocks, (count,)))
        self.has_batches = not blocks.column_major  # whose blocks are spread over the whole file

    def _places(self, entries: int) -> Iterator[tuple[tuple[Array, Array], slice]]:
        """The coordinates of the values, and where those lie among all in row-major order."""
        area = self.height * self.width
        for (tops, lefts), blocks in self.grid.places(max(1, entries // area)):
            for first in range(0, cells := tops.size * area, entries):
                last, before = min(first + entries, cells), blocks.start * area
                sizes = tops.size, self.height, self.width
                block, row, column = unravel(np.arange(first, last), sizes)
                row = tops.astype(np.int64)[block] * self.height + row
                column = lefts.astype(np.int64)[block] * self.width + column
                yield (row, column), slice(before + first, before + last)

    def batches(self, entries: int) -> Iterator[Entries]:
        self.verify()
        for coords, span in self._places(entries):
            yield coords, checked_values(self.values.part(span.start, span.stop))

    def load(self) -> Tensor:
        self.verify()
        values = checked_values(self.values.read()).ravel()
        places = self._places(PLACED_AT_ONCE)
        return _from_batches(self, ((coords, values[span]) for coords, span in places))


class Diagonals(SparseArrays):
    """Zeros only pad a diagonal, and are dropped, as in SciPy's conversions."""

    layout = "dia"

    def __init__(self, shape: Shape, offsets: FileArray, diagonals: FileArray) -> None:
        if len(diagonals.shape) != 2:
            raise Refusal("its diagonals are not a 2-D array")
        super().__init__(shape, diagonals, offsets)
        self.offsets, self.has_batches = offsets, True

    def batches(self, entries: int) -> Iterator[Entries]:
        cpu.claim(self.offsets.reading_bytes + 8 * self.offsets.cells, "reading its offsets")
        check_integers(offsets := self.offsets.read(), self.values.shape[0], "offsets")
        offsets, (height, width) = offsets.astype(np.int64), self.shape
        for (which, columns), values in DenseArray(self.values).batches(entries):
            rows = columns - offsets[which]
            kept = (values != 0) & (rows >= 0) & (rows < height) & (columns < width)
            yield (rows[kept], columns[kept]), values[kept]

    def load(self) -> Tensor:
        return _from_batches(self, self.batches(PLACED_AT_ONCE))
