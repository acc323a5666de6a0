"""Joining tensors along an axis."""

from collections import Counter

import numpy as np

from spcli.kernels.dtypes import INT64, checked_cast, is_integral
from spcli.kernels.errors import OperandRefusal, Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_sparse
from spcli.kernels.ops.axes import Axis, Pairing, checked_axis, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.primitives.join import join
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Dense, Tensor, check_shape


class Concat(Op):
    """Join tensors along an axis.

    The result is sparse if any operand is. Operands may be in different formats, and are read in
    parallel.
    """

    operand_names = ("A", "B", "...")
    example = "spcli concat --axis 1 s*/matrix.mtx.gz -o all.h5"
    workspace = 2.5
    axis: int = option("int", "K", "The axis to join along.", default=0)
    keys: tuple[str, ...] | None = option(
        "keys", "S1,S2", "A name for each operand: it ends its labels, and is their `source`."
    )

    def joined_axis(self, operands: Specs) -> int:
        """Checks the shapes. The odd one out is the one that differs from most."""
        ndim = Counter(x.ndim for x in operands).most_common(1)[0][0]
        axis = checked_axis(self.axis, ndim)
        others = [(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in operands]
        usual = Counter(others).most_common(1)[0][0]
        for number, x in enumerate(operands):
            if others[number] != usual:
                like = show_shape(operands[others.index(usual)].shape)
                cause = f"its shape {show_shape(x.shape)} cannot join {like} along axis {axis}"
                raise OperandRefusal(number, cause)
        return axis

    def infer(self, operands: Specs) -> Spec:
        axis, first = self.joined_axis(operands), operands[0].shape
        if self.keys and not len(set(self.keys)) == len(self.keys) == len(operands):
            raise Refusal(f"--keys must have {len(operands)} different names, one for each operand")
        size = sum(x.shape[axis] for x in operands)
        shape = check_shape((*first[:axis], size, *first[axis + 1 :]))
        dtypes = {x.dtype for x in operands}
        dtype = np.result_type(*dtypes)
        if all(map(is_integral, dtypes)) and not is_integral(dtype):
            dtype = INT64  # NumPy joins int64 and uint64 as float64, which would round them
        if all(x.is_dense for x in operands):
            return Spec.dense(shape, dtype)
        return Spec.sparse(shape, dtype, sum(x.nnz for x in operands))

    def forward(self, operands: Operands) -> Tensor:
        first, result, axis = operands[0], self.infer(operands), self.joined_axis(operands)
        parts = [x.with_values(checked_cast(x.values, result.dtype)) for x in operands]
        first.device.require(sum(part.nbytes for part in parts))
        if result.is_dense:
            return Dense(first.xp.concatenate([part.values for part in parts], axis))
        return join(list(map(to_sparse, parts)), axis)

    def axes(self, operands: Specs) -> list[Axis]:
        axes = [
            kept(*((n, axis) for n in range(len(operands)))) for axis in range(operands[0].ndim)
        ]
        joined = self.joined_axis(operands)
        axes[joined] = axes[joined]._replace(origin="joined", keys=self.keys or ())
        return axes

    def paired(self, operands: Specs) -> list[Pairing]:
        ndim = operands[0].ndim
        if any(x.ndim != ndim for x in operands) or not -ndim <= self.axis < ndim:
            return []
        others = (axis for axis in range(ndim) if axis != self.axis % ndim)
        return [tuple((n, axis) for n in range(len(operands))) for axis in others]

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        from spcli.kernels.primitives.take import take

        axis = self.joined_axis(operands)
        if g.shape[axis] == 1:
            return g
        first = sum(x.shape[axis] for x in operands[:wrt])
        return take(g, axis, range(first, first + operands[wrt].shape[axis]))

    def kinks(self, wrt: int, operands: Operands) -> Array | None:
        """Beside a sparse operand, a dense one's zeros leave the result's pattern."""
        loses_zeros = operands[wrt].is_dense and not self.infer(operands).is_dense
        return operands[wrt].values == 0 if loses_zeros else None
