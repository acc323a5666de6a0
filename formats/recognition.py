"""Telling a file's format from its content."""

import re

from spcli.formats.registry import (
    FORMATS,
    HDF5_OFFSETS,
    HDF5_SIGNATURE,
    Format,
    leading_comments,
    text_of,
)
from spcli.formats.source import HEAD, Source, suffix_of
from spcli.formats.text.numbers import typed_number
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import PythonNumber


def binary_format(head: bytes) -> Format | None:
    """The format that a file's first bytes show. Every zip archive starts as an .npz does."""
    return next((x for x in FORMATS.values() if not x.is_text and x.signature(head)), None)


def is_hdf5(source: Source) -> bool:
    """Unlike `binary_format`, this looks past a user block of any size."""
    for offset in HDF5_OFFSETS:
        if not (start := source.peek(offset, len(HDF5_SIGNATURE))) or start == HDF5_SIGNATURE:
            break
    return start == HDF5_SIGNATURE


def is_parquet(source: Source) -> bool:
    """A column's name may start with PAR1 too, but no control character follows that."""
    return bool(re.match(rb"PAR1[\0-\x08\x0e-\x1f]", source.head))


def lone_number(source: Source) -> PythonNumber | None:
    """The number that is all of a file, as spcli writes a result with no axes."""
    if len(source.head) == HEAD:
        return None
    return typed_number(source.head.decode("utf-8-sig", errors="replace").strip())


def recognise(source: Source) -> Format:
    found = next((x for x in FORMATS.values() if x.signature(source.head)), None)
    if found is FORMATS["npz"] and not FORMATS["zip"].module.is_npz(source):
        return FORMATS["zip"]
    return found or FORMATS[_guess(source)]


def _guess(source: Source) -> str:
    """The format of a file that starts with no signature."""
    if lone_number(source) is not None:
        return "column"
    text = text_of(source.head)
    body = text.removeprefix(leading_comments(text))
    is_numeric = "\0" not in text and bool(re.match(r"(?i)[0-9+.-]|inf|nan", body))
    if not is_numeric and is_hdf5(source):
        return "h5"
    if is_numeric and suffix_of(source.name) == "tns":
        return "tns"
    _check_is_plain_text(source, text)
    if suffix_of(source.name) == "mtx" or text.startswith("%%"):
        return "mtx"  # which names the missing banner
    return "tns" if suffix_of(source.name) == "tns" else "column"


def _check_is_plain_text(source: Source, text: str) -> None:
    """Refuse, saying what it is, a file that is not even a table."""
    if not text:
        raise Refusal("it is empty")
    from spcli.formats import foreign

    foreign.check_start(source.head)
    if is_parquet(source):
        from spcli.formats.tables.advice import for_parquet

        raise Refusal(f"it is a Parquet table; say what it holds, as in {for_parquet(source)}")
    if text[0] == "<":
        raise Refusal("it is a web page (HTML or XML), not a tensor: the download failed")
    if text.startswith("version https://git-lfs"):
        raise Refusal("it is a Git LFS pointer, not the file itself: run `git lfs pull`")
    if "\0" in text:
        raise Refusal(
            "it is binary of no known format, or text in UTF-16 instead of UTF-8; "
            "`spcli assemble` reads a table with --encoding utf-16"
        )
    if not re.search(r"(?im)[0-9#%]|^[+-]?(inf|nan)|[,;\t ].*\n.*[,;\t ]", text):
        raise Refusal("it is in no known format: not Matrix Market, FROSTT, NumPy, HDF5 or MATLAB")
