"""Results as CSV, TSV and Parquet: pandas reads them, and so does `assemble`."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from tables import entries, labels, ratings, summed

from spcli.formats.tables import csv

SUFFIXES = ["csv", "tsv", "parquet", "csv.gz", "tsv.xz"]
ODD_LABELS = [
    "#tag",
    "% x",
    " padded ",
    "two\nlines",
    "tab\there",
    'q"q',
    "'quoted",
    "-5",
    "é",
    "NA",
]
FORMULAS = ["=1+1", "@x", "+a", "-b", "'=c"]


@pytest.fixture
def rng(folder, monkeypatch):
    monkeypatch.setattr(csv, "PIECE", 7)
    return np.random.default_rng(0)


def read(path, **options):
    if path.endswith("parquet"):
        return pd.read_parquet(path)
    delimiter = "\t" if ".tsv" in path else ","
    options |= {"keep_default_na": False}
    return pd.read_csv(path, sep=delimiter, **options)


def vector_of(spcli, names):
    frame = pd.DataFrame({"name": names, "n": range(1, len(names) + 1)})
    frame.to_parquet("v.parquet")
    spcli("assemble v.parquet --axes name --value n -o v.npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_sparse_result_has_a_row_for_each_entry(spcli, bounds_checked, rng, suffix):
    (frame := ratings(rng, 200)).to_csv("in.csv", index=False)
    spcli(f"assemble in.csv --axes user,item --value rating -o t.{suffix}")
    table = read(f"t.{suffix}", dtype={"user": str})
    assert list(table) == ["user", "item", "value"]
    assert summed(table) == summed(frame) and len(table) == len(summed(frame))
    spcli(f"assemble t.{suffix} --axes user,item --value value -o t.npz")
    assert entries("t.npz") == summed(frame)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int64", "uint64", "float32", "float64", "complex64", "complex128"]
)
def test_values_come_back_exactly(spcli, bounds_checked, rng, dtype, suffix):
    bits = rng.integers(2 if dtype == "bool" else 256, size=1600, dtype=np.uint8)
    values = bits.view(dtype)[:100].copy()
    if values.dtype.kind in "fc":
        values[:7] = 3, -0.0, 1e16, -1e15, np.inf, -np.inf, np.nan
    np.save("v.npy", values)
    spcli(f"convert v.npy -o t.{suffix}")
    cast = (
        f"--dtype {dtype}" if dtype in ("int8", "float32", "complex64") and suffix == "csv" else ""
    )
    spcli(f"assemble t.{suffix} --axes index --value value --base 0 {cast} -o t.npz")
    np.testing.assert_array_equal(back := sp.load_npz("t.npz").data, values, strict=True)
    assert back[1:2].tobytes() == values[1:2].tobytes()
    if dtype in ("bool", "int64", "uint64"):
        np.testing.assert_array_equal(read(f"t.{suffix}").value, values, strict=True)


def test_floats_are_written_as_python_writes_them(spcli, rng):
    np.save(
        "v.npy", values := np.append(rng.normal(size=50) * 10.0 ** rng.integers(-30, 30, 50), 2)
    )
    lines = "".join(f"{n},{x!r}\n" for n, x in enumerate(values.tolist()))
    assert spcli("convert v.npy --to csv").text == "index,value\n" + lines


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_a_dense_matrix_is_wide(spcli, bounds_checked, rng, suffix):
    np.save("m.npy", cells := np.asfortranarray(rng.normal(size=(20, 9))))
    Path("rows.txt").write_text("".join(f"{n * 3}\n" for n in range(20)))
    spcli("label m.npy --axis 0 --set rows.txt -o m.npz")
    spcli(f"convert m.npz -o t.{suffix}")
    table = read(f"t.{suffix}")
    np.testing.assert_array_equal(table.iloc[:, 1:], cells)
    assert list(table)[1:] == list("012345678")
    assert table.iloc[:, 0].astype(int).tolist() == list(range(0, 60, 3))
    spcli(f"assemble t.{suffix} --wide -o t.npz")
    np.testing.assert_array_equal(sp.load_npz("t.npz").toarray(), cells)
    assert labels("t.npz", 0) == labels("m.npz", 0)


def test_other_ranks(spcli):
    np.save("t.npy", np.arange(4).reshape(2, 1, 2))
    rows = "0,0,1,1\n1,0,0,2\n1,0,1,3\n"
    assert spcli("convert t.npy --to csv").text == f"axis0,axis1,axis2,value\n0,0,0,0\n{rows}"
    assert spcli("convert t.npy --layout coo --to csv").text == f"axis0,axis1,axis2,value\n{rows}"
    assert spcli("sum t.npy --to tsv").text == "value\n6\n"
    spcli("sum t.npy -o s.parquet")
    assert read("s.parquet").to_dict("list") == {"value": [6]}


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_no_entries(spcli, suffix):
    sp.save_npz("e.npz", sp.csr_array((3, 4)))
    spcli(f"convert e.npz -o t.{suffix}")
    assert read(f"t.{suffix}").to_dict("list") == {"row": [], "column": [], "value": []}
    for options, shape in (("--base 0 --shape 3,4", (3, 4)), ("--undirected", (0, 0))):
        spcli(f"assemble t.{suffix} --axes row,column --value value {options} -o t.npz")
        assert sp.load_npz("t.npz").shape == shape


def test_no_two_columns_have_one_name(shell):
    Path("t.csv").write_text("user,value,n\nann,x,2\n")
    shell("spcli assemble t.csv --axes user,value --value n -o t.npz")
    assert shell("spcli convert t.npz --to csv").text == "user,value_1,value\nann,x,2\n"
    square = shell("spcli transpose t.npz | spcli matmul t.npz - --to csv").text
    assert square == "user_0,user_1,value\nann,ann,4\n"


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_any_label_comes_back(spcli, suffix):
    vector_of(spcli, ODD_LABELS + FORMULAS)
    spcli(f"convert v.npz -o t.{suffix}")
    spcli(f"assemble t.{suffix} --axes name --value value -o t.npz")
    assert entries("t.npz") == {(x,): n for n, x in enumerate(ODD_LABELS + FORMULAS, 1)}


def test_formulas_get_an_apostrophe(spcli):
    vector_of(spcli, ODD_LABELS + FORMULAS)
    said = spcli("convert v.npz -q -o t.csv").err
    assert said.count("\n") == 1 and "5 labels" in said and "--exact-labels" in said
    assert set(read("t.csv").name) == {*ODD_LABELS, *(f"'{x}" for x in FORMULAS)}
    for words in ("--exact-labels -o t.csv", "-o t.parquet"):
        assert not spcli(f"convert v.npz -q {words}").err
        assert set(read(words.split()[-1]).name) == {*ODD_LABELS, *FORMULAS}
    spcli("assemble t.csv --axes name --value value --exact-labels -o t.npz")
    assert entries("t.npz") == entries("v.npz")


def test_a_label_with_and_without_its_apostrophe_is_one(spcli):
    Path("t.csv").write_text("name,n\n'=a,1\n=a,2\nb,4\n")
    spcli("assemble t.csv --axes name --value n -o t.npz")
    assert entries("t.npz") == {("=a",): 3, ("b",): 4}


@pytest.mark.parametrize("to", ["csv", "parquet"])
@pytest.mark.parametrize("layout", ["coo", "dense"])
def test_blocks_into_a_pipe(shell, rng, to, layout):
    matrix = sp.random_array((3000, 100), density=0.5, format="csr", rng=rng)
    sp.save_npz("m.npz", matrix, compressed=False)
    out = shell(f"spcli mul m.npz 2 --layout {layout} --max-memory 1M --to {to} --timing | cat")
    assert "blocks" in out.err
    content = io.BytesIO(out.out)
    table = pd.read_csv(content) if to == "csv" else pd.read_parquet(content)
    if layout == "dense":
        expected = np.column_stack([np.arange(3000), 2 * matrix.toarray()])
    else:
        expected = np.column_stack([*matrix.tocoo().coords, 2 * matrix.data])
    np.testing.assert_array_equal(table, expected)


def test_a_table_in_an_archive_is_no_rival_to_its_tensor(spcli):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.write("a.mtx")
        archive.writestr("genes.tsv", "a\tb\n")
    spcli("diff t.zip a.mtx")
