"""The process: start-up, signals and exit.

The command runs on a second thread. The main thread only waits, so it can answer Ctrl-C at once,
even in the middle of a compiled kernel.
"""

import contextlib
import ctypes
import gc
import os
import resource
import signal
import sys
import threading
import time
from typing import NoReturn

from spcli.commands.output.progress import progress

STARTED = time.perf_counter()
# The signals that end a process and come from outside it. Python cannot handle a fault (SIGBUS).
FATAL_SIGNALS = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGABRT, signal.SIGUSR1, signal.SIGUSR2,
    signal.SIGALRM, signal.SIGTERM, signal.SIGXCPU, signal.SIGVTALRM, signal.SIGPROF, signal.SIGIO,
    signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)  # fmt: skip
ROOM_FOR_LLVM = 300 << 20  # bytes of addresses, with Python and NumPy
M_ARENA_MAX = -8  # for glibc's mallopt


def _die_of(number: int, _: object) -> NoReturn:
    """Clean up, and let the signal end the process: only then does a shell stop its loop."""
    atomic = sys.modules.get("spcli.formats.atomic")  # absent or half imported, early in a run
    if remove_temporary_paths := getattr(atomic, "remove_temporary_paths", None):
        remove_temporary_paths()
    progress.erase()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is immune to its own signals


def _share_one_heap() -> None:
    """Left alone, glibc gives each thread a heap, which keeps what is freed to itself.

    That breaks the memory budget. Each also reserves 64 MB, which count against `ulimit -v`.
    """
    with contextlib.suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def _load_llvm_first() -> None:
    """Under `ulimit -v`, mapped operands may leave it no room, and its error does not say so."""
    with contextlib.suppress(OSError):
        import llvmlite.binding  # noqa: F401


def main() -> NoReturn:
    for number in FATAL_SIGNALS:
        # One that is ignored, as under nohup, or that a profiler handles, stays so.
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _die_of)
    _share_one_heap()
    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    if addresses != resource.RLIM_INFINITY and addresses >= ROOM_FOR_LLVM:
        _load_llvm_first()
    # A closed stream's number must not go to the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            setattr(sys, name, os.fdopen(descriptor, mode))
    # BLAS runs on our own threads. Left alone, it starts more at import, and they spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Every operand may be open or mapped at once, and there may be thousands.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
    gc.set_threshold(200_000)  # collections during imports find nothing, and cost 10 ms
    status, done = [2], threading.Event()

    def work() -> None:
        try:
            from spcli.cli import run

            status[0] = run(sys.argv[1:], STARTED)
        finally:
            done.set()

    threading.Thread(target=work, daemon=True).start()
    while not done.wait(0.1):
        progress.draw(time.perf_counter() - STARTED)
    os._exit(status[0])  # all is flushed, and tearing down the interpreter would take 20 ms


if __name__ == "__main__":
    main()
