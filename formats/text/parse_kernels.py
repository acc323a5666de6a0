"""Text -> numbers. Every line ends in a newline, and 8 readable bytes follow the last.

Floats are rounded correctly by the method of Eisel and Lemire ("Number parsing at a gigabyte per
second", 2021). The rare value that 128 bits cannot decide is marked for the host to settle.
"""

import numpy as np

from spcli.formats.text.powers import (
    DOUBLE,
    HIGHEST_POWER,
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
    trailing_zeros,
)
from spcli.kernels.kernel import Array, Scalar, kernel

NEWLINE, TAB, RETURN, SPACE, PLUS, MINUS, POINT, ZERO = b"\n\t\r +-.0"
LETTER_D, LETTER_E = b"de"
LOWER_CASE = 0x20  # the bit that turns a capital into its small letter
EACH_BYTE = U64(0x0101010101010101)
INF, NAN, INFINITY = (U64(int.from_bytes(word, "little")) for word in (b"inf", b"nan", b"infinity"))
ALL_ONES = U64(2**64 - 1)
UNDECIDED = ALL_ONES  # as a float, a NaN that parsing never gives
ROOM_FOR_A_DIGIT = U64(2**64 // 10)
ROOM_FOR_A_WORD = U64(10**11)
EXPONENT_CAP = 10**7  # past the longest line's digits, so the value is zero or infinite anyway
TENS = tuple(10**n for n in range(9))
FLOAT_TENS = tuple(10.0**n for n in range(16))
SHORT_MANTISSA = U64(10**12)  # far below those of floats that are written in full

# What `scan_number` found: a mantissa that holds every digit or lost some, or a special word.
BAD, EXACT, TRUNCATED, IS_INF, IS_NAN = range(5)


@kernel
def is_blank(byte: Scalar) -> Scalar:
    return (byte == SPACE) | (byte == TAB) | (byte == RETURN)


@kernel
def is_digit(byte: Scalar) -> Scalar:
    return (byte >= ZERO) & (byte <= ZERO + 9)


@kernel
def leading_digits(text: Array, at: int) -> tuple[int, Scalar]:
    """How many of the next 8 bytes are leading digits, and their value."""
    word = load_word(text, at) ^ EACH_BYTE * U64(ZERO)
    above_nine = (word + EACH_BYTE * U64(0x76) | word) & EACH_BYTE * U64(0x80)
    count = trailing_zeros(above_nine) >> 3
    half_shift = U64(32 - 4 * count)  # in two halves, since a shift by 64 is undefined
    word = word << half_shift << half_shift
    word = (word * U64(10) + (word >> U64(8))) & U64(0x00FF00FF00FF00FF)
    word = (word * U64(100) + (word >> U64(16))) & U64(0x0000FFFF0000FFFF)
    return count, (word * U64(10000) + (word >> U64(32))) & U64(0xFFFFFFFF)


@kernel
def scan_digits(text: Array, at: int, mantissa: Scalar) -> tuple[int, Scalar, int, bool]:
    """Append digits while they fit. Also: how many did not, and whether any of those was not 0."""
    while mantissa < ROOM_FOR_A_WORD:
        count, digits = leading_digits(text, at)
        if count < 8:
            return at + count, mantissa * U64(TENS[count]) + digits, 0, False
        at, mantissa = at + 8, mantissa * U64(10**8) + digits
    dropped, lost = 0, False
    while is_digit(text[at]):
        digit = U64(text[at] - ZERO)
        if dropped == 0 and mantissa <= ROOM_FOR_A_DIGIT - U64(digit > U64(5)):
            mantissa = mantissa * U64(10) + digit
        else:
            dropped += 1
            lost |= digit != U64(0)
        at += 1
    return at, mantissa, dropped, lost


@kernel
def scan_special(text: Array, at: int) -> tuple[int, int]:
    word = load_word(text, at) | EACH_BYTE * U64(LOWER_CASE)
    if word == INFINITY:
        return at + 8, IS_INF
    word &= U64(0xFFFFFF)
    return (at + 3, IS_INF) if word == INF else (at + 3, IS_NAN) if word == NAN else (at, BAD)


@kernel
def scan_exponent(text: Array, at: int, has_point: bool) -> tuple[int, int]:
    """`e+05`, Fortran's `D+05`, or its `+105` with no letter. Anything else is left unread."""
    letter = text[at] | LOWER_CASE
    has_letter = (letter == LETTER_E) | (letter == LETTER_D)
    sign = text[at + has_letter]
    first = end = at + has_letter + ((sign == PLUS) | (sign == MINUS))
    exponent = 0
    while is_digit(text[end]):
        exponent = min(10 * exponent + text[end] - ZERO, EXPONENT_CAP)
        end += 1
    if end > first and (has_letter or (has_point and end - first == 3 and exponent >= 100)):
        return end, -exponent if sign == MINUS else exponent
    return at, 0


@kernel
def scan_number(text: Array, at: int) -> tuple[int, int, bool, Scalar, int]:
    """The end, what was found, the sign, and the value as mantissa * 10^power."""
    negative = text[at] == MINUS
    first = at + (negative | (text[at] == PLUS))
    if is_digit(text[first]) and not is_digit(text[first + 1]):  # the usual case
        at, mantissa, power, lost = first + 1, U64(text[first] - ZERO), 0, False
    else:
        at, mantissa, power, lost = scan_digits(text, first, U64(0))
    has_point = text[at] == POINT
    if has_point:
        point = at
        # A full mantissa must stay as it is, though a small digit might still fit.
        at, longer, dropped, lost_more = scan_digits(text, at + 1, ALL_ONES if power else mantissa)
        if power == 0:
            mantissa, power = longer, dropped - (at - point - 1)
        lost |= lost_more
    found = TRUNCATED if lost else EXACT
    if at - first == has_point:
        at, found = scan_special(text, first)
    elif text[at] > SPACE:
        at, exponent = scan_exponent(text, at, has_point)
        power += exponent
    if not (is_blank(text[at]) | (text[at] == NEWLINE)):
        found = BAD
    return at, found, negative, mantissa, power


@kernel
def whole_number(found: int, mantissa: Scalar, power: int) -> tuple[bool, Scalar]:
    """Whether the magnitude is an integer below 2^64, and which."""
    if mantissa == U64(0):
        power = 0
    while power < 0 and mantissa % U64(10) == U64(0):
        mantissa //= U64(10)
        power += 1
    while power > 0 and mantissa <= ROOM_FOR_A_DIGIT:
        mantissa *= U64(10)
        power -= 1
    return found == EXACT and power == 0, mantissa


@kernel
def nearest_float(mantissa: Scalar, power: int, kind: int, powers: Array) -> Scalar:
    """The bits of the float nearest to mantissa * 10^power, or UNDECIDED."""
    fraction_bits, bias = float_format(kind)
    infinity = U64(2 * bias + 1) << U64(fraction_bits)
    if kind == DOUBLE and mantissa < SHORT_MANTISSA and -len(FLOAT_TENS) < power <= 0:
        # Both are exact as floats, so their quotient is rounded only once (Clinger, 1990).
        return np.float64(np.int64(mantissa) / FLOAT_TENS[-power]).view(U64)
    if mantissa == U64(0) or power < LOWEST_POWER:
        return U64(0)
    if power > HIGHEST_POWER:
        return infinity
    zeros = leading_zeros(mantissa)
    mantissa <<= U64(zeros)
    ten_high, ten_low = powers[2 * (power - LOWEST_POWER)], powers[2 * (power - LOWEST_POWER) + 1]
    carried = multiply_high(mantissa, ten_low)
    low = mantissa * ten_high + carried
    high = multiply_high(mantissa, ten_high) + U64(low < carried)

    # The true product lies in [high:low, high:low + 2). `kept` ends in the bit worth one half.
    top = 63 - leading_zeros(high)
    exponent = floor_log2_of_power(power) + 1 - zeros + top + bias
    shift = top - fraction_bits - 1 + max(0, 1 - exponent)
    if shift > 63:
        return U64(0)
    kept, mask = high >> U64(shift), (U64(1) << U64(shift)) - U64(1)
    rounded = (kept + U64(1)) >> U64(1)
    if low == U64(0) and high & mask == U64(0) and kept & U64(1):
        if power < 0 or ten_low != U64(0):
            return UNDECIDED
        rounded &= ~U64(1)  # the product is exact, and a tie
    if low >= ALL_ONES - U64(1) and high & mask == mask and not kept & U64(1):
        return UNDECIDED
    return min(infinity, (U64(max(exponent, 1) - 1) << U64(fraction_bits)) + rounded)


@kernel
def scan_value(text: Array, at: int, kind: int, powers: Array) -> tuple[int, bool, Scalar]:
    """The end, whether the value is good, and its bits."""
    if kind <= UNSIGNED:
        count, digits = leading_digits(text, at)
        if count and text[at + count] == NEWLINE:  # the usual case
            return at + count, True, digits
    at, found, negative, mantissa, power = scan_number(text, at)
    if kind <= UNSIGNED:
        whole, size = whole_number(found, mantissa, power)
        largest = U64(0) if negative else ALL_ONES
        if kind == SIGNED:
            largest = U64(2**63 - 1) + U64(negative)
        return at, whole and size <= largest, U64(0) - size if negative else size
    fraction_bits, bias = float_format(kind)
    bits = nearest_float(mantissa, power, kind, powers)
    if found == TRUNCATED:
        if mantissa == ALL_ONES or bits != nearest_float(mantissa + U64(1), power, kind, powers):
            bits = UNDECIDED
    elif found >= IS_INF:
        bits = (U64(4 * bias + 2) + U64(found == IS_NAN)) << U64(fraction_bits - 1)
    sign = U64(2 * bias + 2) << U64(fraction_bits)
    return at, found != BAD, bits | sign * U64(negative)


@kernel
def scan_index(text: Array, at: int) -> tuple[int, Scalar]:
    """The end and the value, which is 0 if the text is no whole number."""
    count, index = leading_digits(text, at)
    if (text[at + count] == SPACE) | (text[at + count] == NEWLINE):
        return at + count, index
    at, found, negative, mantissa, power = scan_number(text, at)
    whole, index = whole_number(found, mantissa, power)
    return at, index if whole and not negative else U64(0)
