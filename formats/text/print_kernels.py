"""Numbers -> text. Writing may run up to SLACK bytes past the end of what is kept.

A float gets the fewest digits that read back exactly, by Giulietti's method ("The Schubfach way
to render doubles", 2020). The layout is that of Python's `repr`, without a final `.0`.
"""

from functools import cache

import numpy as np

from spcli.formats.text.powers import (
    LOWEST_POWER,
    SIGNED,
    UNSIGNED,
    float_format,
    floor_log2_of_power,
)
from spcli.kernels.cpu.intrinsics import (
    U64,
    leading_zeros,
    load_word,
    multiply_high,
    select,
    store_word,
    trailing_zeros,
)
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel

SLACK = 40
NEWLINE, SPACE, PLUS, MINUS, POINT, ZERO, LETTER_E = b"\n +-.0e"
ZEROS, POINT_ZEROS, INF, NAN = (
    U64(int.from_bytes(word, "little")) for word in (b"00000000", b"0.000000", b"inf", b"nan")
)
WORD = U64(10**8)  # the numbers whose digits fill one 64-bit word
DIGITS = 17  # of a double, at most


def quad_table() -> Array:
    """For each number below 10^4, its four digits as bytes."""
    return np.indices((10,) * 4, np.uint8).reshape(4, -1).T.ravel().view("<u4")


@kernel
def eight_digits(number: Scalar, quads: Array) -> Scalar:
    """One digit a byte, the first in the lowest."""
    high = number * U64(109951163) >> U64(40)  # // 10^4
    return U64(quads[high]) | U64(quads[number - high * U64(10**4)]) << U64(32)


@kernel
def put_short(text: Array, at: int, number: Scalar, quads: Array) -> Scalar:
    digits = eight_digits(number, quads)
    unused = trailing_zeros(digits | U64(1 << 56)) >> 3
    store_word(text, at, (digits | ZEROS) >> U64(8 * unused))
    return at + 8 - unused


