"""Compiled kernels, kept as object code in the user's cache folder."""

import contextlib
import os
import zlib
from pathlib import Path

import llvmlite

from spcli.kernels.cpu.launch import Signature
from spcli.kernels.cpu.prebuilt.library import symbol_of
from spcli.kernels.kernel import Kernel

CHECKSUM_BYTES = 4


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


class ObjectCache:
    def __init__(self, cpu: str, features: str) -> None:
        self.cpu, self.features = cpu, features

    def _entry(self, kernel: Kernel, signature: Signature) -> tuple[Path, bytes]:
        target = self.cpu, self.features, llvmlite.__version__
        key = f"{target}{symbol_of(kernel, signature)}\n".encode()
        return cache_folder() / f"{kernel.__name__}-{_checksum(key).hex()}.bin", key

    def find(self, kernel: Kernel, signature: Signature) -> bytes | None:
        return _read_entry(*self._entry(kernel, signature))

    def compile(self, kernel: Kernel, signature: Signature) -> bytes:
        from spcli.kernels.cpu.compile import compile_object

        name = symbol_of(kernel, signature)
        code = compile_object(kernel, signature, name, self.cpu, self.features)
        path, key = self._entry(kernel, signature)
        _write_entry(path, key + code)
        return code
