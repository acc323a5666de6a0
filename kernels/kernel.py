"""Kernels: plain Python functions that Numba compiles for the CPU and CuPy for the GPU.

A launched kernel has the form `f(begin, end, *arguments)` and does the units of work in
[begin, end). Its arguments are flat arrays, ints and NumPy scalars. It neither allocates nor
raises, and it sees an array as a bare pointer: no `len`, no slices, no negative indices.
An array that it writes must overlap no other argument.
Kernels call each other, and are specialised through closures. docs/architecture.md lists the
subset of Python that both compilers accept.
"""

from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]  # NumPy's, or CuPy's
type Scalar = Any  # an element of an Array
type Kernel = Callable[..., Any]


def kernel[Function: Kernel](function: Function) -> Function:
    """Mark a function for compilation."""
    vars(function)["reassociate"] = False
    return function


def reassociating_kernel[Function: Kernel](function: Function) -> Function:
    """Mark a kernel whose sums the compiler may reorder, so that they use vector registers."""
    vars(function)["reassociate"] = True
    return function


def is_kernel(value: object) -> bool:
    return isinstance(value, FunctionType) and "reassociate" in vars(value)


def references(function: Kernel) -> dict[str, Any]:
    """The globals and closure variables that a kernel uses."""
    code, scope = function.__code__, function.__globals__
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    found = {name: scope[name] for name in code.co_names if name in scope}
    return found | dict(zip(code.co_freevars, cells, strict=True))


def rebind(function: Kernel, translate: Callable[[Any], Any]) -> Kernel:
    """Copy a kernel, with each thing that it refers to replaced by one compiler's version."""
    code = function.__code__
    scope = {name: translate(value) for name, value in references(function).items()}
    closure = tuple(CellType(scope.pop(name)) for name in code.co_freevars)
    return FunctionType(code, {**scope, "__name__": function.__module__}, closure=closure)


def fingerprint(value: Any) -> str:
    """Text that changes whenever a kernel, its helpers or its constants do."""
    if isinstance(value, ModuleType):
        return value.__name__
    if not is_kernel(value):
        return repr(value)
    code = value.__code__
    used = ",".join(f"{name}={fingerprint(inner)}" for name, inner in references(value).items())
    body = (code.co_name, code.co_code.hex(), code.co_consts, code.co_names, value.reassociate)
    return f"{body}[{used}]"
