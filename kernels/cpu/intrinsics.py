"""Operations that are one machine instruction each, or a few on vectors.

The bodies define them, and run in the bounds-checked tests. The compiler uses the instruction.
"""

import numpy as np

from spcli.kernels.kernel import Array, Scalar, kernel

U64 = np.uint64  # Numba turns uint64 with int64 into a signed or floating type, so be explicit
LANES = 8


@kernel
def leading_zeros(word: Scalar) -> Scalar:
    count = 0
    while count < 64 and U64(word) >> U64(63 - count) == U64(0):
        count += 1
    return count


@kernel
def trailing_zeros(word: Scalar) -> Scalar:
    count = 0
    while count < 64 and U64(word) >> U64(count) & U64(1) == U64(0):
        count += 1
    return count


@kernel
def set_bits(word: Scalar) -> Scalar:
    count = 0
    for bit in range(64):
        count += U64(word) >> U64(bit) & U64(1) != U64(0)
    return count


@kernel
def multiply_high(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the 128-bit product of two uint64."""
    half, low = U64(32), U64(0xFFFFFFFF)
    cross = (a >> half) * (b & low) + ((a & low) * (b & low) >> half)
    carry = (a & low) * (b >> half) + (cross & low)
    return (a >> half) * (b >> half) + (cross >> half) + (carry >> half)


@kernel
def select(condition: Scalar, chosen: Scalar, other: Scalar) -> Scalar:
    """One of two uint64, with no branch to mispredict."""
    return U64(chosen) if condition else U64(other)


@kernel
def load_word(text: Array, at: int) -> Scalar:
    """Eight bytes as a little-endian uint64."""
    word = U64(0)
    for k in range(8):
        word |= U64(text[at + k]) << U64(8 * k)
    return word


@kernel
def store_word(text: Array, at: int, word: Scalar) -> None:
    for k in range(8):
        text[at + k] = U64(word) >> U64(8 * k) & U64(0xFF)


@kernel
def common_lanes(a: Array, i: int, a_count: int, b: Array, j: int, b_count: int) -> Scalar:
    """Bit n says whether a[i + n] is among b[j:][:b_count].

    Neither count is above LANES, and no item is negative.
    """
    bits = U64(0)
    for n in range(a_count):
        for m in range(b_count):
            bits |= U64(a[i + n] == b[j + m]) << U64(n)
    return bits


@kernel
def local_array(like: Array, count: int) -> Array:
    """An unset array of a constant length: on the stack or, in loops that unroll, in registers."""
    return np.empty(count, like.dtype)


@kernel
def prefetch(array: Array, at: int) -> None:
    """Hint that array[at] will soon be read. Any index is allowed."""
