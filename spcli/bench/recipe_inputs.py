"""The input files of each recipe. Its main sparse matrix has about the given number of entries."""

import numpy as np

from spcli.bench.expressions import applied, computed
from spcli.bench.inputs import dense, matrix, sparse
from spcli.bench.process_cases import Workshop
from spcli.bench.scipy_peer import from_scipy, to_scipy
from spcli.kernels.tensor import Csr, Dense, Tensor

SAMPLES = 100
WRONG_ENTRIES = 7  # planted in the product that `diff` checks
AGGREGATE = 8  # fine points for each coarse one
HEAD_SIZE = 64
FEATURES, HIDDEN = 64, 16


def _counts(shape: tuple[int, int], entries: int, seed: int = 0) -> Tensor:
    drawn = sparse(shape, entries, seed=seed)
    return drawn.with_values(np.ceil(9 * drawn.values).astype(np.int64))


def _genes_and_cells(entries: int) -> tuple[int, int]:
    return min(20_000, entries // 10), max(SAMPLES, entries // 1000)


def _power_law_graph(entries: int) -> Tensor:
    """With 8 to 16 edges for each node. Many nodes have no edge out."""
    nodes = 1 << (entries // 16).bit_length()
    return sparse((nodes, nodes), entries, "rmat")


def nothing(shop: Workshop, entries: int) -> None:
    pass


def mesh(shop: Workshop, entries: int) -> None:
    shop.put("a.mtx", matrix("mesh7", entries))


def faulty_product(shop: Workshop, entries: int) -> None:
    shop.put("a.mtx", a := matrix("mesh7", entries))
    product = computed(applied("matmul", a, a))
    values = product.values.copy()
    values[np.linspace(0, values.size - 1, WRONG_ENTRIES, dtype=int)] *= 1 + 1e-8
    shop.put("mine.mtx", product.with_values(values))


def mesh_graph(shop: Workshop, entries: int) -> None:
    shop.put("g.mtx", matrix("mesh27", entries))


def web_graph(shop: Workshop, entries: int) -> None:
    shop.put("g.mtx", _power_law_graph(entries))


def mesh_and_restriction(shop: Workshop, entries: int) -> None:
    shop.put("a.mtx", a := matrix("mesh7", entries))
    fine = a.shape[0]
    pointers = np.append(np.arange(0, fine, AGGREGATE), fine)
    shop.put("r.mtx", Csr((pointers.size - 1, fine), pointers, np.arange(fine), dense(fine).values))


def linear_system(shop: Workshop, entries: int) -> None:
    shop.put("a.mtx", a := matrix("mesh27", entries))
    for name in "xb":
        shop.put(f"{name}.mtx", dense(a.shape[0], 1))


def droplets(entries: int) -> Tensor:
    """Genes x cells. Every fifth cell is a nearly empty droplet, for the filter to drop."""
    counts = to_scipy(_counts(_genes_and_cells(entries), entries * 5 // 4))
    is_lost = (counts.indices % 5 == 0) & (np.random.default_rng(0).random(counts.nnz) > 0.01)
    counts.data[is_lost] = 0
    counts.eliminate_zeros()
    return from_scipy(counts)


def raw_counts(shop: Workshop, entries: int) -> None:
    shop.put("raw.mtx.gz", droplets(entries))


def samples(shop: Workshop, entries: int) -> None:
    genes, cells = _genes_and_cells(entries)
    for number in range(SAMPLES):
        counts = _counts((genes, cells // SAMPLES), entries // SAMPLES, number)
        shop.put(f"part{number:03}.mtx.gz", counts)


def feature_rows(shop: Workshop, entries: int) -> None:
    shop.put("x.npz", sparse((entries // 50, entries // 50), entries))


def attention_head(shop: Workshop, entries: int) -> None:
    shop.put("m.npz", mask := matrix("mesh27", entries))
    rng = np.random.default_rng(0)
    for name in "qkv":
        shop.put(f"{name}.npy", Dense(rng.standard_normal((mask.shape[0], HEAD_SIZE))))


def graph_layer(shop: Workshop, entries: int) -> None:
    shop.put("a.npz", a := _power_law_graph(entries))
    nodes, rng = a.shape[0], np.random.default_rng(0)
    shapes = {"x": (nodes, FEATURES), "w": (FEATURES, HIDDEN), "g": (nodes, HIDDEN)}
    for name, shape in shapes.items():
        shop.put(f"{name}.npy", Dense(rng.standard_normal(shape)))
