"""Joining tensors along an axis."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from spcli.kernels.canonical import canonical
from spcli.kernels.dtypes import INT64, checked_cast, is_integral
from spcli.kernels.errors import OperandRefusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_sparse
from spcli.kernels.ops.base import Op, RowPlan, checked_axis, option
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.rows import stack_rows
from spcli.kernels.tensor import (
    Coo,
    Csr,
    Dense,
    DType,
    Shape,
    Sparse,
    Tensor,
    check_shape,
    index_dtype,
)


class Concat(Op):
    """Join tensors along an axis.

    The result is sparse if any operand is. Operands may be in different formats, and are read in
    parallel.
    """

    operand_names = ("A", "B", "...")
    example = "spcli concat --axis 1 s*/matrix.mtx.gz -o all.h5"
    axis: int = option("int", "K", "The axis to join along.", default=0)

    def joined_axis(self) -> int:
        """Checks the shapes. The odd one out is the one that differs from most."""
        ndim = Counter(x.ndim for x in self.operands).most_common(1)[0][0]
        axis = checked_axis(self.axis, ndim)
        others = [(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in self.operands]
        usual = Counter(others).most_common(1)[0][0]
        for number, x in enumerate(self.operands):
            if others[number] != usual:
                like = show_shape(self.operands[others.index(usual)].shape)
                cause = f"its shape {show_shape(x.shape)} cannot join {like} along axis {axis}"
                raise OperandRefusal(number, cause)
        return axis

    def offsets(self) -> list[int]:
        axis = self.joined_axis()
        return list(accumulate((x.shape[axis] for x in self.operands), initial=0))

    def shape(self) -> Shape:
        axis, shape = self.joined_axis(), self.operands[0].shape
        return check_shape((*shape[:axis], self.offsets()[-1], *shape[axis + 1 :]))

    def dtype(self) -> DType:
        dtypes = {x.dtype for x in self.operands}
        common = np.result_type(*dtypes)
        # NumPy joins int64 and uint64 as float64, which would round them.
        return INT64 if all(map(is_integral, dtypes)) and not is_integral(common) else common

    def forward(self) -> Tensor:
        first, dtype = self.operands[0], self.dtype()
        parts = [x.with_values(checked_cast(x.values, dtype)) for x in self.operands]
        first.device.require(sum(part.nbytes for part in parts))
        if all(isinstance(part, Dense) for part in parts):
            return Dense(first.xp.concatenate([part.values for part in parts], self.joined_axis()))
        return self.join(list(map(to_sparse, parts)))

    def join(self, parts: Sequence[Sparse]) -> Sparse:
        axis, shape, xp = self.joined_axis(), self.shape(), parts[0].xp
        blocks = [part for part in parts if isinstance(part, Csr)]
        if axis == 0 and len(blocks) == len(parts):
            return Csr(shape, *stack_rows(blocks).arrays)
        coords = [list(coordinates(part)) for part in parts]
        for own, offset in zip(coords, self.offsets(), strict=False):
            own[axis] = own[axis].astype(index_dtype(shape[axis]), copy=False) + offset
        values = xp.concatenate([part.values for part in parts])
        joined = Coo(shape, tuple(map(xp.concatenate, zip(*coords, strict=True))), values)
        return canonical(joined) if axis else joined

    def row_plan(self) -> RowPlan | None:
        offsets = [0] * len(self.operands) if self.joined_axis() else self.offsets()[:-1]
        return RowPlan(self, [*offsets])

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        from spcli.kernels.primitives.take import take

        axis = self.joined_axis()
        return g if g.shape[axis] == 1 else take(g, axis, range(*self.offsets()[wrt : wrt + 2]))

    def kinks(self, wrt: int) -> Array | None:
        """Beside a sparse operand, a dense one's zeros leave the result's pattern."""
        operand, is_sparse = self.operands[wrt], any(x.layout != "dense" for x in self.operands)
        return operand.values == 0 if is_sparse and isinstance(operand, Dense) else None
