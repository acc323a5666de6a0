"""Where a result goes, and in which format."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Iterable
from functools import cached_property
from itertools import zip_longest
from typing import Any, BinaryIO

from spcli.formats import atomic, compression, gaps
from spcli.formats.blame import blamed
from spcli.formats.reading import listing, open_source, split_member
from spcli.formats.recognition import binary_format, is_hdf5
from spcli.formats.registry import FORMATS, WRITTEN, WRITTEN_AS, Format
from spcli.formats.source import Source, widen_pipe
from spcli.formats.spool import open_spool, replay
from spcli.kernels.errors import Refusal
from spcli.kernels.labels import Labels
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Shape

ANNDATA = FORMATS["h5ad"]  # a member that is added to such a file follows its rules


def _suffixes(path: str) -> tuple[Format | None, str | None]:
    """The format and the compression that a path's name gives."""
    _, *suffixes = os.path.basename(path).lower().split(".")
    codec = suffixes.pop() if suffixes and suffixes[-1] in compression.CODECS else None
    return WRITTEN_AS.get(suffixes[-1]) if suffixes else None, codec


def _split_member(word: str) -> tuple[str, str]:
    """The path need not exist yet, so a known suffix marks its end too."""
    folder, name = os.path.split(word)
    if os.path.isdir(folder) and ":" not in name:
        return word, ""
    path, member = split_member(word, lambda path: os.path.isfile(path) or bool(_suffixes(path)[0]))
    return path, "/".join(step for step in member.split("/") if step not in ("", "."))


def _descriptor(path: str) -> int | None:
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", path):
        return int(numbered[1])
    return {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}.get(path)


class OutputPath:
    """Standard output, a device, or a file that is replaced only when its successor is whole."""

    member = ""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, "standard output" if path == "-" else path
        self.descriptor = _descriptor(path)
        self.target = os.path.realpath(path)
        with blamed(self.name, "write"):
            try:
                self.mode = os.stat(
                    self.path if self.descriptor is None else self.descriptor
                ).st_mode
            except FileNotFoundError:
                self.mode = 0
            self.is_file = self.descriptor is None and (not self.mode or stat.S_ISREG(self.mode))
            if stat.S_ISDIR(self.mode) or path.endswith("/"):
                raise OSError(errno.EISDIR, path)
            if self.mode and self.descriptor is None and not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, path)
            if self.is_file:
                atomic.check_creatable(self.target)

    @property
    def is_pipe(self) -> bool:
        return stat.S_ISFIFO(self.mode) or stat.S_ISSOCK(self.mode)

    @property
    def folder(self) -> str | None:
        return os.path.dirname(self.target) if self.is_file else None

    def check_holds_no_tensor(self) -> None:
        """For a side output, whose path is easily mistyped as an operand's."""
        if self.is_file and self.mode and os.access(self.path, os.R_OK):
            with blamed(self.name, "write"), open(self.path, "rb") as file:
                head = Source.of_file(file, self.path).head
                if _suffixes(self.path)[0] or binary_format(head) or head.startswith(b"%%"):
                    raise Refusal("it holds a tensor, which a report must not replace")

    def open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        if self.is_file:
            return atomic.replacing(self.target)
        if self.descriptor is None:
            return open(self.path, "wb")
        sys.stdout.flush()
        widen_pipe(self.descriptor)
        return open(self.descriptor, "wb", closefd=False)

    def write_chunks(self, chunks: Iterable[Any]) -> None:
        with blamed(self.name, "write"), self.open() as file:
            gaps.write_all(file, chunks)


