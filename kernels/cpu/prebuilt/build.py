"""Builds the shared library: python -m spcli.kernels.cpu.prebuilt.build [PATH]

The linker is LLVM's, from the package ziglang, so no C compiler is needed.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from spcli.kernels.cpu.object_cache import ObjectCache
from spcli.kernels.cpu.prebuilt import catalogue, library
from spcli.kernels.cpu.resources import usable_cores

MOST_PROCESSES = 16  # each takes about 200 MB


def _compiled(line: str) -> tuple[str, bytes] | None:
    try:
        kernel, signature = catalogue.kernel_of(line)
        cache = ObjectCache(library.TARGET, "")
        code = cache.find(kernel, signature) or cache.compile(kernel, signature)
    except Exception as error:  # the list is behind the source; the kernel compiles on first use
        print(f"left out: {line}: {type(error).__name__}", file=sys.stderr)
        return None
    return library.symbol_of(kernel, signature), code


def build(path: Path) -> None:
    with ProcessPoolExecutor(min(usable_cores(), MOST_PROCESSES)) as pool:
        objects = dict(filter(None, pool.map(_compiled, catalogue.PATH.read_text().splitlines())))
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, code in objects.items():
            Path(folder, name).write_bytes(code)
        linker = [sys.executable, "-m", "ziglang", "ld.lld", "-shared", "-z", "noexecstack"]
        subprocess.run([*linker, "-o", path.resolve(), *objects], cwd=folder, check=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]) if sys.argv[1:] else library.PATH)
