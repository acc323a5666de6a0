"""A sum along axes, of a tensor that comes in pieces. It has the bits of the sum in memory."""

import math
from functools import cached_property

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.totals import Totals
from spcli.kernels.dtypes import FLOAT64, OVERFLOW, agrees, is_integral, widest
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import cells_where, every_cell
from spcli.kernels.primitives.coordinates import coordinates, ravel
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.spec import WORD, Shaped, Spec
from spcli.kernels.tensor import Axes, Dense, Tensor

WORDS_PER_SLOT = 8  # for the counts, and for making a tensor of the totals


class RunningSum:
    def __init__(self, operand: Shaped, summed: Axes, result: Spec) -> None:
        self.kept = tuple(axis for axis in range(operand.ndim) if axis not in summed)
        self.sizes, self.spec = tuple(operand.shape[axis] for axis in self.kept), result
        self.nbytes = math.prod(self.sizes) * (
            WORDS_PER_SLOT * WORD + 3 * widest(result.dtype).itemsize
        )

    @cached_property
    def totals(self) -> Totals:
        return Totals(cpu, plus, self.spec.cells, self.spec.dtype)

    @cached_property
    def estimates(self) -> Totals:
        """Of integer sums, in floating point, to show an overflow."""
        return Totals(cpu, plus, self.spec.cells, FLOAT64)

    def add(self, first_row: int, piece: Tensor) -> None:
        terms = {self.totals: piece.values.ravel()}
        if is_integral(self.spec.dtype):
            terms[self.estimates] = piece.values.ravel().astype(FLOAT64)
        slots = self._slots(first_row, piece) if self.kept else None
        for totals, values in terms.items():
            if slots is None:
                totals.add_to_first(values)
            else:
                totals.add(slots, values)

    def _slots(self, first_row: int, piece: Tensor) -> Array:
        coords = list(coordinates(every_cell(piece), self.kept))
        if self.kept[0] == 0:
            coords[0] = coords[0] + np.int64(first_row)
        return ravel(coords, self.sizes)

    def result(self) -> Tensor:
        sums = self.totals.finish()
        if is_integral(self.spec.dtype) and not agrees(sums, self.estimates.finish()):
            raise Refusal(OVERFLOW)
        cells = Dense(sums.astype(self.spec.dtype, copy=False).reshape(self.spec.shape))
        return cells if self.spec.is_dense else cells_where(cells, self.totals.counts > 0)
