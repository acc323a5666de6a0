"""The jobs of docs/recipes.md, typed into a shell, against SciPy and NumPy."""

import gzip
import math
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

# The same jobs as pipelines, which users have in their scripts.
PIPELINES = {
    "Check my kernel": "spcli matmul a.mtx a.mtx | spcli diff - mine.mtx --rtol 1e-10",
    "Count triangles": """spcli map one g.mtx | spcli select --tril -1 -o L.npz
        spcli matmul L.npz L.npz --mask L.npz | spcli sum""",
    "Prepare single-cell counts": """spcli slice raw.mtx.gz :,@keep.txt |
        spcli normalize --axis 0 --norm l1 --scale 1e4 | spcli map log1p -o x.npz""",
    "Find nearest neighbours": """spcli normalize x.npz -o n.npz
        spcli matmul n.npz n.npz --transpose-b --top-k 20 -o knn.npz""",
    "Sparse attention": """spcli matmul q.npy k.npy --transpose-b --mask m.npz | spcli softmax |
        spcli matmul - v.npy -o out.npy""",
}


def commands_of(title):
    (commands,) = re.findall(rf"## {title}\n.*?```sh\n(.*?)```", RECIPES, re.DOTALL)
    return commands


@pytest.fixture
def recipe(shell):
    return lambda title, status=0: shell(f"set -e\n{commands_of(title)}", status)


@pytest.fixture
def pipeline(shell):
    return lambda title, status=0: shell(f"set -e\n{PIPELINES[title]}", status)


@pytest.fixture(params=["recipe", "pipeline"])
def either(request):
    return request.getfixturevalue(request.param)


def write_gz(path, matrix):
    with gzip.open(path, "wb") as file:
        scipy.io.mmwrite(file, matrix.astype(int))


def test_check_my_kernel(either):
    a = scipy.io.mmread("a.mtx", spmatrix=False).tocsr()
    scipy.io.mmwrite("mine.mtx", (a @ a).tocsc() * (1 + 1e-12))
    either("Check my kernel")
    scipy.io.mmwrite("mine.mtx", sp.tril(a @ a))
    assert f"{sp.triu(a @ a, 1).nnz:,} missing" in either("Check my kernel", status=1).text


def test_count_triangles_as_a_pipeline(pipeline):
    graph = COUNTS[:30] + COUNTS[:30].T
    scipy.io.mmwrite("g.mtx", graph, symmetry="symmetric")
    edges = ((graph.toarray() != 0) & ~np.eye(30, dtype=bool)).astype(int)
    assert pipeline("Count triangles").text == f"{np.trace(edges @ edges @ edges) / 6}\n"


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_count_triangles_of_a_directed_graph_with_zeros_and_loops(recipe, dtype):
    graph = (COUNTS[:30] + sp.eye_array(30)).astype(dtype)
    graph.data[::5] = 0
    graph.data[1::5] *= -1
    with open("g.mtx", "wb") as file:  # as arrays, which keep the dtype
        sp.save_npz(file, graph)
    edges = graph.toarray() != 0
    edges = ((edges | edges.T) & ~np.eye(30, dtype=bool)).astype(int)
    assert recipe("Count triangles").text == f"{np.trace(edges @ edges @ edges) // 6}\n"


def test_count_more_triangles_than_float32_can(recipe):
    with open("g.mtx", "wb") as file:
        sp.save_npz(file, sp.csr_array(np.triu(np.ones((471, 471), np.float32))))
    assert recipe("Count triangles").text == f"{math.comb(471, 3)}\n"  # odd, and above 2^24


def test_pagerank_with_dangling_nodes(recipe):
    graph = COUNTS[:30].copy()
    graph.data[: graph.indptr[2]] = 0  # nodes 0 and 1 have only stored zeros
    graph = sp.vstack([graph[:25], sp.csr_array((5, 30))])
    scipy.io.mmwrite("g.mtx", graph)
    recipe("PageRank")
    links = graph.toarray()
    links[links.sum(1) == 0] = 1
    walk = links / links.sum(1, keepdims=True)
    expected = np.linalg.solve(np.eye(30) - 0.85 * walk.T, np.full(30, 0.15 / 30))
    np.testing.assert_allclose(np.load("rank.npy"), expected)


def test_galerkin_product(recipe):
    scipy.io.mmwrite("a.mtx", a := COUNTS[:30])
    scipy.io.mmwrite("r.mtx", r := COUNTS[30:])
    recipe("Galerkin product")
    coarse = scipy.io.mmread("coarse.mtx", spmatrix=False).toarray()
    np.testing.assert_allclose(coarse, r.toarray() @ a.toarray() @ r.toarray().T)


