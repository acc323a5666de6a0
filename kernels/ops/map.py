"""y = f(x), for each stored entry."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spcli.kernels.dtypes import INT64, arithmetic, checked_cast, inexact, is_integral
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op, Operands, Specs, check_real, option
from spcli.kernels.primitives.sample import filled, sample
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import DType, Tensor

Formula = Callable[[Any, Array], Any]  # of the array library and x
LEAK = 0.01  # leaky_relu's default slope below zero
DEGREE = math.pi / 180
INT64_BITS = 64
NEARBY = 1e-3  # relative distance at which a finite difference may cross a kink


def direction(xp: Any, x: Array) -> Array:
    """x / |x|, and 0 at 0."""
    size = abs(x)  # dividing a complex number by a subnormal one would overflow
    is_complex = x.dtype.kind == "c"
    unit: Array = (
        xp.where(x == 0, x, x.real / size + 1j * (x.imag / size)) if is_complex else xp.sign(x)
    )
    return unit


def _asinh_slope(xp: Any, x: Array) -> Any:
    """1 / sqrt(1 + x^2), without squaring."""
    if x.dtype.kind == "c":
        return 1 / xp.sqrt(1 + 1j * x) / xp.sqrt(1 - 1j * x)
    return 1 / abs(1 + 1j * x)


def _log1p(xp: Any, x: Array) -> Any:
    """NumPy and CuPy take log(1 + x) of a complex number, which loses a small one."""
    if x.dtype.kind != "c":
        return xp.log1p(x)
    a, b = x.real, x.imag
    small = 0.5 * xp.log1p(a * (2 + a) + b * b) + 1j * xp.arctan(b / (1 + a))
    large = xp.log(x - complex(-1, 0))  # adding 1 would lose the sign of a zero imaginary part
    return xp.where(abs(x) < 0.5, small, large)


def _expm1(xp: Any, x: Array) -> Any:
    """Likewise for CuPy's exp(x) - 1."""
    if x.dtype.kind != "c":
        return xp.expm1(x)
    a, b = x.real, x.imag
    small = xp.expm1(a) * xp.cos(b) - 2 * xp.square(xp.sin(b / 2)) + 1j * xp.exp(a) * xp.sin(b)
    return xp.where(abs(x) < 0.5, small, xp.expm1(x))


def _decay(xp: Any, x: Array) -> Any:
    """Whichever of exp(x) and exp(-x) cannot overflow."""
    return xp.exp(xp.where(x.real < 0, x, -x) if x.dtype.kind == "c" else -abs(x))


def _sigmoid(xp: Any, x: Array) -> Any:
    decay = _decay(xp, x)
    return xp.where(x.real < 0, decay, x.dtype.type(1)) / (1 + decay)


def _sigmoid_slope(xp: Any, x: Array) -> Any:
    decay = _decay(xp, x)
    return decay / xp.square(1 + decay)


def _power(xp: Any, x: Array, exponent: float) -> Any:
    if is_integral(x.dtype) and exponent > INT64_BITS:  # only -1, 0 and 1 can survive this
        exponent = INT64_BITS + exponent % 2
    return xp.power(x, exponent if is_integral(x.dtype) else float(exponent))


class Function(NamedTuple):
    value: Formula
    slope: Formula | None  # None where it is not complex-differentiable: see `Map._pulled_back`
    # Integers give float64 ("real"), int64 ("exact", or "small" if that cannot overflow), or
    # whatever NumPy gives ("same").
    integers: str = "real"
    takes_complex: bool = True
    kinks: tuple[float, ...] = ()


def _flat(xp: Any, x: Array) -> Any:
    return xp.zeros_like(x)


def _leaky_relu(leak: float) -> Function:
    return Function(
        lambda xp, x: xp.where(x > 0, x, leak * x),
        lambda xp, x: xp.where(x > 0, 1.0, leak),
        takes_complex=False,
        kinks=(0,),
    )


FUNCTIONS = {
    "abs": Function(lambda xp, x: abs(x), None, "exact", kinks=(0,)),
    "neg": Function(lambda xp, x: -x, lambda xp, x: -xp.ones_like(x), "exact"),
    "sign": Function(direction, None, "small", kinks=(0,)),
    "sqrt": Function(lambda xp, x: xp.sqrt(x), lambda xp, x: 0.5 / xp.sqrt(x)),
    "square": Function(lambda xp, x: x * x, lambda xp, x: 2 * x, "exact"),
    "exp": Function(lambda xp, x: xp.exp(x), lambda xp, x: xp.exp(x)),
    "log": Function(lambda xp, x: xp.log(x), lambda xp, x: 1 / x),
    "log1p": Function(_log1p, lambda xp, x: 1 / (1 + x)),
    "expm1": Function(_expm1, lambda xp, x: xp.exp(x)),
    "sin": Function(lambda xp, x: xp.sin(x), lambda xp, x: xp.cos(x)),
    "tan": Function(lambda xp, x: xp.tan(x), lambda xp, x: 1 / xp.square(xp.cos(x))),
    "asin": Function(lambda xp, x: xp.arcsin(x), lambda xp, x: 1 / xp.sqrt((1 - x) * (1 + x))),
    "atan": Function(lambda xp, x: xp.arctan(x), lambda xp, x: 1 / (1 + x * x)),
    "sinh": Function(lambda xp, x: xp.sinh(x), lambda xp, x: xp.cosh(x)),
    "tanh": Function(lambda xp, x: xp.tanh(x), lambda xp, x: xp.square(1 / xp.cosh(x))),
    "asinh": Function(lambda xp, x: xp.arcsinh(x), _asinh_slope),
    "atanh": Function(lambda xp, x: xp.arctanh(x), lambda xp, x: 1 / ((1 - x) * (1 + x))),
    "deg2rad": Function(lambda xp, x: x * DEGREE, lambda xp, x: xp.ones_like(x) * DEGREE),
    "rad2deg": Function(lambda xp, x: x * (1 / DEGREE), lambda xp, x: xp.ones_like(x) / DEGREE),
    "relu": Function(lambda xp, x: xp.maximum(x, 0), lambda xp, x: x > 0, "exact", False, (0,)),
    "relu6": Function(
        lambda xp, x: xp.minimum(xp.maximum(x, 0), 6),
        lambda xp, x: (x > 0) & (x < 6),
        "small", False, (0, 6),
    ),
    "leaky_relu": _leaky_relu(LEAK),
    "sigmoid": Function(_sigmoid, _sigmoid_slope),
    "isnan": Function(lambda xp, x: x != x, _flat, "same"),
    "conj": Function(lambda xp, x: x.conj() if x.dtype.kind == "c" else x, None, "same"),
    "real": Function(lambda xp, x: x.real.copy(), None, "same"),
    "imag": Function(lambda xp, x: x.imag.copy(), None, "same"),
    "one": Function(lambda xp, x: xp.ones_like(x), _flat, "same"),
}  # fmt: skip
BRANCH_CUTS = {"sqrt", "pow", "log", "log1p", "asin", "atan", "asinh", "atanh"}  # on the axes


