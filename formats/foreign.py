"""Formats that are known but not read: how each starts, its name, and the way out."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from spcli.kernels.errors import Refusal


class Foreign(NamedTuple):
    name: str
    way_out: str

    def refusal(self) -> Refusal:
        return Refusal(f"it is {self.name}, which spcli does not read: {self.way_out}")


FROM_PYTHON = "load it in Python, and save it with scipy.sparse.save_npz or numpy.save"
AS_MATRIX_MARKET = "save the matrix as Matrix Market"
AS_TABLE = "save the table as CSV or Parquet, for `spcli assemble`"
UNPACK = "unpack it first"

OCTAVE = Foreign("in one of Octave's own formats", "in Octave, save it with `save -v7`")
JULIA = Foreign("a Julia JLD file", "in Julia, save it with MatrixMarket.mmwrite or NPZ.npzwrite")
TORCH = Foreign("a torch.save file", FROM_PYTHON)
SPREADSHEET = Foreign("an Excel or OpenDocument spreadsheet", AS_TABLE)
ZARR = Foreign("a Zarr store", "save it as .h5ad or .npy")

# A pattern for the first bytes -> the format. The first match counts.
SIGNATURES = {
    rb"Octave-1-[LB]|[#%] Created by Octave|([#%].*\n)?[#%] name: .*\n[#%] type: ": OCTAVE,
    rb"RD[XAB][23]\n|X\n\0\0\0[\2\3]|B\n[\2\3]\0\0\0|A\r?\n[23]\r?\n[0-9]{6}": Foreign(
        "an R file (.rds or .RData)", "in R, save the matrix with Matrix::writeMM"
    ),
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": TORCH,
    rb"(?s).{4}\0\0\0\0\{\s*\"": Foreign("a safetensors file", FROM_PYTHON),
    rb"\x80[\2-\5]|\([dl]p[01]\n|c(copy_reg|numpy[\w.]*)\n": Foreign(
        "a Python pickle (as from paddle.save, joblib or pandas)",
        f"if you trust it, {FROM_PYTHON}",
    ),
    rb"ARROW1|FEA1": Foreign("an Arrow or Feather table", AS_TABLE),
    rb"SQLite format 3": Foreign("an SQLite database", AS_TABLE),
    rb"CDF[\1\2\5]": Foreign("a classic NetCDF file", "convert it to HDF5 with `nccopy -k nc4`"),
    rb"GGUF": Foreign("a GGUF file", FROM_PYTHON),
    rb"\xd0\xcf\x11\xe0": SPREADSHEET,
    rb"ARMA_[A-Z]{3}_": Foreign("an Armadillo file", AS_MATRIX_MARKET),
    rb"(\0{4})?\0\x12\x7b[\x50\x4e]": Foreign("a PETSc binary file", AS_MATRIX_MARKET),
    rb"(?i).*\n[ 0-9]+\r?\n[rcipq][suhzr][ae] +[0-9]+ +[0-9]": Foreign(
        "a Rutherford-Boeing or Harwell-Boeing file", AS_MATRIX_MARKET
    ),
    rb"7z\xbc\xaf\x27\x1c": Foreign("a 7z archive", UNPACK),
    rb"Rar!\x1a\x07": Foreign("a RAR archive", UNPACK),
    rb"\x04\x22\x4d\x18": Foreign("an LZ4 file", UNPACK),
    rb"LZIP": Foreign("an lzip file", UNPACK),
    rb"\x1f\x9d": Foreign("a .Z file from compress", UNPACK),
}
# A pattern for the path of a file in a zip archive -> the format that the archive is.
ZIP_CONTENTS = {
    r"[^/]+/(data\.pkl|constants\.pkl)": TORCH,
    r"xl/workbook\.(xml|bin)|META-INF/manifest\.xml": SPREADSHEET,
    r"([^/]+/)?(\.zgroup|\.zarray|zarr\.json)": ZARR,
}


def check_start(head: bytes) -> None:
    """Refuse a file that starts as one of these formats does."""
    for signature, foreign in SIGNATURES.items():
        if re.match(signature, head):
            raise foreign.refusal()


def check_zip(paths: Iterable[str]) -> None:
    """Refuse a zip archive that is the wrapping of one of these formats."""
    for path in paths:
        for pattern, foreign in ZIP_CONTENTS.items():
            if re.fullmatch(pattern, path):
                raise foreign.refusal()
