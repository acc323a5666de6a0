"""The files of `label --set`, `slice @FILE` and `--by @FILE`, and `info --labels`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import axis_table, labels

from spcli.formats.labels.lists import read_groups
from spcli.kernels.errors import Refusal
from spcli.kernels.labels.axis import AxisLabels

NAMES = ["b 1", "007", "Zoë"]
AXIS = AxisLabels(3, pa.array(["c1", "c2", "c3"], pa.large_string()))


@pytest.fixture
def label(spcli):
    """Sets the labels of three rows, in t.npz."""

    def call(text, status=0):
        np.save("m.npy", np.arange(6).reshape(3, 2))
        Path("l.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return spcli("label m.npy --axis 0 --set l.txt -o t.npz", status=status).err

    return call


@pytest.mark.parametrize(
    "text",
    [
        "b 1\n007\nZoë",
        "\ufeffb 1\r\n\r\n 007 \r\nZoë\r\n,\r\n",
        "# mine, all\nb 1\n#\n007\n#later\nZoë\n",
        '"x"\n"b 1"\n"007"\n"Zoë"\n',
        "gene\nb 1\n007\nZoë\n",
        "b 1,\n007,\nZoë,\n",
        "id;n\nb 1;1\n\n# note\n007;2\nZoë;3\n",
    ],
)
def test_lists_as_people_save_them(label, text):
    label(text)
    assert labels("t.npz", 0) == NAMES


def test_labels_with_marks_and_commas(label):
    label('Smith, J\n#tag\n"say ""hi"""\n')
    assert labels("t.npz", 0) == ["Smith, J", "#tag", 'say "hi"']


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb\n", "2 labels, but the axis has 3"),
        ("a\nb\nc\nd\n", "4 labels"),
        ("", "0 labels"),
        ("gene\na\n\nb\n", "one empty line"),
        ("a\tA\nb\tB\nc\tC\n", "a table with no header"),
        ("id,n\na,1\n", "1 rows"),
        ("id,n\na,1\nb\nc,3\n", "line 3"),
        ("id,n,n\na,1,1\nb,2,2\nc,3,3\n", "a name of its own"),
        ('"","x"\n"1","a"\n"2","b"\n"3","c"\n', "row.names=FALSE"),
        ('"x"\n"1" "a"\n"2" "b"\n"3" "c"\n', "row.names=FALSE"),
        ("a\nb\né\n".encode("cp1252"), "line 3: it is not UTF-8"),
    ],
)
def test_files_that_are_refused(label, text, cause):
    assert cause in label(text, status=2)


ANNOTATIONS = {
    "count": (["1", "", "-3"], [1, None, -3]),
    "share": (["1", "0.50", "1e-3"], [1.0, 0.5, 0.001]),
    "whole": (["1.0", "2.0", "3.0"], [1.0, 2.0, 3.0]),
    "keep": (["TRUE", "false", ""], [True, False, None]),
    "zip": (["007", "12", "3"], None),
    "version": (["1.1", "1.10", "2"], None),
    "huge": ([str(2**64), "1", "2"], None),
    "precise": ([str(2**53 + 1), "0.5", "2"], None),
    "kind": (["T, naive", "NA", "T, naive"], None),
}


def test_annotations_lose_nothing_and_come_back(spcli, label):
    frame = pd.DataFrame(
        {"cell": NAMES} | {name: typed for name, (typed, _) in ANNOTATIONS.items()}
    )
    label(frame.to_csv(index=False))
    expected = {"cell": NAMES} | {x: own or typed for x, (typed, own) in ANNOTATIONS.items()}
    table = axis_table("t.npz", 0)
    assert repr(table.to_pydict()) == repr(expected)
    assert pa.types.is_dictionary(table["kind"].type)
    listed = spcli("info t.npz --labels 0").text
    printed = pd.read_csv(io.StringIO(listed), sep="\t", dtype=str, keep_default_na=False)
    assert printed[["cell", "count", "kind"]].equals(frame[["cell", "count", "kind"]])
    label(listed)
    assert axis_table("t.npz", 0).equals(table)


