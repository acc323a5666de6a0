"""Operand words -> tensors."""

import math
import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from spcli.formats.reading import blamed, open_path, split_member
from spcli.formats.sparse_arrays import SparseArrays
from spcli.formats.stored import DenseArray, Stored
from spcli.formats.text.numbers import typed_number
from spcli.kernels.cpu.device import cpu
from spcli.kernels.tensor import Number, Tensor

SMALL_FILES = 1 << 20  # bytes in all, below which threads cost more than they save


class Operand(NamedTuple):
    name: str
    tensor: Tensor
    format: str = ""  # none for a number
    layout: str = "dense"  # in its file
    unloaded: int = 0  # entries, where `tensor` is only an outline

    def facts(self) -> dict[str, Any]:
        tensor = self.tensor
        described = {
            "shape": tensor.shape,
            "dtype": tensor.dtype.name,
            "nnz": self.unloaded or tensor.nnz,
        }
        return {"name": self.name, **described, "layout": self.layout}


class Found(NamedTuple):
    """A tensor in a file, not yet loaded."""

    name: str
    format: str
    stored: Stored
    path: str = "-"
    member: str = ""

    def load(self) -> Operand:
        inner = self.stored.member
        with blamed(f"{self.name}:{inner}" if inner and not self.member else self.name):
            if isinstance(self.stored, SparseArrays | DenseArray):  # whose size is exact
                cpu.require(self.stored.size, "reading it")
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


def find_operands(words: Iterable[str], quota: float) -> dict[str, Operand | Found]:
    """Each distinct word's tensor. Files are read side by side, until they fill `quota` bytes."""
    words, lock = list(words), threading.Lock()
    numbers = {word: number for word in words if (number := typed_number(word)) is not None}
    operands: dict[str, Operand | Found] = {x: Operand(x, Number(n)) for x, n in numbers.items()}

    def admitted(found: Found) -> Operand | Found:
        nonlocal quota
        with lock:
            if found.stored.size > quota:
                return found
            quota -= found.stored.size
        return found.load()

    def read_file(path: str) -> dict[str, Operand | Found]:
        with blamed(display_name(path)):
            opened = open_path(path)
            found = {
                word: Found(display_name(word), opened.format, opened.stored(member), path, member)
                for word, member in files[path].items()
            }
        return {word: admitted(own) for word, own in found.items()}

    files = _by_file(words)
    size = sum(os.path.getsize(path) if os.path.isfile(path) else SMALL_FILES for path in files)
    for loaded in (map if size < SMALL_FILES else cpu.map)(read_file, files):
        operands |= loaded
    return operands


def read_operands(words: Iterable[str]) -> dict[str, Operand]:
    found = find_operands(words, math.inf)
    return {word: own for word, own in found.items() if isinstance(own, Operand)}
