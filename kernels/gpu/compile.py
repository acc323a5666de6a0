"""Compiling Python kernels through `cupyx.jit`, and CUDA C through `RawModule`.

CuPy keeps the code of both on disk between runs, keyed by source, options and architecture.
"""

import linecache
import warnings
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from spcli.kernels.kernel import Kernel, is_kernel, rebind

warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
warnings.filterwarnings("ignore", "Decorator .*kernel may not supported in JIT")

# One GPU thread takes one slice. `jit.grid` is only 32 bits wide.
ENTRY = """\
def {name}(work, step, {parameters}):
    begin = (int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x) * step
    if begin < work:
        kernel(begin, min(begin + step, work), {parameters})
"""


def _translate(value: Any) -> Any:
    if is_kernel(value):
        return _device_function(value)
    return cupy if value is np else value


@cache
def _device_function(function: Kernel) -> Any:
    return jit.rawkernel(mode="numpy", device=True)(rebind(function, _translate))


@cache
def entry_point(kernel: Kernel) -> Any:
    """A CuPy kernel of (work, step, *arguments), compiled when it is first called."""
    name = f"launch_{kernel.__name__}"
    parameters = ", ".join(f"p{number}" for number in range(kernel.__code__.co_argcount - 2))
    source = ENTRY.format(name=name, parameters=parameters)
    filename = f"<spcli {name} {id(kernel)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename  # for CuPy
    scope = {"kernel": _device_function(kernel), "jit": jit, "int64": np.int64}
    exec(compile(source, filename, "exec"), scope)
    return jit.rawkernel(mode="numpy")(scope[name])


@cache
def _module(source: str) -> Any:
    return cupy.RawModule(code=source)


@cache
def cuda_kernel(source: str, name: str) -> Any:
    """An `extern "C"` kernel. Its whole source is compiled when the first is asked for."""
    return _module(source).get_function(name)
