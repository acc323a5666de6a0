"""Labels through the command line, against anndata and pandas."""

import json
import subprocess
import sys
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from labelled import annotated, assert_equal, frame_of, read

from spcli.formats.hdf5 import strings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
GENES = [f"g{n}" for n in range(12)]
WAYS = ["", "--max-memory 1K"]


@pytest.fixture
def a(folder):
    return annotated("a.h5ad", 30, GENES)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("between", ["x.h5ad", "x.npz", "x.h5", "x.h5:m", "x.npz --layout dense"])
def test_labels_and_annotations_survive_every_format_that_holds_them(spcli, a, between, way):
    spcli(f"convert a.h5ad -o {between} --compress {way}")
    spcli(f"convert {between.split()[0]} -o b.h5ad {way}")
    assert_equal(read("b.h5ad"), a)


def test_labels_survive_pipes_and_a_cluster(shell, spcli, a, cluster):
    shell("spcli transpose a.h5ad | spcli map abs --to npz | spcli transpose -o b.h5ad")
    spcli(f"mul b.h5ad 1 --scheduler {cluster.scheduler_address} -o c.h5ad")
    assert_equal(read("c.h5ad"), a)


def test_other_programs_still_open_labelled_files(spcli, a):
    import binsparse
    import sparse

    for line in ("-o csr.npz", "--layout coo -o coo.npz", "-o x.h5"):
        spcli(f"convert a.h5ad {line}")
    assert (sp.load_npz("csr.npz") != a.X).nnz == 0
    np.testing.assert_array_equal(sparse.load_npz("coo.npz").todense(), a.X.toarray())
    assert binsparse.load_binsparse("x.h5").shape == a.shape


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("3:9,::-2", lambda a: a[3:9, ::-2]),
        (":,@genes.txt", lambda a: a[:, ["g7", "g2", "g11"]]),
        ("--where kind=B,NK", lambda a: a[a.obs.kind.isin(["B", "NK"])]),
        (
            "5:,@genes.txt --where depth=1,3",
            lambda a: a[5:][a.obs.depth[5:].isin([1, 3]), [7, 2, 11]],
        ),
        ("--where symbol=@symbols.txt", lambda a: a[:, ["g2", "g7"]]),
    ],
)
def test_slice(spcli, a, words, expected, way):
    Path("genes.txt").write_bytes(b"\xef\xbb\xbfg7\r\ng2\r\n\r\ng11")
    Path("symbols.txt").write_text("G7\nG2\n")
    spcli(f"slice a.h5ad {words} -o b.h5ad {way}")
    assert_equal(read("b.h5ad"), expected(a).copy())


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("X[sum(X,axis=1)>8]", lambda a: a[a.X.sum(1).A1 > 8]),
        ("X[:,['g3','g1']]", lambda a: a[:, ["g3", "g1"]]),
        ("X[[4,2]][:,[0,-1]]", lambda a: a[[4, 2]][:, [0, -1]]),
        ("slice(X,where='kind=T')", lambda a: a[a.obs.kind == "T"]),
        ("X[sum(X[::-1],axis=1)>8]", lambda a: a[a.X.sum(1).A1 > 8]),  # the mask is matched
    ],
)
def test_indexing_in_a_program(spcli, a, program, expected):
    spcli(f"eval {program} X=a.h5ad -o b.h5ad")
    assert_equal(read("b.h5ad"), expected(a).copy())


def test_a_list_that_is_not_found_is_refused_with_the_way_out(refused, a):
    Path("list.txt").write_text("G7\n")
    assert "--where symbol=@FILE" in refused("slice a.h5ad :,@list.txt")
    assert "('G7'); the axis has 'a0'" in refused("slice a.h5ad @list.txt")
    assert "has no value 'b'" in refused("slice a.h5ad --where kind=b")
    assert "there is kind, " in refused("slice a.h5ad --where type=B")


