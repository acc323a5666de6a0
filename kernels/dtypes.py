"""Value types: promotion, integer arithmetic that never wraps, and checked casts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spcli.kernels.device import device_of
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.spec import Shaped
from spcli.kernels.tensor import DType, Number, Tensor

DTYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
INT64 = np.dtype(np.int64)
FLOAT64 = np.dtype(np.float64)
WRAP = 1 << 64  # a wrapped result is off by a multiple of this
OVERFLOW = "integer overflow: a value does not fit int64; convert an operand with --dtype float64"


def is_integral(dtype: DType) -> bool:
    return dtype.kind in "biu"


def promote(operands: Sequence[Shaped]) -> DType:
    """The type of arithmetic on these operands: NumPy's, but int64 for all integers."""
    kinds = [x.dtype if x.number is None else type(x.number)(0) for x in operands]
    if all(is_integral(np.result_type(kind)) for kind in kinds):
        return INT64
    return np.result_type(*kinds)


def inexact(dtype: DType) -> DType:
    """The type of a quotient or a real-valued function."""
    return FLOAT64 if is_integral(dtype) else dtype


def widest(dtype: DType) -> DType:
    """The 64-bit type in which values of this type are summed."""
    return INT64 if is_integral(dtype) else np.result_type(dtype, FLOAT64)


def astype[AnyTensor: Tensor](tensor: AnyTensor, dtype: DType) -> AnyTensor:
    """Convert the values as C would: integers wrap."""
    values = tensor.values
    if isinstance(tensor, Number) and isinstance(tensor.number, int) and dtype == INT64:
        values = tensor.device.upload(np.array(tensor.number % WRAP, np.uint64))
    converted: Any = tensor.with_values(values.astype(dtype, copy=False))
    return converted  # type: ignore[no-any-return]


def magnitude(tensor: Tensor) -> int:
    """The largest absolute value in an integer tensor."""
    if isinstance(tensor, Number):
        return int(abs(tensor.number))
    if tensor.dtype.kind == "b" or not tensor.nnz:
        return 1
    return max(-int(tensor.values.min()), int(tensor.values.max()))


def agrees(exact: Array, estimate: Array) -> bool:
    """Whether integers that are right modulo 2^64 are right, given a floating-point estimate."""
    if device_of(exact) is not device_of(estimate):  # the card had room for only one
        exact, estimate = (device_of(x).download(x) for x in (exact, estimate))
    return bool((abs(estimate - exact.astype(FLOAT64)) < float(WRAP // 2)).all())


def arithmetic[AnyTensor: Tensor](
    compute: Callable[..., AnyTensor],
    operands: Sequence[Tensor],
    bound: Callable[..., int],
    terms: int = 1,
) -> AnyTensor:
    """Run `compute` on the operands in their promoted type, and refuse an integer overflow.

    `bound` maps the operands' magnitudes to a bound on one term, and a result is a sum of at most
    `terms` terms. Only where that could overflow is the work repeated in float64 and compared,
    so the kernels need no checks of their own.
    """
    dtype = promote(operands)
    result = compute(*(astype(x, dtype) for x in operands))
    if dtype != INT64 or (worst := terms * bound(*map(magnitude, operands))) < WRAP // 2:
        return result
    result.device.claim(3 * sum(x.nbytes for x in (result, *operands)), "checking for an overflow")
    floats = [astype(x, FLOAT64) for x in operands]
    if not agrees(result.values, compute(*floats).values):
        raise Refusal(OVERFLOW)
    # Huge terms that cancel can leave the estimate itself off by 2^64.
    trusted = float(WRAP // 4) / np.finfo(FLOAT64).eps / (terms + 2)
    if worst > trusted:
        sizes = compute(*(x.with_values(abs(x.values)) for x in floats)).values
        if bool((abs(sizes) > trusted).any()):
            raise Refusal(OVERFLOW)
    return result


def checked_cast(values: Array, dtype: DType) -> Array:
    """Convert values. Rounding to a floating-point type is the only loss allowed."""
    if values.dtype == dtype or not values.size:
        return values.astype(dtype, copy=False)
    xp = device_of(values).xp

    def refuse(wrong: Array, why: str) -> None:
        if bool(wrong.any()):
            culprit = values.ravel()[int(wrong.ravel().argmax())].item()
            raise Refusal(f"cannot convert to {dtype}: {culprit} {why}")

    if values.dtype.kind == "c" and dtype.kind != "c":
        refuse(values.imag != 0, "would lose its imaginary part")
        values = values.real
    if not is_integral(dtype):
        converted = values.astype(dtype)
        refuse(xp.isinf(converted) & xp.isfinite(values), "would become infinite")
        return converted
    if values.dtype.kind == "f":
        refuse(~xp.isfinite(values) | (xp.floor(values) != values), "is not a whole number")
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for extreme in (values.min().item(), values.max().item()):
        if not low <= extreme <= high:
            raise Refusal(f"cannot convert to {dtype}: {extreme} is out of its range")
    return values.astype(dtype)
