"""The jobs of docs/recipes.md, beside the scripts that they replace."""

import os
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from spcli.bench.inputs import dense, matrix, sparse
from spcli.bench.measure import Case
from spcli.bench.process_cases import H5, MTX, NPZ, Workshop
from spcli.kernels.cpu.device import cpu
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Tensor

SAMPLES = 100

CHECK = f"""{MTX}a, mine = read('a.mtx'), read('mine.mtx')
assert not (abs(a @ a - mine) > 1e-10 * abs(mine)).nnz
np.save(out, 0)"""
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
# These give no tensor that could be compared, so only their success is.
RANDOM = f"""{NPZ}r = sp.random_array((2**21, 2**21), density=ENTRIES / 2**42, format='csr', rng=0)
write('theirs.npz', r)
np.save(out, 0)"""
SPY = f"""{MTX}from PIL import Image
a = mmread('a.mtx'); side = a.shape[0]
rows, columns = (x.astype(int) * 1024 // side for x in (a.row, a.col))
logs = np.log1p(np.bincount(rows * 1024 + columns, minlength=2**20)).reshape(1024, -1)
Image.fromarray((255 * logs / logs.max()).astype('u1')).save('theirs.png')
np.save(out, 0)"""


def _counts(shape: tuple[int, int], entries: int, seed: int = 0) -> Tensor:
    drawn = sparse(shape, entries, seed=seed)
    return drawn.with_values(np.ceil(9 * drawn.values).astype(np.int64))


def recipe_cases(entries: int, folder: str) -> Iterator[Case]:
    shop = Workshop(folder)

    def case(title: str, line: str, output: str, **scripts: str) -> Case:
        return shop.case(
            f"{title}, {entries:,} entries",
            f"recipes at {entries:,}",
            entries,
            line,
            output,
            **scripts,
        )

    shop.put("done.npy", dense().with_values(np.array(0)))
    shop.put("a.mtx", a := matrix("mesh7", entries))
    shop.put("mine.mtx", Matmul(a, a).forward())
    yield case(
        "check my kernel",
        "spcli matmul a.mtx a.mtx | spcli diff - mine.mtx --rtol 1e-10",
        "done.npy",
        scipy=CHECK,
    )
    yield case("spy", "spcli spy a.mtx -o a.png", "done.npy", scipy=SPY)
    line = f"spcli random --shape 2097152,2097152 --nnz {entries} --seed 0 -o r.npz"
    yield case("random", line, "done.npy", scipy=RANDOM.replace("ENTRIES", str(entries)))

    shop.put("g.mtx", matrix("mesh27", entries))
    line = """spcli map one g.mtx | spcli select --tril -1 -o L.npz
        spcli matmul L.npz L.npz --mask L.npz | spcli sum -o count.npy"""
    yield case("triangles", line, "count.npy", scipy=TRIANGLES)

    genes, cells = min(20_000, entries // 10), max(SAMPLES, entries // 1000)
    shop.put("raw.mtx.gz", _counts((genes, cells), entries))
    np.savetxt(os.path.join(folder, "keep.txt"), np.flatnonzero(np.arange(cells) % 5), "%d")
    line = """spcli slice raw.mtx.gz :,@keep.txt | spcli normalize --axis 0 --norm l1 --scale 1e4 |
        spcli map log1p -o x.npz"""
    yield case("single-cell", line, "x.npz", scipy=CELLS)
    yield case("single-cell --to npz", line.replace("|", "--to npz |", 1), "x.npz", scipy=CELLS)

    for number in range(SAMPLES):
        os.makedirs(os.path.join(folder, f"s{number:03}"), exist_ok=True)
        shop.put(
            f"s{number:03}/matrix.mtx.gz",
            _counts((genes, cells // SAMPLES), entries // SAMPLES, number),
        )
    yield case(
        "merge samples", "spcli concat --axis 1 s*/matrix.mtx.gz -o all.h5", "all.h5", scipy=MERGE
    )

    shop.put("x.npz", sparse((entries // 50, entries // 50), entries))
    line = """spcli normalize x.npz -o n.npz
        spcli matmul n.npz n.npz --transpose-b --top-k 20 -o knn.npz"""
    peer = {"sparse_dot_topn": NEIGHBOURS.replace("THREADS", str(cpu.threads))}
    yield case(
        "nearest neighbours", line, "knn.npz", **peer if find_spec("sparse_dot_topn") else {}
    )

    shop.put("m.npz", mask := matrix("mesh27", entries))
    for name in "qkv":
        shop.put(f"{name}.npy", dense(mask.shape[0], 64))
    line = """spcli matmul q.npy k.npy --transpose-b --mask m.npz | spcli softmax |
        spcli matmul - v.npy -o out.npy"""
    yield case("sparse attention", line, "out.npy", scipy=ATTENTION)
