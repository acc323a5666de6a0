"""Opening an operand's file, and choosing the member."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spcli.formats.blame import explained
from spcli.formats.recognition import recognise
from spcli.formats.registry import FORMATS
from spcli.formats.source import Source
from spcli.formats.stored import Contents, Stored
from spcli.kernels.errors import Refusal

MOST_LISTED = 20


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


class Opened(NamedTuple):
    """A file whose format and members are known."""

    format: str  # its name in FORMATS
    contents: Contents
    compression: str = ""

    def stored(self, member: str) -> Stored:
        names = self.contents.names
        if member and not FORMATS[self.format].is_container:
            raise Refusal(f"a {FORMATS[self.format].title} file has no members")
        if (name := member or self.contents.default) is None:
            if not names:
                raise Refusal("it holds no tensor")
            state = "holds several tensors" if names[1:] else "has no default tensor"
            raise Refusal(f"it {state}; add :MEMBER to choose from {listing(names)}")
        if (stored := self.contents.open(name)) is None:
            if columns := [x.removeprefix(f"{name}/") for x in names if x.startswith(f"{name}/")]:
                raise Refusal(
                    f"'{name}' is a group of {listing(columns)}; name one, or if they are a "
                    f"table's columns, use `spcli assemble FILE:{name} --axes A,B --value V`"
                )
            raise Refusal(f"it has no tensor '{name}'; it holds {listing(names) or 'none'}")
        return stored


def open_source(source: Source) -> Opened:
    found = recognise(source)
    return Opened(found.name, found.module.contents(source), source.compression)


def source_at(path: str) -> Source:
    """`-` is standard input. The file is closed when nothing refers to it any more."""
    if path != "-":
        return Source.of_file(open(path, "rb"), path)
    if sys.stdin.isatty():
        raise Refusal("it is a terminal; name a file, or pipe one in")
    return Source.of_file(sys.stdin.buffer, path)


def open_path(path: str) -> Opened:
    if path != "-" and os.path.isdir(path):
        return Opened("10x", FORMATS["10x"].module.contents(path))
    return open_source(source_at(path))


@contextlib.contextmanager
def opened_list(path: str) -> Iterator[Source]:
    """The file of an option, which is to blame for what goes wrong meanwhile."""
    with explained(path), sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        yield Source.of_file(file, path)
