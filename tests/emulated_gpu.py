"""The real GPU device class, with its kernels compiled by g++ and run on the CPU.

Python kernels are first transpiled by CuPy. This checks results and types. It says nothing about
speed.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cupy.cuda import nvrtc
from strict_arrays import DeviceArray, array_module

from spcli.kernels.gpu.compile import OPTIONS
from spcli.kernels.gpu.device import Gpu
from spcli.kernels.gpu.sources import Grid, source_of
from spcli.kernels.gpu.tuning import Tuning

HEADERS = ("cuda_on_cpu.h", "cuda_threads.h")
PRELUDE = "".join(Path(__file__).with_name(name).read_text() for name in HEADERS)
PRELUDE += source_of("prelude.cuh")
COOPERATION = re.compile("__syncthreads|votes|from_lane|sum_up_to")
TINY = Tuning(
    warp=4, threads=8, most_threads=16, shared_bytes=1 << 10,
    lane_terms=1, chunk=4, strand=2, least_scan=4, scattered_cells=8,
    merge_steps=4, sorted_run=2, digit_bits=3, sort_items=2,
    least_slots=4, count_slots=2, fill_slots=2, piece=8, bitmap_words=3,
)  # fmt: skip
ONE_LAUNCH = threading.Lock()
FAULTS = {1: "went out of bounds", 2: "overran its shared memory", 3: "missed a barrier"}
MOST_THREADS, SHARED_BYTES = 1024, 48 << 10  # of a block, on any card


class Launch(NamedTuple):
    source: str
    name: str
    grid: Grid
    arguments: list  # NumPy arrays, as they were before it; scalars are 0-D


@cache
def cuda_kernels(source):
    """The parameter types of each kernel in a source of CUDA C."""
    head = r'extern "C" __global__ void (?:__launch\S+ )?(\w+)\((.*?)\)'
    found = re.findall(head, source, re.DOTALL)
    return {name: [x.split()[0] for x in parameters.split(",")] for name, parameters in found}


def _check_arguments(source, name, arguments):
    """CuPy passes them unchecked, so a wrong one would give wrong numbers on a card."""
    macros = dict(re.findall(r"#define (\w+) (.+)", source))
    sizes = {"int": 4, "unsigned": 4, "float": 4, "unsigned char": 1, "unsigned short": 2}
    sizes |= {"thrust::complex<double>": 16, "TwoWords": 16}
    for kind, argument in zip(cuda_kernels(source)[name], arguments, strict=True):
        assert kind.startswith("Cells<") == isinstance(argument, DeviceArray)
        cell = kind.removeprefix("Cells<").removesuffix(">")
        assert argument.dtype.itemsize == sizes.get(macros.get(cell.upper(), cell), 8)


def compiled(folder, warp, source, *options):
    """The path of what g++ makes of this source. It is kept between runs."""
    text = f"constexpr long long WARP = {warp};\n{PRELUDE}{source}"
    path = folder / hashlib.sha256(f"{text}{options}".encode()).hexdigest()
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-fwrapv", *options, "-xc++", "-", "-o", draft]
        subprocess.run(command, input=text.encode(), check=True)
        draft.replace(path)
    return path


def compiled_for_sm90(source):
    program = nvrtc.createProgram(source_of("prelude.cuh") + source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, (*OPTIONS, "-default-device", "-arch=sm_90"))
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise AssertionError(nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


class EmulatedGpu(Gpu):
    """Every size is tiny, so that small tensors take the paths of large ones."""

    slice_size = 3
    buffer_bytes = 1 << 10

    def __init__(self, folder, free_memory=1 << 34):
        super().__init__(array_module(free_memory), 0, TINY)
        self.folder = folder
        self.libraries = {}
        self.launches = None  # set it to a list, and each Launch is appended

    def _compiled(self, source, name):
        return source, name

    def _library(self, source):
        if (key := (source, self.tuning.warp)) not in self.libraries:
            calls = "".join(
                f'extern "C" void call_{name}(void** at) {{ apply({name}, at); }}\n'
                for name in cuda_kernels(source)
            )
            path = compiled(self.folder, self.tuning.warp, source + calls, "-shared", "-fPIC")
            self.libraries[key] = ctypes.CDLL(path), bool(COOPERATION.search(source))
        return self.libraries[key]

    def _start(self, entry, grid, arguments):
        source, name = entry
        assert grid.threads <= MOST_THREADS and grid.threads % self.tuning.warp == 0
        assert grid.shared_bytes <= max(SHARED_BYTES, self.tuning.shared_bytes)
        assert all(isinstance(x, DeviceArray | np.generic) for x in arguments)
        if not name.startswith("launch_"):
            _check_arguments(source, name, arguments)
        if self.launches is not None:
            copies = [np.array(getattr(x, "host", x)) for x in arguments]
            self.launches.append(Launch(source, name, grid, copies))
        cells = [
            np.array([x.host.ctypes.data, x.size]) if isinstance(x, DeviceArray) else np.array(x)
            for x in arguments
        ]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        with ONE_LAUNCH:
            library, cooperates = self._library(source)
            fault = library.launch(*grid, cooperates, getattr(library, f"call_{name}"), addresses)
        if fault:
            raise IndexError(f"{name} {FAULTS[fault]}")
