"""Operands in files: recognising the format by content, and choosing the member."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import NamedTuple

from spcli.formats.source import Source
from spcli.formats.stored import Contents, Stored
from spcli.kernels.errors import Explained, Refusal

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HDF5_OFFSETS = (0, *(512 << n for n in range(7)))  # after a user block, as in MATLAB's files
MOST_LISTED = 20
# Format -> the module that has its `contents`, and its name in messages.
READERS = {
    "mtx": ("mtx", "Matrix Market"),
    "tns": ("tns", "FROSTT"),
    "npy": ("npy", "NumPy .npy"),
    "npz": ("npz", "NumPy .npz"),
    "h5": ("hdf5.container", "HDF5"),
    "mat": ("mat", "MATLAB"),
    "tar": ("tar", "tar"),
}


def binary_format(head: bytes) -> str | None:
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    if head[257:262] == b"ustar":
        return "tar"
    if any(head.startswith(HDF5_SIGNATURE, offset) for offset in HDF5_OFFSETS):
        return "h5"
    return "mat" if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI") else None


def recognise(source: Source) -> str:
    if found := binary_format(source.head):
        return found
    if not (text := source.head.decode("utf-8-sig", errors="replace").lstrip()):
        raise Refusal("it is empty")
    if re.search(r"(?im)^\s*%+\s*matrixmarket", text):
        return "mtx"
    if text[0] == "%":
        return "tns" if source.is_named("tns") else "mtx"
    if text[0] == "<":
        raise Refusal("it is a web page (HTML or XML), not a tensor: the download failed")
    if text.startswith("version https://git-lfs"):
        raise Refusal("it is a Git LFS pointer, not the file itself: run `git lfs pull`")
    if "\0" in text:
        raise Refusal("it is binary of no known format, or text in UTF-16 instead of UTF-8")
    if source.is_named("mtx"):
        return "mtx"  # which names the missing banner
    if not re.match(r"(?i)[#0-9+.-]|inf|nan", text):
        raise Refusal("it is in no known format: not Matrix Market, FROSTT, NumPy, HDF5 or MATLAB")
    return "tns"


def _is_input(path: str) -> bool:
    return path == "-" or os.path.exists(path)


def split_member(word: str, is_path: Callable[[str], bool] = _is_input) -> tuple[str, str]:
    """PATH or PATH:MEMBER. A path that exists wins."""
    if not os.path.lexists(word):
        for colon in reversed([at for at, letter in enumerate(word) if letter == ":"]):
            if is_path(word[:colon]):
                return word[:colon], word[colon + 1 :]
    return word, ""


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" * (len(names) > MOST_LISTED)
    return ", ".join(name or "/" for name in names[:MOST_LISTED]) + more


@contextlib.contextmanager
def blamed(name: str, doing: str = "read") -> Iterator[None]:
    """Turn whatever goes wrong with a file into a refusal that names it."""
    try:
        yield
    except (BrokenPipeError, MemoryError, Explained):
        raise
    except Refusal as refusal:
        raise Refusal(f"{name}: {refusal}") from refusal
    except EOFError as error:
        raise Refusal(f"{name}: it is cut off: its data ends early") from error
    except Exception as error:  # on damaged input, libraries raise errors of every kind
        if isinstance(error, OSError) and error.errno:
            raise Refusal(f"{name}: {os.strerror(error.errno)}") from error
        raise Refusal(f"{name}: cannot {doing} it: {error or type(error).__name__}") from error


class Opened(NamedTuple):
    """A file whose format and members are known."""

    format: str
    contents: Contents
    source: Source

    def stored(self, member: str) -> Stored:
        names = self.contents.names
        if member and list(names) == [""] and self.format in ("mtx", "tns", "npy"):
            raise Refusal(f"a {READERS[self.format][1]} file has no members")
        if (name := member or self.contents.default) is None:
            if not names:
                raise Refusal("it holds no tensor")
            state = "holds several tensors" if names[1:] else "has no default tensor"
            raise Refusal(f"it {state}; add :MEMBER to choose from {listing(names)}")
        if (stored := self.contents.open(name)) is None:
            raise Refusal(f"it has no tensor '{name}'; it holds {listing(names) or 'none'}")
        return stored


def open_source(source: Source) -> Opened:
    found = recognise(source)
    return Opened(
        found, import_module(f"spcli.formats.{READERS[found][0]}").contents(source), source
    )


def open_path(path: str) -> Opened:
    """`-` is standard input. The file is closed when nothing refers to it any more."""
    if path != "-":
        return open_source(Source.of_file(open(path, "rb"), path))
    if sys.stdin.isatty():
        raise Refusal("it is a terminal; name a file, or pipe one in")
    return open_source(Source.of_file(sys.stdin.buffer, path))
