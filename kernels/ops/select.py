"""Filtering stored entries."""

import math
import operator
from collections.abc import Iterator

import numpy as np

from spcli.kernels.dtypes import is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import every_cell
from spcli.kernels.ops.axes import Axis, coupled
from spcli.kernels.ops.base import Op, Operands, Specs, check_real, option
from spcli.kernels.primitives.coordinates import coordinates, keep_entries
from spcli.kernels.primitives.sample import filled, is_stored, restrict
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import Sparse, Tensor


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
    --top-k chooses last, among the entries that the other conditions leave.
    """

    example = "spcli select a.mtx --tril -1 --nonzero -o lower.mtx"
    tril: int | None = option("int", "K", "Keep entries on or below diagonal K.")
    triu: int | None = option("int", "K", "Keep entries on or above diagonal K.")
    min: float | None = option("real", "X", "Keep values of at least X.")
    max: float | None = option("real", "X", "Keep values of at most X.")
    nonzero: bool = option("flag", "", "Drop stored zeros.", default=False)
    mask: bool | None = option("tensor", "M", "Keep the positions that M stores.")
    exclude: bool | None = option("tensor", "M", "Drop the positions that M stores.")
    top_k: int | None = option("int", "K", "Keep the K largest entries of each row.")

    def infer(self, operands: Specs) -> Spec:
        a = operands[0]
        if (self.tril, self.triu) != (None, None) and a.ndim < 2:
            raise Refusal(f"--tril and --triu need 2 axes, but the tensor has {a.ndim}")
        if (self.min, self.max) != (None, None):
            check_real(a, "--min or --max")
        self.check_option_fits("mask", operands, a.shape, "the mask")
        self.check_option_fits("exclude", operands, a.shape, "the tensor of --exclude")
        if self.top_k is None:
            return Spec.sparse(a.shape, a.dtype, a.nnz)
        check_real(a, "--top-k")
        if self.top_k < 1 or not a.shape:
            raise Refusal("--top-k needs a K of at least 1, and a result with an axis")
        return Spec.sparse(a.shape, a.dtype, min(a.nnz, self.top_k * math.prod(a.shape[:-1])))

    def conditions(self, a: Sparse, operands: Operands) -> Iterator[Array]:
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
        if (mask := self.sparse_option("mask", operands)) is not None:
            yield is_stored(mask, operands[0])
        if (excluded := self.sparse_option("exclude", operands)) is not None:
            yield ~is_stored(excluded, operands[0])

    def chosen(self, a: Sparse, operands: Operands) -> Array | None:
        keep = None
        for condition in self.conditions(a, operands):
            keep = condition if keep is None else keep & condition
        return keep

    def forward(self, operands: Operands) -> Sparse:
        a = every_cell(operands[0])
        left = keep_entries(a, self.chosen(a, operands))
        if self.top_k is None:
            return left
        from spcli.kernels.primitives.largest import largest

        return largest(left, self.top_k)

    def axes(self, operands: Specs) -> list[Axis]:
        axes = super().axes(operands)
        return coupled(axes, -1) if self.top_k else axes

    def memory(self, operands: Specs) -> int:
        """--top-k makes the result small, but not what it chooses from."""
        candidates = self.replace(top_k=None).infer(operands)
        return super().memory(operands) + (2 * working_bytes(candidates) if self.top_k else 0)

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        """The diagonals move as the part's first row or column does."""
        shift = {-2: part.start, -1: -part.start}.get(axis - operands[0].ndim, 0)
        tril, triu = (None if k is None else k + shift for k in (self.tril, self.triu))
        return self.replace(tril=tril, triu=triu)

    def frozen(self, operands: Specs) -> Op | None:
        sees_values = self.min is not None or self.max is not None or self.nonzero or self.top_k
        return Select(mask=True) if sees_values else None

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        a = operands[0]
        if (keep := self.chosen(every_cell(a), operands)) is None:
            return g
        weights = restrict(g, a).values
        return a.with_values(a.xp.where(keep.reshape(weights.shape), weights, g.dtype.type(0)))
