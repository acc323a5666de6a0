"""Seeded inputs of many kinds, each with about a given number of entries."""

import numpy as np

from spcli.kernels.dtypes import astype
from spcli.kernels.generate import random_tensor
from spcli.kernels.layout import to_csr
from spcli.kernels.ops.elementwise import Mul
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.tensor import Dense, Shape, Tensor

BLOCK = 8
MILLION = 10**6


def sparse(shape: Shape, entries: int, kind: str = "uniform", seed: int = 0) -> Tensor:
    return to_csr(random_tensor(shape, entries, kind, np.dtype(np.float64), seed))


def dense(*shape: int, like: Tensor | None = None) -> Dense:
    return Dense(np.random.default_rng(1).random(shape).astype(like.dtype if like else float))


def _blocks(entries: int, seed: int) -> Tensor:
    """Four dense blocks in each row of blocks, as finite elements with several unknowns give."""
    side = entries // (4 * BLOCK**2)
    coarse = reshape(sparse((side, side), 4 * side, seed=seed), (side, 1, side, 1))
    return to_csr(reshape(Mul().forward([coarse, dense(BLOCK, 1, BLOCK)]), (BLOCK * side,) * 2))


def matrix(kind: str, entries: int, seed: int = 0) -> Tensor:
    """A kind may end in ` f32`. Meshes have the same pattern for every seed."""
    if kind.endswith(" f32"):
        return astype(matrix(kind.removesuffix(" f32"), entries, seed), np.dtype(np.float32))
    if kind == "block":
        return _blocks(entries, seed)
    if kind == "hypersparse":
        return random_tensor((10 * entries,) * 2, entries, "uniform", np.dtype(np.float64), seed)
    shape, pattern = {
        "mesh27": ((entries // 27,) * 2, "stencil"),
        "mesh7": ((entries // 7,) * 2, "stencil"),
        "uniform": ((entries // 8,) * 2, "uniform"),
        "power-law": ((1 << entries.bit_length(),) * 2, "rmat"),
        "tall": ((entries // 20, max(40, entries // 2000)), "uniform"),
        "wide": ((max(40, entries // 2000), entries // 20), "uniform"),
        "3-D": ((16, entries // 128, entries // 128), "uniform"),
    }[kind]
    return sparse(
        shape, entries // shape[0] * shape[0] if pattern == "stencil" else entries, pattern, seed
    )
