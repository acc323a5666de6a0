"""Writes the samples with NumPy, SciPy and h5py alone: python samples/make.py"""

import gzip
import io
import itertools
import json
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse as sp

FOLDER = Path(__file__).parent
SIDE = 16


def save_binsparse(path, matrix):
    header = {
        "version": "0.1.0",
        "format": "CSR",
        "shape": matrix.shape,
        "number_of_stored_values": matrix.nnz,
        "data_types": {"pointers_to_1": "int32", "indices_1": "int32", "values": "float64"},
    }
    with h5py.File(path, "w") as file:
        file.attrs["binsparse"] = json.dumps({"binsparse": header})
        arrays = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
        for name, array in zip(header["data_types"], arrays, strict=True):
            file.create_dataset(name, data=array, compression="gzip")


def save_everywhere(name, matrix, comment):
    scipy.io.mmwrite(FOLDER / f"{name}.mtx", matrix, comment=f" {comment}", symmetry="general")
    sp.save_npz(FOLDER / f"{name}.npz", matrix)
    save_binsparse(FOLDER / f"{name}.h5", matrix)


line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
save_everywhere("a", sp.kronsum(line, line, format="csr"), "Laplacian of a 16 x 16 grid")

hat = sp.diags_array([0.5, 1.0, 0.5], offsets=[-1, 0, 1], shape=(SIDE, SIDE)).tocsc()[:, ::2]
save_everywhere("b", sp.kron(hat, hat, format="csr"), "Interpolation from an 8 x 8 grid to 16 x 16")

primes = [n for n in range(2, 200) if all(n % d for d in range(2, n))]
residues = np.array([[pow(p, (q - 1) // 2, q) == 1 for q in primes] for p in primes])
graph = sp.coo_array(np.tril(residues & residues.T, -1))
about = " Primes below 200, joined where each is a square modulo the other"
scipy.io.mmwrite(FOLDER / "graph.mtx", graph, comment=about, field="pattern", symmetry="symmetric")

# The Levi-Civita symbol: contracting it with two vectors gives their cross product.
i, j, k = np.indices((3, 3, 3))
sp.save_npz(FOLDER / "cross.npz", sp.coo_array((i - j) * (j - k) * (k - i) // 2))
np.save(FOLDER / "x.npy", np.sin(np.linspace(0, np.pi, SIDE * SIDE)))

# The rest is made up, for the recipes with names.
rng = np.random.default_rng(0)
KINDS = ("B", "NK", "T")
BARCODES = ["".join(letters) + "-1" for letters in itertools.product("ACGT", repeat=4)][1:41]


def save_10x(name, genes):
    """Each kind of cell has its own likely genes. Every tenth cell and gene is nearly empty."""
    cells = np.arange(len(BARCODES))
    rates = np.where(genes[:, None] % len(KINDS) == cells % len(KINDS), 4.0, 1.5)
    rates[genes % 10 == 9] = rates[:, cells % 10 == 9] = 0.02
    scipy.io.mmwrite(matrix := io.BytesIO(), sp.csc_array(rng.poisson(rates)))
    files = {
        "matrix.mtx": matrix.getvalue().decode(),
        "features.tsv": "".join(f"ENSG{n:05}\tGENE{n}\tGene Expression\n" for n in genes),
        "barcodes.tsv": "".join(f"{barcode}\n" for barcode in BARCODES),
    }
    (FOLDER / name).mkdir(exist_ok=True)
    for file, text in files.items():
        (FOLDER / name / f"{file}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def save_table(name, rows, delimiter=","):
    (FOLDER / name).write_text("".join(f"{delimiter.join(map(str, row))}\n" for row in rows))


save_10x("day1", np.arange(300))
save_10x("day2", np.arange(10, 320))
kinds = [(barcode, KINDS[n % len(KINDS)]) for n, barcode in enumerate(BARCODES)]
save_table("cell_types.csv", [("barcode", "cell_type"), *kinds])
save_table(
    "links.txt",
    [("# from", "to"), *((n, d) for n in range(2, 40) for d in range(1, n) if n % d == 0)],
    " ",
)
ratings = [
    (f"u{user}", f"film{film}", rng.integers(1, 6))
    for user in range(12)
    for film in rng.choice(30, 8, replace=False)
]
save_table("ratings.csv", [("user", "item", "rating"), *ratings])
texts = {
    "rows": "a row of the product is a sum of rows of the right factor",
    "graphs": "the square of a graph counts the paths of two steps",
    "cells": "a cell is a row of counts and most counts are zero",
}
words = [(name, word, 1) for name, text in texts.items() for word in text.split()]
save_table("words.tsv", [("document", "word", "count"), *words], "\t")
