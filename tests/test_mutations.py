"""Damaged files give a tensor or a clean refusal, with every kernel bounds-checked."""

import bz2
import contextlib
import json
import lzma
import os
from itertools import islice
from pathlib import Path

import binsparse
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from binsparse.conversions import from_scipy
from labelled import annotated
from oracle import entries_of, pick
from test_binary_formats import CELLS, CSC, CSR, write_10x, write_matlab_73
from test_recognition import bytes_of, pack, write_seurat
from test_tenx import write_hdf5

from spcli.cli import run
from spcli.formats.blame import blamed
from spcli.formats.hdf5 import strings
from spcli.formats.reading import open_path, split_member
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Dense

ROUNDS = int(os.environ.get("SPCLI_MUTATIONS", 200))  # raise it for a longer run
TOKENS = (
    b"0 1 - + . e D , % # \n \r \t \0 \xff nan inf 1e400 99999999999999999999 2147483648".split(
        b" "
    )
)


WRITERS = {
    "general.mtx": lambda path: scipy.io.mmwrite(path, CSR * (0.1 + 1j)),
    "symmetric.mtx": lambda path: scipy.io.mmwrite(
        path, (CSR @ CSR.T).astype(int), symmetry="symmetric"
    ),
    "array.mtx": lambda path: scipy.io.mmwrite(path, CELLS @ CELLS.T, symmetry="symmetric"),
    "plain.tns": lambda path: Path(path).write_text("# remark\n1 2 3 0.5\n3 1 1 -2e-3\n2 2 2 7\n"),
    "dense.npy": lambda path: np.save(path, CELLS),
    "packed.npz": lambda path: sp.save_npz(path, CSC),
    "10x.h5": write_10x,
    "v73.mat": write_matlab_73,
    "v5.mat": lambda path: scipy.io.savemat(path, {"s": CSC}),
    "v7.mat": lambda path: scipy.io.savemat(path, {"p": {"A": CSC * 1j}}, do_compression=True),
    "v4.mat": lambda path: scipy.io.savemat(path, {"s": CSC * 1j, "t": "text"}, format="4"),
    "dense_v4.mat": lambda path: scipy.io.savemat(path, {"d": CELLS * 1j}, format="4"),
    "dense_v5.mat": lambda path: scipy.io.savemat(path, {"p": {"d": CELLS[:2, :2] * 1j}}),
    "column.txt": lambda path: Path(path).write_text("# remark\n1\n-20\n3\n"),
    "vector.mtx": lambda path: Path(path).write_text(
        "%%MatrixMarket matrix coordinate real general\n% spcli vector\n3 1 1\n2 1 5\n"
    ),
    "binsparse.npz": lambda path: binsparse.save_binsparse(from_scipy(CSR), path),
    "one.h5seurat": write_seurat,
    "one.tar": lambda path: pack(path, {"inner.mtx": bytes_of("inner.mtx")}),
    "one.zip": lambda path: pack(path, {"inner.npz": bytes_of("inner.npz")}),
    "twice.xz": lambda path: Path(path).write_bytes(lzma.compress(bz2.compress(b"1\n2\n"))),
    **dict.fromkeys(
        ["ours.npz", "ours.h5", "ours.h5ad", "ours.tns", "ours.mtx.gz", "ours.npy.zst"]
    ),
}


def write(spcli, name):
    if WRITERS[name]:
        WRITERS[name](name)
    else:
        spcli("slice a.mtx :4,:6 -o", name)


def mutated(rng, content):
    content = bytearray(content)
    used = np.flatnonzero(np.frombuffer(content, np.uint8))  # binary formats are mostly padding
    for _ in range(rng.integers(1, 4)):
        at, choice = min(pick(rng, used), max(len(content) - 1, 0)), rng.random()
        if choice < 0.5:
            content[at : at + 1] = bytes([rng.integers(256)])
        elif choice < 0.9:
            content[at : at + rng.integers(3)] = pick(rng, [*TOKENS, b"", b" "])
        else:
            del content[at:]
    return bytes(content)


def read_or_refuse(word):
    path, member = split_member(word)
    with contextlib.suppress(Refusal), blamed(word):
        if (stored := open_path(path).stored(member)).has_batches:
            shape = stored.spec().shape
            for coords, _ in islice(stored.batches(7), 20):
                assert all(((x >= 0) & (x < n)).all() for x, n in zip(coords, shape, strict=True))
    try:
        with blamed(word):
            tensor = open_path(path).stored(member).load()
    except Refusal:
        return False
    if not isinstance(tensor, Dense):
        entries_of(tensor)
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_mutated_bytes(spcli, bounds_checked, name):
    write(spcli, name)
    original, member = Path(name).read_bytes(), ":s" if name == "v73.mat" else ""
    assert read_or_refuse(name + member)
    for seed in range(ROUNDS):
        print(f"seed {seed}")
        Path(f"{seed}-{name}").write_bytes(mutated(np.random.default_rng(seed), original))
        read_or_refuse(f"{seed}-{name}{member}")
        os.remove(f"{seed}-{name}")