class Destination(OutputPath):
    """A place for a tensor. All that can be refused before the work is refused on construction."""

    def __init__(self, word: str, to: str | None, compress: bool = False, force: bool = False):
        path, self.member = _split_member(word)
        if os.path.isdir(path):
            raise Refusal(f"{path}: Is a directory; end it in / to write a 10x folder")
        super().__init__(path)
        self.compress = compress
        named, self.codec = _suffixes(path)
        # None for standard output, until the operands tell
        self.format = named or (FORMATS[to] if to else None)
        with blamed(self.name, "write"):
            if named and to and to != (named.variant_of or named.name):
                raise Refusal(f"its suffix contradicts --to {to}")
            if self.is_file and not self.format:
                known = ", ".join(f".{FORMATS[name].suffixes[0]}" for name in WRITTEN)
                raise Refusal(f"its suffix names no format: use {known}, or --to with -o")
            if self.member and (not self._is_hdf5 or self.codec or not self.is_file):
                raise Refusal("only a plain HDF5 file can be given a member")
            if self.is_file and self.mode and os.path.getsize(path):
                self._check_existing(force)
            if self.member and self.format is ANNDATA:
                from spcli.formats.hdf5.anndata import tables_for

                tables_for(self.member)
        if self.format:
            self.settle(self.format)

    @property
    def _is_hdf5(self) -> bool:
        return self.format is not None and self.format.is_hdf5

    @property
    def settled_format(self) -> Format:
        assert self.format is not None
        return self.format

    def _check_existing(self, force: bool) -> None:
        if self.member:
            from spcli.formats.hdf5.members import check_existing

            if check_existing(self.path, self.member, force):
                self.format = ANNDATA
            return
        if force or not os.access(self.path, os.R_OK):
            return
        with open(self.path, "rb") as file:
            try:
                source = Source.of_file(file, self.path)
                kind = binary_format(source.head)
                is_container = kind.is_container if kind else is_hdf5(source)
            except Exception:  # not even its compression is sound
                return
            if not is_container:
                return
            try:
                contents = open_source(source).contents
                others = [name for name in contents.names if name != contents.default]
                others += contents.extras()
            except Exception as error:
                raise Refusal(
                    f"cannot tell what it holds ({error}); --force replaces it"
                ) from error
        if others:
            member = "name a member as PATH:MEMBER, or " if self._is_hdf5 else ""
            raise Refusal(f"replacing it would lose {listing(others)}; {member}use --force")

    def settle(self, default: Format) -> None:
        """Fix the format, where neither a suffix nor --to has."""
        self.format = self.format or default
        if self.compress and not self.format.can_deflate:
            able = " and ".join(name for name in WRITTEN if FORMATS[name].can_deflate)
            raise Refusal(f"--compress is for {able}; for {self.format.name}, end the path in .gz")

    def layout_for(self, natural: str, asked: str | None, rank: int = 2) -> str:
        format = self.settled_format
        layouts = format.layouts if format.sparse_rank in (None, rank) else ("dense",)
        if asked and asked not in layouts:
            raise Refusal(f"{self.name}: {format.name} cannot hold the layout {asked}")
        return asked or (natural if natural in layouts else layouts[0])

    @cached_property
    def frame(self) -> "Labels | None":
        """For a member of an AnnData file that exists, the labels there for its leading axes."""
        if not (
            self.member and self.format is ANNDATA and self.mode and os.stat(self.path).st_size
        ):
            return None
        from spcli.formats.hdf5.members import frame_of

        with blamed(self.name):
            return frame_of(self.path, self.member)

    def check_labels(self, shape: Shape, labels: Labels) -> str | None:
        """Refuse labels that would mislead in this format. Tell of those that it cannot hold."""
        if labels and self.format is ANNDATA:
            from spcli.formats.hdf5.anndata import check_orientation

            with blamed(self.name):
                check_orientation(labels, self.member or "X")
        if labels and self.frame is not None:
            for own, held in zip_longest(labels, self.frame):
                if own and (lost := own.missing_from(held)):
                    return f"its tables stay as they are, so {self.member} loses {', '.join(lost)}"
        if labels and not self.settled_format.holds_labels:
            return f"{self.settled_format.title} cannot hold labels; .npz, .h5 and .h5ad can"
        return None

    def _write_hdf5(self, stream: Stream, file: BinaryIO) -> None:
        from spcli.formats.hdf5.members import write

        write(stream, file, self.format is ANNDATA, self.member, self.compress)

    def _chunks(self, stream: Stream) -> Iterable[Any]:
        chunks: Iterable[Any]
        if self._is_hdf5:  # HDF5 needs to seek
            self._write_hdf5(stream, spool := open_spool())
            chunks = replay(spool)
        else:
            options = {"compress": True} if self.compress else {}
            chunks = self.settled_format.module.chunks(stream, **options)
        if not self.codec:
            return chunks
        from spcli.formats.compressors import COMPRESSORS

        return COMPRESSORS[self.codec](gaps.in_order(chunks))

    def write(self, stream: Stream, drafts: "Drafts") -> None:
        with blamed(self.name, "write"):
            if not self.is_file:
                with self.open() as device:
                    return gaps.write_all(device, self._chunks(stream))
            file = drafts.file_for(self)
            if self._is_hdf5 and not self.codec:
                self._write_hdf5(stream, file)
            else:
                gaps.write_all(file, self._chunks(stream))
            atomic.check_written(file)


class Drafts(contextlib.ExitStack):
    """A command's files. They take their names once all are whole, so any may replace an input."""

    def __init__(self) -> None:
        super().__init__()
        self.files: dict[str, BinaryIO] = {}

    def file_for(self, out: OutputPath) -> BinaryIO:
        """Members of one file share a draft, which starts as a copy of that file."""
        if out.target in self.files:
            return self.files[out.target]
        self.enter_context(blamed(out.name, "write"))
        if out.member:  # two commands that add members take turns, so that both members stay
            from spcli.formats.turns import turn_at

            self.enter_context(turn_at(out.target))
        file = self.files[out.target] = self.enter_context(out.open())
        if out.member and os.path.exists(out.target) and os.path.getsize(out.target):
            from spcli.formats.hdf5.repack import copy_file

            copy_file(out.target, file)
        return file


def write_file(path: str, stream: Stream, compress: bool = False) -> None:
    with Drafts() as drafts:
        Destination(path, None, compress, force=True).write(stream, drafts)
