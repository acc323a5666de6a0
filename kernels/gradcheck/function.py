"""All that a gradient check knows of the thing that it checks."""

from collections.abc import Callable, Sequence
from typing import Protocol

from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Tensor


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
