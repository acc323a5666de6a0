"""A 10x folder: genes x cells in matrix.mtx, beside features.tsv (or genes.tsv) and barcodes.tsv.

Each may be compressed. GEO puts a sample's name before all three, and several samples in a folder.
"""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from spcli.formats.blame import blamed
from spcli.formats.compression import CODECS
from spcli.formats.mtx import MatrixMarket
from spcli.formats.source import Source
from spcli.formats.stored import Contents, Stored, sole
from spcli.kernels.errors import Refusal

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

PARTS = {
    "matrix": r"matrix\.mtx",
    "features": r"(features|genes)\.tsv",
    "barcodes": r"barcodes\.tsv",
}
ENDING = rf"(\.({'|'.join(CODECS)}))?"


def files_of(folder: str, prefix: str, part: str) -> list[str]:
    pattern = re.escape(prefix) + PARTS[part] + ENDING
    return sorted(name for name in os.listdir(folder) if re.fullmatch(pattern, name))


def _prefixes(folder: str) -> Iterator[str]:
    for name in sorted(os.listdir(folder)):
        if (found := re.fullmatch(f"(.*){PARTS['matrix']}{ENDING}", name)) and name[0] != ".":
            yield found[1]


def _samples(folder: str) -> dict[str, tuple[str, str]]:
    """The folder and the prefix of each, by name. Cell Ranger 2 has a folder for each genome."""
    if samples := {prefix.rstrip("_.-"): (folder, prefix) for prefix in _prefixes(folder)}:
        return samples
    inner = {x.name: x.path for x in os.scandir(folder) if x.is_dir() and os.access(x, os.R_OK)}
    return {name: (path, "") for name, path in sorted(inner.items()) if "" in _prefixes(path)}


def _path(folder: str, prefix: str, part: str) -> str:
    if len(names := files_of(folder, prefix, part)) > 1:
        raise Refusal(f"it has both {' and '.join(names)}; remove one")
    if not names:
        raise Refusal(f"it lacks {prefix}{part}.tsv; for the matrix alone, name its .mtx file")
    return os.path.join(folder, names[0])


def _open_sample(folder: str, prefix: str) -> Stored:
    matrix, *lists = (_path(folder, prefix, part) for part in PARTS)

    def read_labels(axis: int) -> "AxisLabels | None":
        from spcli.formats.labels.tenx import read_barcodes, read_features

        with blamed(os.path.basename(lists[axis])), open(lists[axis], "rb") as file:
            text = Source.of_file(file, lists[axis]).stream().read()
            return read_barcodes(text) if axis else read_features(text)

    with blamed(name := os.path.basename(matrix)):
        stored = MatrixMarket(Source.of_file(open(matrix, "rb"), matrix))  # noqa: SIM115
        if len(stored.shape) != 2:
            raise Refusal("it is not a matrix")
    stored.member, stored.labels = name, read_labels
    return stored


def contents(folder: str) -> Contents:
    if not (samples := _samples(folder)):
        raise Refusal("it is a folder, but no 10x folder: there is no matrix.mtx in it")

    def open_member(name: str) -> Stored | None:
        return _open_sample(*samples[name]) if name in samples else None

    return Contents(list(samples), open_member, "" if "" in samples else sole(list(samples)))
