"""Single numbers as text: the slow, obvious reading that headers and error messages use."""

import re
from typing import Any

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import PythonNumber

_UNSIGNED = r"(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf(?:inity)?|nan)"
_TYPED = rf"[+-]?{_UNSIGNED}(?:j|[+-]{_UNSIGNED}j)?"
LONGEST_INTEGER = 300  # digits; a longer one would not fit a float either
LONGEST_QUOTE = 40


def typed_number(word: str) -> PythonNumber | None:
    """The value of a word such as 2, -0.5, 1e-3 or 1+2j."""
    if re.fullmatch(rf"[+-]?[0-9]{{1,{LONGEST_INTEGER}}}", word):
        return int(word)
    if not re.fullmatch(_TYPED, word, re.IGNORECASE | re.ASCII):
        return None
    return complex(word) if word[-1] in "jJ" else float(word)


def show_number(value: Any, point: bool = False) -> str:
    """A NumPy scalar in the fewest digits. With `point`, a whole float reads back as a float."""
    if value.dtype.kind == "c":
        imaginary = show_number(value.imag)
        return f"{show_number(value.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    return (
        str(value).removesuffix("" if point else ".0")
        if value.dtype.kind == "f"
        else str(int(value))
    )


def quoted(word: str) -> str:
    return f"'{word[:LONGEST_QUOTE]}{'...' * (len(word) > LONGEST_QUOTE)}'"


def field_value(word: str) -> Any:
    """The exact value of a field of a file, as a Decimal; None if it is not a number."""
    from decimal import Decimal, InvalidOperation

    word = re.sub(r"(\.[0-9]*)([+-][1-9][0-9][0-9])$", r"\1e\2", word.lower().replace("d", "e"))
    if not re.fullmatch(rf"[+-]?{_UNSIGNED}", word):
        return None
    try:
        return Decimal(word)
    except InvalidOperation:  # an exponent of more than 18 digits
        return Decimal(float(word))


def is_whole(value: Any) -> bool:
    return value is not None and value.is_finite() and value == value.to_integral_value()


def whole_field(word: str, what: str) -> int:
    """A size or an index: a whole number below 2^63, in any notation."""
    plain = word.isascii() and word.isdigit() and len(word) < LONGEST_INTEGER
    value = int(word) if plain else field_value(word)
    if not (plain or is_whole(value)):
        raise Refusal(f"{what} {quoted(word)} is not a whole number")
    if not 0 <= value < 1 << 63:
        raise Refusal(f"{what} {quoted(word)} is out of range")
    return int(value)


def nearest(word: str, dtype: np.dtype[Any]) -> Any:
    """A field's value, rounded once to float64 or float32."""
    from decimal import Decimal

    exact = field_value(word)
    double = np.float64(float(exact))
    if dtype.itemsize < double.itemsize and exact != Decimal(double) and not double.view("u8") & 1:
        # Rounding to odd first keeps the second rounding from making a tie out of nothing.
        double = np.nextafter(double, np.inf if exact > Decimal(double) else -np.inf)
    return double.astype(dtype)
