"""A stand-in for CuPy's arrays, so that host code can be tested without a GPU.

Values live in NumPy. Like CuPy, these arrays refuse to mix with host arrays, and reductions give
0-D arrays. Only the functions listed here exist; each was read in CuPy's source. Every call is
also checked against the installed CuPy's signature, or its list of ufunc types.
"""

import contextlib
import inspect
import operator
import threading
from types import SimpleNamespace

import cupy
import numpy as np

FUNCTIONS = [
    "arange",
    "argsort",
    "asarray",
    "ascontiguousarray",
    "concatenate",
    "count_nonzero",
    "cumsum",
    "empty",
    "empty_like",
    "flatnonzero",
    "full",
    "ix_",
    "matmul",
    "ones",
    "ones_like",
    "repeat",
    "searchsorted",
    "sort",
    "take",
    "tile",
    "where",
    "zeros",
    "zeros_like",
]
UFUNCS = [
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "floor",
    "isfinite",
    "isinf",
    "log",
    "log10",
    "log1p",
    "maximum",
    "minimum",
    "power",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
]
METHODS = [
    "all",
    "any",
    "argmax",
    "astype",
    "conj",
    "copy",
    "max",
    "min",
    "ravel",
    "reshape",
    "sum",
    "transpose",
    "view",
]
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "lshift", "rshift"]
GARBAGE = 111
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("a host array is mixed with device arrays")
    return type(value)(map(unwrap, value)) if isinstance(value, tuple | list) else value


def on_device(function, check=None):
    def call(*arguments, **options):
        if check:
            check(*arguments, **options)
        options = {name: unwrap(value) for name, value in options.items()}
        result = function(*unwrap(arguments), **options)
        return tuple(map(DeviceArray, result)) if isinstance(result, tuple) else DeviceArray(result)

    return call


class Stream:
    """A copy reads and writes as late as it may. Until then, its target holds garbage."""

    def __init__(self):
        self.copies = []

    def copy(self, target, source):
        assert (target.shape, target.dtype) == (source.shape, source.dtype)
        assert target.flags.c_contiguous and source.flags.c_contiguous
        target[...] = GARBAGE
        self.copies.append((target, source))

    def synchronize(self):
        for target, source in self.copies:
            target[...] = source
        self.copies.clear()


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, host):
        self.host = np.asarray(host)

    def __array__(self, *arguments, **options):
        raise TypeError("implicit conversion of a device array to NumPy")

    def __iter__(self):
        raise TypeError("iterating over a device array copies each element")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "ndim", "nbytes", "flags", "item"):
            return getattr(self.host, name)
        if name in ("real", "imag"):
            return DeviceArray(getattr(self.host, name))
        if name in METHODS:
            assert hasattr(cupy.ndarray, name)
            return on_device(getattr(self.host, name))
        raise AttributeError(name)

    def set(self, arr, stream):
        stream.copy(self.host, arr)

    def get(self, stream, out, blocking):
        assert not blocking
        stream.copy(out, self.host)

    def __getitem__(self, index):
        return DeviceArray(self.host[unwrap(index)])

    def __setitem__(self, index, value):
        self.host[unwrap(index)] = unwrap(value)


def _define_operators():
    for name in BINARY:
        for variant in (name, f"r{name}", f"i{name}"):
            setattr(DeviceArray, f"__{variant}__", on_device(getattr(np.ndarray, f"__{variant}__")))
    for name in (*COMPARISONS, "neg", "abs", "invert"):
        setattr(DeviceArray, f"__{name}__", on_device(getattr(operator, name)))
    for convert in (int, float, bool, len):
        setattr(DeviceArray, f"__{convert.__name__}__", lambda self, to=convert: to(self.host))


_define_operators()


def _function(name):
    real = getattr(cupy, name)
    bind = inspect.signature(real).bind if inspect.isfunction(real) else None
    return on_device(getattr(np, name), bind)


def _ufunc(name):
    def has_loop(*arguments):
        wanted = np.result_type(*unwrap(arguments))
        loops = [loop.partition("->")[0] for loop in getattr(cupy, name).types]
        assert any(np.can_cast(wanted, loop[0]) for loop in loops), f"cupy.{name} lacks {wanted}"

    return on_device(getattr(np, name), has_loop)


def array_module(free_memory):
    """What `Gpu` takes for the cupy module."""
    functions = {name: _function(name) for name in FUNCTIONS} | {x: _ufunc(x) for x in UFUNCS}
    functions["asarray"] = lambda x: x if isinstance(x, DeviceArray) else DeviceArray(np.array(x))
    functions["empty"] = lambda shape, dtype: DeviceArray(np.full(shape, GARBAGE, dtype))
    streams = threading.local()
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(setDevice=int, memGetInfo=lambda: (free_memory, 0)),
        memory=cupy.cuda.memory,
        alloc_pinned_memory=bytearray,
        get_current_stream=lambda: vars(streams).setdefault("own", Stream()),
        Stream=SimpleNamespace(ptds=contextlib.nullcontext()),
    )
    return SimpleNamespace(
        **functions,
        ndarray=DeviceArray,
        asnumpy=lambda array: array.host.copy(),
        cuda=cuda,
        get_default_memory_pool=lambda: SimpleNamespace(
            free_bytes=int, total_bytes=int, free_all_blocks=int
        ),
    )
