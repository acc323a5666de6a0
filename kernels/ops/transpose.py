"""Permuting axes."""

from spcli.kernels.errors import Refusal
from spcli.kernels.ops.axes import Axis, checked_axes, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Axes, Tensor


class Transpose(Op):
    """Permute the axes; by default, reverse them."""

    example = "spcli transpose t.npz --axes 2,0,1 -o moved.npz"
    order: Axes | None = option(
        "ints", "2,0,1", "For each axis of the result, the axis of A.", name="axes"
    )

    def permutation(self, operands: Specs) -> Axes:
        ndim = operands[0].ndim
        if self.order is None:
            return tuple(reversed(range(ndim)))
        if len(self.order) != ndim:
            raise Refusal(f"--axes names {len(self.order)} axes, but the tensor has {ndim}")
        return checked_axes(self.order, ndim)

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        return like(a, tuple(a.shape[axis] for axis in self.permutation(operands)), a.dtype)

    def forward(self, operands: Operands) -> Tensor:
        return permute(operands[0], self.permutation(operands))

    def axes(self, operands: Specs) -> list[Axis]:
        return [kept((0, axis)) for axis in self.permutation(operands)]

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        return permute(g, tuple(map(self.permutation(operands).index, range(g.ndim))))

    def memory(self, operands: Specs) -> int:
        return 0 if operands[0].is_dense else super().memory(operands)
