"""Python kernels to CUDA C, through the transpiler of `cupyx.jit`; and CUDA C to the card's code.

`jit.rawkernel` would put a second of headers before each kernel, so its parts are used directly.
CuPy keeps compiled code on disk between runs, keyed by source, options and architecture.
"""

import linecache
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Data

from spcli.kernels.gpu.intrinsics import Intrinsic, thread_number
from spcli.kernels.gpu.sources import source_of
from spcli.kernels.kernel import Kernel, is_kernel, rebind
from spcli.kernels.tensor import DType

Parameters = tuple[tuple[bool, DType], ...]  # whether each is an array, and its type

OPTIONS = ("--std=c++17",)
CUPY_INCLUDE = '#include "cupy/float16.cuh"'
# One thread takes one slice.
ENTRY = """\
def {name}(work, step, {parameters}):
    begin = thread_number() * step
    if begin < work:
        kernel(begin, min(begin + step, work), {parameters})
"""


class Cells(_cuda_types.ArrayBase):  # type: ignore[misc]
    """A flat array, as a bare pointer."""

    def __init__(self, dtype: DType) -> None:
        super().__init__(_cuda_types.Scalar(dtype), 1)

    def __str__(self) -> str:
        return f"Cells<{self.child_type}>"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class Call(BuiltinFunc):  # type: ignore[misc]
    def __init__(self, intrinsic: Intrinsic) -> None:
        self.intrinsic = intrinsic

    def call(self, env: Any, *arguments: Any) -> Any:
        values, intrinsic = [Data.init(x, env) for x in arguments], self.intrinsic
        result = _cuda_types.Scalar(intrinsic.result) if intrinsic.result else values[0].ctype
        codes = [value.code for value in values]
        if intrinsic.takes_cell:
            codes = [f"&{codes[0]}", *(f"({result})({code})" for code in codes[1:])]
        return Data(f"{intrinsic.name}({', '.join(codes)})", result)


def _translate(value: Any) -> Any:
    if isinstance(value, Intrinsic):
        if value.is_constant:
            return Data(value.name, _cuda_types.Scalar(value.result))
        return Call(value)
    if is_kernel(value):
        return _device_function(value)
    return cupy if value is np else value


@cache
def _device_function(function: Kernel) -> Any:
    return jit.rawkernel(mode="numpy", device=True)(rebind(function, _translate))


@cache
def transpiled(kernel: Kernel, parameters: Parameters) -> tuple[str, str]:
    """The source and the name of a CUDA kernel of (work, step, *arguments)."""
    name = f"launch_{kernel.__name__}"
    names = ", ".join(f"p{number}" for number in range(len(parameters) - 2))
    entry, filename = ENTRY.format(name=name, parameters=names), f"<spcli {name} {id(kernel)}>"
    linecache.cache[filename] = len(entry), None, entry.splitlines(True), filename  # for CuPy
    scope = {"kernel": _device_function(kernel), "thread_number": Call(thread_number)}
    exec(compile(entry, filename, "exec"), scope)
    types = [Cells(x) if is_array else _cuda_types.Scalar(x) for is_array, x in parameters]
    attributes = ['extern "C"', "__global__"]
    code = _compile.transpile(scope[name], attributes, "numpy", types, _cuda_types.void).code
    return code.replace(CUPY_INCLUDE, ""), name


@cache
def _module(source: str) -> Any:
    return cupy.RawModule(code=source_of("prelude.cuh") + source, options=OPTIONS)


def cuda_kernel(source: str, name: str) -> Any:
    """For the current card. Its whole source is compiled when the first is asked for."""
    return _module(source).get_function(name)