def test_a_number_may_be_a_label_or_an_index(spcli, refused):
    a = annotated("a.h5ad", 30, ["3", "007", "1", "0"])
    Path("list.txt").write_text("1\n3\n")
    assert "--by-label or --by-position" in refused("slice a.h5ad :,@list.txt")
    assert "by_label or by_position" in refused("eval X[:,[1,3]] X=a.h5ad")
    assert "by_label or by_position" in refused("eval X[:,k] X=a.h5ad k=list.txt")
    for flag, kept in {"--by-label": ["1", "3"], "--by-position": ["007", "0"]}.items():
        spcli(f"slice a.h5ad :,@list.txt {flag} -o b.h5ad")
        assert_equal(read("b.h5ad"), a[:, kept].copy())
    Path("list.txt").write_text("007\n")
    spcli("slice a.h5ad :,@list.txt --by-label -o b.h5ad")
    assert list(read("b.h5ad").var_names) == ["007"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize("is_dense", [False, True])
def test_concat_equals_anndata(spcli, join, way, is_dense):
    one = annotated("a.h5ad", 30, GENES, is_dense=is_dense)
    other = annotated("b.h5ad", 5, ["x", *GENES[:2:-1]], "b", is_dense, drop=["depth", "alive"])
    spcli(f"concat a.h5ad b.h5ad --keys s1,s2 --join {join} -o c.h5ad {way}")
    settings = {"label": "source", "index_unique": "-", "fill_value": 0, "merge": "first"}
    expected, got = ad.concat({"s1": one, "s2": other}, join=join, **settings), read("c.h5ad")
    expected.var["symbol"] = expected.var_names.str.upper()
    assert_equal(got, expected, order_of_columns=False)


def test_concat_puts_genes_in_the_first_order(spcli, refused, a):
    other = annotated("b.h5ad", 5, GENES[::-1], "b")
    spcli("concat a.h5ad b.h5ad -o c.h5ad")
    assert_equal(read("c.h5ad"), ad.concat([a, other], merge="same"))
    annotated("d.h5ad", 5, ["x", *GENES[1:]], "d")
    said = refused("concat a.h5ad b.h5ad d.h5ad")
    assert "d.h5ad: " in said and "1 only here ('x') and 1 only there ('g0')" in said
    spcli("concat a.h5ad d.h5ad --join position -o c.h5ad")
    assert list(read("c.h5ad").var_names) == GENES


def test_keys_keep_an_earlier_source(spcli, a):
    spcli("concat a.h5ad a.h5ad --keys p,q -o b.h5ad")
    spcli("concat b.h5ad a.h5ad --keys r,s -o c.h5ad")
    obs = read("c.h5ad").obs
    assert obs.loc["a0-q-r", ["source_1", "source"]].tolist() == ["q", "r"]


def test_repeated_labels_match_only_as_they_stand(spcli, refused):
    annotated("a.h5ad", 3, ["x", "y", "x"])
    annotated("b.h5ad", 3, ["x", "x", "y"])
    spcli("add a.h5ad a.h5ad -o c.h5ad")
    assert "some repeat ('x')" in refused("add a.h5ad b.h5ad")
    assert "some repeat ('x')" in refused("add a.h5ad b.h5ad --join inner")


PAIRED = {
    "add x y": lambda x, y: x + y,
    "div x y --mask x": lambda x, y: (x / y).where(x != 0, 0),
    "select x --mask y": lambda x, y: x.where(y != 0, 0),
    "matmul x y --transpose-b --mask square": lambda x, y: x @ y.T,
    "matmul x y --transpose-a": lambda x, y: x.T @ y,
    "addmm y square x": lambda x, y: y + np.ones(len(x))[:, None] * x.sum().loc[y.columns].values,
    "eval X-sum(Y,axis=0) X=x Y=y": lambda x, y: x - y.sum(),
    "eval X*sum(Y,axis=1,keepdims=True) X=x Y=y": lambda x, y: x.mul(y.sum(axis=1), axis=0),
    "eval convert(X>Y,dtype='float64') X=x Y=y": lambda x, y: (x > y.reindex_like(x)) * 1.0,
    "grad mul x x --cotangent y": lambda x, y: (x * y).where(x != 0, 0),
    "grad matmul x y --transpose-b --wrt 1": lambda x, y: (0 * y + x.sum()).where(y != 0, 0),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("line", PAIRED)
def test_paired_axes_are_matched_as_pandas_matches_them(spcli, a, line, way):
    rng = np.random.default_rng(0)
    other = annotated("y.h5ad", 30, GENES, seed=1)[rng.permutation(30), rng.permutation(12)].copy()
    other.write_h5ad("y.h5ad")
    square = pd.DataFrame(1.0, rng.permutation(a.obs_names), rng.permutation(a.obs_names))
    ad.AnnData(square).write_h5ad("square.h5ad")
    for name, path in {"x": "a.h5ad", "y": "y.h5ad", "square": "square.h5ad"}.items():
        Path(name).symlink_to(path)
    spcli(f"{line} -o out.h5ad {way}")
    got, expected = frame_of(read("out.h5ad")), PAIRED[line](frame_of(a), frame_of(other))
    pd.testing.assert_frame_equal(got, expected, check_like=True)


@pytest.mark.parametrize("join", ["inner", "outer", "left"])
def test_joins_of_both_axes_and_their_gradient(spcli, a, join):
    other = annotated("b.h5ad", 34, ["x", *GENES[:2:-1]], seed=1)[:5:-1].copy()
    other.write_h5ad("b.h5ad")
    x, y = frame_of(a).align(frame_of(other), join, fill_value=0)
    spcli(f"eval sub(A,B,join='{join}') A=a.h5ad B=b.h5ad -o c.h5ad")
    pd.testing.assert_frame_equal(frame_of(read("c.h5ad")), x - y)
    spcli(f"gradcheck mul a.h5ad b.h5ad --join {join}")


def test_diff_matches_labels_and_shows_them(spcli, refused, a):
    other = a[::-1].copy()
    other.write_h5ad("b.h5ad")
    spcli("diff a.h5ad b.h5ad")
    spcli("diff a.h5ad b.h5ad --join position", status=1)
    other.X = sp.csr_matrix(other.X + sp.coo_matrix(([100.0], ([0], [2])), a.shape))
    other.write_h5ad("b.h5ad")
    assert "[a29, g2]" in spcli("diff a.h5ad b.h5ad", status=1).text
    a[1:].copy().write_h5ad("c.h5ad")
    assert "only there ('a0')" in refused("diff a.h5ad c.h5ad")


def test_a_candidate_gradient_is_matched(spcli, a):
    spcli("grad map square a.h5ad -o g.h5ad")
    read("g.h5ad")[::-1].copy().write_h5ad("mine.h5ad")
    spcli("gradcheck map square a.h5ad --candidate mine.h5ad")


def test_a_member_takes_the_order_of_its_file(spcli, refused, a):
    a[::-1, ::-1].copy().write_h5ad("b.h5ad")
    spcli("mul b.h5ad 2 -o a.h5ad:layers/twice")
    spcli("matmul b.h5ad b.h5ad --transpose-b -o a.h5ad:obsp/near")
    spcli("sum b.h5ad --axis 1 --keepdims --layout dense -o a.h5ad:obsm/total")
    got = read("a.h5ad")
    assert (got.layers["twice"] != 2 * a.X).nnz == (got.obsp["near"] != a.X @ a.X.T).nnz == 0
    np.testing.assert_array_equal(got.obsm["total"], a.X.sum(1))
    annotated("c.h5ad", 30, GENES, "c")
    assert "do not match axis 0 of a.h5ad" in refused("convert c.h5ad -o a.h5ad:layers/other")
    assert "loses labels" in spcli("convert b.h5ad -o a.h5ad:obsm/all -q").err
    spcli("convert a.h5ad:obsp/near -o near.h5ad")
    assert list(read("near.h5ad").var_names) == list(a.obs_names)


def test_our_annotations_are_replaced_and_those_of_others_are_not(spcli, refused, a):
    for path in ("b.h5ad", "b.npz", "b.h5", "b.h5:m") * 2:
        spcli(f"convert a.h5ad -o {path.replace('b.h5:', 'c.h5:')}")
    assert "--force" in refused("convert b.h5ad -o a.h5ad")
    with h5py.File("b.h5ad", "r+") as file:
        file["obs/added"] = np.arange(30)
    assert "obs/added" in refused("convert a.h5ad -o b.h5ad")


def test_a_format_without_labels_says_so_in_one_line(spcli, a):
    assert spcli("convert a.h5ad -o a.npy -q").err.count("cannot hold labels") == 1
    assert not spcli("label a.h5ad --drop -o a.npy -q").err
    assert not spcli("sum a.h5ad -q").err


def test_a_labelled_result_of_text_is_piped_as_npz(spcli):
    Path("names.txt").write_text("".join(f"n{n}\n" for n in range(4)))
    spcli("random --shape 4,4 --nnz 3 -o r.mtx")
    assert spcli("label r.mtx --axis 0 --set names.txt").out.startswith(b"PK")
    assert spcli("label r.mtx --axis 0 --set names.txt --to mtx").out.startswith(b"%%")


def test_info_shows_labels(spcli, a):
    assert "labels: g0, g1, g2, ...; annotations: symbol" in spcli("info a.h5ad").text
    assert json.loads(spcli("info a.h5ad --json").text)["axes"][0]["first_labels"][1] == "a1"


def test_a_preview_shows_labels(spcli, a, monkeypatch):
    monkeypatch.setattr("os.isatty", lambda descriptor: descriptor == 1)
    assert spcli("slice a.h5ad 3:5,:2").text.split("\n")[1].split() == ["g0", "g1"]
    assert "[a0, g" in spcli("convert a.h5ad").text


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_many_labels_of_any_length(spcli, compression, monkeypatch):
    rng = np.random.default_rng(0)
    names = [f"{n}é{'x' * size}" for n, size in enumerate(rng.integers(40, size=40_000))]
    names[5], names[9] = "", "y" * 70_000
    data = ad.AnnData(sp.csr_matrix((len(names), 2)), pd.DataFrame(index=names))
    data.write_h5ad("a.h5ad", compression=compression)
    read_by_libhdf5, of_objects = [], strings.of_objects
    monkeypatch.setattr(strings, "of_objects", lambda x: read_by_libhdf5.extend(x) or of_objects(x))
    spcli("convert a.h5ad -o b.h5ad")
    assert list(read("b.h5ad").obs_names) == names
    assert set(read_by_libhdf5) == {b"0", b"1"}  # of var


@pytest.mark.parametrize("rows", [12, 20_000])
def test_row_numbers_are_no_labels_and_import_nothing(spcli, rows):
    data = ad.AnnData(sp.random(rows, 3, 0.5, "csr", rng=0))
    data.write_h5ad("a.h5ad")
    script = "import sys; from spcli.cli import run; run(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", script, "add", "a.h5ad", "a.h5ad", "-o", "b.h5ad"]
    assert b"pyarrow" not in subprocess.run(words, capture_output=True, check=True).stdout
    assert (read("b.h5ad").X != 2 * data.X).nnz == 0
    data[[0, 1, 2, 4, 3, *range(5, rows)]].copy().write_h5ad("a.h5ad")
    spcli("convert a.h5ad -o b.h5ad")
    assert list(read("b.h5ad").obs_names[2:5]) == ["2", "4", "3"]


def test_tables_of_old_anndata(spcli):
    with h5py.File("v6.h5ad", "w") as file:
        file["X"] = np.eye(2)
        file["obs"] = np.array([(b"p", 1), (b"q", 0)], [("index", "S3"), ("kind", "i1")])
        file["var"] = np.array([(b"x",), (b"y",)], [("index", "S1")])
        file["uns/kind_categories"] = np.array([b"B", b"T"])
    with h5py.File("v7.h5ad", "w") as file:
        file["X"], file["obs/kind"] = np.eye(2), np.array([1, 0], "i1")
        file["obs/_index"], file["var/_index"] = ["p", "q"], ["x", "y"]
        file["obs/__categories/kind"] = ["B", "T"]
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
        file["obs"].attrs.update({"_index": "_index", "column-order": ["kind"]})
        file["var"].attrs["_index"] = "_index"
    for name in ("v6", "v7"):
        spcli(f"convert {name}.h5ad -o new.h5ad")
        got = read("new.h5ad")
        assert (got.obs.kind.to_dict(), list(got.var_names)) == ({"p": "T", "q": "B"}, ["x", "y"])


def test_damaged_labels_are_refused_and_can_be_dropped(spcli, refused, a):
    with h5py.File("a.h5ad", "r+") as file:
        file["obs/kind/codes"][0] = 99
    assert "label --drop" in refused("convert a.h5ad -o b.npz")
    spcli("label a.h5ad --drop -o b.npz")
    assert (sp.load_npz("b.npz") != a.X).nnz == 0


def test_labels_come_out_of_the_budget(spcli, refused):
    Path("names.txt").write_text("".join(f"{n:0400}\n" for n in range(100_000)))
    spcli("random --shape 100000,2 --nnz 5 -o r.npz")
    spcli("label r.npz --axis 0 --set names.txt -o named.npz")
    assert "holding the labels needs" in refused("convert named.npz --max-memory 1M -o o.npz")
    spcli("convert named.npz --max-memory 70M -o o.npz")
    spcli("sum named.npz --axis 0 --max-memory 1M -o o.npz")  # which reads none


def test_a_table_about_the_labels_of_an_axis_is_matched(spcli, refused, a):
    table = pd.DataFrame({"length": range(13)}, pd.Index(["other", *GENES[::-1]], name="gene"))
    table.to_csv("genes.csv")
    spcli("label a.h5ad --axis 1 --set genes.csv -o b.h5ad")
    pd.testing.assert_frame_equal(read("b.h5ad").var, a.var.join(table), check_names=False)
    table[:12].to_csv("genes.csv")
    assert "no row for 1 of" in refused("label a.h5ad --axis 1 --set genes.csv")
    table[1:].set_axis(["g0", *"ABCDEFGHIJK"]).rename_axis("name").to_csv("genes.csv")
    spcli("label a.h5ad --axis 1 --set genes.csv -o b.h5ad")
    assert read("b.h5ad").var.loc["A"].tolist() == ["G1", 2]


def test_a_mask_in_a_file_is_matched(spcli, refused, a):
    spcli("eval sum(X[::-1],axis=1)>8 X=a.h5ad -o mask.npz")
    spcli("slice a.h5ad @mask.npz -o b.h5ad")
    assert_equal(read("b.h5ad"), a[a.X.sum(1).A1 > 8].copy())
    annotated("c.h5ad", 30, GENES, "c")
    assert "the labels of the mask" in refused("slice c.h5ad @mask.npz")


def test_all_conditions_hold(spcli, a):
    expected = a[a.obs.kind.isin(["T", "B"]) & a.obs.alive].copy()
    spcli("slice a.h5ad --where kind=T,B --where alive=true -o b.h5ad")
    assert_equal(read("b.h5ad"), expected)
    spcli("eval slice(X,where=('kind=T,B','alive=true')) X=a.h5ad -o b.h5ad")
    assert_equal(read("b.h5ad"), expected)


def test_tables_that_could_rename_by_mistake(spcli, refused):
    annotated("a.h5ad", 3, ["word", "x-1"])
    Path("t.csv").write_text("word,n\nx-1,NA\nword,2\n")
    spcli("label a.h5ad --axis 1 --set t.csv -o b.h5ad")
    assert read("b.h5ad").var.n.to_dict() == {"word": 2, "x-1": None}
    assert "loses n" in spcli("label a.h5ad --axis 1 --set t.csv -o a.h5ad:X -q").err
    Path("t.csv").write_text("id,n\nx,1\nword-2,2\n")
    assert "--join position" in refused("label a.h5ad --axis 1 --set t.csv")
    spcli("label a.h5ad --axis 1 --set t.csv --join position -o b.h5ad")
    assert list(read("b.h5ad").var_names) == ["x", "word-2"]


def test_shared_categories_and_a_column_that_is_the_index(spcli, a):
    a.obs["cell"] = a.obs_names = a.obs_names.rename("cell")
    a.write_h5ad("a.h5ad")
    spcli("concat a.h5ad a.h5ad -o b.npz")
    spcli("convert b.npz -o b.h5ad")
    assert_equal(read("b.h5ad"), ad.concat([a, a], merge="same"))


@pytest.mark.parametrize("line", ["add a.h5ad one.h5ad", "select a.h5ad --exclude one.h5ad"])
def test_a_labelled_axis_of_size_one_is_matched_not_broadcast(spcli, refused, a, line):
    one = a[[int(a.X.getnnz(1).argmax())]].copy()
    one.write_h5ad("one.h5ad")
    assert "--join" in refused(line)
    spcli(f"{line} --join left -o c.h5ad")
    expected = frame_of(a)
    expected.loc[one.obs_names] *= 2 if "add" in line else 0
    pd.testing.assert_frame_equal(frame_of(read("c.h5ad")), expected)


def test_an_axis_of_size_one_broadcasts_without_a_label_or_by_position(spcli, refused, a):
    cells = a.X.toarray()
    spcli("eval", "A * sum(A, axis=0, keepdims=True)", "A=a.h5ad", "-o", "c.h5ad")
    np.testing.assert_array_equal(frame_of(read("c.h5ad")), cells * cells.sum(0))
    spcli("slice a.h5ad :1 -o one.h5ad")
    spcli("mul a.h5ad one.h5ad --join position -o d.h5ad")
    np.testing.assert_array_equal(frame_of(read("d.h5ad")), cells * cells[:1])
    assert "--join" in refused("grad map square a.h5ad --cotangent one.h5ad")


@pytest.mark.parametrize("kinds", [("TB", "B"), ("B", "TB"), ("TB", "BT"), ("TB", "C")])
def test_joined_categories_are_in_anndatas_order(spcli, kinds):
    parts = []
    for n, own in enumerate(map(list, kinds)):
        obs = pd.DataFrame({"kind": pd.Categorical(own, own)}, [f"{n}{x}" for x in own])
        parts.append(ad.AnnData(np.ones((len(own), 1)), obs))
        parts[-1].write_h5ad(f"{n}.h5ad")
    spcli("concat 0.h5ad 1.h5ad -o c.h5ad")
    pd.testing.assert_frame_equal(read("c.h5ad").obs, ad.concat(parts).obs)
