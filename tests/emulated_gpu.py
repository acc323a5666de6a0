"""The real GPU device class, with its kernels compiled by g++ and run on the CPU.

Python kernels are first transpiled by CuPy. This checks results and types. It says nothing about
speed. It uses private parts of CuPy.
"""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cupy._core import core
from cupy.cuda import nvrtc
from cupyx.jit import _compile, _cuda_typerules, _cuda_types
from strict_arrays import DeviceArray, array_module

from spcli.kernels.gpu.compile import entry_point
from spcli.kernels.gpu.device import THREADS_PER_BLOCK, Gpu
from spcli.kernels.gpu.spgemm import Grid, Tuning

HEADERS = ("cuda_on_cpu.h", "cuda_threads.h")
PRELUDE = "".join(Path(__file__).with_name(name).read_text() for name in HEADERS)
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
CUPY_HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "float16.cuh")
FAULTS = {1: "went out of bounds", 2: "overran its shared memory", 3: "missed a barrier"}
MOST_THREADS, MOST_SHARED_BYTES = 1024, 48 << 10  # of a block, on any card


class Launch(NamedTuple):
    source: str
    name: str
    grid: Grid
    arguments: list  # NumPy arrays, as they were before it; scalars are 0-D


def _cuda_type(argument):
    if isinstance(argument, DeviceArray):
        return _cuda_types.CArray(argument.dtype, argument.ndim, True, True)
    assert np.isscalar(argument), "CuPy takes only its own arrays, and scalars"
    return _cuda_typerules.get_ctype_from_scalar("numpy", argument)


def _body(transpiled):
    return transpiled.code.replace('#include "cupy/float16.cuh"', "")


@cache
def cuda_kernels(source):
    """The parameter types of each kernel in a source of CUDA C."""
    found = re.findall(r'extern "C" __global__ void (\w+)\((.*?)\)', source, re.DOTALL)
    return {name: [x.split()[0] for x in parameters.split(",")] for name, parameters in found}


def _check_arguments(source, name, arguments):
    """CuPy passes them unchecked, so a wrong one would give wrong numbers on a card."""
    macros = dict(re.findall(r"#define (\w+) (.+)", source))
    sizes = {"int": 4, "unsigned": 4, "float": 4, "Complex<double>": 16}
    for kind, argument in zip(cuda_kernels(source)[name], arguments, strict=True):
        assert kind.startswith("Cells<") == isinstance(argument, DeviceArray)
        cell = kind.removeprefix("Cells<").removesuffix(">")
        assert argument.dtype.itemsize == sizes.get(macros.get(cell.upper(), cell), 8)


def compiled(folder, source, *options):
    """The path of what g++ makes of this source. It is kept between runs."""
    path = folder / hashlib.sha256(f"{PRELUDE}{source}{options}".encode()).hexdigest()
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-fwrapv", *options, "-xc++", "-", "-o", draft]
        subprocess.run(command, input=(PRELUDE + source).encode(), check=True)
        draft.replace(path)
    return path


def compiled_for_sm90(source, options=()):
    """Through NVRTC, with CuPy's own headers and options."""
    options = core.assemble_cupy_compiler_options(options)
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


class EmulatedGpu(Gpu):
    """Every size is tiny, so that small tensors take the paths of large ones."""

    slice_size = 3
    strand_length = 2
    tuning = Tuning(threads=4, least_slots=4, shared_bytes=128, piece=6, bitmap_words=3)
    buffer_bytes = 1 << 10

    def __init__(self, folder, free_memory=1 << 34):
        super().__init__(array_module(free_memory), 0)
        self.folder = folder
        self.transpiled = {}
        self.libraries = {}
        self.launches = None  # set it to a list, and each Launch is appended

    def _library(self, source, names):
        if source not in self.libraries:
            calls = "".join(
                f'extern "C" void call_{name}(void** at) {{ apply({name}, at); }}\n'
                for name in names
            )
            path = compiled(self.folder, source + calls, "-shared", "-fPIC")
            self.libraries[source] = ctypes.CDLL(path)
        return self.libraries[source]

    def _run(self, source, names, name, grid, arguments):
        assert grid.threads <= MOST_THREADS and grid.shared_bytes <= MOST_SHARED_BYTES
        if self.launches is not None:
            copies = [np.array(getattr(x, "host", x)) for x in arguments]
            self.launches.append(Launch(source, name, grid, copies))
        cells = [
            np.array([x.host.ctypes.data, x.size]) if isinstance(x, DeviceArray) else np.array(x)
            for x in arguments
        ]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        library = self._library(source, names)
        if fault := library.launch(*grid, getattr(library, f"call_{name}"), addresses):
            raise IndexError(f"{name} {FAULTS[fault]}")

    def _start(self, kernel, blocks, arguments):
        types = tuple(map(_cuda_type, arguments))
        key = kernel, tuple(map(str, types))
        if key not in self.transpiled:
            function, attributes = entry_point(kernel)._func, ["__global__"]
            self.transpiled[key] = _compile.transpile(
                function, attributes, "numpy", types, _cuda_types.void
            )
        source, name = _body(self.transpiled[key]), self.transpiled[key].func_name
        self._run(source, [name], name, Grid(blocks, THREADS_PER_BLOCK, 0), arguments)

    def _start_cuda(self, source, name, grid, arguments):
        _check_arguments(source, name, arguments)
        self._run(source, cuda_kernels(source), name, grid, arguments)

    def compile_for_sm90(self):
        """All Python kernels that have run so far."""
        source = "".join(f"#include <cupy/{name}>\n" for name in CUPY_HEADERS)
        for number, transpiled in enumerate(self.transpiled.values()):
            source += f"namespace k{number} {{\n{_body(transpiled)}\n}}\n"
        return compiled_for_sm90(source, transpiled.options)
