"""All that a gradient check knows of the thing that it checks."""

from collections.abc import Callable, Sequence
from typing import Protocol

from spcli.kernels.gradient import differentiable, gradient
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Number, Tensor


class Function(Protocol):
    """Its methods are given `operands` with other values, but always with the same patterns."""

    operands: Sequence[Tensor]  # floating-point, at the precision that the user gave

    def forward(self, operands: Sequence[Tensor]) -> Tensor: ...

    def gradient(self, operands: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        """On the pattern of operand `wrt`. A NaN in the input reaches each entry that uses it."""

    def kinks(self, operands: Sequence[Tensor], wrt: int) -> Array | None:
        """The entries of operand `wrt` at or next to which there is no derivative."""

    def moved(self, transfer: Callable[[Array], Array]) -> "Function":
        """The same function on another device."""


class OpFunction:
    """One op as a `Function`."""

    def __init__(self, op: Op) -> None:
        self.op = differentiable(op)
        self.operands: Sequence[Tensor] = self.op.operands

    def forward(self, operands: Sequence[Tensor]) -> Tensor:
        return self.op.replace(*operands).forward()

    def gradient(self, operands: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        return gradient(self.op.replace(*operands), wrt, cotangent)

    def kinks(self, operands: Sequence[Tensor], wrt: int) -> Array | None:
        return self.op.replace(*operands).kinks(wrt)

    def moved(self, transfer: Callable[[Array], Array]) -> Function:
        return OpFunction(self.op.moved(transfer))


def tensor_operands(function: Function) -> list[int]:
    """The operands that are not typed-in numbers."""
    return [n for n, operand in enumerate(function.operands) if not isinstance(operand, Number)]
