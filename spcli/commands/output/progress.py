"""One line on a terminal that says what a long command is doing."""

import contextlib
import os
import threading
from collections.abc import Callable

QUIET_SECONDS = 0.5
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR_WIDTH = 24
ERASE = "\r\x1b[K"


class Progress:
    """The working thread sets the attributes, and the main thread draws."""

    def __init__(self) -> None:
        self.activity: Callable[[], str] | None = None  # None while nothing is to be shown
        self.fraction: float | None = None
        self._drawn = False
        self._lock = threading.Lock()

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, text.encode())

    def draw(self, seconds: float) -> None:
        with self._lock:
            if seconds < QUIET_SECONDS or not self.activity or not os.isatty(2):
                return
            bar = ""
            if self.fraction is not None:
                done = round(BAR_WIDTH * self.fraction)
                bar = f" {'━' * done}{'·' * (BAR_WIDTH - done)} {self.fraction:.0%}"
            self._drawn = True
            spinner = SPINNER[int(10 * seconds) % len(SPINNER)]
            self._write(f"{ERASE}{spinner} {self.activity()}{bar} {seconds:.1f} s")

    def erase(self) -> None:
        if self._drawn:
            self._write(ERASE)
        self._drawn = False

    def finish(self) -> None:
        """Before anything else is printed."""
        with self._lock:
            self.activity = self.fraction = None
            self.erase()


progress = Progress()
