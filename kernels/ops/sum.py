"""Sums along axes."""

from spcli.kernels.dtypes import promote
from spcli.kernels.ops.axes import NEW, Axis, checked_axes, kept
from spcli.kernels.ops.base import Accumulator, Op, Operands, Specs, option
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.reduce import sum_axes
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Axes, Tensor


class Sum(Op):
    """Sum along axes, by default all.

    Sums are taken in 64 bits. A sparse operand gives a sparse result.
    """

    example = "spcli sum a.mtx --axis 1 -o row-totals.npy"
    axis: Axes | None = option("ints", "K,...", "The axes to sum along.")
    keepdims: bool = option("flag", "", "Keep the summed axes, with size 1.", default=False)

    def summed(self, operands: Specs) -> Axes:
        ndim = operands[0].ndim
        return checked_axes(range(ndim) if self.axis is None else self.axis, ndim)

    def axes(self, operands: Specs) -> list[Axis]:
        summed, every = self.summed(operands), range(operands[0].ndim)
        if self.keepdims:
            return [NEW if axis in summed else kept((0, axis)) for axis in every]
        return [kept((0, axis)) for axis in every if axis not in summed]

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        shape = tuple(a.shape[x.sources[0][1]] if x.sources else 1 for x in self.axes(operands))
        return like(a, shape, promote(operands))

    def forward(self, operands: Operands) -> Tensor:
        return sum_axes(operands[0], self.summed(operands), self.keepdims)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        if self.keepdims:
            return g
        sizes, summed = iter(g.shape), self.summed(operands)
        return reshape(g, tuple(1 if n in summed else next(sizes) for n in range(operands[0].ndim)))

    def spread_axes(self, operands: Specs) -> Axes:
        return self.summed(operands)

    def accumulator(self, operands: Specs) -> Accumulator:
        from spcli.kernels.cpu.running_sum import RunningSum

        return RunningSum(operands[0], self.summed(operands), self.infer(operands))
