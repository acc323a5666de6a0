"""Our parsing and printing of numbers, against Python's `float` and `repr`."""

import io
import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

from spcli.formats.text.entries import Fields, read_batches
from spcli.formats.text.lines import Lines
from spcli.formats.text.printer import lines_of
from spcli.kernels.errors import Refusal
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Dense


@pytest.fixture(params=["fast", "checked"], autouse=True)
def count(request):
    if request.param == "checked":
        request.getfixturevalue("bounds_checked")
    return 100_000 if request.param == "fast" else 3000


def parse(words, dtype="float64"):
    text = io.BytesIO("\n".join(words).encode())
    ((_, values),) = read_batches(Lines(text), Fields((), np.dtype(dtype)), 0)
    return values


def show(values):
    return b"".join(map(bytes, lines_of(Stream.of(Dense(values))))).decode().split()


def assert_same_bits(got, expected):
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(bits), np.array(expected, got.dtype).view(bits))


def floats(dtype, count):
    """Random bits, subnormals, short decimals, whole numbers, and the ends of every binade."""
    rng, limits, bits = np.random.default_rng(0), np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    anything = rng.integers(0, np.iinfo(bits).max, count, bits).view(dtype)
    subnormal = np.arange(2000, dtype=bits).view(dtype)
    short = (rng.integers(-(10**4), 10**4, count) * 10.0 ** rng.integers(-9, 20, count)).astype(
        dtype
    )
    twos = np.ldexp(1.0, np.arange(limits.minexp - limits.nmant, limits.maxexp)).astype(dtype)
    tens = np.array([float(f"1e{n}") for n in range(-323, 309)]).astype(dtype)
    near = [np.nextafter(x, x.dtype.type(to)) for x in (twos, tens) for to in (0, np.inf)]
    odd = np.array([-0.0, np.inf, -np.inf, limits.max, 7.038531e-26, 9007199254740992], dtype)
    values = np.concatenate([anything, subnormal, short, twos, tens, *near, odd])
    return values[~np.isnan(values)]


def test_doubles_print_as_repr_and_read_back(count):
    values = floats("float64", count)
    words = show(values)
    assert words == [repr(x).removesuffix(".0") for x in values.tolist()]
    assert_same_bits(parse(words), values)


def test_singles_print_their_shortest_digits_and_read_back(count):
    values = floats("float32", count)
    words = show(values)
    assert list(map(Decimal, words)) == [Decimal(str(x)) for x in values]
    assert_same_bits(parse(words, "float32"), values)


def test_nan():
    assert show(np.array([np.nan, -np.nan])) == ["nan", "nan"]
    assert np.isnan(parse(["nan", "NaN", "-nan"])).all()


def test_any_decimal_parses_as_float_does(count):
    rng = np.random.default_rng(1)
    words = ["1e400", "-1e-400", "0e999999999999999999999", "1e-99999999999", "Infinity", "-INF"]
    words += ["18446744073709551615.5", "184467440737095516160.1", "0." + "0" * 400 + "1e400"]
    for _ in range(count):
        digits = "".join(map(str, rng.integers(10, size=rng.integers(1, 30))))
        point = rng.integers(len(digits) + 1)
        words.append(f"{digits[:point]}.{digits[point:]}e{rng.integers(-345, 320)}")
        words.append(f"-{digits}")
    assert_same_bits(parse(words), list(map(float, words)))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_halfway_cases(dtype, count):
    """Exactly between two floats, and a hair to either side."""
    words, expected = [], []
    values = np.abs(floats(dtype, count // 50))
    for low in values[values < np.finfo(dtype).max][::7]:
        high = np.nextafter(low, low.dtype.type(math.inf))
        middle = (Fraction(float(low)) + Fraction(float(high))) / 2
        with localcontext(prec=1200):
            exact = Decimal(middle.numerator) / middle.denominator
            words += map(str, (exact.next_minus(), exact, exact.next_plus()))
        expected += low, high if low.view(f"u{low.itemsize}") % 2 else low, high
    assert_same_bits(parse(words, dtype), expected)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integers(dtype):
    limits = np.iinfo(dtype)
    numbers = [sign * 10**n + d for n in range(20) for d in (-1, 0, 1) for sign in (1, -1)]
    numbers = [
        x for x in (*numbers, 2**53 + 1, limits.min, limits.max) if limits.min <= x <= limits.max
    ]
    assert show(np.array(numbers, dtype)) == list(map(str, numbers))
    assert parse(map(str, numbers), dtype).tolist() == numbers
    assert parse(["1e+05", "+3.000", "120e-1", "0.5e1", "-0"], dtype).tolist() == [
        10**5,
        3,
        12,
        5,
        0,
    ]
    for word in (
        str(limits.max + 1),
        str(limits.min - 1),
        "1e20",
        "1.5",
        "inf",
        "1." + "0" * 30 + "1",
    ):
        with pytest.raises(Refusal, match="does not fit"):
            parse([word], dtype)


def test_fortran_exponents():
    assert parse(["1.5D+03", "-2.5d-1", "0.25-100", "1.0+101"]).tolist() == [
        1500,
        -0.25,
        0.25e-100,
        1e101,
    ]


@pytest.mark.parametrize(
    "word",
    [
        "1,5",
        "1e",
        "1e+",
        ".",
        "-",
        "e5",
        "1.2.3",
        "0x10",
        "1_0",
        "infi",
        "NA",
        "1-2",
        "5%",
        "\u22121",
    ],
)
def test_other_words_are_refused(word):
    with pytest.raises(Refusal, match=r"line 2: .* is not a number"):
        parse(["1", word, "2"])
