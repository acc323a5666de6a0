"""What a reduction makes of each value before it combines them. It spares a temporary array."""

from typing import NamedTuple

import numpy as np

from spcli.kernels.kernel import Array, Kernel, Scalar, kernel


@kernel
def itself(x: Scalar, given: Array, slot: int) -> Scalar:
    return x


@kernel
def absolute_value(x: Scalar, given: Array, slot: int) -> Scalar:
    return np.absolute(x)


@kernel
def one_if_nonzero(x: Scalar, given: Array, slot: int) -> Scalar:
    return np.float64(x != 0)


@kernel
def square(x: Scalar, given: Array, slot: int) -> Scalar:
    return np.float64(x) * x


@kernel
def scaled_square(x: Scalar, scales: Array, slot: int) -> Scalar:
    scaled = x * scales[slot]
    return scaled * scaled


@kernel
def squared_distance(x: Scalar, centers: Array, slot: int) -> Scalar:
    distance = x - centers[slot]
    return distance * distance


class Terms(NamedTuple):
    """The term for a value x of a slot is `formula(x, given, slot)`."""

    formula: Kernel = itself
    given: Array | None = None  # a number for each slot

    def argument(self, values: Array) -> Array:
        """For a kernel, which needs an array even where the formula reads none."""
        return values if self.given is None else self.given

    def for_slots(self, slots: Array) -> "Terms":
        """The same terms, where slot n stands for `slots[n]`."""
        return self if self.given is None else Terms(self.formula, self.given[slots])


VALUES = Terms()
