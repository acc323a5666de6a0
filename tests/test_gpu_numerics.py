"""At the ends of the range, a card gives the CPU's pattern and finite values.

These test CuPy's own functions, which the emulated GPU does not use.
"""

import itertools

import numpy as np
import pytest
from cases import FUNCTIONS
from gpu_inputs import forward

from spcli.kernels.cpu.device import cpu
from spcli.kernels.tensor import Coo

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("device", ["gpu"], indirect=True)]
DTYPES = ["float32", "float64", "complex64", "complex128"]


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0.0, info.tiny / 100, info.tiny * 4, 0.3, 1, 2.5, 20, info.max / 3, np.inf]
    reals = [*sizes, *(-size for size in sizes), np.nan]
    if np.dtype(dtype).kind != "c":
        return np.array(reals, dtype)
    return np.array([complex(*parts) for parts in itertools.product(reals, reals)], dtype)


def vector(values):
    return Coo(values.shape, (np.arange(values.size),), values)


def assert_as_on_cpu(device, name, *operands, roundings=64, **settings):
    got, expected = (forward(on, name, *map(vector, operands), **settings) for on in (device, cpu))
    np.testing.assert_array_equal(got.coords, expected.coords)
    wanted, info = expected.values.astype(complex), np.finfo(operands[0].dtype)
    sizes = np.maximum(abs(wanted.real), abs(wanted.imag))
    allowed = roundings * info.eps * (sizes + info.tiny)
    is_wrong = np.isfinite(wanted) & ~(abs(got.values - wanted) <= allowed)
    at = expected.coords[0][is_wrong]
    wrong = list(
        zip(*(x[at] for x in operands), got.values[is_wrong], wanted[is_wrong], strict=True)
    )
    assert not wrong


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["add", "mul", "div"])
def test_arithmetic(device, name, dtype):
    values = edges(dtype)
    assert_as_on_cpu(device, name, values.repeat(values.size), np.tile(values, values.size))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions(device, function, dtype):
    if "relu" not in function or "complex" not in dtype:
        assert_as_on_cpu(device, "map", edges(dtype), function=function)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 2.5])
def test_powers(device, exponent, dtype):
    """A fractional power is exp(y log x), which magnifies the rounding of the logarithm."""
    settings = {"function": "pow", "exponent": exponent}
    assert_as_on_cpu(
        device, "map", edges(dtype), roundings=2048 if exponent % 1 else 64, **settings
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_subnormals_are_not_zero(device, dtype):
    assert_as_on_cpu(device, "select", edges(dtype), nonzero=True)
    tiny = np.full((3, 3), np.finfo(dtype).tiny / 100, dtype)
    a, ones = (forward(cpu, "select", x, nonzero=True) for x in (tiny, np.ones((3, 3), dtype)))
    for result in (
        forward(device, "matmul", a, ones),
        forward(device, "matmul", a, ones, mask=a),
        forward(device, "matmul", a, np.ones(3, dtype)),
        forward(device, "sum", a, axis=(0,)),
    ):
        np.testing.assert_array_equal(result.values, 3 * tiny[0, 0])
    wide = forward(cpu, "select", np.ones((3, 30_000), dtype), nonzero=True)  # for long rows
    np.testing.assert_array_equal(forward(device, "matmul", a, wide).values, 3 * tiny[0, 0])