class Map(Op):
    """Apply a function to the stored entries.

    Absent entries stay absent, also under exp, log and sigmoid. `one` sets every stored entry to 1.
    """

    example = "spcli map log1p a.mtx -o logs.mtx"
    function: str = option((*FUNCTIONS, "pow"), "FUNCTION", "", required=True, place="before")
    exponent: float | None = option("real", "X", "The exponent of pow.")
    slope: float | None = option("real", "X", f"Of leaky_relu below zero; by default {LEAK}.")

    def chosen(self) -> Function:
        if self.slope is not None:
            return _leaky_relu(float(self.slope))
        if (power := self.exponent) is None:
            return FUNCTIONS[self.function]
        whole = isinstance(power, int) and power >= 0
        return Function(
            lambda xp, x: _power(xp, x, power),
            (lambda xp, x: float(power) * _power(xp, x, power - 1)) if power else _flat,
            "exact" if whole else "real",
            kinks=() if whole else (0,),
        )

    def dtype_for(self, dtype: DType) -> DType:
        if self.function == "isnan":
            return np.dtype(np.bool_)
        if is_integral(dtype):
            return {"same": dtype, "real": inexact(dtype)}.get(self.chosen().integers, INT64)
        return np.finfo(dtype).dtype if self.function in ("abs", "real", "imag") else dtype

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        if (self.function == "pow") != (self.exponent is not None):
            raise Refusal("pow needs --exponent, and no other function takes it")
        if self.slope is not None and self.function != "leaky_relu":
            raise Refusal("only leaky_relu takes --slope")
        if not self.chosen().takes_complex:
            check_real(a, self.function)
        return like(a, a.shape, self.dtype_for(a.dtype))

    def forward(self, operands: Operands) -> Tensor:
        (a,), function = operands, self.chosen()

        def compute(x: Tensor) -> Tensor:
            return x.with_values(
                x.device.map_values(lambda part: function.value(x.xp, part), x.values)
            )

        if not is_integral(a.dtype) or function.integers == "same":
            return compute(a)
        if function.integers == "small":
            result = compute(a.with_values(a.values.view(np.uint8)) if a.dtype.kind == "b" else a)
            return result.with_values(result.values.astype(np.int64))
        if function.integers == "real":
            return compute(a.with_values(a.values.astype(inexact(a.dtype))))
        degree = min(INT64_BITS, int(self.exponent or (2 if self.function == "square" else 1)))
        signed = a.with_values(checked_cast(a.values, INT64))
        return arithmetic(compute, [signed], lambda size: size**degree)

    def keeps_pattern(self, operands: Specs) -> bool:
        return True

    def _pulled_back(self, xp: Any, x: Array, w: Array) -> Any:
        """The gradient at x, for the cotangent w."""
        if (slope := self.chosen().slope) is not None:
            return w * xp.asarray(slope(xp, x)).astype(x.dtype, copy=False).conj()
        if self.function == "abs":
            return w.real * direction(xp, x)
        if self.function == "sign":  # only turning a complex number changes its sign
            unit = direction(xp, x)
            return xp.where(x == 0, x, 1j * unit * (unit.conj() * w).imag / abs(x))
        return {"conj": w.conj(), "real": w.real, "imag": 1j * w.real}[self.function]

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        (a,) = operands
        weight = sample(g, a)
        terms = a.device.map_values(partial(self._pulled_back, a.xp), a.values, weight.values)
        return a.with_values(filled(a, weight.only_stored(terms)))

    def kinks(self, wrt: int, operands: Operands) -> Array:
        (a,) = operands
        kinks = a.device.zeros(a.values.shape, np.bool_)
        for point in self.chosen().kinks:
            kinks |= abs(a.values - point) <= NEARBY * point
        if a.dtype.kind == "c" and self.function in BRANCH_CUTS:
            kinks |= a.xp.minimum(abs(a.values.real), abs(a.values.imag)) <= NEARBY * abs(a.values)
        return kinks
