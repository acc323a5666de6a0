"""For each recipe, the one script that a skilled SciPy user would write instead.

Each has `np` and `sp`, and writes the file that the variable `out` names.
"""

from spcli.bench.process_cases import H5, MTX, NPZ

CHECK = f"""{MTX}import json
a, mine = read('a.mtx'), read('mine.mtx')
with open(out, 'w') as file:
    json.dump(dict(differing=(abs(a @ a - mine) > 1e-10 * abs(mine)).nnz), file)
"""
TRIANGLES = f"""{MTX}
g = mmread('g.mtx', spmatrix=False)
is_edge = (g.data != 0) & (g.row != g.col)
i, j = g.row[is_edge], g.col[is_edge]
low = sp.csr_array((np.ones(i.size, np.int32), (np.maximum(i, j), np.minimum(i, j))), g.shape)
low.data[:] = 1
with open(out, 'w') as file:
    print((low @ low).multiply(low).sum(), file=file)
"""
PAGERANK = f"""{MTX}
g = mmread('g.mtx', spmatrix=False)
n = g.shape[0]
g.data *= 0.85 / np.bincount(g.row, g.data, n)[g.row]
p = g.T.tocsr()
r = np.full(n, 1 / n)
for step in range(50):
    r = p @ r
    r += (1 - r.sum()) / n
np.save(out, r)
"""
GALERKIN = f"""{MTX}
r = read('r.mtx')
mmwrite(out, r @ read('a.mtx') @ r.T)
"""
RESIDUAL = f"""{MTX}
b, a, x = (mmread(name + '.mtx', spmatrix=False) for name in 'bax')
r = b.ravel() - a @ x.ravel()
mmwrite(out, r[:, None])
print(np.linalg.norm(r))
"""
CELLS = f"""{NPZ}{MTX}
x = read('raw.mtx.gz')
totals = x.sum(0)
keep = np.flatnonzero(totals >= 500)
x = x[:, keep]
values = (1e4 / totals[keep])[x.indices]
values *= x.data
x.data = np.log1p(values, out=values)
write(out, x)
"""
MERGE = f"""{H5}{MTX}import glob
write(out, sp.hstack([read(p) for p in sorted(glob.glob('part*.mtx.gz'))], 'csr'))
"""
NEIGHBOURS = f"""{NPZ}from sparse_dot_topn import sp_matmul_topn
x = sp.csr_matrix(read('x.npz'))
squares = sp.csr_array((x.data**2, x.indices, x.indptr), x.shape)
x.data /= np.repeat(np.sqrt(squares.sum(1)), np.diff(x.indptr))
write(out, sp_matmul_topn(x, x.T.tocsr(), 20, n_threads=THREADS))
"""
ATTENTION = """
q, k, v = (np.load(f'{x}.npy') for x in 'qkv')
m = sp.load_npz('m.npz')
rows = np.repeat(np.arange(len(q)), np.diff(m.indptr))
s = np.empty(m.nnz)
for first in range(0, m.nnz, 2048):  # so that the gathered rows stay in the cache
    part = slice(first, first + 2048)
    np.einsum('ij,ij->i', q[rows[part]], k[m.indices[part]], out=s[part])
s /= np.sqrt(q.shape[1])
s -= np.maximum.reduceat(s, m.indptr[:-1])[rows]
m.data = np.exp(s, out=s)
result = m @ v
result /= np.add.reduceat(s, m.indptr[:-1])[:, None]
np.save(out, result)
"""
GCN = """
a = sp.load_npz('a.npz')
x, w, g = (np.load(f'{name}.npy') for name in 'xwg')
d = (a.sum(1)[:, None] + 1) ** -0.5
y = x @ w
y *= d
h = a @ y
h += y
h *= d
np.save('scipy-h.npy', np.maximum(h, 0, out=h))
g *= h > 0
g *= d
dy = a.T @ g
dy += g
dy *= d
np.save(out, x.T @ dy)
"""
RANDOM = f"""{NPZ}
side = 2097152
write(out, sp.random_array((side, side), density=ENTRIES / side**2, format='csr', rng=0))
"""
SPY = f"""{MTX}from PIL import Image
a = mmread('a.mtx', spmatrix=False)
rows, columns = (((x + 0.5) * (1024 / a.shape[0])).astype(int) for x in (a.row, a.col))
logs = np.log1p(np.bincount(rows * 1024 + columns, minlength=2**20)).reshape(1024, -1)
Image.fromarray(np.ceil(255 * logs / logs.max()).astype('u1')).save(out)
"""