COLUMNS = {"i": ["a", "é", "a"], "j": [3, 1, 2], "v": [0.5, 1, 2]}
TABLES = {  # each with its command, and its text or a writer
    "long.csv": ("assemble {} --axes i,j --value v", '# c\ni,j,v\n"a ""b",3,0.5\r\né,1,2\n'),
    "edges.txt": ("assemble {} --axes 0,1 --value 2 --base 1 --undirected", "1 2\t3\n4 2 -1\n"),
    "wide.tsv": ("assemble {} --wide", "\ta\t'=b\nx\t0\t1e3\ny\t2\t0\n"),
    "data.svm": ("assemble {} --as svmlight --base 1", "+1 qid:1 1:0.5 7:2 # c\n-1 2:1\n"),
    "long.parquet": ("assemble {} --axes i,j --value v", pd.DataFrame(COLUMNS).to_parquet),
    "long.npz": ("assemble {} --axes i,j --value v", lambda path: np.savez(path, **COLUMNS)),
    "csc.h5": ("assemble {}:matrix --as csc", write_10x),
    "labels.csv": ("label v.npy --axis 0 --set {}", 'id,n,kind\na,1,"x,y"\nb,,z\nc,2.5,z\n'),
    "labels.txt": ("label v.npy --axis 0 --set {}", '"x"\n"a"\n# c\nb\n"c"\n'),
    "other.csv": ("convert {}", "Title\ni,j,v\na,3,0.5\nb,1,2\n"),
}


@pytest.mark.parametrize("name", TABLES)
def test_mutated_tables(spcli, bounds_checked, name):
    line, content = TABLES[name]
    np.save("v.npy", [1, 2, 3])
    if callable(content):
        content(name)
    else:
        Path(name).write_text(content)
    original, line = Path(name).read_bytes(), f"{line.format(name)} -q --force -o out.npz"
    spcli(line, status=2 if name == "other.csv" else 0)
    for seed in range(ROUNDS):
        Path(name).write_bytes(mutated(np.random.default_rng(seed), original))
        assert spcli(line, status=None).status in (0, 2), f"seed {seed}"


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_mutated_arrays_under_a_good_checksum(folder, bounds_checked, layout):
    sp.save_npz("t.npz", CSR.tobsr((2, 2)) if layout == "bsr" else CSR.asformat(layout))
    original, read = dict(np.load("t.npz")), 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        key = pick(rng, [key for key, array in original.items() if array.ndim])
        array = original[key].astype(pick(rng, ["i8", "i8", "u1", ">i4", "u8", "f8"]))
        array.flat[rng.integers(array.size)] = np.array(
            pick(rng, [0, 1, 3, 6, -1, 2**31, 2**62])
        ).astype(array.dtype)
        np.savez(
            "t.npz", **original | {key: pick(rng, [array, array, array[1:], array[None], array[0]])}
        )
        read += read_or_refuse("t.npz")
    assert 0 < read < ROUNDS


def test_hdf5_pairs_of_a_damaged_float_type(refused):
    odd, pair = h5py.h5t.IEEE_F64LE.copy(), h5py.h5t.create(h5py.h5t.COMPOUND, 16)
    odd.set_ebias(4000)  # h5py takes it for a float of 16 bytes
    pair.insert(b"real", 0, odd)
    pair.insert(b"imag", 8, h5py.h5t.IEEE_F64LE)
    with h5py.File("t.h5", "w") as file:
        h5py.h5d.create(file.id, b"z", pair, h5py.h5s.create_simple((7,)))
    assert "overlap" in refused("convert t.h5")


def test_mutated_binsparse_header(folder, bounds_checked):
    level = {"level_desc": "sparse", "rank": 2, "level": {"level_desc": "element"}}
    header = {"version": "0.1", "format": "custom", "shape": [2, 2], "number_of_stored_values": 1}
    header |= {"custom": {"level": level, "transpose": [1, 0]}, "data_types": {"values": "int64"}}

    def is_read():
        text = json.dumps(header)
        np.savez("t.npz", binsparse=text, values=[5], indices_0=[1], indices_1=[0])
        return read_or_refuse("t.npz")

    assert is_read()
    for parent in (header, header["custom"], header["data_types"], level):
        for key, original in parent.items():
            for parent[key] in (None, -1, 1.5, "x", "complex[bint8]", [[]], [1e99], {"a": 1}):
                assert not is_read() or (key, parent[key]) == ("transpose", None)
            parent[key] = original


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("general.mtx", "mtx.check_shape"),
        ("packed.npz", "npz.checked_sizes"),
        ("one.zip", "npz.checked_sizes"),
        ("ours.h5", "binsparse.checked_sizes"),
        ("10x.h5", "hdf5.heaps._check_local_heap"),  # which h5py calls back
    ],
)
def test_a_bug_in_a_reader_is_no_refusal(spcli, capfdbinary, monkeypatch, name, function):
    write(spcli, name)
    monkeypatch.setattr(f"spcli.formats.{function}", lambda first, *_: first.planted)
    with pytest.raises(AttributeError, match="planted"):
        read_or_refuse(name)
    assert run(["convert", name]) == 2
    assert b"internal error, AttributeError" in capfdbinary.readouterr().err


def labels_or_refusal(path):
    try:
        with blamed(path):
            read = open_path(path).stored("").labels
            labels = [read(axis) for axis in range(2)] if read else []
    except Refusal:
        return None
    for axis in filter(None, labels):
        for column in (axis.names_or_numbers(), *axis.annotations.values()):
            column.validate(full=True)
            assert len(column) == axis.size
    return labels


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["theirs.h5ad", "ours.h5", "10x.h5"])
def test_mutated_labels(spcli, bounds_checked, monkeypatch, name):
    monkeypatch.setattr(strings, "MANY", 1)
    annotated("theirs.h5ad", 6, ["x", "y"])
    spcli("convert theirs.h5ad -o ours.h5")
    write_hdf5("10x.h5", 3)
    original = Path(name).read_bytes()
    assert all(labels_or_refusal(name))
    for seed in range(ROUNDS):
        print(f"seed {seed}")
        Path(f"{seed}-{name}").write_bytes(mutated(np.random.default_rng(seed), original))
        labels_or_refusal(f"{seed}-{name}")
        os.remove(f"{seed}-{name}")
