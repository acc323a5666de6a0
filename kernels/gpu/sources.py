"""The files of CUDA C, and the shape of a launch."""

from functools import cache
from pathlib import Path
from typing import NamedTuple


class Grid(NamedTuple):
    blocks: int
    threads: int  # in a block
    shared_bytes: int = 0  # for a block


@cache
def source_of(name: str, **macros: object) -> str:
    """A file of this folder, after the definitions of its macros."""
    definitions = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    return definitions + Path(__file__).with_name(name).read_text()
