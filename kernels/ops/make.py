"""Ops that make a tensor from little or nothing."""

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.ops.axes import NEW, Axis, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Csr, Dense, Shape, Tensor, check_shape


class Eye(Op):
    """Some rows of the identity matrix, in float64."""

    operand_names = ()
    size: int = option("int", "N", "", required=True)
    rows: range = option("indexers", "", "", required=True)

    def infer(self, operands: Specs) -> Spec:
        return Spec.sparse(check_shape((len(self.rows), self.size)), FLOAT64, len(self.rows))

    def forward(self, operands: Operands) -> Tensor:
        ones = cpu.zeros(len(self.rows), FLOAT64) + 1
        columns = np.arange(self.rows.start, self.rows.stop)
        return Csr((ones.size, self.size), np.arange(ones.size + 1), columns, ones)

    def axes(self, operands: Specs) -> list[Axis]:
        return [kept(), NEW]

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        return self.replace(rows=part)

    def least_entries(self, operands: Specs) -> int:
        return len(self.rows)


class Full(Op):
    """A dense tensor, each of whose cells is the one operand, which has no axes."""

    sizes: Shape = option("ints", "", "", required=True)

    def infer(self, operands: Specs) -> Spec:
        return Spec.dense(check_shape(self.sizes), operands[0].dtype)

    def forward(self, operands: Operands) -> Tensor:
        (number,) = operands
        cells = number.device.empty(self.sizes, number.dtype)
        cells[...] = number.values
        return Dense(cells)

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        return Full(sizes=(*self.sizes[:axis], len(part), *self.sizes[axis + 1 :]))

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        from spcli.kernels.ops.broadcasting import unbroadcast

        return unbroadcast(g, self.sizes, ())

    def memory(self, operands: Specs) -> int:
        return self.infer(operands).nbytes
