"""The jobs of docs/recipes.md, as they are typed there, beside the scripts that they replace."""

import json
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spcli.bench import recipe_inputs, recipe_scripts
from spcli.bench.file_cases import load
from spcli.bench.measure import Case
from spcli.bench.process_cases import Workshop
from spcli.bench.scipy_peer import to_scipy
from spcli.kernels.cpu.device import cpu
from spcli.kernels.tensor import Dense, Tensor

CHECK = "spcli eval 'A @ A' A=a.mtx --to npz | spcli diff - mine.mtx --rtol 1e-10"
TRIANGLES = """\
spcli eval 'E = G != 0; L = select(E | E.T, tril=-1); sum(matmul(L, L, mask=L))' G=g.mtx"""
PAGERANK = """\
spcli eval '
n = G.shape[0]
P = normalize(G, axis=1, norm="l1", scale=0.85).T
r = full(n, 1 / n)
for step in range(50):
    r = P @ r
    r = r + (1 - sum(r)) / n
r' G=g.mtx -o rank.npy"""
GALERKIN = "spcli eval 'R @ A @ R.T' R=r.mtx A=a.mtx -o coarse.mtx"
RESIDUAL = """\
spcli eval '
r = reshape(b, shape=-1) - A @ reshape(x, shape=-1)
sqrt(sum(abs(r) ** 2))' A=a.mtx x=x.mtx b=b.mtx --save r=residual.mtx"""
CELLS = """\
spcli eval '
kept = X[:, sum(X, axis=0) >= 500]
log1p(normalize(kept, axis=0, norm="l1", scale=1e4))' X=raw.mtx.gz -o x.npz"""
MERGE = "spcli concat --axis 1 part*.mtx.gz -o all.h5"
NEIGHBOURS = """\
spcli eval 'N = normalize(X); matmul(N, N, transpose_b=True, top_k=20)' X=x.npz -o knn.npz"""
ATTENTION = """\
spcli eval '
scores = matmul(Q, K, transpose_b=True, mask=M) / sqrt(Q.shape[-1])
softmax(scores) @ V' Q=q.npy K=k.npy V=v.npy M=m.npz -o out.npy"""
GCN = """\
spcli grad eval '
d = (sum(A, axis=1, keepdims=True) + 1) ** -0.5
Y = d * (X @ W)
H = relu(d * (A @ Y + Y))
H' A=a.npz X=x.npy W=w.npy --save H=h.npy --wrt W --cotangent g.npy -o dw.npy"""
RANDOM = "spcli random --shape 2097152,2097152 --nnz 1e7 --seed 0 -o r.npz"
SPY = "spcli spy a.mtx -o a.png"


class Recipe(NamedTuple):
    command: str
    write_inputs: Callable[[Workshop, int], None]
    script: str  # its name in recipe_scripts
    output: str
    read: Callable[[str], Tensor] = load  # what is compared of an output
    redirection: str = ""  # for a command that prints its answer
    peer: str = "scipy"  # the package that the script needs


def _differing_entries(path: str) -> Tensor:
    return Dense(np.array(json.loads(Path(path).read_text())["differing"]))


def _drawn_pixels(path: str) -> Tensor:
    """The shades differ by design, but in both pictures 0 is a pixel without entries."""
    from PIL import Image

    with Image.open(path) as picture:
        return Dense(np.asarray(picture) > 0)


def _shape_and_entries(path: str) -> Tensor:
    """Two generators draw different matrices, so these are all that must agree."""
    array = to_scipy(load(path))
    return Dense(np.array([*array.shape, array.count_nonzero()]))


def _vector(path: str) -> Tensor:
    """SciPy can write one only as a column."""
    return Dense(load(path).values.ravel())


RECIPES = {
    "check my kernel": Recipe(
        CHECK,
        recipe_inputs.faulty_product,
        "CHECK",
        "diff.json",
        _differing_entries,
        redirection="--json > diff.json || test $? = 1",
    ),
    "triangles": Recipe(
        TRIANGLES, recipe_inputs.mesh_graph, "TRIANGLES", "count.txt", redirection="> count.txt"
    ),
    "PageRank": Recipe(PAGERANK, recipe_inputs.web_graph, "PAGERANK", "rank.npy"),
    "Galerkin product": Recipe(
        GALERKIN, recipe_inputs.mesh_and_restriction, "GALERKIN", "coarse.mtx"
    ),
    "residual": Recipe(RESIDUAL, recipe_inputs.linear_system, "RESIDUAL", "residual.mtx", _vector),
    "single-cell": Recipe(CELLS, recipe_inputs.raw_counts, "CELLS", "x.npz"),
    "join parts": Recipe(MERGE, recipe_inputs.samples, "MERGE", "all.h5"),
    "nearest neighbours": Recipe(
        NEIGHBOURS, recipe_inputs.feature_rows, "NEIGHBOURS", "knn.npz", peer="sparse_dot_topn"
    ),
    "sparse attention": Recipe(ATTENTION, recipe_inputs.attention_head, "ATTENTION", "out.npy"),
    "GCN layer and gradient": Recipe(GCN, recipe_inputs.graph_layer, "GCN", "dw.npy"),
    "random": Recipe(RANDOM, recipe_inputs.nothing, "RANDOM", "r.npz", _shape_and_entries),
    "spy": Recipe(SPY, recipe_inputs.mesh, "SPY", "a.png", _drawn_pixels),
}


def _case(shop: Workshop, title: str, recipe: Recipe, entries: int) -> Case:
    recipe.write_inputs(shop, entries)
    line = f"{recipe.command} {recipe.redirection}".replace("--nnz 1e7", f"--nnz {entries}")
    script = getattr(recipe_scripts, recipe.script)
    script = script.replace("ENTRIES", str(entries)).replace("THREADS", str(cpu.threads))
    scripts = {recipe.peer: script} if find_spec(recipe.peer) else {}
    group = f"recipes at {entries:,}"
    return shop.case(title, group, entries, line, recipe.output, scripts, recipe.read)


def recipe_cases(entries: int, folder: str, only: str = "") -> Iterator[Case]:
    shop = Workshop(folder)
    for name, recipe in RECIPES.items():
        if only in (title := f"{name}, {entries:,} entries"):
            yield _case(shop, title, recipe, entries)
