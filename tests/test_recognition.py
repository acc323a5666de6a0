"""A file is read as what it is, or refused with what it is. It is never guessed at."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import binsparse
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from binsparse.conversions import from_numpy, from_scipy
from oracle import assert_same, dense, sparse
from test_binary_formats import CELLS, CSC, CSR, load, write_10x

from spcli.formats.text import lines

pytestmark = pytest.mark.usefixtures("folder")


def pack(path, files):
    """A zip or tar archive of {name: bytes}."""
    if path.endswith(".zip"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in files.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def bytes_of(name):
    """CELLS, as another library saves it under this name."""
    writers = {
        ".mtx": lambda: scipy.io.mmwrite(name, CSR),
        ".npz": lambda: sp.save_npz(name, CSR),
        ".mat": lambda: scipy.io.savemat(name, {"A": CSC}),
        ".h5": lambda: write_10x(name),
        ".npy": lambda: np.save(name, CELLS),
    }
    writers[Path(name).suffix]()
    return Path(name).read_bytes()


def write_seurat(path):
    with h5py.File(path, "w") as file:
        file.attrs["active.assay"] = ["RNA"]
        file["cell.names"], file["assays/RNA/features"] = [b"c"] * 6, [b"g"] * 4
        file["assays/RNA/scale.data"], file["meta.data/nCount"] = CELLS.T, np.arange(6)
        for name, matrix in {
            "assays/RNA/counts": CSC,
            "assays/RNA/data": CSC / 2,
            "graphs/nn": CSC[:, :4],
        }.items():
            group = file.create_group(name)
            group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
            if name != "assays/RNA/data":
                group.attrs["dims"] = matrix.shape


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3\n-1\n+2", np.array([3, -1, 2])),
        (f"# ids 1.5\n{2**53 + 1} # e.g.\r\n% 2.5\n\n0\n", np.array([2**53 + 1, 0])),
        ("\ufeff3\n1.0\n", np.array([3.0, 1])),
        ("# x\n1.000000000000000000e+00\n2.000000000000000000e+00\n", np.array([1.0, 2])),
        ("inf\n1\n", np.array([np.inf, 1])),
        ("1\n" * 500 + "1e0\n", np.ones(501)),
        ("# total\n2.5\n", np.array(2.5)),
        ("7\n", np.array(7)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_one_column_is_a_vector_and_one_number_a_scalar(spcli, monkeypatch, text, expected):
    monkeypatch.setattr(lines, "PIECE", 64)
    Path("v.csv").write_text(text)
    spcli("convert v.csv -o v.npy")
    np.testing.assert_array_equal(np.load("v.npy"), expected, strict=True)


@pytest.mark.parametrize("name", ["t.txt", "t.csv", "t.tns.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "1 2 3\n4 5 6\n",
        "196\t242\t3\t881250949\n",
        "# a b\n1.0e+00 2.0e+00\n",
        "% sym\n1 2 0.5\n",
        "user,item,rating\n1,2,3\n",
        "weight\n1\n2\n",
        "1,5\n2,5\n",
        "3\n1 1 2\n",
        "1\n2\nNA\n",
    ],
)
def test_other_tables_are_refused(refused, name, text):
    Path(name).write_text(text)
    said = refused("convert", name)
    assert "table" in said and "`spcli assemble" in said
    assert ("name the file .tns" in said) != text.startswith("user")


@pytest.mark.parametrize(("text", "line"), [("#N/A\n1\n2\n", 1), ("1\n2\n#DIV/0!\r\n4\n", 3)])
def test_a_spreadsheets_error_is_no_comment(refused, text, line):
    Path("v.csv").write_text(text)
    assert f"line {line}: '#" in refused("convert v.csv")


def test_frostt_needs_its_name_or_the_shape_comment(shell):
    Path("t.tns.gz").write_bytes(gzip.compress(b"1 2 3\n4 5 6\n"))
    assert shell("spcli convert t.tns.gz --to tns | spcli sum").text == "9.0\n"
    assert "table" in shell("spcli sum < t.tns.gz", status=2).err
    assert shell("seq 4 | spcli sum").text == "10\n"


OCTAVE_VECTOR = b"# name: v\n# type: matrix\n# rows: 2\n# columns: 1\n 1\n 2\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# Created by Octave 9.2.0\n" + OCTAVE_VECTOR, "save -v7"),
        (OCTAVE_VECTOR, "Octave"),
        (b"Octave-1-L\0\1\0\0\0A", "Octave"),
        (gzip.compress(b"X\n\0\0\0\3\0\4\3\1"), "writeMM"),
        (lzma.compress(b"RDX3\nX\n\0\0\0\3"), ".RData"),
        *((pickle.dumps({"w": CELLS}, protocol), "pickle") for protocol in (0, 2, 4)),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.save"),
        (struct.pack("<Q", 128) + json.dumps({"w": {}}).encode(), "safetensors"),
        (b"PAR1\x15\x04", "Parquet"),
        (struct.pack(">4i", 1211216, 3, 4, 5), "PETSc"),
        (b"1 title\n   3   1   1   1\nrua      2   2   1   0\n", "Rutherford-Boeing"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_known_formats_are_named(refused, content, message):
    Path("t.mat").write_bytes(content)
    assert message in refused("convert t.mat")


@pytest.mark.parametrize(
    ("inside", "message"),
    [("w/data.pkl", "torch.save"), ("xl/workbook.xml", "Excel"), ("x.zarr/.zgroup", "Zarr")],
)
def test_known_formats_in_zip_are_named(refused, inside, message):
    pack("t.zip", {inside: b"1"})
    assert message in refused("convert t.zip")


def test_hdf5_with_reversed_axes_is_not_read_transposed(spcli, refused):
    with h5py.File("o.h5", "w") as file:
        file["Q/value"], file["Q/type"] = CELLS.T, np.bytes_("matrix")
        file["Q"].attrs["OCTAVE_NEW_FORMAT"] = np.uint8(1)
    assert "Octave" in refused("convert o.h5")
    spcli("convert a.mtx -o o.h5:added")
    spcli("diff a.mtx o.h5:added")
    assert "Octave" in refused("convert o.h5:Q/value")

    with h5py.File("j.jld", "w", userblock_size=512) as file:
        file["Q"] = CELLS.T
    with open("j.jld", "r+b") as raw:
        raw.write(b"Julia data file (HDF5), version 0.1.3")
    assert "Julia" in refused("convert j.jld")


def test_octaves_logical_sparse_matrix(refused):
    """Its first array, of row indices, has as many items as a full matrix has cells."""
    scipy.io.savemat("t.mat", {"L": sp.csc_array(np.ones((2, 2), bool))})
    content = bytearray(Path("t.mat").read_bytes())
    content[144] = 9  # the class: uint8 in place of sparse
    Path("t.mat").write_bytes(content)
    assert "double(A)" in refused("convert t.mat")


@pytest.mark.parametrize("matrix", [CELLS, CSR, CSC * 1j, CSR.tocoo(), CSR > 0], ids=type)
def test_binsparse_in_npz(matrix):
    is_dense = matrix is CELLS
    binsparse.save_binsparse((from_numpy if is_dense else from_scipy)(matrix), "t.npz")
    assert_same(load("t.npz"), dense(CELLS) if is_dense else sparse(matrix.toarray()))


@pytest.mark.parametrize("archive", ["t.zip", "t.tar", "t.tar.gz"])
@pytest.mark.parametrize("name", ["m.mtx", "m.npz", "m.mat", "m.h5", "m.npy"])
def test_any_format_in_an_archive(archive, name):
    litter = {f"__MACOSX/d/._{name}": b"\0\5\x16\7", "d/.DS_Store": b"\0"}
    expected = (dense if name == "m.npy" else sparse)(CELLS)
    pack(archive, {f"d/{name}": bytes_of(name), "README": b"hello", **litter})
    assert_same(load(archive), expected)
    pack(archive, {f"{name}.gz": gzip.compress(bytes_of(name)), "b.npy": bytes_of("b.npy")})
    assert_same(load(archive, f"{name}.gz"), expected)


def test_members_of_members(spcli, shell, refused):
    write_10x("x.h5", ("hg19", "mm10"))
    pack("in.zip", {"x.h5": Path("x.h5").read_bytes(), "v.txt": b"1\n2\n"})
    pack("out.tar", {"d/in.zip": Path("in.zip").read_bytes()})
    assert shell("cat out.tar | spcli sum -- -:in.zip:x.h5:mm10").text == "28.0\n"
    assert spcli("sum in.zip:v.txt").text == "3\n"
    assert "hg19, mm10" in refused("sum out.tar")
    for _ in range(3):
        pack("out.tar", {"out.tar": Path("out.tar").read_bytes()})
    assert "nested more than 4" in refused("sum out.tar")


def test_an_archive_of_other_files_is_not_replaced(refused):
    pack("t.zip", {"notes.txt": b"hello"})
    Path("t.zip").rename("t.npz")
    assert "would lose notes.txt" in refused("convert a.mtx -o t.npz")


def test_stacked_compression(refused):
    Path("t.gz").write_bytes(gzip.compress(bz2.compress(gzip.compress(bytes_of("m.npz")))))
    assert_same(load("t.gz"), sparse(CELLS))
    for _ in range(6):
        Path("t.gz").write_bytes(gzip.compress(Path("t.gz").read_bytes()))
    assert "more than 8 times" in refused("convert t.gz")


@pytest.mark.parametrize(("size", "start"), [(1 << 16, b"1 2 3\n"), (1 << 22, b"<xml>" * 99999)])
def test_large_hdf5_user_block(shell, size, start):
    with h5py.File("t.h5", "w", userblock_size=size) as file:
        file["x"] = np.arange(200_000)
    with open("t.h5", "r+b") as raw:
        raw.write(start)
    total = f"{sum(range(200_000))}\n"
    assert shell("spcli sum t.h5; gzip < t.h5 | spcli sum").text == 2 * total


def test_endless_input_is_refused(refused):
    assert "no known format" in refused("info /dev/zero")


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "i2", "u2", "u1", "c16", "c8"])
def test_matlab_4_dense(dtype):
    cells = (CELLS * (1 + 2j) if dtype[0] == "c" else CELLS).astype(dtype)
    scipy.io.savemat("t.mat", {"title": "text", "A": cells}, format="4")
    assert_same(load("t.mat"), dense(cells))


def test_matlab_4_sparse_and_big_endian(refused):
    matrices = {"real": CSC, "complex": CSC * (1 - 2j), "zero": sp.csc_array((3, 2))}
    scipy.io.savemat("t.mat", matrices, format="4")
    for name, matrix in matrices.items():
        assert_same(load("t.mat", name), sparse(matrix.toarray()))
    assert "real, complex, zero" in refused("convert t.mat")

    content = struct.pack(">5i2s", 1030, 4, 6, 0, 2, b"A") + CELLS.astype(">i2").tobytes("F")
    Path("big.mat").write_bytes(content)
    assert_same(load("big.mat"), dense(scipy.io.loadmat("big.mat")["A"].astype("i2")))
    Path("big.mat").write_bytes(content[:-1])
    assert "cut off" in refused("convert big.mat")


def test_h5seurat_is_features_by_cells(spcli):
    write_seurat("t.h5seurat")
    assert_same(load("t.h5seurat"), sparse(CELLS))
    assert_same(load("t.h5seurat", "assays/RNA/data"), sparse(CELLS / 2))
    assert_same(load("t.h5seurat", "assays/RNA/scale.data"), dense(CELLS))
    assert_same(load("t.h5seurat", "graphs/nn"), sparse(CELLS[:, :4]))
    assert "meta.data" not in spcli("info t.h5seurat").text


def test_the_header_that_pandas_gives_a_column_is_not_taken_for_a_value(spcli, refused):
    floats = "1.5\n-2.0\n1e-07\n" * 10_000
    Path("v.csv").write_text(f"0\n{floats}")
    assert "header=False" in refused("convert v.csv -o v.npy")
    for name, text, size in [
        ("v.txt", f"0\n{floats}", 30_001),
        ("v.csv", f"0.0\n{floats}", 30_001),
        ("v.csv", f"#0\n{floats}", 30_000),
        ("v.csv", "0\n0.5\n1\n", 3),
        ("v.csv", "0\n1\n2\n", 3),
    ]:
        Path(name).write_text(text)
        spcli(f"convert {name} -o v.npy")
        assert np.load("v.npy").shape == (size,)
