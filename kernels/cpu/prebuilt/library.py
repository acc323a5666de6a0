"""Finding a kernel in the shared library, which needs neither Numba nor LLVM."""

import contextlib
import ctypes
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import source_hash
from pathlib import Path
from typing import Any

from spcli.kernels.cpu.launch import Signature, entry_type
from spcli.kernels.kernel import Kernel, fingerprint

PATH = Path(__file__).with_name(f"kernels{EXTENSION_SUFFIXES[0]}")
TARGET = "x86-64-v3"
TARGET_FLAGS = {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}


@cache
def _compiler() -> bytes:
    return source_hash((Path(__file__).parent.with_name("compile.py")).read_bytes())


def symbol_of(kernel: Kernel, signature: Signature) -> str:
    """It changes with the kernel's code and the compiler's, so stale code is never found."""
    key = _compiler() + f"{signature}{fingerprint(kernel)}".encode()
    return f"{kernel.__name__}_{source_hash(key).hex()}"


def _suits_this_cpu() -> bool:
    with open("/proc/cpuinfo") as lines:
        return set(next((x for x in lines if x.startswith("flags")), "").split()) >= TARGET_FLAGS


@cache
def _library() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):  # a checkout that was never built has none
        return ctypes.CDLL(str(PATH)) if _suits_this_cpu() else None
    return None


def prebuilt(kernel: Kernel, signature: Signature) -> Any:
    """The kernel as a function to call, or None."""
    with contextlib.suppress(AttributeError):
        if library := _library():
            return entry_type(signature)((symbol_of(kernel, signature), library))
    return None
