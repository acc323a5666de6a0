"""Matrix Market and FROSTT as people really write them."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from oracle import assert_same, dense, sparse

from spcli.formats.reading import open_path
from spcli.formats.text import lines

BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = f"{BANNER}2 3 2\n1 1 2.5\n2 3 1500\n"
EXPECTED = sparse([[2.5, 0, 0], [0, 0, 1500]])


def load(text, name="t.mtx"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_path(name).stored("").load()


def banner(field, symmetry, storage="coordinate"):
    return f"%%MatrixMarket matrix {storage} {field} {symmetry}\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", " \n\n  % remark\n\t"),
        CLEAN.replace("2.5", "2.5 % remark"),
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN[1:],
        f"\n% made by hand\n{CLEAN}",
        CLEAN.strip(),
        CLEAN.strip() + " ",
        CLEAN.replace("2.5", "+.25E1").replace("1500", "1.5D+03"),
        CLEAN.replace("2 3 ", "2e+00 3.0 "),
        CLEAN.replace("real", "integer"),
        CLEAN.replace("real", "float"),
        CLEAN.replace("real general", "Float64 unsymmetric"),
        f"{BANNER}2 3 3\n2 3 1000\n1 1 2.5\n2 3 500\n",
        CLEAN.replace("\n", "\n% caf\xe9\n").encode("latin-1"),
    ],
)
def test_variants_read_as_the_clean_file(folder, text):
    assert_same(load(text), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "2,5"), "line 3: '2,5' is not a number; write decimals with a point"),
        (CLEAN.replace("1500", "1500 7"), "line 4: 4 columns, where 3 are expected (an extra"),
        (CLEAN.replace("1 1 ", "0 1 "), "line 3: index 0"),
        (CLEAN.replace("2 3 15", "3 2 15"), "line 4: the row 3 is past the size 2"),
        (CLEAN.replace("1 1 ", "1 1.5 "), "line 3: the column '1.5' is not a whole number"),
        (CLEAN.replace(" 1500\n", ""), "line 4: 2 columns"),
        (CLEAN + "% end\n1 2 3\n", "line 6: more entries than the 2"),
        (CLEAN.replace("3 2\n", "3 9000000000\n"), "ends after 2 of the 9,000,000,000 entries"),
        (CLEAN.replace("2 3 2", "2 3"), "line 2: 2 sizes"),
        (CLEAN.replace("2 3 2", "-2 3 2"), "line 2: the size '-2' is out of range"),
        (CLEAN.replace("real", "quaternion"), "line 1: unknown field 'quaternion'"),
        (CLEAN.replace("general", "symmetric"), "is square"),
        (CLEAN.removeprefix(BANNER), "banner"),
        (BANNER, "ends before"),
        (
            banner("real", "symmetric") + "2 2 2\n2 1 3\n%\n1 2 3\n",
            "line 5: it has entries in both",
        ),
        (banner("real", "skew-symmetric") + "2 2 1\n1 1 3\n", "line 3: a skew-symmetric matrix"),
        (banner("integer", "general") + f"1 1 1\n1 1 {2**63}\n", "line 3: the value"),
        (f"{BANNER}%%GraphBLAS type int8_t\n1 1 1\n1 1 128\n", "line 4: the value is no int8"),
        (f"%%MatrixMarket tensor coordinate real general\n{'1 ' * 33}0\n", "at most 32 axes"),
        (CLEAN + "1" * 2**21, "line 5: it is longer than"),
        ("%" * 2**21, "line 1: it is longer than"),
        (" \n", "empty"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (gzip.compress(b"<html>"), "web page"),
        (gzip.compress(CLEAN.encode())[:-9], "cut off"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_broken_files_are_refused_with_line_and_cause(refused, folder, text, message):
    (folder / "t.mtx").write_bytes(text if isinstance(text, bytes) else text.encode())
    said = refused("convert t.mtx -o out.npz")
    assert "t.mtx: " in said and message in said
    assert not (folder / "out.npz").exists()


@pytest.mark.parametrize("storage", [np.asarray, sp.coo_array])
@pytest.mark.parametrize(
    ("symmetry", "cells"),
    [
        ("symmetric", [[1, 2, 4], [2, 0, 3], [4, 3, 5]]),
        ("skew-symmetric", [[0, -2.5, 1], [2.5, 0, -3], [-1, 3, 0]]),
        ("skew-symmetric", [[0, -2], [2, 0]]),
        ("hermitian", [[1, 2 - 1j], [2 + 1j, 3]]),
        ("general", [[1j, 2, 3], [4, 0, 6]]),
    ],
)
def test_symmetries_as_scipy_writes_them(folder, storage, symmetry, cells):
    scipy.io.mmwrite(text := io.BytesIO(), storage(np.array(cells)), symmetry=symmetry)
    assert_same(load(text.getvalue()), (dense if storage is np.asarray else sparse)(cells))


def test_other_objects_and_fields(folder):
    assert_same(
        load(banner("pattern", "symmetric") + "2 2 1\n1 2\n"), sparse(~np.eye(2, dtype=bool))
    )
    assert_same(
        load("%%MatrixMarket vector coordinate integer general\n3 1\n2 7\n"), sparse([0, 7, 0])
    )
    assert_same(load("%%MatrixMarket vector array real general\n2\n1\n0\n"), dense([1.0, 0]))
    old_vector = "%%MatrixMarket tensor coordinate real general\n3 1\n2 7\n"
    assert_same(load(old_vector), sparse([0, 7.0, 0]))
    cube = "%%MatrixMarket tensor coordinate real general\n1 2 1 1\n1 2 1 5\n"
    assert_same(load(cube), sparse([[[0], [5.0]]]))
    typed = banner("pattern", "general") + "%%GraphBLAS type float\n1 2 1\n1 2\n"
    assert_same(load(typed), sparse(np.array([[0, 1]], np.float32)))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_recognised_by_content(folder, compress):
    assert_same(load(compress(CLEAN.encode()), "misnamed.npz"), EXPECTED)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_line_numbers_and_types_hold_across_slabs(refused, folder, monkeypatch, compress):
    monkeypatch.setattr(lines, "PIECE", 64)
    body = "".join(f"{n} 1 {n}\n" + "% remark\n" * (n % 10 == 0) for n in range(1, 2001))
    head = banner("integer", "general") + "2000 2 2001\n"
    expected = np.stack([np.arange(1, 2001), np.eye(2000)[0] / 2], axis=1)
    assert_same(load(compress(f"{head}{body}1 2 0.5".encode())), sparse(expected))
    (folder / "t.mtx").write_bytes(compress(f"{head}{body}1 2 x".encode()))
    assert "line 2203:" in refused("convert t.mtx")


def test_frostt(refused, folder):
    assert_same(load("% remark\r\n2 3 1500\r\n1\t1\t2.5", "t.tns"), EXPECTED)
    assert_same(load("1 1 2 7\n", "t.tns"), sparse([[[0, 7.0]]]))
    for text, message in {
        "1 1 2\n1 2\n": "line 2",
        "0 1 2\n": "index 0",
        "1 1 4\r2 2 3\r": "bare CR",
        "1,2,3\n": "commas",
        "# spcli shape=2,x\n1 1 5\n": "not of the form",
    }.items():
        (folder / "t.tns").write_text(text)
        assert message in refused("convert t.tns")


@pytest.mark.parametrize("layout", ["coo", "dense"])
@pytest.mark.parametrize("cells", [[0, 2.5, 0, -1], [7], [True, False, True], [0j, 0j]])
def test_a_vector_is_a_column_to_scipy_and_a_vector_to_us(spcli, cells, layout):
    np.save("v.npy", cells)
    spcli(f"convert v.npy --layout {layout} -o v.mtx")
    column = sp.coo_array(scipy.io.mmread("v.mtx", spmatrix=False)).toarray()
    assert column.tolist() == [[cell] for cell in cells]
    assert_same(load(Path("v.mtx").read_text()), (dense if layout == "dense" else sparse)(cells))


def test_a_vector_streams_through_matrix_market(spcli):
    cells = np.arange(600_000.0) % 3
    sp.save_npz("v.npz", sp.coo_array(cells))
    for line in ("v.npz -o v.mtx", "v.mtx -o back.npz"):
        spcli(f"convert {line} --max-memory 2M --report r.json")
        assert json.loads(Path("r.json").read_text())["blocks"] > 1
    np.testing.assert_array_equal(
        scipy.io.mmread("v.mtx", spmatrix=False).toarray(), cells[:, None]
    )
    np.testing.assert_array_equal(sp.load_npz("back.npz").toarray(), cells)


def test_suitesparse_archive(spcli, refused, folder):
    def pack(path, files):
        with tarfile.open(path, "w:gz") as archive:
            for name, text in files.items():
                (entry := tarfile.TarInfo(name)).size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))

    side = banner("real", "general", "array") + "2 1\n7\n8\n"
    pack("m.tar.gz", {"m/m_b.mtx": side, "m/m.mtx": CLEAN, "m/notes.txt": "hello"})
    assert spcli("convert m.tar.gz").text == CLEAN
    assert spcli("convert m.tar.gz:m/m_b.mtx").text == side
    pack("two.tar.gz", {"x.mtx": CLEAN, "y.mtx": CLEAN})
    assert "x.mtx, y.mtx" in refused("convert two.tar.gz")


def test_2_to_the_53_plus_1_through_text(shell):
    Path("t.mtx").write_text(banner("integer", "general") + f"1 1 1\n1 1 {2**53 + 1}\n")
    assert (
        shell("spcli transpose t.mtx --to tns | spcli mul - 1 | spcli sum").text == f"{2**53 + 1}\n"
    )
