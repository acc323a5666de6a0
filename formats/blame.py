"""Telling a damaged file from a bug, and naming the file."""

import contextlib
import os
from collections.abc import Iterator

from spcli.kernels.errors import Explained, Refusal

# The libraries that are handed a file's bytes. On damaged ones they raise errors of every kind.
DECODERS = (
    *("h5py", "numpy.lib._format_impl", "numpy.lib.format", "json", "struct", "pyarrow"),
    *("zipfile", "tarfile", "isal", "igzip_lib", "zlib", "_lzma", "_zstd", "compression"),
)


def _is_from_decoder(error: Exception) -> bool:
    """Whether the error is of a decoder's own type, or came out of our call to a decoder."""
    import traceback

    called = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        called = "" if module.startswith("spcli.") else called or module
    return called.startswith(DECODERS) or type(error).__module__.startswith(DECODERS)


@contextlib.contextmanager
def blamed(name: str, doing: str = "read") -> Iterator[None]:
    """Turn what is wrong with a file into a refusal that names it. Our own bugs pass through."""
    try:
        yield
    except (BrokenPipeError, MemoryError, Explained):
        raise
    except Refusal as refusal:
        raise Refusal(f"{name}: {refusal}") from refusal
    except EOFError as error:
        raise Refusal(f"{name}: it is cut off: its data ends early") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise Refusal(f"{name}: {os.strerror(error.errno)}") from error
        if not isinstance(error, OSError | UnicodeError) and not _is_from_decoder(error):
            raise
        raise Refusal(f"{name}: cannot {doing} it: {str(error) or type(error).__name__}") from error


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """As `blamed`, but nothing further out puts another name in front."""
    try:
        with blamed(name):
            yield
    except Refusal as refusal:
        raise Explained(str(refusal)) from refusal
