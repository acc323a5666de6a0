"""The process: start-up, signals and exit.

The command runs on a second thread. The main thread only waits, so it can answer Ctrl-C at once,
even in the middle of a compiled kernel.
"""

import contextlib
import gc
import os
import resource
import signal
import sys
import threading
import time
from typing import NoReturn

from spcli.progress import progress

STARTED = time.perf_counter()


def _stop(number: int, _: object) -> NoReturn:
    if remove_drafts := getattr(sys.modules.get("spcli.formats.atomic"), "remove_drafts", None):
        remove_drafts()
    progress.erase()
    os._exit(128 + number)


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, _stop)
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
