"""10x folders and HDF5 files: genes x cells, with their names."""

import gzip
import io
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from labelled import annotated, read

COUNTS = sp.csc_array(np.random.default_rng(0).poisson(0.6, (5, 7)))
IDS, SYMBOLS = [f"ENSG{n}" for n in range(5)], ["NA", "1-Mar", "5'x", "A", "A"]
BARCODES = [f"AC{n}-1" for n in range(7)]


def write_folder(folder, prefix="", genes="features", ending=".gz", newline="\n"):
    scipy.io.mmwrite(matrix := io.BytesIO(), COUNTS)
    kind = "\tGene Expression" if genes == "features" else ""
    files = {
        "matrix.mtx": matrix.getvalue().decode(),
        f"{genes}.tsv": "".join(f"{x}\t{y}{kind}\n" for x, y in zip(IDS, SYMBOLS, strict=True)),
        "barcodes.tsv": "\n".join(BARCODES),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        content = text.replace("\n", newline).encode()
        Path(folder, prefix + name + ending).write_bytes(
            gzip.compress(content) if ending else content
        )


def write_hdf5(path, version):
    names = {"features/id": IDS, "features/name": SYMBOLS, "features/genome": ["h"] * 5}
    names = names if version == 3 else {"genes": IDS, "gene_names": SYMBOLS}
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix" if version == 3 else "hg19")
        for name in ("data", "indices", "indptr", "shape"):
            group[name] = getattr(COUNTS, name)
        for name, texts in {**names, "barcodes": BARCODES}.items():
            group[name] = np.array(texts, "S")


def assert_is_the_sample(path):
    got = read(path)
    assert [list(x) for x in (got.obs_names, got.var_names)] == [BARCODES, IDS]
    assert list(got.var.gene_symbols) == SYMBOLS
    assert (got.X != COUNTS.T).nnz == 0


@pytest.mark.parametrize(
    ("word", "write"),
    [
        ("d", lambda: write_folder("d")),
        ("d/", lambda: write_folder("d/hg19", genes="genes", ending="", newline="\r\n")),
        ("d", lambda: write_folder("d", "GSM1_")),
        ("d:GSM2", lambda: (write_folder("d", "GSM1_"), write_folder("d", "GSM2."))),
        ("x.h5", lambda: write_hdf5("x.h5", 2)),
        ("x.h5", lambda: write_hdf5("x.h5", 3)),
    ],
)
@pytest.mark.parametrize("way", ["", "--max-memory 1K"])
def test_reading(spcli, word, write, way):
    write()
    spcli(f"transpose {word} -o x.h5ad {way}")
    assert_is_the_sample("x.h5ad")


def test_barcodes_never_become_genes(shell, spcli, refused):
    write_folder("d")
    assert "spcli transpose" in refused("convert d -o x.h5ad")
    assert "spcli transpose" in shell("spcli mul d 2 | spcli convert -o x.h5ad", status=2).err
    shell("spcli convert d | spcli transpose -o x.h5ad")
    assert_is_the_sample("x.h5ad")
    assert "spcli transpose" in refused("transpose x.h5ad -o y.h5ad")
    assert "spcli transpose" in refused("convert x.h5ad -o out/")
    spcli("matmul d d --transpose-a -o cells.h5ad")


def test_a_folder_that_is_unclear_or_incomplete_is_refused(refused):
    write_folder("d", "GSM1_")
    write_folder("d", "GSM2_")
    assert "choose from GSM1, GSM2" in refused("info d:GSM3").replace("it holds", "choose from")
    assert "choose from GSM1, GSM2" in refused("convert d")
    Path("d/GSM1_barcodes.tsv").write_text("x\n")
    assert "it has both" in refused("convert d:GSM1")
    Path("d/GSM1_barcodes.tsv.gz").unlink()
    assert "axis 1 has 7 indices, but 1 labels" in refused("convert d:GSM1")
    Path("d/GSM1_barcodes.tsv").unlink()
    assert "lacks GSM1_barcodes.tsv" in refused("convert d:GSM1")
    Path("empty").mkdir()
    assert "no 10x folder" in refused("convert empty")


@pytest.mark.parametrize("way", ["", "--max-memory 1K"])
def test_writing(spcli, way):
    write_folder("d")
    for _ in range(2):
        assert not spcli(f"mul d 2 -o out/ -q {way}").err
    assert (scipy.io.mmread("out/matrix.mtx.gz", spmatrix=False) != 2 * COUNTS).nnz == 0
    for name in ("features", "barcodes"):
        ours, theirs = (
            pd.read_csv(f"{x}/{name}.tsv.gz", sep="\t", header=None, na_filter=False)
            for x in ("out", "d")
        )
        pd.testing.assert_frame_equal(ours, theirs)


def test_writing_tells_what_is_lost_and_replaces_nothing_of_others(spcli, refused):
    annotated("a.h5ad", 4, ["x", "y"])
    assert "annotations symbol, kind" in spcli("transpose a.h5ad -o out/ -q").err
    assert gzip.decompress(Path("out/features.tsv.gz").read_bytes()).startswith(b"x\tx\tGene")
    write_folder("d")
    assert "--force" in refused("convert out -o d/")
    write_folder("plain", ending="")
    assert "another folder" in refused("convert out -o plain/ --force")
    annotated("a.h5ad", 4, ["x\ty"])
    assert "a tab" in refused("transpose a.h5ad -o new/")
    assert not Path("new").exists()


def test_numbers_stand_in_for_missing_labels(spcli):
    spcli("convert a.mtx -o out/")
    assert spcli("convert out").out == spcli("convert a.mtx").out


def test_lists_as_people_save_them(spcli, refused):
    write_folder("d", ending="")
    clean = (features := Path("d/features.tsv")).read_text()
    features.write_text("\ufeff" + clean.replace("\t", " \t", 1).replace("\n", "\n  \n\t\t\n", 1))
    spcli("transpose d -o x.h5ad")
    assert_is_the_sample("x.h5ad")
    for text, cause in {"": "5 indices, but 0 labels", clean.replace("\t", ";"): "tabs"}.items():
        features.write_text(text)
        assert cause in refused("convert d")
