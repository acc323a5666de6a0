"""Operand words -> numbers, and tensors in files whose headers have been read."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from spcli.engine.expression import Input, Leaf
from spcli.engine.storage import SMALL_FILES
from spcli.formats.blame import blamed
from spcli.formats.reading import open_path, split_member
from spcli.formats.text.numbers import typed_number
from spcli.kernels.cpu.device import cpu
from spcli.kernels.tensor import Number


class Operand(NamedTuple):
    name: str
    source: Input | Number
    format: str = ""  # none for a typed number
    layout: str = "dense"  # in its file

    def leaf(self) -> Leaf:
        return Leaf(self.source, self.name)

    def facts(self) -> dict[str, Any]:
        spec = self.source.spec if isinstance(self.source, Input) else self.source
        assert spec is not None
        described = {"shape": spec.shape, "dtype": spec.dtype.name, "nnz": spec.nnz}
        return {"name": self.name, **described, "layout": self.layout}

    @property
    def is_number(self) -> bool:
        """Typed, or alone in a file."""
        spec = self.source.spec if isinstance(self.source, Input) else self.source
        return spec is not None and spec.number is not None


def display_name(word: str) -> str:
    return "standard input" + word[1:] if word == "-" or word.startswith("-:") else word


def _open_file(path: str, members: dict[str, str]) -> dict[str, Operand]:
    operands = {}
    with blamed(display_name(path)):
        opened = open_path(path)
        for word, member in members.items():
            name, stored = display_name(word), opened.stored(member)
            source = Input(name, stored, path, member)
            operands[word] = Operand(name, source, opened.format, stored.layout)
    return operands


def open_operands(words: Iterable[str]) -> dict[str, Operand]:
    """For each distinct word. A file is opened once, since it may be a pipe."""
    operands, files = {}, dict[str, dict[str, str]]()
    for word in words:
        if (number := typed_number(word)) is not None:
            operands[word] = Operand(word, Number(number))
        else:
            path, member = split_member(word)
            files.setdefault(path, {})[word] = member
    # Pipes are read side by side, since one writer may fill them in any order.
    size = sum(os.path.getsize(path) if os.path.isfile(path) else SMALL_FILES for path in files)
    for opened in (map if size < SMALL_FILES else cpu.map)(lambda x: _open_file(*x), files.items()):
        operands |= opened
    return operands
