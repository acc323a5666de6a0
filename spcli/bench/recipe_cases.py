"""The jobs of docs/recipes.md, beside the scripts that they replace."""

import json
import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spcli.bench.file_cases import load
from spcli.bench.inputs import dense, matrix, sparse
from spcli.bench.measure import Case
from spcli.bench.process_cases import H5, MTX, NPZ, Workshop
from spcli.bench.scipy_peer import to_scipy
from spcli.kernels.cpu.device import cpu
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Dense, Tensor

SAMPLES = 100
WRONG_ENTRIES = 7  # planted in the product that `diff` checks
RANDOM_SIDE = 2**21

CHECK = f"""import json\n{MTX}a, mine = read('a.mtx'), read('mine.mtx')
with open(out, 'w') as f:
    json.dump(dict(differing=(abs(a @ a - mine) > 1e-10 * abs(mine)).nnz), f)"""
TRIANGLES = f"""{MTX}g = read('g.mtx'); g.data[:] = 1
low = sp.tril(g, -1, 'csr')
np.save(out, (low @ low).multiply(low).sum())"""
CELLS = f"""{NPZ}{MTX}x = read('raw.mtx.gz')[:, np.loadtxt('keep.txt', int)]
x = x.astype(float); x.data = np.log1p(x.data * (1e4 / x.sum(0))[x.indices])
write(out, x)"""
MERGE = f"""import glob\n{H5}{MTX}
write(out, sp.hstack([read(p) for p in sorted(glob.glob('s*/matrix.mtx.gz'))], 'csr'))"""
UNIT = f"""{NPZ}x = read('x.npz')
x.data /= np.repeat(np.sqrt(x.multiply(x).sum(1)), np.diff(x.indptr))
"""
NEIGHBOURS = f"""from sparse_dot_topn import sp_matmul_topn\n{UNIT}x = sp.csr_matrix(x)
write(out, sp_matmul_topn(x, x.T.tocsr(), 20, n_threads=THREADS))"""
ATTENTION = """q, k, v = (np.load(f'{x}.npy') for x in 'qkv'); m = sp.load_npz('m.npz')
lengths = np.diff(m.indptr); rows = np.repeat(np.arange(len(q)), lengths)
s = np.concatenate([np.einsum('ij,ij->i', q[rows[p:p + 8192]], k[m.indices[p:p + 8192]])
                    for p in range(0, m.nnz, 8192)])
s = np.exp(s - np.maximum.reduceat(s, m.indptr[:-1])[rows])
m.data = s / np.add.reduceat(s, m.indptr[:-1])[rows]
np.save(out, m @ v)"""
RANDOM = f"""{NPZ}side = {RANDOM_SIDE}
write(out, sp.random_array((side, side), density=ENTRIES / side**2, format='csr', rng=0))"""
SPY = f"""{MTX}from PIL import Image
a = mmread('a.mtx'); side = a.shape[0]
rows, columns = (((x + 0.5) * (1024 / side)).astype(int) for x in (a.row, a.col))
logs = np.log1p(np.bincount(rows * 1024 + columns, minlength=2**20)).reshape(1024, -1)
Image.fromarray(np.ceil(255 * logs / logs.max()).astype('u1')).save(out)"""


class Recipe(NamedTuple):
    line: str
    output: str
    scripts: dict[str, str]
    read: Callable[[str], Tensor] = load  # what is compared of an output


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


def _counts(shape: tuple[int, int], entries: int, seed: int = 0) -> Tensor:
    drawn = sparse(shape, entries, seed=seed)
    return drawn.with_values(np.ceil(9 * drawn.values).astype(np.int64))


