"""Sums along axes."""

from spcli.kernels.dtypes import promote
from spcli.kernels.kernel import Array
from spcli.kernels.ops.axes import Groups
from spcli.kernels.ops.base import Op, Operands, Specs
from spcli.kernels.ops.reduction import Reduction, for_entries
from spcli.kernels.primitives.moments import sums
from spcli.kernels.primitives.reduce import sum_axes
from spcli.kernels.primitives.tally import Tally
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Axes, Tensor


class Sum(Reduction):
    """Sum along axes, by default all.

    Sums are taken in 64 bits. A sparse operand gives a sparse result. With --by the axis stays,
    and has an index for each group.
    """

    example = "spcli sum a.mtx --axis 1 -o row-totals.npy"

    def infer(self, operands: Specs) -> Spec:
        return like(operands[0], self.shape(operands), promote(operands))

    def per_slice(self, tally: Tally) -> Array:
        return sums(tally)

    def forward(self, operands: Operands) -> Tensor:
        if self.by:
            return super().forward(operands)
        return sum_axes(operands[0], self.reduced(operands), self.keepdims)

    def memory(self, operands: Specs) -> int:
        return super().memory(operands) if self.by else Op.memory(self, operands)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        if not self.by:
            return self.with_all_axes(g, operands)
        (a,), tally = operands, self.tally(operands)
        return a.with_values(for_entries(a, tally, self.weights(g, tally, operands).values))

    def spread_axes(self, operands: Specs) -> Axes:
        return self.reduced(operands)

    def for_spread_part(self, operands: Specs, part: range) -> Op:
        if not self.by:
            return self
        return self.replace(by=Groups(self.by.codes[part.start : part.stop], self.by.size))
