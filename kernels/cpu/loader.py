"""Compiled kernels: kept as object code in a cache folder, and linked through llvmlite alone.

Importing Numba costs more than most commands compute, so a warm run never does.
"""

import contextlib
import ctypes
import os
import sys
import zlib
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from spcli.kernels.kernel import Kernel, fingerprint

CHECKSUM_BYTES = 4
ENTRY_PARAMETERS = 4  # counter, work, step and threads come before the kernel's own


def cache_folder() -> Path:
    if chosen := os.environ.get("SPCLI_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "spcli")


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)


def _read_entry(path: Path, key: bytes) -> bytes | None:
    """An entry is a checksum, its whole key and the code. Anything else is a miss."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
    intact = checksum == _checksum(content) and content.startswith(key)
    return content[len(key) :] if intact else None


def _write_entry(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_checksum(content) + content)
        draft.replace(path)
    except OSError:  # a cache that cannot be written costs time, nothing more
        with contextlib.suppress(OSError):
            draft.unlink()


class Loader:
    """Not thread-safe: the device holds a lock around it."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.cpu = llvm.get_host_cpu_name()
        self.features = llvm.get_host_cpu_features().flatten()
        compiler = _checksum(Path(__file__).with_name("compile.py").read_bytes())
        self.toolchain = (self.cpu, self.features, llvmlite.__version__, sys.version, compiler)
        self.engine = llvm.create_lljit_compiler()
        self.libraries: list[Any] = []  # dropping one would unload its code

    def _entry(self, kernel: Kernel, signature: tuple[str, ...]) -> tuple[Path, bytes]:
        key = f"{self.toolchain}{signature}{fingerprint(kernel)}\n".encode()
        return cache_folder() / f"{kernel.__name__}-{_checksum(key).hex()}.bin", key

    def cached(self, kernel: Kernel, signature: tuple[str, ...]) -> bytes | None:
        return _read_entry(*self._entry(kernel, signature))

    def compile(self, kernel: Kernel, signature: tuple[str, ...]) -> bytes:
        from spcli.kernels.cpu.compile import compile_object

        code = compile_object(kernel, signature, self.cpu, self.features)
        path, key = self._entry(kernel, signature)
        _write_entry(path, key + code)
        return code

    def link(self, code: bytes, parameters: int) -> Any:
        """A function of 64-bit words. Calling it releases the GIL."""
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol("entry").link(self.engine, f"k{len(self.libraries)}")
        self.libraries.append(library)
        words = [ctypes.c_int64] * (ENTRY_PARAMETERS + parameters)
        return ctypes.CFUNCTYPE(None, *words)(library["entry"])
