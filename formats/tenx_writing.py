"""`-o FOLDER/`: a 10x folder, as Cell Ranger 3 writes it."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from spcli.formats import atomic, mtx
from spcli.formats.blame import blamed
from spcli.formats.compressors import COMPRESSORS
from spcli.formats.labels.tenx import FEATURE_COLUMNS, barcode_lines, feature_lines
from spcli.formats.registry import FORMATS
from spcli.formats.source import Source
from spcli.formats.tenx_folder import files_of
from spcli.formats.writing import Destination, Drafts, OutputPath
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.labels import Labels
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Shape

FILES = {"matrix": "matrix.mtx.gz", "features": "features.tsv.gz", "barcodes": "barcodes.tsv.gz"}
OURS = b'%metadata_json: {"software_version": "spcli", "format_version": 2}\n'


def _matrix_lines(stream: Stream) -> Iterator[Any]:
    chunks = mtx.chunks(stream)
    banner, _, rest = bytes(next(chunks)).partition(b"\n")
    yield banner + b"\n" + OURS + rest
    yield from chunks


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


class TenxFolder(Destination):
    def __init__(self, word: str, to: str | None, compress: bool = False, force: bool = False):
        self.place, exists = word, os.path.isdir(word)
        # Until the folder is made, what matters is that it can be.
        OutputPath.__init__(self, word + FILES["matrix"] if exists else word.rstrip("/"))
        self.name, self.codec, self.compress = word, "gz", False
        self.format = FORMATS["10x"]
        with blamed(word, "write"):
            if to not in (None, "mtx"):
                raise Refusal(f"a path that ends in / is a 10x folder, which contradicts --to {to}")
            if compress:
                raise Refusal("a 10x folder is always compressed; leave out --compress")
            if not exists and self.mode:
                raise Refusal("it is a file, not a folder")
            if exists:
                self._check_existing(force)
        self.settle(self.format)

    def _check_existing(self, force: bool) -> None:
        present = [name for part in FILES for name in files_of(self.place, "", part)]
        for name in set(present) - set(FILES.values()):
            raise Refusal(f"its {name} would stay beside the new files; choose another folder")
        if present and not force and not self._is_ours():
            raise Refusal("it has another program's 10x files; --force replaces them")

    def _is_ours(self) -> bool:
        with contextlib.suppress(Refusal), blamed(self.path), open(self.path, "rb") as file:
            return OURS in Source.of_file(file, self.path).head
        return False

    def check_labels(self, shape: Shape, labels: Labels) -> str | None:
        if len(shape) != 2:
            raise Refusal(f"{self.name}: a 10x folder holds a matrix, not {show_shape(shape)}")
        genes, cells = labels or (None, None)
        if genes and genes.role and not (cells and cells.role):
            raise Refusal(
                f"{self.name}: 10x is genes x cells, so the cells would become genes: put "
                "`spcli transpose` before this, or .T in a program"
            )
        lost = [x for x in (genes.annotations if genes else ()) if x not in FEATURE_COLUMNS[:2]]
        lost += cells.annotations if cells else ()
        return f"a 10x folder cannot hold the annotations {', '.join(lost)}" if lost else None

    def write(self, stream: Stream, drafts: Drafts) -> None:
        (rows, columns), (genes, cells) = stream.shape, stream.labels or (None, None)
        with blamed(self.name, "write"):
            parts: dict[str, Any] = {
                "barcodes": [barcode_lines(cells, columns)],
                "features": [feature_lines(genes, rows)],
                "matrix": _matrix_lines(stream),
            }
            if not os.path.isdir(self.place):
                os.mkdir(self.place)
                drafts.callback(_remove_if_empty, self.place)
            for part, chunks in parts.items():
                file = drafts.file_for(OutputPath(self.place + FILES[part]))
                file.writelines(COMPRESSORS["gz"](chunks))
                atomic.check_written(file)
