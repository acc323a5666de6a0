"""The jobs of docs/recipes.md, typed into a shell, against SciPy and NumPy."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.special

RECIPES = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text()
COUNTS = sp.random_array((40, 30), density=0.3, rng=0).tocsr()
COUNTS.data = np.ceil(9 * COUNTS.data)


@pytest.fixture
def recipe(shell):
    def run(title, status=0):
        (commands,) = re.findall(rf"## {title}\n.*?```sh\n(.*?)```", RECIPES, re.DOTALL)
        return shell(f"set -e\n{commands}", status)

    return run


def write_gz(path, matrix):
    with gzip.open(path, "wb") as file:
        scipy.io.mmwrite(file, matrix.astype(int))


def test_check_my_kernel(recipe):
    a = scipy.io.mmread("a.mtx", spmatrix=False).tocsr()
    scipy.io.mmwrite("mine.mtx", (a @ a).tocsc() * (1 + 1e-12))
    recipe("Check my kernel")
    scipy.io.mmwrite("mine.mtx", sp.tril(a @ a))
    assert f"{sp.triu(a @ a, 1).nnz:,} missing" in recipe("Check my kernel", status=1).text


def test_count_triangles(recipe):
    graph = COUNTS[:30] + COUNTS[:30].T
    scipy.io.mmwrite("g.mtx", graph, symmetry="symmetric")
    edges = ((graph.toarray() != 0) & ~np.eye(30, dtype=bool)).astype(int)
    assert recipe("Count triangles").text == f"{np.trace(edges @ edges @ edges) / 6}\n"


def test_single_cell_preparation(recipe):
    write_gz("raw.mtx.gz", COUNTS)
    np.savetxt("keep.txt", keep := [7, 2, 29, 11])
    recipe("Prepare single-cell counts")
    kept = COUNTS.toarray()[:, keep]
    np.testing.assert_allclose(sp.load_npz("x.npz").toarray(), np.log1p(1e4 * kept / kept.sum(0)))


def test_merge_samples(recipe, spcli):
    parts = [COUNTS[:, n % 30 :] for n in range(200)]
    for n, part in enumerate(parts):
        os.mkdir(f"s{n:03}")
        if n % 3:
            write_gz(f"s{n:03}/matrix.mtx.gz", part)
        else:  # the content counts, not the name
            with open(f"s{n:03}/matrix.mtx.gz", "wb") as file:
                sp.save_npz(file, part.tocsc())
    recipe("Merge samples")
    spcli("convert all.h5 -o all.npy")
    np.testing.assert_array_equal(np.load("all.npy"), sp.hstack(parts).toarray())
    write_gz("s000/matrix.mtx.gz", COUNTS[1:])
    assert "s000/matrix.mtx.gz: its shape 39 x 30" in recipe("Merge samples", status=2).err


def test_nearest_neighbours(recipe):
    sp.save_npz("x.npz", x := sp.random_array((60, 25), density=0.4, rng=1).tocsr())
    recipe("Find nearest neighbours")
    unit = x.toarray() / np.linalg.norm(x.toarray(), axis=1, keepdims=True)
    cosines = unit @ unit.T
    expected = cosines * (cosines >= np.sort(cosines)[:, [-20]])
    np.testing.assert_allclose(sp.load_npz("knn.npz").toarray(), expected)


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_sparse_attention(recipe, batch):
    q, k, v = np.random.default_rng(0).normal(size=(3, *batch, 30, 8))
    for name, array in zip("qkv", (q, k, v), strict=True):
        np.save(name, array)
    sp.save_npz("m.npz", COUNTS[:30])
    recipe("Sparse attention")
    scores = np.where(COUNTS[:30].toarray() != 0, q @ k.mT, -np.inf)
    np.testing.assert_allclose(np.load("out.npy"), scipy.special.softmax(scores, -1) @ v)


def test_make_test_matrices(recipe):
    recipe("Make test matrices")
    made = sp.load_npz("r.npz")
    assert (made.shape, made.nnz, made.has_canonical_format) == ((2**21, 2**21), 10**7, True)


def test_look_at_it(recipe):
    assert recipe("Look at a pattern").text.count("│") > 10
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
