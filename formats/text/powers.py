"""Powers of ten to 128 bits, for converting between decimal and binary floating point."""

from functools import cache

import numpy as np

from spcli.kernels.kernel import Array, kernel

LOWEST_POWER = -343  # below it, every 64-bit mantissa gives zero
HIGHEST_POWER = 324  # the printer needs it for the smallest subnormal

# How the bits of a value field are meant.
SIGNED, UNSIGNED, SINGLE, DOUBLE = range(4)


@kernel
def floor_log2_of_power(power: int) -> int:
    """floor(log2(10^power)), exact over the table's range."""
    return (power * 217706) >> 16


@kernel
def float_format(kind: int) -> tuple[int, int]:
    """The number of fraction bits, and the exponent's bias."""
    return (52, 1023) if kind == DOUBLE else (23, 127)


@cache
def power_table(round_up: bool) -> Array:
    """The high and the low word of each 10^power, scaled to lie in [2^127, 2^128)."""
    table = bytearray()
    for power in range(LOWEST_POWER, HIGHEST_POWER + 1):
        shift = 127 - floor_log2_of_power(power) + power  # 10^power = 5^power * 2^power
        numerator = 5 ** max(power, 0) << max(shift, 0)
        quotient, remainder = divmod(numerator, 5 ** max(-power, 0) << max(-shift, 0))
        table += (quotient + (round_up and remainder > 0)).to_bytes(16)
    return np.frombuffer(table, ">u8").astype(np.uint64)


def value_kind(dtype: np.dtype[np.generic]) -> int:
    if dtype.kind in "fc":
        return DOUBLE if dtype.char in "dD" else SINGLE
    return UNSIGNED if dtype == np.uint64 else SIGNED
