"""Operand words -> tensors."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from spcli.formats.reading import blamed, open_path, split_member
from spcli.formats.stored import Stored
from spcli.formats.text.numbers import typed_number
from spcli.kernels.cpu.device import cpu
from spcli.kernels.tensor import Number, Tensor

SMALL_FILES = 1 << 20  # bytes in all, below which threads cost more than they save


class Operand(NamedTuple):
    name: str
    tensor: Tensor
    format: str = ""  # none for a number
    layout: str = "dense"  # in its file

    def facts(self) -> dict[str, Any]:
        tensor = self.tensor
        described = {"shape": tensor.shape, "dtype": tensor.dtype.name, "nnz": tensor.nnz}
        return {"name": self.name, **described, "layout": self.layout}


class Found(NamedTuple):
    """A tensor in a file, not yet loaded."""

    name: str
    format: str
    stored: Stored

    def load(self) -> Operand:
        with blamed(self.name):
            tensor = self.stored.load()
        is_number = isinstance(tensor, Number)
        return Operand(self.name, tensor, "" if is_number else self.format, self.stored.layout)


def display_name(word: str) -> str:
    return "standard input" + word[1:] if word == "-" or word.startswith("-:") else word


def _by_file(words: Iterable[str]) -> dict[str, dict[str, str]]:
    """Path -> word -> member. A file is opened once, since it may be a pipe."""
    files: dict[str, dict[str, str]] = {}
    for word in words:
        if typed_number(word) is None:
            path, member = split_member(word)
            files.setdefault(path, {})[word] = member
    return files


def _find(path: str, members: dict[str, str]) -> dict[str, Found]:
    with blamed(display_name(path)):
        opened = open_path(path)
        return {
            word: Found(display_name(word), opened.format, opened.stored(member))
            for word, member in members.items()
        }


def read_operands(words: Iterable[str]) -> dict[str, Operand]:
    """Each distinct word's tensor. Files are read side by side."""
    words = list(words)
    numbers = {word: number for word in words if (number := typed_number(word)) is not None}
    operands = {word: Operand(word, Number(number)) for word, number in numbers.items()}

    def read_file(file: tuple[str, dict[str, str]]) -> dict[str, Operand]:
        return {word: found.load() for word, found in _find(*file).items()}

    files = _by_file(words)
    size = sum(os.path.getsize(path) if os.path.isfile(path) else SMALL_FILES for path in files)
    for loaded in (map if size < SMALL_FILES else cpu.map)(read_file, files.items()):
        operands |= loaded
    return operands