def _genes_and_cells(entries: int) -> tuple[int, int]:
    return min(20_000, entries // 10), max(SAMPLES, entries // 1000)


def _check_my_kernel(shop: Workshop, entries: int) -> Recipe:
    shop.put("a.mtx", a := matrix("mesh7", entries))
    product = Matmul(a, a).forward()
    values = product.values.copy()
    values[np.linspace(0, values.size - 1, WRONG_ENTRIES, dtype=int)] *= 1 + 1e-8
    shop.put("mine.mtx", product.with_values(values))
    line = """spcli matmul a.mtx a.mtx |
        spcli diff - mine.mtx --rtol 1e-10 --json > diff.json || test $? = 1"""
    return Recipe(line, "diff.json", {"scipy": CHECK}, _differing_entries)


def _spy(shop: Workshop, entries: int) -> Recipe:
    shop.put("a.mtx", matrix("mesh7", entries))
    return Recipe("spcli spy a.mtx -o a.png", "a.png", {"scipy": SPY}, _drawn_pixels)


def _random(shop: Workshop, entries: int) -> Recipe:
    line = f"spcli random --shape {RANDOM_SIDE},{RANDOM_SIDE} --nnz {entries} --seed 0 -o r.npz"
    script = RANDOM.replace("ENTRIES", str(entries))
    return Recipe(line, "r.npz", {"scipy": script}, _shape_and_entries)


def _triangles(shop: Workshop, entries: int) -> Recipe:
    shop.put("g.mtx", matrix("mesh27", entries))
    line = """spcli map one g.mtx | spcli select --tril -1 -o L.npz
        spcli matmul L.npz L.npz --mask L.npz | spcli sum -o count.npy"""
    return Recipe(line, "count.npy", {"scipy": TRIANGLES})


def _single_cell(shop: Workshop, entries: int, pipe_option: str = "") -> Recipe:
    genes, cells = _genes_and_cells(entries)
    shop.put("raw.mtx.gz", _counts((genes, cells), entries))
    np.savetxt(os.path.join(shop.folder, "keep.txt"), np.flatnonzero(np.arange(cells) % 5), "%d")
    line = f"""spcli slice raw.mtx.gz :,@keep.txt {pipe_option} |
        spcli normalize --axis 0 --norm l1 --scale 1e4 | spcli map log1p -o x.npz"""
    return Recipe(line, "x.npz", {"scipy": CELLS})


def _merge_samples(shop: Workshop, entries: int) -> Recipe:
    genes, cells = _genes_and_cells(entries)
    for number in range(SAMPLES):
        os.makedirs(os.path.join(shop.folder, f"s{number:03}"), exist_ok=True)
        counts = _counts((genes, cells // SAMPLES), entries // SAMPLES, number)
        shop.put(f"s{number:03}/matrix.mtx.gz", counts)
    return Recipe("spcli concat --axis 1 s*/matrix.mtx.gz -o all.h5", "all.h5", {"scipy": MERGE})


def _nearest_neighbours(shop: Workshop, entries: int) -> Recipe:
    shop.put("x.npz", sparse((entries // 50, entries // 50), entries))
    line = """spcli normalize x.npz -o n.npz
        spcli matmul n.npz n.npz --transpose-b --top-k 20 -o knn.npz"""
    scripts = {"sparse_dot_topn": NEIGHBOURS.replace("THREADS", str(cpu.threads))}
    return Recipe(line, "knn.npz", scripts if find_spec("sparse_dot_topn") else {})


def _sparse_attention(shop: Workshop, entries: int) -> Recipe:
    shop.put("m.npz", mask := matrix("mesh27", entries))
    for name in "qkv":
        shop.put(f"{name}.npy", dense(mask.shape[0], 64))
    line = """spcli matmul q.npy k.npy --transpose-b --mask m.npz | spcli softmax |
        spcli matmul - v.npy -o out.npy"""
    return Recipe(line, "out.npy", {"scipy": ATTENTION})


# Each writes its inputs, and returns what is to be run on them.
RECIPES: dict[str, Callable[[Workshop, int], Recipe]] = {
    "check my kernel": _check_my_kernel,
    "spy": _spy,
    "random": _random,
    "triangles": _triangles,
    "single-cell": _single_cell,
    "single-cell --to npz": lambda shop, entries: _single_cell(shop, entries, "--to npz"),
    "merge samples": _merge_samples,
    "nearest neighbours": _nearest_neighbours,
    "sparse attention": _sparse_attention,
}


def recipe_cases(entries: int, folder: str, only: str = "") -> Iterator[Case]:
    shop = Workshop(folder)
    for name, prepare in RECIPES.items():
        if only in (title := f"{name}, {entries:,} entries"):
            yield shop.case(title, f"recipes at {entries:,}", entries, *prepare(shop, entries))