@kernel
def put_integer(text: Array, at: Scalar, number: Scalar, quads: Array) -> Scalar:
    if number < WORD:
        return put_short(text, at, number, quads)
    upper = number // WORD
    at = put_short(text, at, upper if upper < WORD else upper // WORD, quads)
    if upper >= WORD:
        store_word(text, at, eight_digits(upper % WORD, quads) | ZEROS)
        at += 8
    store_word(text, at, eight_digits(number % WORD, quads) | ZEROS)
    return at + 8


@kernel
def scale_to_odd(high: Scalar, low: Scalar, factor: Scalar) -> Scalar:
    """(high:low * factor) >> 128, with the last bit set if anything was cut off."""
    carried = multiply_high(low, factor)
    middle = high * factor + carried
    return multiply_high(high, factor) + U64(middle < carried) | U64(middle > U64(1))


@kernel
def shortest_decimal(mantissa: Scalar, shift: int, lopsided: Scalar, powers: Array) -> Scalar:
    """Digits and a power of ten, within the interval that rounds to mantissa * 2^shift.

    At a power of two the interval is lopsided. Scaled values count quarters of the last digit.
    """
    power = (shift * 1262611 - 524031 * lopsided) >> 22  # floor(log10(the interval's width))
    high, low = powers[2 * (-power - LOWEST_POWER)], powers[2 * (-power - LOWEST_POWER) + 1]
    align, excluded = U64(shift + floor_log2_of_power(-power) + 1), mantissa & U64(1)
    quarters = U64(4) * mantissa
    value = scale_to_odd(high, low, quarters << align)
    lower = scale_to_odd(high, low, quarters - U64(2 - lopsided) << align) + excluded
    upper = scale_to_odd(high, low, quarters + U64(2) << align) - excluded

    digits = value >> U64(2)
    down, up = lower <= U64(4) * digits, U64(4) * digits + U64(4) <= upper
    nearer_up = (value & U64(3)) + (digits & U64(1)) > U64(2)
    longer = digits + U64((up > down) | (up == down) & nearer_up)
    tens = digits // U64(10)
    down, up = lower <= U64(40) * tens, U64(40) * tens + U64(40) <= upper
    shorter, is_short = (tens + U64(up)) * U64(10), (down != up) & (tens > U64(0))
    return select(is_short, shorter, longer), power


@kernel
def put_digits(text: Array, at: int, digits: Scalar, quads: Array) -> Scalar:
    """Write 17 digits, and count them up to the last that is not zero."""
    upper = digits // WORD
    first = upper // WORD
    middle, last = (
        eight_digits(upper - first * WORD, quads),
        eight_digits(digits - upper * WORD, quads),
    )
    text[at] = U64(ZERO) + first
    store_word(text, at + 1, middle | ZEROS)
    store_word(text, at + 9, last | ZEROS)
    return DIGITS - (leading_zeros(last) >> 3) if last else 9 - (leading_zeros(middle) >> 3)


@kernel
def put_decimal(text: Array, at: int, digits: Scalar, power: int, quads: Array) -> Scalar:
    point = power + DIGITS  # the digits before the decimal point
    while digits < U64(10 ** (DIGITS - 2)):
        digits *= U64(10)
        point -= 1
    short = digits < U64(10 ** (DIGITS - 1))  # as likely as not, so no branch
    digits, point = select(short, digits * U64(10), digits), point - short

    scientific = not -3 <= point <= 16
    if not scientific and point <= 0:
        store_word(text, at, POINT_ZEROS)
        return at + 2 - point + put_digits(text, at + 2 - point, digits, quads)
    length, before = put_digits(text, at + 1, digits, quads), 1 if scientific else point
    if before == 1:
        text[at] = text[at + 1]
    else:
        for n in range(before):
            text[at + n] = text[at + n + 1]
    text[at + before] = POINT
    at += length + 1 if length > before else before
    if not scientific:
        return at
    text[at], text[at + 1], text[at + 2] = LETTER_E, PLUS if point > 0 else MINUS, ZERO
    return put_short(text, at + 2 + (abs(point - 1) < 10), U64(abs(point - 1)), quads)


@kernel
def put_float(
    text: Array, at: Scalar, bits: Scalar, kind: int, powers: Array, quads: Array
) -> Scalar:
    fraction_bits, bias = float_format(kind)
    implicit = U64(1) << U64(fraction_bits)
    fraction, upper = bits & implicit - U64(1), np.int64(bits >> U64(fraction_bits))
    exponent = int(upper & (2 * bias + 1))
    text[at] = MINUS
    if exponent == 2 * bias + 1:
        at += upper > exponent and fraction == U64(0)
        store_word(text, at, NAN if fraction else INF)
        return at + 3
    at += upper > exponent
    mantissa = fraction | implicit if exponent else fraction
    shift = max(exponent, 1) - bias - fraction_bits
    if mantissa == U64(0) or -trailing_zeros(mantissa) <= shift <= 0:  # a whole number
        return put_integer(text, at, mantissa >> U64(min(-shift, 63)), quads)
    digits, power = shortest_decimal(mantissa, shift, fraction == U64(0) and exponent > 1, powers)
    return put_decimal(text, at, digits, power, quads)


@cache
def line_printer(fields: int, kind: int) -> Kernel:
    """Each kind of value gets code of its own."""

    @kernel
    def print_lines(
        _: int, runs: int, indptr: Array, lead: int, leading: Array, indexed: int, columns: Array,
        bits: Array, powers: Array, quads: Array,
        text: Array, prefix: Array, size: Array,
    ) -> None:  # fmt: skip
        """A line per entry: its run's `lead` indices, its column if `indexed`, and its values."""
        at = 0
        for run in range(runs):
            if indptr[run] == indptr[run + 1]:
                continue
            length = 0
            for axis in range(lead):
                length = put_integer(prefix, length, U64(leading[axis * runs + run] + 1), quads) + 1
                prefix[length - 1] = SPACE
            start = load_word(prefix, 0)
            for p in range(indptr[run], indptr[run + 1]):
                store_word(text, at, start)
                for n in range(8, length, 8):
                    store_word(text, at + n, load_word(prefix, n))
                at += length
                if indexed:
                    at = put_integer(text, at, U64(columns[p] + 1), quads) + 1
                    text[at - 1] = SPACE
                for field in range(fields):
                    value = U64(bits[p * fields + field])
                    if kind > UNSIGNED:
                        at = put_float(text, at, value, kind, powers, quads) + 1
                    else:
                        negative = kind == SIGNED and np.int64(value) < 0
                        text[at] = MINUS
                        at = (
                            put_integer(
                                text, at + negative, U64(0) - value if negative else value, quads
                            )
                            + 1
                        )
                    text[at - 1] = SPACE
                text[at - 1] = NEWLINE
        size[0] = at

    return print_lines
