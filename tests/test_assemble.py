"""`spcli assemble` beside pandas and SciPy, on tables as people save them."""

import csv
import gzip
import json
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from tables import axis_table, entries, labels, ratings, summed
from test_budget import peak_bytes

from spcli.formats.tables import text_file, undirected

NAMED = "--axes user,item --value rating"
NUMBERED = "--axes 0,1 --value 2"
CLEAN = "user,item,rating\nbob,10,1.5\nann,9,2\nbob,9,3\n"
EXPECTED = {("ann", "9"): 2, ("bob", "9"): 3, ("bob", "10"): 1.5}


@pytest.fixture
def rng(folder, monkeypatch):
    """Chunks are tiny, so that small tables cross many boundaries between them."""
    for name, size in {"CHUNK": 100, "SAMPLE_LINES": 12}.items():
        monkeypatch.setattr(text_file, name, size)
    return np.random.default_rng(0)


@pytest.fixture
def assemble(spcli):
    """Gives the entries, and leaves t.npz and r.json."""

    def call(content, options, *more):
        Path("t.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        spcli(f"assemble t.txt {options} -o t.npz --report r.json", *more)
        return entries("t.npz")

    return call


@pytest.fixture
def refusal(refused):
    def call(content, options):
        Path("t.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return refused(f"assemble t.txt {options} -o t.npz")

    return call


def duplicates():
    return json.loads(Path("r.json").read_text())["duplicates"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t ")
def test_labels_are_sorted_and_duplicates_summed(assemble, bounds_checked, rng, delimiter, quoting):
    frame = ratings(rng, 400)
    text = frame.to_csv(sep=delimiter, index=False, quoting=quoting)
    for options in (NAMED, NUMBERED):
        assert assemble(text, options) == summed(frame)
        assert labels("t.npz", 0) == sorted(set(frame.user))
        assert labels("t.npz", 1) == list(map(str, sorted(set(frame.item))))
        assert [axis_table("t.npz", n).column_names for n in (0, 1)] == [["user"], ["item"]]
        assert duplicates() == len(frame) - len(summed(frame)) > 0


def test_the_timing_table_counts_duplicates(spcli):
    Path("t.csv").write_text(CLEAN + "ann,9,1\n" * 3)
    assert re.search(r"duplicates +3\n", spcli(f"assemble t.csv {NAMED} -o t.npy --timing").err)


def test_line_breaks_in_quotes_may_cross_chunks(assemble, rng):
    frame = ratings(rng, 300)
    frame["user"] += ["\n" * rng.integers(3) + "#," * rng.integers(90) + "." for _ in frame.user]
    assert assemble(frame.to_csv(index=False), NAMED) == summed(frame)


def test_many_long_labels(assemble, bounds_checked, rng):
    ids = ["x" * (n % 23) + str(n) for n in rng.integers(1500, size=3000)]
    counts = pd.Series(ids).value_counts()
    text = "id,n\n" + "".join(f"{x},1\n" for x in ids)
    assert assemble(text, "--axes id --value n") == {(x,): n for x, n in counts.items()}


@pytest.mark.parametrize(
    "order",
    [["007", "7", "08", "10"], ["-10", "-9", "+2", str(10**30)], ["10", "9", "B", "NA", "a", "é"]],
)
def test_the_order_of_labels(assemble, order):
    assemble("id\n" + "\n".join(order[::-1]), "--axes id")
    assert labels("t.npz", 0) == order


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "padding": CLEAN.replace(",", " , "),
    "aligned": " " + CLEAN.replace(",", "  \t "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "delimiters at the ends": CLEAN.replace("\n", ",,\n"),
    "comments": "# by me, today\n" + CLEAN.replace("2\n", '2\n# it is 5" long\n') + "#end",
    "more columns": CLEAN.replace("\n", ",note\n", 1)
    .replace("5\n", "5,\n")
    .replace("2\n", "2,a b\n")
    .replace("3\n", "3,4\n"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("options", [NAMED, NUMBERED])
@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(assemble, form, options):
    assert assemble(SAVED[form], options) == EXPECTED


@pytest.mark.parametrize(
    "top", ["Ratings by user item rating\n\n", "Ratings,,\nMay 2024,,\n", "# user,item,rating\n"]
)
def test_named_columns_find_their_header(assemble, top):
    assert assemble(top + CLEAN, NAMED) == EXPECTED


@pytest.mark.parametrize("top", ["# Nodes: 3\n# From\tTo\n", "#From\tTo\n", "% From To\n"])
def test_a_header_in_a_comment(assemble, top):
    text = top + ("1\t2\n3\t1\n" if "\t" in top else "1 2\n3 1\n")
    for axes in ("From,To", "0,1"):
        assert assemble(text, f"--axes {axes} --base 1") == {(0, 1): True, (2, 0): True}


@pytest.mark.parametrize(
    ("content", "options", "line", "fix"),
    [
        ("Ratings\n\n" + CLEAN, NUMBERED, 1, "--skip 2"),
        ("Ratings,,\n" + CLEAN, NUMBERED, 1, "--skip 1"),
        (CLEAN.replace(",", ";").replace(".", ","), NAMED, 2, "--decimal ,"),
        (CLEAN.replace(",", ";").replace(".", ","), NUMBERED, 2, "--decimal ,"),
        (CLEAN + "#ann,9,2\n", NAMED, 5, "--comments"),
        (CLEAN.replace("item,rating", "2019,rating"), NUMBERED, 1, "--header"),
        (CLEAN.replace("user,item,rating", "0,1,2"), NUMBERED, 1, "--header"),
        (CLEAN.replace("user,item,rating", "user,2019,2020"), NUMBERED, 1, "--header"),
    ],
)
def test_a_refusal_names_the_line_and_the_option(assemble, refusal, content, options, line, fix):
    said = refusal(content, options)
    assert f"line {line}:" in said and fix in said
    assert assemble(content, f"{options} {fix}") == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings(assemble, refusal, rng, encoding):
    content = (CLEAN + "bob,9,0\n" * 50 + "zoë,9,4\n").encode(encoding)
    said = refusal(content, NAMED)
    assert "--encoding" in said and f"line {55 if encoding == 'cp1252' else 1}:" in said
    assert assemble(content, f"{NAMED} --encoding {encoding}") == EXPECTED | {("zoë", "9"): 4}


def test_text_above_text_is_in_doubt(assemble, refusal):
    text = "a,b\nc,d\n"
    assert "--header or --no-header" in refusal(text, "--axes 0,1")
    assert assemble(text, "--axes 0,1 --header") == {("c", "d"): True}
    assert assemble(text, "--axes 0,1 --no-header") == {("a", "b"): True, ("c", "d"): True}
    assert "--header" in refusal("a,b,NA\nc,d,1\n", NUMBERED)


def test_labels_that_look_like_comments_or_quotes(assemble, refusal):
    text = "tag\tn\n#python\t2\n# of items\t3\n"
    assert "line 2" in refusal(text, "--axes tag --value n")
    assert assemble(text, "--axes tag --value n --no-comments") == {
        ("#python",): 2,
        ("# of items",): 3,
    }
    assert "line 3" in refusal("the 5\n# rare ones\n% 2\n", "--axes 0 --value 1")
    assert "line 1" in refusal("#a,x,1\nb,y,2\n", NUMBERED)
    text = 'word\tn\n"\t5\nthe\t6\n"\t7\n'
    assert "line 2" in refusal(text, "--axes word --value n")
    assert assemble(text, "--axes word --value n --no-quotes") == {('"',): 12, ("the",): 6}


def test_delimiters(assemble, refusal):
    assert "--delimiter" in refusal(CLEAN.replace(",", "|"), NAMED)
    assert assemble(CLEAN.replace(",", "|"), f"{NAMED} --delimiter |") == EXPECTED
    for text in ("a;b,c\nd;e,f\n", "1 2 0,5\n3 4 1,5\n", "1 2\t3\n4 5\t6\n"):
        assert "two ways" in refusal(text, "--axes 0,1")
    assert "--delimiter" in refusal("New York\nSan Jose\n", "--axes 0 --no-header")
    assert "--delimiter" in refusal("1|2\n3|4\n", "--wide")
    for options in (NAMED, NUMBERED):
        assert assemble(CLEAN.replace("1.5", '"1,5"'), f"{options} --decimal ,") == EXPECTED
    assert assemble("1,5\n2,5\n", "--wide --decimal ,") == {(0, 0): 1.5, (1, 0): 2.5}
    assert assemble('"a;b;c",x,1\n"d;e;f",y,2\n', NUMBERED) == {
        ("a;b;c", "x"): 1,
        ("d;e;f", "y"): 2,
    }
    assert assemble("New York,Los Angeles,3\nSan Jose,El Paso,4\n", NUMBERED) == {
        ("New York", "Los Angeles"): 3,
        ("San Jose", "El Paso"): 4,
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("cy,9,", "a value is empty"),
        ("cy,9,NA", "'NA' is not a number"),
        ('cy,9,"1 234"', "thousands"),
        ("cy,9,3%", "'3%' is not a number"),
        (",9,1", "an id is empty"),
        ("cy,9", "2 fields, where line 1 has 3"),
        ("cy,9,1,5", "4 fields, where line 1 has 3"),
        ('"cy,9,1', "never closed"),
        ('"c"y,9,1', "--no-quotes"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(refusal, rng, row, cause):
    text = CLEAN + '"two\nlines",9,1\n\n# note\n' * 40 + row + "\n" + "bob,9,1\n" * 40
    said = refusal(text, NAMED)
    assert "line 165:" in said and cause in said


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["1", "-2"], np.array([1, -2])),
        (["1", str(2**63 + 1)], np.array([1, 2**63 + 1], np.uint64)),
        (["-1", str(2**63)], np.array([-1, 2.0**63])),
        (["1", "2.0"], np.array([1.0, 2])),
        (["0", "9007199254740993.0000000000000000000001"], np.array([0, 2.0**53 + 2])),
        (["True", "FALSE"], np.array([True, False])),
        (["nan", "-inf"], np.array([np.nan, -np.inf])),
        (["1", "2-1.5j"], np.array([1, 2 - 1.5j])),
    ],
)
def test_the_type_of_values_follows_all_rows(assemble, rng, words, expected):
    rows = "".join(f"{n},{words[n // 100]}\n" for n in range(101))
    assemble("i,v\n" + rows, "--axes i --value v --base 0")
    np.testing.assert_array_equal(sp.load_npz("t.npz").data[[0, -1]], expected, strict=True)


@pytest.mark.parametrize("base", [0, 1])
def test_indices(assemble, refusal, rng, base):
    coords, values = rng.integers(6, size=(3, 300)), rng.integers(9, size=300)
    expected = np.zeros((7, 6, 9), np.int64)
    np.add.at(expected, tuple(coords), values)
    text = "".join(f"{i} {j} {k} {x}\n" for i, j, k, x in zip(*coords + base, values, strict=True))
    options = f"--axes 0,1,2 --value 3 --base {base}"
    for shape, cells in (("", expected[:6, :, :6]), ("--shape 7,6,9", expected)):
        assemble(text, f"{options} {shape}")
        np.testing.assert_array_equal(sp.load_npz("t.npz").toarray(), cells, strict=True)
        assert labels("t.npz", 0) is None
    assert "past the size 5" in refusal(text, f"{options} --shape 6,5,6")
    assert f"line 301: the id {base - 1} is below" in refusal(f"{text}1 {base - 1} 1 1", options)
    assert "line 301: the id '1.5'" in refusal(f"{text}1 1.5 1 1", options)


def test_indices_need_no_pyarrow(shell):
    Path("t.csv").write_text("1,2,3\n")
    line = f"python -X importtime -m spcli assemble t.csv {NUMBERED} --base 0 --to csv"
    done = shell(line)
    assert done.text == "row,column,value\n1,2,3\n" and "numpy" in done.err
    assert "pyarrow" not in done.err


def test_a_graph_has_one_set_of_ids(assemble):
    assert assemble("s,t\nb,c\na,b\nb,c\n", "--axes s,t --graph") == {("a", "b"): 1, ("b", "c"): 1}
    assert labels("t.npz", 0) == labels("t.npz", 1) == ["a", "b", "c"]
    assert sp.load_npz("t.npz").dtype == bool
    assemble("1 5\n", "--axes 0,1 --graph --base 1")
    assert sp.load_npz("t.npz").shape == (5, 5)


@pytest.mark.parametrize("ids", ["", "--base 0"])
def test_an_undirected_graph(assemble, refusal, rng, monkeypatch, ids):
    monkeypatch.setattr(undirected, "AT_ONCE", 7)
    weights = np.triu(rng.integers(1, 9, (12, 12)) * (rng.random((12, 12)) < 0.6))
    weights += np.triu(weights, 1).T
    is_listed = (rng.random((12, 12)) < 0.5) & (weights > 0)
    is_listed |= ~is_listed.T & np.triu(weights > 0)
    edges = [f"{i} {j} {weights[i, j]}\n" for i, j in rng.permutation(np.argwhere(is_listed))]
    text, options = "".join(edges) + edges[0].rpartition(" ")[0] + " 0\n", f"{NUMBERED} {ids}"
    assemble(text, f"{options} --undirected")
    np.testing.assert_array_equal(sp.load_npz("t.npz").toarray(), weights, strict=True)
    assert duplicates() == 1
    said = refusal(text + "20 21 5\n21 20 6\n", f"{options} --undirected").replace("'", "")
    assert "from 20 to 21 has the value 5, but the other way 6" in said


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_a_grid_keeps_its_order_and_stores_its_non_zeros(spcli, rng, suffix):
    cells = rng.integers(1, 9, (60, 5)) * (rng.random((60, 5)) < 0.3) / 2
    frame = pd.DataFrame(cells, [f"g,{n}" for n in rng.permutation(60)], list("zyxwv"))
    if suffix == "parquet":
        frame.to_parquet("t.parquet")
    else:
        frame.to_csv(f"t.{suffix}", sep=",\t"[suffix == "tsv"])
    spcli(f"assemble t.{suffix} --wide -o t.npz")
    got = sp.load_npz("t.npz")
    assert got.nnz == np.count_nonzero(cells)
    np.testing.assert_array_equal(got.toarray(), cells, strict=True)
    assert (labels("t.npz", 0), labels("t.npz", 1)) == (list(frame.index), list(frame.columns))


@pytest.mark.parametrize(
    ("text", "option", "rows", "columns"),
    [
        ("5 0\n0 7\n", "", None, None),
        ("a,b\n5,0\n0,7\n", "", None, ["a", "b"]),
        ("x,5,0\ny,0,7\n", "", ["x", "y"], None),
        ("gene,a,b,\nx,5,0,\ny,0,7,\n", "", ["x", "y"], ["a", "b"]),
        (",2019,2020\n3,5,0\n1,0,7\n", "", ["3", "1"], ["2019", "2020"]),
        ("\t0\t1\n0\t5\t0\n1\t0\t7\n", "", ["0", "1"], ["0", "1"]),
        ('"a" "b"\n"1" 5 0\n"2" 0 7\n', "", ["1", "2"], ["a", "b"]),
        ("# from biom\n#OTU ID\ta\tb\nx\t5\t0\ny\t0\t7\n", "", ["x", "y"], ["a", "b"]),
        ("land,2019,2020\nx,5,0\ny,0,7\n", "--header", ["x", "y"], ["2019", "2020"]),
        ("2019,2020\n5,0\n0,7\n", "--header", None, ["2019", "2020"]),
        ("id,a,b\n672,5,0\n31,0,7\n", "--row-labels", ["672", "31"], ["a", "b"]),
    ],
)
def test_the_labels_of_a_grid(assemble, refusal, text, option, rows, columns):
    if option:
        assert option in refusal(text, "--wide")
    assemble(text, f"--wide {option}")
    np.testing.assert_array_equal(sp.load_npz("t.npz").toarray(), [[5, 0], [0, 7]], strict=True)
    assert (labels("t.npz", 0), labels("t.npz", 1)) == (rows, columns)


def test_a_grid_with_a_title_a_gap_or_a_first_column_of_values(assemble, refusal):
    assert "--skip 1" in refusal("My counts\n4 0 1\n7 2 0\n", "--wide")
    assert "line 3: a value is empty" in refusal(",a,b\nx,1,2\ny,,3\n", "--wide")
    assert assemble("a,b\n1,0\n2,0\n", "--wide --no-row-labels") == {(0, "a"): 1, (1, "a"): 2}


@pytest.mark.parametrize("word", ["t.parquet", "t.npz", "t.h5:pixels"])
def test_columns_in_binary_files(spcli, refused, shell, rng, word):
    frame = ratings(rng, 200).astype({"rating": np.float32, "item": np.int16})
    frame.astype({"user": "category"}).to_parquet("t.parquet", row_group_size=64)
    np.savez("t.npz", user=frame.user.to_numpy(str), item=frame.item, rating=frame.rating)
    with h5py.File("t.h5", "w") as file:
        file.create_group("pixels").update({x: frame[x].to_numpy() for x in frame})
    spcli(f"assemble {word} {NAMED} -o c.npz")
    assert entries("c.npz") == summed(frame) and sp.load_npz("c.npz").dtype == np.float32
    path, colon, member = word.partition(":")
    options = "--axes item --value rating --base 0"
    shell(f"gzip < {path} | spcli assemble -{colon}{member} {options} > v.mtx")
    spcli("convert v.mtx -o v.npy")
    np.testing.assert_array_equal(np.load("v.npy"), np.bincount(frame.item, frame.rating))
    assert re.search("no column 'who'; it has .*user", refused(f"assemble {word} --axes who"))
    assert "not a number" in refused(f"assemble {word} --axes item --value user")


def test_bad_columns_in_binary_files(refused):
    pd.DataFrame({"a": ["x", None], "b": [[1], [2]], "c": [1, 2.5]}).to_parquet("t.parquet")
    assert "row 2 of the column 'a': it is empty" in refused("assemble t.parquet --axes a")
    assert "not numbers or text" in refused("assemble t.parquet --axes b")
    assert "2.5 is not a whole number" in refused("assemble t.parquet --axes c --base 0")
    np.savez("t.npz", a=[1, 2], b=[1], c=np.array([{}, {}]))
    assert "a is 2, b is 1" in refused("assemble t.npz --axes a,b")
    assert "never unpickled" in refused("assemble t.npz --axes a,c")


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_compressed_arrays(spcli, refused, rng, layout):
    matrix = sp.random_array((6, 6), density=0.4, format=layout, rng=rng)
    arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    with h5py.File("t.h5", "w") as file:
        file.create_group("matrix").update(arrays | {"shape": matrix.shape})
    np.savez("t.npz", data=matrix.data, indices=matrix.indices + 1, indptr=matrix.indptr + 1)
    for words in ("t.h5:matrix", "t.npz --base 1 --shape 6,6"):
        spcli(f"assemble {words} --as {layout} -o c.npy")
        np.testing.assert_array_equal(np.load("c.npy"), matrix.toarray())
    assert "--shape" in refused(f"assemble t.npz --as {layout}")
    assert "choose from matrix" in refused(f"assemble t.h5 --as {layout}")


def test_svmlight(assemble, refusal, bounds_checked, rng):
    cells, targets = (
        rng.integers(1, 9, (40, 6)) * (rng.random((40, 6)) < 0.3) / 2,
        rng.choice([-1, 1], 40),
    )
    lines = [
        f"{target:+} qid:{n // 3} " + " ".join(f"{j + 1}:{x:g}" for j, x in enumerate(row) if x)
        for n, (target, row) in enumerate(zip(targets, cells, strict=True))
    ]
    text = "# made up\n" + " # a:b\r\n\n".join(lines)
    Path("t.txt").write_text(text)
    assert "--base 0 or --base 1" in refusal(text, "--as svmlight")
    assemble(text, "--as svmlight --base 1")
    np.testing.assert_array_equal(sp.load_npz("t.npz").toarray(), cells, strict=True)
    expected = {"target": targets.tolist(), "qid": [n // 3 for n in range(40)]}
    assert axis_table("t.npz", 0).to_pydict() == expected
    for line in ("1 2", "1 2:", "1 2:3:4", "1 :3", "1 0:3", "1 2:x", "a 2:3", "1 2: 3"):
        assert "line 81:" in refusal(f"{text}\n{line}\n", "--as svmlight --base 1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "one of --axes, --wide and --as"),
        ("--wide --value 2", "go with --axes"),
        ("--axes user,item --shape 3,3", "--base"),
        ("--axes user --graph", "two --axes"),
        ("--axes user,0", "twice"),
        ("--axes user,who", "no header has the column 'who'; line 1 has user, item, rating"),
        ("--axes 0,7 --header", "no column '7'"),
        ("--axes user --no-header", "by number"),
        ("--axes user --encoding hex", "no known encoding"),
        ("--as csr", "arrays"),
    ],
)
def test_options_that_cannot_hold(refusal, options, cause):
    assert cause in refusal(CLEAN, options)


@pytest.mark.parametrize("options", [NAMED, f"{NAMED} --base 0", "--axes user,item --undirected"])
def test_a_budget_changes_no_result(spcli, options):
    rng = np.random.default_rng(1)
    ids = {"user": rng.integers(900, size=300_000), "item": rng.integers(900, size=300_000)}
    pd.DataFrame(ids | {"rating": rng.random(300_000)}).to_csv("t.csv", index=False)
    counts = []
    for name, budget in (("whole", "1G"), ("cut", "2M")):
        spcli(f"assemble t.csv {options} -o {name}.npz --max-memory {budget} --report r.json")
        counts.append(duplicates())
    assert json.loads(Path("r.json").read_text())["blocks"] > 1 and counts[0] == counts[1] > 0
    assert entries("cut.npz") == entries("whole.npz")


def test_a_large_table_keeps_the_budget(spcli):
    spcli("random --shape 1e5,1e4 --nnz 6e6 --dtype int8 -o t.csv")
    line = "spcli assemble t.csv --axes column,row --value value --max-memory 30M -q -o t.npz"
    peak_bytes(line)  # compiles the kernels
    assert peak_bytes(line) < (30 + 180) << 20


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("my ratings.csv", CLEAN, NAMED),
        ("t.tsv", "Title\nfrom node\tto node\na\tb\nb\tc\n", "--axes 'from node,to node'"),
        ("t.txt", "# ids\n1 2 0.5\n2 3 4\n", NUMBERED),
        ("t.csv", ",a,b\nx,1,2\n", "--wide"),
        ("t.svm", "1 1:0.5 3:2\n-1 2:1\n", "--as svmlight --base 1"),
        ("t.parquet", None, NAMED),
    ],
)
def test_other_commands_show_the_line_to_type(spcli, refused, name, text, options):
    if text:
        Path(name).write_text(text)
    else:
        ratings(np.random.default_rng(0), 5).to_parquet(name)
    line = f"assemble {shlex.quote(name)} {options}"
    assert f"`spcli {line}`" in refused("sum", name)
    spcli("", *shlex.split(line), "-o", "c.npz")


@pytest.mark.parametrize(
    ("text", "options", "fix", "expected"),
    [
        ("t w\nof 1\n% -1.5\n", "--axes t --value w", "--no-comments", {("%",): -1.5, ("of",): 1}),
        ("t w\nof 1\n# .5\n", "--axes t --value w", "--no-comments", {("#",): 0.5, ("of",): 1}),
        ("# 3\nof 4\n", "--axes 0 --value 1", "--no-comments", {("#",): 3, ("of",): 4}),
        (
            "a b 1,5\nb c 2,5\n",
            "--axes 0,1 --no-header",
            "--delimiter blanks",
            {("a", "b"): 1, ("b", "c"): 1},
        ),
        ("1::7::5\n2::8::3\n", NUMBERED, "--delimiter ::", {("1", "7"): 5, ("2", "8"): 3}),
        ("id,a\n3,1\n0,2\n", "--wide", "--row-labels", {("3", "a"): 1, ("0", "a"): 2}),
        ("u,a\n2,1\n1e+05,2\n", "--wide", "--row-labels", {("2", "a"): 1, ("1e+05", "a"): 2}),
        ("u,a\n" + "".join(f"{n},0\n" for n in (4, 0, 2, 1, 5, 3)), "--wide", "--row-labels", {}),
        ('"a" "b"\n"72" 1 0\n"6" 0 4\n', "--wide", "--row-labels", {("72", "a"): 1, ("6", "b"): 4}),
    ],
)
def test_what_could_be_read_two_ways_is_refused(assemble, refusal, text, options, fix, expected):
    assert fix in refusal(text, options)
    assert assemble(text, f"{options} {fix}") == expected


def test_more_forms_of_an_edge_list(assemble):
    expected = {("1", "2"): 3, ("5", "6"): 4}
    assert assemble("1,\t2,\t3\n5,\t6,\t4\n", NUMBERED) == expected
    assert assemble("% sym\n% 2 9\n1 2 3\n5 6 4\n", NUMBERED) == expected
    assert assemble("# columns: a b w\n1 2 3\n5 6 4\n", "--axes a,b --value w") == expected


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1, 3, name="user"), pd.MultiIndex.from_tuples([(1, 2), (3, 4)])]
)
def test_an_index_of_pandas_is_not_taken_for_values_or_lost(refused, index):
    pd.DataFrame({"a": [0.5, 1]}, index).to_parquet("t.parquet")
    assert "its index" in refused("assemble t.parquet --wide")


@pytest.mark.parametrize(
    ("text", "options"),
    [('"a" "b"\n"x" 1 0\n"y" 0 2\n', "--wide"), (",u,i,r\n0,1,a,2\n", "--axes u,i --value r")],
)
def test_the_proposal_for_tables_with_row_names(refused, text, options):
    Path("t.txt").write_text(text)
    assert f"t.txt {options}`" in refused("sum t.txt")
