"""Operand words -> numbers, and tensors in files whose headers have been read."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from spcli.engine.expression import Input, Leaf
from spcli.engine.storage import SMALL_FILES, blamed_name
from spcli.formats.blame import blamed
from spcli.formats.reading import open_path, split_member
from spcli.formats.stored import Stored, Whole
from spcli.formats.text.numbers import typed_number
from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.threads import map_on_threads
from spcli.kernels.limits import limits
from spcli.kernels.spec import Spec, spec_of
from spcli.kernels.tensor import Number

EARLY_SHARE = 2  # of the memory, for files that are loaded before the work is planned


class Operand(NamedTuple):
    name: str
    source: Input | Number
    format: str = ""  # none for a typed number
    layout: str = "dense"  # in its file

    def leaf(self) -> Leaf:
        return Leaf(self.source, self.name)

    @property
    def spec(self) -> Spec:
        spec = self.source.spec if isinstance(self.source, Input) else spec_of(self.source)
        assert spec is not None  # a session reads at once any file whose header does not tell
        return spec

    def facts(self) -> dict[str, Any]:
        spec = self.spec
        described = {"shape": spec.shape, "dtype": spec.dtype.name, "nnz": spec.nnz}
        return {"name": self.name, **described, "layout": self.layout}

    @property
    def is_number(self) -> bool:
        """Typed, or alone in a file."""
        return self.spec.number is not None


def display_name(word: str) -> str:
    return "standard input" + word[1:] if word == "-" or word.startswith("-:") else word


def _loaded_early(name: str, stored: Stored, most: int) -> Stored:
    """The same tensor, but in memory if it takes at most so many bytes to load."""
    if stored.loading_bytes() > most:
        return stored
    with blamed(name):
        tensor = stored.load()
    loaded = Whole(stored.layout, lambda: tensor, spec_of(tensor), tensor.nbytes)
    loaded.labels = stored.labels
    return loaded


def _open_file(path: str, members: dict[str, str], early_bytes: int) -> dict[str, Operand]:
    with blamed(display_name(path)):
        opened = open_path(path)
        found = {word: opened.stored(member) for word, member in members.items()}
    operands = {}
    for word, stored in found.items():
        source = Input(name := display_name(word), stored, path, members[word])
        if early_bytes and os.path.isfile(path):
            early = _loaded_early(blamed_name(source, stored), stored, early_bytes // len(members))
            source = Input(name, early, path, members[word])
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
    # Pipes are read side by side, since one writer may fill them in any order. While they keep us
    # waiting, the other files are loaded.
    pipes = [path for path in files if not (os.path.isfile(path) or os.path.isdir(path))]
    others = [path for path in files if path not in pipes]
    early_bytes = limits().memory // (EARLY_SHARE * len(files)) if pipes else 0
    is_small = not pipes and sum(map(os.path.getsize, files)) < SMALL_FILES
    paths, threads = [*pipes, *others], 1 if is_small else cpu.threads + len(pipes)
    for opened in map_on_threads(lambda x: _open_file(x, files[x], early_bytes), paths, threads):
        operands |= opened
    return operands