@pytest.mark.parametrize("x_shape", [(30,), (30, 1)])
def test_residual(recipe, spcli, x_shape):
    x, b = np.linspace(-1, 1, 30), np.arange(40.0)
    scipy.io.mmwrite("a.mtx", COUNTS)
    scipy.io.mmwrite("b.mtx", b[:, None])
    np.save("x.npy", x.reshape(x_shape))
    spcli("convert x.npy -o x.mtx")
    expected = b - COUNTS @ x
    assert float(recipe("Residual").text) == pytest.approx(np.linalg.norm(expected))
    np.testing.assert_allclose(scipy.io.mmread("residual.mtx", spmatrix=False), expected[:, None])


def test_single_cell_preparation(recipe):
    write_gz("raw.mtx.gz", counts := 10 * COUNTS)
    recipe("Prepare single-cell counts")
    kept = counts.toarray()[:, counts.sum(0) >= 500]
    assert 0 < kept.shape[1] < 30
    np.testing.assert_allclose(sp.load_npz("x.npz").toarray(), np.log1p(1e4 * kept / kept.sum(0)))


@pytest.mark.parametrize("form", ["program", "pipeline"])
def test_single_cell_preparation_of_listed_cells(shell, form):
    write_gz("raw.mtx.gz", COUNTS)
    np.savetxt("keep.txt", keep := [7, 2, 29, 11])
    title = "Prepare single-cell counts"
    program = commands_of(title).replace("sum(X, axis=0) >= 500", "keep").strip()
    shell(f"{program} keep=keep.txt" if form == "program" else PIPELINES[title])
    kept = COUNTS.toarray()[:, keep]
    np.testing.assert_allclose(sp.load_npz("x.npz").toarray(), np.log1p(1e4 * kept / kept.sum(0)))


def test_join_parts(recipe, spcli):
    parts = [COUNTS[:, n % 30 :] for n in range(200)]
    for n, part in enumerate(parts):
        if n % 3:
            write_gz(f"part{n:03}.mtx.gz", part)
        else:  # the content counts, not the name
            with open(f"part{n:03}.mtx.gz", "wb") as file:
                sp.save_npz(file, part.tocsc())
    recipe("Join the parts of a matrix")
    spcli("convert all.h5 -o all.npy")
    np.testing.assert_array_equal(np.load("all.npy"), sp.hstack(parts).toarray())
    write_gz("part000.mtx.gz", COUNTS[1:])
    assert "part000.mtx.gz: its shape 39 x 30" in recipe("Join the parts of a matrix", status=2).err


def test_nearest_neighbours(either):
    sp.save_npz("x.npz", x := sp.random_array((60, 25), density=0.4, rng=1).tocsr())
    either("Find nearest neighbours")
    unit = x.toarray() / np.linalg.norm(x.toarray(), axis=1, keepdims=True)
    cosines = unit @ unit.T
    expected = cosines * (cosines >= np.sort(cosines)[:, [-20]])
    np.testing.assert_allclose(sp.load_npz("knn.npz").toarray(), expected)


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize(("form", "scale"), [("recipe", 8**-0.5), ("pipeline", 1)])
def test_sparse_attention(request, form, scale, batch):
    run = request.getfixturevalue(form)
    q, k, v = np.random.default_rng(0).normal(size=(3, *batch, 30, 8))
    for name, array in zip("qkv", (q, k, v), strict=True):
        np.save(name, array)
    sp.save_npz("m.npz", COUNTS[:30])
    run("Sparse attention")
    scores = np.where(COUNTS[:30].toarray() != 0, scale * q @ k.mT, -np.inf)
    np.testing.assert_allclose(np.load("out.npy"), scipy.special.softmax(scores, -1) @ v)


def test_gcn_layer_and_its_gradient(recipe):
    rng = np.random.default_rng(0)
    x, w, g = (rng.normal(size=shape) for shape in ((30, 6), (6, 4), (30, 4)))
    for name, array in zip("xwg", (x, w, g), strict=True):
        np.save(name, array)
    sp.save_npz("a.npz", COUNTS[:30])
    recipe("A GCN layer and its gradient")
    looped = COUNTS[:30].toarray() + np.eye(30)
    scaling = np.diag(looped.sum(1) ** -0.5)
    mixed = scaling @ looped @ scaling @ x
    np.testing.assert_allclose(np.load("h.npy"), np.maximum(mixed @ w, 0))
    np.testing.assert_allclose(np.load("dw.npy"), mixed.T @ (g * (mixed @ w > 0)))


def test_make_test_matrices(recipe):
    recipe("Make test matrices")
    made = sp.load_npz("r.npz")
    assert (made.shape, made.nnz, made.has_canonical_format) == ((2**21, 2**21), 10**7, True)


def test_look_at_it(recipe):
    assert recipe("Look at a pattern").text.count("│") > 10
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
