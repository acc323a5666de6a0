"""The real GPU device class, with its kernels transpiled by CuPy and then run on the CPU by g++.

This checks results and types. It says nothing about speed. It uses private parts of CuPy.
"""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path

import numpy as np
from cupy._core import core
from cupy.cuda import nvrtc
from cupyx.jit import _compile, _cuda_typerules, _cuda_types
from strict_arrays import DeviceArray, array_module

from spcli.kernels.gpu.compile import entry_point
from spcli.kernels.gpu.device import THREADS_PER_BLOCK, Gpu

PRELUDE = Path(__file__).with_name("cuda_on_cpu.h").read_text()
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
CUPY_HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "float16.cuh")


def _cuda_type(argument):
    if isinstance(argument, DeviceArray):
        return _cuda_types.CArray(argument.dtype, argument.ndim, True, True)
    assert np.isscalar(argument), "CuPy takes only its own arrays, and scalars"
    return _cuda_typerules.get_ctype_from_scalar("numpy", argument)


def _body(transpiled):
    return transpiled.code.replace('#include "cupy/float16.cuh"', "")


class EmulatedGpu(Gpu):
    slice_size = 3
    block_products = 40

    def __init__(self, folder, free_memory=1 << 34):
        super().__init__(array_module(free_memory), 0)
        self.folder = folder
        self.transpiled = {}
        self.libraries = {}

    def _build(self, transpiled, types):
        arguments = ", ".join(f"*({kind}*)at[{n}]" for n, kind in enumerate(types))
        source = f"""{PRELUDE}{_body(transpiled)}
            extern "C" int run(unsigned blocks, unsigned threads, void** at) {{
                return launch(blocks, threads, [&] {{ {transpiled.func_name}({arguments}); }});
            }}"""
        library = self.folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
        if not library.exists():
            draft = library.with_suffix(f".{os.getpid()}")
            command = [
                "g++",
                "-std=c++17",
                "-fwrapv",
                "-shared",
                "-fPIC",
                "-xc++",
                "-",
                "-o",
                draft,
            ]
            subprocess.run(command, input=source.encode(), check=True)
            draft.replace(library)
        return ctypes.CDLL(library)

    def _start(self, kernel, blocks, arguments):
        types = tuple(map(_cuda_type, arguments))
        key = kernel, tuple(map(str, types))
        if key not in self.libraries:
            function, attributes = entry_point(kernel)._func, ["__global__"]
            self.transpiled[key] = _compile.transpile(
                function, attributes, "numpy", types, _cuda_types.void
            )
            self.libraries[key] = self._build(self.transpiled[key], types)
        cells = [
            np.array([x.host.ctypes.data, x.size]) if isinstance(x, DeviceArray) else np.array(x)
            for x in arguments
        ]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        if self.libraries[key].run(blocks, THREADS_PER_BLOCK, addresses):
            raise IndexError(f"{kernel.__name__} went out of bounds")

    def compile_for_sm90(self):
        """All kernels that have run so far, through NVRTC with CuPy's own headers and options."""
        source = "".join(f"#include <cupy/{name}>\n" for name in CUPY_HEADERS)
        for number, transpiled in enumerate(self.transpiled.values()):
            source += f"namespace k{number} {{\n{_body(transpiled)}\n}}\n"
        options = core.assemble_cupy_compiler_options(transpiled.options)
        if hasattr(core, "add_cupy_include_dirs"):  # a step of its own since CuPy 14.3
            options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(options))
        program = nvrtc.createProgram(source, "kernels.cu", [], [])
        try:
            nvrtc.compileProgram(program, (*options, *CUPY_OPTIONS, "-arch=sm_90"))
            return nvrtc.getCUBIN(program)
        except nvrtc.NVRTCError as error:
            raise AssertionError(nvrtc.getProgramLog(program)) from error
        finally:
            nvrtc.destroyProgram(program)
