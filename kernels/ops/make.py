"""Ops that make a tensor from little or nothing."""

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.errors import Refusal
from spcli.kernels.ops.axes import NEW, Axis, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Coo, Csr, Dense, Shape, Tensor, check_shape


class Eye(Op):
    """Some rows of the identity matrix, in float64."""

    operand_names = ()
    width: int = option("int", "M", "", required=True)
    rows: range = option("indexers", "", "", required=True)

    @property
    def diagonal(self) -> range:
        """The columns of its ones."""
        return range(self.rows.start, min(self.rows.stop, self.width))

    def infer(self, operands: Specs) -> Spec:
        return Spec.sparse((len(self.rows), self.width), FLOAT64, len(self.diagonal))

    def forward(self, operands: Operands) -> Tensor:
        shape, ones = (len(self.rows), self.width), cpu.zeros(len(self.diagonal), FLOAT64) + 1
        columns = np.arange(ones.size) + self.rows.start
        if ones.size < len(self.rows):
            return Coo(shape, (np.arange(ones.size), columns), ones)
        return Csr(shape, np.arange(ones.size + 1), columns, ones)

    def axes(self, operands: Specs) -> list[Axis]:
        return [kept(), NEW]

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        return self.replace(rows=part)

    def least_entries(self, operands: Specs) -> int:
        return len(self.diagonal)


def eye(sizes: Shape) -> Eye:
    if len(sizes) not in (1, 2):
        raise Refusal("eye takes one size or two")
    return Eye(rows=range(check_shape(sizes)[0]), width=sizes[-1])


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
