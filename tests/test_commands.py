"""info, diff, spy and random."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from PIL import Image


def test_info(spcli):
    matrix = sp.csr_array(([2.0, 0.0, -1, -1, np.nan], ([0, 1, 0, 2, 3], [0, 1, 2, 0, 3])), (5, 5))
    sp.save_npz("m.npz", matrix.tocsc())
    facts = json.loads(spcli("info m.npz --json").text)
    expected = {
        "format": "npz",
        "shape": [5, 5],
        "dtype": "float64",
        "layout": "csc",
        "nnz": 5,
        "stored_zeros": 1,
        "density": 0.2,
        "min": -1,
        "max": 2,
        "nan": 1,
        "symmetry": "symmetric",
        "bandwidth": {"lower": 2, "upper": 2},
        "row_lengths": {"min": 0, "median": 1, "p99": 1, "max": 2, "mean": 1, "empty": 1},
    }
    assert {key: facts[key] for key in expected} == expected
    assert "16 below, 16 above" in spcli("info a.mtx").text


@pytest.mark.parametrize(
    ("cells", "symmetry"),
    [
        ([[0, 1], [-1, 0]], "skew-symmetric"),
        ([[0, 1j], [-1j, 1]], "hermitian"),
        ([[0, 1], [2, 0]], "structural"),
        ([[0, 1], [0, 0]], "none"),
        ([[0, 1]], None),
        (3, None),
        ([[]], None),
    ],
)
def test_info_symmetry(spcli, cells, symmetry):
    np.save("m.npy", cells)
    assert json.loads(spcli("info m.npy --json").text)["symmetry"] == symmetry
    assert "shape" in spcli("info m.npy").text


def test_info_lists_members(spcli):
    np.savez("m.npz", first=np.eye(2), second=np.arange(3))
    assert json.loads(spcli("info m.npz --json").text)["members"] == ["first", "second"]
    assert "second  3 int64 dense" in spcli("info m.npz").text


def test_diff_reports_each_kind(spcli):
    sp.save_npz("x.npz", sp.csr_array([[1, 2, 0, 4, 5.0]]))
    sp.save_npz("y.npz", sp.coo_array([[1, 0, 3, 4.5, 9]]))
    report = json.loads(spcli("diff x.npz y.npz --json", status=1).text)
    assert [report[key] for key in ("equal", "missing", "extra", "differing")] == [False, 1, 1, 2]
    assert report["worst"]["differing"][0] == {"position": [0, 4], "a": 5, "b": 9, "error": 4}
    assert report["worst"]["missing"] == [{"position": [0, 1], "a": 2, "b": None, "error": 2}]
    assert "1 extra (only in y.npz)" in spcli("diff x.npz y.npz", status=1).text
    spcli("diff x.npz y.npz --atol 4")
    assert "shapes differ" in spcli("diff a.mtx b.mtx", status=1).text


@pytest.mark.parametrize(
    ("a", "b", "options", "status"),
    [
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, -0.0], "", 0),
        ([np.nan], [1.0], "--atol 1e300", 1),
        ([1.0], [np.inf], "--rtol 1", 1),
        ([2**53 + 1], [2.0**53], "", 1),
        ([2**63 - 1], np.array([2**63], np.uint64), "", 1),
        ([2**63 - 1], np.array([2**63], np.uint64), "--atol 1", 0),
        ([1.0], [1 + 1e-11], "--rtol 1e-10", 0),
        ([1.0], [1 + 1e-9], "--rtol 1e-10", 1),
        ([True], [1 + 0j], "", 0),
        ([True], [1 + 0j], "--strict", 1),
        (2, 2.0, "", 0),
    ],
)
def test_diff_of_values(spcli, a, b, options, status):
    np.save("x.npy", a)
    np.save("y.npy", b)
    spcli(f"diff x.npy y.npy {options}", status=status)


def test_diff_of_stored_zeros(spcli):
    spcli("mul a.mtx 0 -o zeros.npz")
    spcli("select zeros.npz --nonzero -o none.npz")
    spcli("diff zeros.npz none.npz")
    assert "1,216 missing" in spcli("diff zeros.npz none.npz --strict", status=1).text


def test_spy(spcli):
    cells = np.random.default_rng(0).random((40, 60)) < 0.1
    for layout in (sp.csr_array, sp.coo_array):
        sp.save_npz("m.npz", layout(cells))
        spcli("spy m.npz -o m.png --size 120")
        np.testing.assert_array_equal(np.asarray(Image.open("m.png"))[::2, ::2] > 0, cells)
    spcli("spy m.npz -o m.png --size 30")
    coarse = cells.reshape(20, 2, 30, 2).any(axis=(1, 3))
    np.testing.assert_array_equal(np.asarray(Image.open("m.png")) > 0, coarse)
    Path("huge.tns").write_text("1 1 1\n1e12 1e12 1\n")
    assert spcli("spy huge.tns --size 4").text.splitlines()[1:] == ["┌──┐", "│⠁⢀│", "└──┘"]


@pytest.mark.parametrize("kind", ["uniform", "banded", "stencil", "rmat"])
@pytest.mark.parametrize(
    ("shape", "nnz"),
    [
        ("9,9", 81),
        ("9,9", 0),
        ("30,20", 500),
        ("500,700", 3001),
        ("50", 7),
        ("3,4,5", 20),
        ("1e12,1e12,1e12", 99),
    ],
)
def test_random_has_exactly_that_many_entries(spcli, kind, shape, nnz):
    line = f"random --shape {shape} --nnz {nnz} --kind {kind} --dtype int8 --seed 3"
    spcli(f"{line} -o r.mtx")
    facts = json.loads(spcli("info r.mtx --json").text)
    assert (facts["nnz"], facts["stored_zeros"], facts["dtype"]) == (nnz, 0, "int8")
    assert spcli(f"{line} --threads 1").out == Path("r.mtx").read_bytes()


def test_random_kinds_have_their_structure(spcli, refused):
    def made(options):
        spcli(f"random --shape 4096,4096 {options} -o r.npz")
        return sp.load_npz("r.npz").tocoo()

    even, band, mesh, graph = (
        made(f"--nnz 28672 --kind {x}") for x in ("uniform", "banded", "stencil", "rmat")
    )
    assert np.bincount(even.row).max() < 25 and abs(even.col.mean() - 2048) < 40
    assert abs(band.row - band.col).max() < 14
    assert set((mesh.col - mesh.row) % 4096) == {x % 4096 for x in (0, 1, -1, 16, -16, 256, -256)}
    assert np.bincount(graph.row).max() > 300
    assert made("--density 0.001").nnz == 16777
    assert (made("--nnz 9 --seed 1") != made("--nnz 9 --seed 2")).nnz
    assert "do not fit" in refused("random --shape 2,2 --nnz 5")
    assert "either" in refused("random --shape 2,2")


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n2\n",
        "\ufeff2\r\n0\r\n\r\n2",
        "2, 0, 2\n",
        "%%MatrixMarket matrix array integer general\n3 1\n2\n0\n2\n",
        "# kept\n2e+00\n0.0\n2 \n",
    ],
)
def test_index_lists_as_people_write_them(spcli, text):
    np.save("v.npy", [5, 6, 7])
    Path("keep.txt").write_text(text)
    spcli("slice v.npy @keep.txt -o out.npy")
    assert np.load("out.npy").tolist() == [7, 5, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n-1\n", "line 2"),
        ("0\ncell\n", "line 2"),
        ("0,1\n1,2\n", "'0,1' is unclear"),
        ("1,000", "unclear"),
        ("256\n", "index 256"),
    ],
)
def test_bad_index_lists(refused, text, message):
    Path("keep.txt").write_text(text)
    assert message in refused("slice a.mtx @keep.txt")
