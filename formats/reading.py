"""Operands in files: recognising the format by content, and choosing the member."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import NamedTuple

from spcli.formats.source import HEAD, Source, suffix_of
from spcli.formats.stored import Contents, Stored
from spcli.formats.text.numbers import typed_number
from spcli.kernels.errors import Explained, Refusal
from spcli.kernels.tensor import PythonNumber

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HDF5_OFFSETS = (0, *(1 << n for n in range(9, 63)))  # after a user block, as in MATLAB's files
MOST_LISTED = 20
# Format -> the module that has its `contents`, and its name in messages.
READERS = {
    "mtx": ("mtx", "Matrix Market"),
    "tns": ("tns", "FROSTT"),
    "column": ("column", "plain text"),
    "npy": ("npy", "NumPy .npy"),
    "npz": ("npz", "NumPy .npz"),
    "h5": ("hdf5.container", "HDF5"),
    "mat": ("mat", "MATLAB"),
    "tar": ("tar", "tar"),
    "zip": ("archive", "zip"),
}
# The libraries that are handed a file's bytes. On damaged ones they raise errors of every kind.
DECODERS = (
    *("h5py", "numpy.lib._format_impl", "numpy.lib.format", "json", "struct"),
    *("zipfile", "tarfile", "isal", "igzip_lib", "zlib", "_lzma", "_zstd"),
    *("_compression", "compression", "backports.zstd"),
)


def binary_format(head: bytes) -> str | None:
    """The format that a file's first bytes show. Every zip archive starts as an .npz does."""
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    if head[257:262] == b"ustar":
        return "tar"
    if any(head.startswith(HDF5_SIGNATURE, offset) for offset in HDF5_OFFSETS if offset < HEAD):
        return "h5"
    if b"\0\0" in head[:4]:  # MATLAB 4 has no signature, but starts with a small integer
        return "mat" if import_module("spcli.formats.mat4").header_of(head) else None
    return "mat" if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI") else None


def is_hdf5(source: Source) -> bool:
    """Unlike `binary_format`, this looks past a user block of any size."""
    for offset in HDF5_OFFSETS:
        if not (start := source.peek(offset, len(HDF5_SIGNATURE))) or start == HDF5_SIGNATURE:
            break
    return start == HDF5_SIGNATURE


def lone_number(source: Source) -> PythonNumber | None:
    """The number that is all of a file, as spcli writes a result with no axes."""
    if len(source.head) == HEAD:
        return None
    return typed_number(source.head.decode("utf-8-sig", errors="replace").strip())


def recognise(source: Source) -> str:
    if found := binary_format(source.head):
        if found == "npz" and not import_module("spcli.formats.archive").is_npz(source):
            return "zip"
        return found
    text = source.head.decode("utf-8-sig", errors="replace").lstrip()
    if re.search(r"(?im)^[ \t]*%+\s*matrixmarket", text):
        return "mtx"
    if lone_number(source) is not None:
        return "column"
    comments = re.match(r"(?:[#%].*\s*)*+", text)
    body = text[comments.end() :] if comments else text
    if comments and re.search(r"(?m)^[ \t]*# spcli shape=", comments[0]):
        return "tns"
    is_numeric = "\0" not in text and bool(re.match(r"(?i)[0-9+.-]|inf|nan", body))
    if not is_numeric and is_hdf5(source):
        return "h5"
    if is_numeric and suffix_of(source.name) == "tns":
        return "tns"
    _check_is_plain_text(source.head, text)
    if suffix_of(source.name) == "mtx" or text.startswith("%%"):
        return "mtx"  # which names the missing banner
    return "tns" if suffix_of(source.name) == "tns" else "column"


def _check_is_plain_text(head: bytes, text: str) -> None:
    """Refuse, saying what it is, a file that is not even a table."""
    if not text:
        raise Refusal("it is empty")
    import_module("spcli.formats.foreign").check_start(head)
    if text[0] == "<":
        raise Refusal("it is a web page (HTML or XML), not a tensor: the download failed")
    if text.startswith("version https://git-lfs"):
        raise Refusal("it is a Git LFS pointer, not the file itself: run `git lfs pull`")
    if "\0" in text:
        raise Refusal("it is binary of no known format, or text in UTF-16 instead of UTF-8")
    if not re.search(r"(?im)[0-9#%]|^[+-]?(inf|nan)", text):
        raise Refusal("it is in no known format: not Matrix Market, FROSTT, NumPy, HDF5 or MATLAB")


def _is_input(path: str) -> bool:
    return path == "-" or os.path.exists(path)


def split_at_colon(word: str, is_path: Callable[[str], object]) -> tuple[str, str]:
    """The longest path that a colon follows, and the rest; or else the whole word."""
    for colon in reversed([at for at, letter in enumerate(word) if letter == ":"]):
        if is_path(word[:colon]):
            return word[:colon], word[colon + 1 :]
    return word, ""


def split_member(word: str, is_path: Callable[[str], bool] = _is_input) -> tuple[str, str]:
    """PATH or PATH:MEMBER. A path that exists wins."""
    return (word, "") if os.path.lexists(word) else split_at_colon(word, is_path)


def listing(names: Sequence[str]) -> str:
    listed = ", ".join(name or "/" for name in names[:MOST_LISTED])
    return f"{listed} and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else listed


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


class Opened(NamedTuple):
    """A file whose format and members are known."""

    format: str
    contents: Contents
    source: Source

    def stored(self, member: str) -> Stored:
        names = self.contents.names
        if member and list(names) == [""] and self.format in ("mtx", "tns", "column", "npy"):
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
