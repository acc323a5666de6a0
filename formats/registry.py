"""The table of formats. A format's module is imported only when a file needs it."""

import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from spcli.formats.source import HEAD

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HDF5_OFFSETS = (0, *(1 << n for n in range(9, 63)))  # after a user block, as in MATLAB's files
EVERY_LAYOUT = ("coo", "csr", "csc", "dense")
TABLE_LAYOUTS = ("coo", "csr", "dense")


class Format(NamedTuple):
    """Its module has `contents(source)`, and `chunks(stream)` if it has layouts."""

    name: str  # for --to and in reports
    title: str  # in messages
    module_name: str  # under spcli.formats
    suffixes: tuple[str, ...] = ()
    signature: Callable[[bytes], object] = lambda _: False  # whether a file's first bytes are its
    is_text: bool = False
    is_container: bool = False  # a file may hold several tensors
    read_only_suffixes: tuple[str, ...] = ()  # of other programs' files, which are not written
    # The rest is about writing.
    layouts: tuple[str, ...] = ()  # that it can hold. A result in another is converted to the first
    sparse_rank: int | None = None  # if given, a result of any other rank is dense
    dense_by_columns: bool = False  # its blocks then run along the last axis
    is_piped_on: bool = False  # standard output is in this format if the first operand was
    holds_labels: bool = False
    can_deflate: bool = False  # its writer takes `compress`
    is_hdf5: bool = False  # hdf5/members.py writes it, as a whole file or as a member of one
    is_table: bool = False  # only `assemble` reads it, so its module has no `contents`
    variant_of: str = ""  # the format as which it is read, and which --to names for it

    @property
    def module(self) -> ModuleType:
        return import_module(f"spcli.formats.{self.module_name}")


def _starts_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _starts_hdf5(head: bytes) -> bool:
    return any(head.startswith(HDF5_SIGNATURE, at) for at in HDF5_OFFSETS if at < HEAD)


def _starts_matlab(head: bytes) -> bool:
    if b"\0\0" in head[:4]:  # version 4 has no signature, but starts with a small integer
        from spcli.formats.mat4 import header_of

        return header_of(head) is not None
    return head[124:128] in (b"\x00\x01IM", b"\x01\x00MI")


def text_of(head: bytes) -> str:
    return head.decode("utf-8-sig", errors="replace").lstrip()


def leading_comments(text: str) -> str:
    comments = re.match(r"(?:[#%].*\s*)*+", text)
    return comments[0] if comments else ""


def _has_banner(head: bytes) -> object:
    return re.search(r"(?im)^[ \t]*%+\s*matrixmarket", text_of(head))


def _has_shape_comment(head: bytes) -> object:
    return re.search(r"(?m)^[ \t]*# spcli shape=", leading_comments(text_of(head)))


# Signatures are tried in this order: binary ones first, since an archive may show the text in it.
_TABLE = (
    Format(
        "npy", "NumPy .npy", "npy", ("npy",), lambda head: head.startswith(b"\x93NUMPY"),
        layouts=("dense",), is_piped_on=True,
    ),
    Format(
        "npz", "NumPy .npz", "npz", ("npz",), _starts_zip, is_container=True,
        layouts=EVERY_LAYOUT, is_piped_on=True, holds_labels=True, can_deflate=True,
    ),
    Format("zip", "zip", "archive", ("zip",), _starts_zip, is_container=True),
    Format(
        "tar", "tar", "tar", ("tar", "tgz"), lambda head: head[257:262] == b"ustar",
        is_container=True,
    ),
    Format(
        "h5", "HDF5", "hdf5.container", ("h5", "hdf5", "hdf"), _starts_hdf5, is_container=True,
        read_only_suffixes=("h5seurat", "loom"),
        layouts=EVERY_LAYOUT, is_piped_on=True, holds_labels=True, can_deflate=True, is_hdf5=True,
    ),
    Format(
        "h5ad", "AnnData", "hdf5.container", ("h5ad",), is_container=True, variant_of="h5",
        layouts=("csr", "csc", "dense"), sparse_rank=2, holds_labels=True, can_deflate=True,
        is_hdf5=True,
    ),
    Format("mat", "MATLAB", "mat", ("mat",), _starts_matlab, is_container=True),
    Format(
        "mtx", "Matrix Market", "mtx", ("mtx", "mm", "ttx"), _has_banner, is_text=True,
        layouts=EVERY_LAYOUT, dense_by_columns=True,
    ),
    Format(
        "tns", "FROSTT", "tns", ("tns",), _has_shape_comment, is_text=True,
        layouts=("coo", "csr", "csc"),
    ),
    Format(
        "10x", "10x folder", "tenx_folder", is_text=True, is_container=True, variant_of="mtx",
        layouts=("coo", "csr", "csc"), holds_labels=True,
    ),
    Format("column", "plain text", "column", is_text=True),
    Format(
        "csv", "CSV", "tables.csv", ("csv",), is_text=True,
        layouts=TABLE_LAYOUTS, holds_labels=True, is_table=True,
    ),
    Format(
        "tsv", "TSV", "tables.tsv", ("tsv",), is_text=True,
        layouts=TABLE_LAYOUTS, holds_labels=True, is_table=True,
    ),
    Format(
        "parquet", "Parquet", "tables.parquet", ("parquet",),
        layouts=TABLE_LAYOUTS, holds_labels=True, is_table=True,
    ),
)  # fmt: skip

FORMATS = {format.name: format for format in _TABLE}
WRITTEN = [format.name for format in _TABLE if format.layouts and not format.variant_of]
WRITTEN_AS = {suffix: format for format in _TABLE if format.layouts for suffix in format.suffixes}
TENSOR_SUFFIXES = {
    suffix for x in _TABLE if not x.is_table for suffix in (*x.suffixes, *x.read_only_suffixes)
}
PIPE_FORMAT = FORMATS["mtx"]  # of standard output, where no operand suggests another
LABELLED_PIPE_FORMAT = FORMATS["npz"]
NUMBER_FORMAT = FORMATS["tns"]  # writes a result with no axes as a bare number
