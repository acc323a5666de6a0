"""Filtering stored entries."""

import math
import operator
from collections.abc import Iterator

import numpy as np

from spcli.kernels.dtypes import is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import every_cell, to_sparse
from spcli.kernels.ops.base import Op, RowPlan, check_broadcasts, check_real, option
from spcli.kernels.primitives.coordinates import coordinates, keep_entries
from spcli.kernels.primitives.sample import filled, restrict, sample
from spcli.kernels.tensor import Shape, Sparse, Tensor


def _within(tensor: Tensor, values: Array, bound: float, is_lower: bool) -> Array:
    """values >= bound or values <= bound; exactly so for integers, whatever the bound's size."""
    compare = operator.ge if is_lower else operator.le
    if not is_integral(values.dtype):
        return compare(values, values.dtype.type(bound))  # type: ignore[no-any-return]
    values = values.view(np.uint8) if values.dtype.kind == "b" else values
    limits = np.iinfo(values.dtype)
    if not limits.min <= bound <= limits.max:
        return filled(tensor, tensor.xp.asarray(compare(0, bound)))
    whole = math.ceil(bound) if is_lower else math.floor(bound)
    return compare(values, values.dtype.type(whole))  # type: ignore[no-any-return]


class Select(Op):
    """Keep the stored entries that meet every condition given.

    Bounds are inclusive. Every cell of a dense operand counts as stored; the result is sparse.
    """

    example = "spcli select a.mtx --tril -1 --nonzero -o lower.mtx"
    tril: int | None = option("int", "K", "Keep entries on or below diagonal K.")
    triu: int | None = option("int", "K", "Keep entries on or above diagonal K.")
    min: float | None = option("real", "X", "Keep values of at least X.")
    max: float | None = option("real", "X", "Keep values of at most X.")
    nonzero: bool = option("flag", "", "Drop stored zeros.", default=False)
    mask: Tensor | None = option("tensor", "M", "Keep the positions that M stores.")

    def shape(self) -> Shape:
        (a,) = self.operands
        if (self.tril, self.triu) != (None, None) and a.ndim < 2:
            raise Refusal(f"--tril and --triu need 2 axes, but the tensor has {a.ndim}")
        if (self.min, self.max) != (None, None):
            check_real(a, "--min or --max")
        if self.mask is not None:
            check_broadcasts(self.mask.shape, a.shape, "the mask")
        return a.shape

    def conditions(self, a: Sparse) -> Iterator[Array]:
        if (self.tril, self.triu) != (None, None):
            rows, columns = coordinates(a, (a.ndim - 2, a.ndim - 1))
            diagonals = columns - rows
            for bound, is_lower in ((self.triu, True), (self.tril, False)):
                if bound is not None:
                    yield _within(a, diagonals, bound, is_lower)
        for limit, is_lower in ((self.min, True), (self.max, False)):
            if limit is not None:
                yield _within(a, a.values, limit, is_lower)
        if self.nonzero:
            yield a.values != 0
        if self.mask is not None:
            stored = sample(to_sparse(self.mask), a).stored
            if stored is not None:
                yield stored

    def chosen(self, a: Sparse) -> Array | None:
        keep = None
        for condition in self.conditions(a):
            keep = condition if keep is None else keep & condition
        return keep

    def forward(self) -> Sparse:
        a = every_cell(self.operands[0])
        return keep_entries(a, self.chosen(a))

    def frozen(self) -> Op:
        if (self.min, self.max, self.nonzero) == (None, None, False):
            return self
        return Select(*self.operands, mask=self.forward())

    def row_plan(self) -> RowPlan | None:
        return self.row_by_row()

    def for_rows(self, first: int, last: int) -> Op:
        shift = first if self.operands[0].ndim == 2 else 0
        tril, triu = (None if k is None else k + shift for k in (self.tril, self.triu))
        return self.replace(tril=tril, triu=triu)

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        (a,) = self.operands
        if (keep := self.chosen(every_cell(a))) is None:
            return g
        weights = restrict(g, a).values
        return a.with_values(a.xp.where(keep.reshape(weights.shape), weights, g.dtype.type(0)))
