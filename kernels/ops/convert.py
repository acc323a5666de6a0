"""Changing a tensor's dtype, or between dense and sparse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spcli.kernels.dtypes import DTYPE_NAMES, checked_cast, is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.layout import to_dense, to_sparse
from spcli.kernels.ops.base import Apply, Op, Operands, Specs, Step, option
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import Tensor

LAYOUTS = ("coo", "csr", "csc", "dense")


class Convert(Op):
    """Change a tensor's format, layout or dtype.

    Like every command, it also sorts the entries and sums duplicates.
    """

    example = "spcli convert a.mtx --layout csc --dtype float32 -o a.npz"
    dtype: str | None = option(DTYPE_NAMES, "T", "", place="result")
    layout: str | None = option(LAYOUTS, "", "", place="result")

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        dtype = np.dtype(self.dtype or a.dtype)
        if self.layout not in (None, "dense") and not a.ndim:
            raise Refusal(f"the result is a single number, and has no {self.layout} layout")
        if self.layout in ("csr", "csc") and (a.ndim < 2 or (self.layout == "csc" and a.ndim > 2)):
            raise Refusal(f"the {self.layout} layout needs 2 axes, and the result has {a.ndim}")
        is_dense = self.layout == "dense" if self.layout else a.is_dense
        return Spec.dense(a.shape, dtype) if is_dense else Spec.sparse(a.shape, dtype, a.nnz)

    def forward(self, operands: Operands) -> Tensor:
        (a,) = operands
        if self.dtype:
            a = a.with_values(checked_cast(a.values, np.dtype(self.dtype)))
        if self.layout:
            a = to_dense(a) if self.layout == "dense" else to_sparse(a)
        return a

    @property
    def is_differentiable(self) -> bool:
        return not (self.dtype and is_integral(np.dtype(self.dtype)))

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        return g

    def frozen(self, operands: Specs) -> Op | None:
        from spcli.kernels.ops.select import Select

        drops_zeros = operands[0].is_dense and not self.infer(operands).is_dense
        return Select(mask=True) if drops_zeros else None

    def unrounded(self) -> Op:
        return self.replace(dtype=None)

    def lowered(self, apply: Apply, inputs: Sequence[Step]) -> Any:
        """Zeros are dropped before a transpose, which may have to sort on disk what it is given."""
        (a,) = inputs
        drops_zeros = a.spec.is_dense and not self.infer([a.spec]).is_dense
        if drops_zeros and a.op and a.op.permutation([x.spec for x in a.inputs]):
            return apply(a.op, apply(self, *a.inputs))
        return None

    def keeps_pattern(self, operands: Specs) -> bool:
        return operands[0].is_dense == self.infer(operands).is_dense

    def memory(self, operands: Specs) -> int:
        (a,), result = operands, self.infer(operands)
        casting = (
            0
            if result.dtype == a.dtype
            else 3 * a.nnz * max(a.dtype.itemsize, result.dtype.itemsize)
        )
        if result.is_dense == a.is_dense:
            return casting
        if result.is_dense:
            return casting + result.nbytes + 2 * working_bytes(a)
        return casting + 3 * working_bytes(result)