@pytest.mark.parametrize("title", ["", "user", "a, b"])
@pytest.mark.parametrize(
    "names", [NAMES, ["1", "2", "3"], ["a,b", "# c", "=d"], ["a;1", "b;2", "c;3"]]
)
def test_labels_alone_come_back(spcli, label, title, names):
    pd.DataFrame({title: names, "n": 1.0}).to_parquet("t.parquet")
    spcli("assemble t.parquet --wide -o first.npz")
    label(spcli("info first.npz --labels -2").text)
    assert labels("t.npz", 0) == names


def test_annotations_alone_come_back(spcli, refused, label):
    Path("t.svm").write_text("1 1:1\n0 2:1\n1 1:2\n")
    spcli("assemble t.svm --as svmlight --base 1 -o s.npz")
    listed = spcli("info s.npz --labels 0").text
    assert listed == "index\ttarget\n0\t1\n1\t0\n2\t1\n"
    label(listed)
    assert axis_table("t.npz", 0).to_pydict() == {"target": [1, 0, 1]}
    assert "axis 1 has no labels" in refused("info s.npz --labels 1")


def test_a_list_for_slice(spcli, label):
    label("#tag\nb\nc,d\n")
    Path("keep.txt").write_bytes(b'\xef\xbb\xbf# mine\r\n"c,d"\r\n\r\n""\r\n#tag\r\n')
    spcli("slice t.npz @keep.txt -o s.npz")
    assert labels("s.npz", 0) == ["c,d", "#tag"]


def test_a_listed_label_is_no_comment(spcli, label):
    label('"#"\n","\nthe\n')
    Path("keep.txt").write_text("the\n#\n# a note\n,\n")
    spcli("slice t.npz @keep.txt -o s.npz")
    assert labels("s.npz", 0) == ["the", "#", ","]


def groups_of(text, axis=AXIS):
    Path("g.txt").write_text(text)
    groups, title = read_groups("g.txt", 3, axis)
    return groups.to_pylist(), title


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("T cell\nB\nT cell\n", ""),
        ('"kind"\n"T cell"\n"B"\n"T cell"\n', "kind"),
        ("c3,T cell\nc1,T cell\nc2,B\n", ""),
        ("cell\tkind\nc9\tNK\nc2\tB\nc3\tT cell\nc1\tT cell\n", "kind"),
        ("c3,T cell\rc1,T cell\rc2,B\r", ""),
        ('c3 "T cell"\nc1 "T cell"\nc2 B\n', ""),
    ],
)
def test_groups(folder, text, title):
    assert groups_of(text) == (["T cell", "B", "T cell"], title)


def test_groups_of_numbers_and_missing_ones(folder):
    assert groups_of("1.000e+00\n0.000e+00\n1.000e+00\n") == ([1, 0, 1], "")
    assert groups_of("1.0\nnan\n2.0\n") == ([1, None, 2], "")
    assert groups_of("c1,07\nc2,\nc3,7\n") == (["07", None, "7"], "")
    assert groups_of('"","x"\n"1","b"\n"2","a"\n"3","b"\n', None) == (["b", "a", "b"], "x")
    np.save("g.npy", [[2.0], [np.nan], [1]])
    assert read_groups("g.npy", 3, None)[0].to_pylist() == [2, None, 1]
    with pytest.raises(Refusal, match="3 groups, but the axis has 4"):
        read_groups("g.npy", 4, None)


@pytest.mark.parametrize(
    ("text", "axis", "cause"),
    [
        ("a\nb\n", AXIS, "2 groups"),
        ("1\n2\n2\n3\n", AXIS, "4 groups"),
        ("kind\na\n\nb\n", AXIS, "one empty line"),
        ("a\nb\na\nb\n", AXIS, "4 groups"),
        ("c1,a\nc2,b\nc4,a\n", AXIS, "no group for 1 .*'c3'"),
        ("c1,a\nc2,b\nc3,a\nc1,b\n", AXIS, "more than once: 'c1'"),
        ("c1,a\nc2\nc3,a\n", AXIS, "line 2"),
        ("c1,a,1\nc2,b,1\nc3,a,1\n", AXIS, "3 columns"),
        ("c1,a\nc2,b\nc3,a\n", None, "no labels"),
    ],
)
def test_groups_that_are_refused(folder, text, axis, cause):
    with pytest.raises(Refusal, match=cause):
        groups_of(text, axis)
