"""What the work in hand may use.

Limits belong to a context, not to the process: they hold inside `with limited(...)`, and in the
threads that the CPU starts from there.
"""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple


class Limits(NamedTuple):
    threads: int | None = None  # None for all usable cores
    memory: int = sys.maxsize  # bytes for a result whose size cannot be foreseen
    scratch: int = sys.maxsize  # bytes for all threads' scratch space, or for a file's buffers
    spill_folder: str | None = None  # None for the system's temporary folder


_NO_LIMITS = Limits()
_current = ContextVar("limits", default=_NO_LIMITS)


def limits() -> Limits:
    return _current.get()


@contextlib.contextmanager
def limited(**changes: Any) -> Iterator[None]:
    """Do not yield from a generator inside this: its caller would run under the new limits."""
    token = _current.set(limits()._replace(**changes))
    try:
        yield
    finally:
        _current.reset(token)
