"""Seeded inputs of many kinds, each with about a given number of entries."""

import math

import numpy as np

from spcli.formats.blame import blamed
from spcli.formats.reading import open_path
from spcli.kernels.dtypes import astype
from spcli.kernels.errors import Refusal
from spcli.kernels.generate import random_tensor
from spcli.kernels.layout import to_coo, to_csr
from spcli.kernels.ops.elementwise import Mul
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.tensor import Coo, Dense, Shape, Tensor

BLOCK = 8
MILLION = 10**6


def sparse(shape: Shape, entries: int, kind: str = "uniform", seed: int = 0) -> Tensor:
    return to_csr(random_tensor(shape, entries, kind, np.dtype(np.float64), seed))


def dense(*shape: int, like: Tensor | None = None) -> Dense:
    return Dense(np.random.default_rng(1).random(shape).astype(like.dtype if like else float))


def _kronecker(coarse: Tensor, block: Tensor) -> Tensor:
    """Of two square matrices."""
    side, size = coarse.shape[0], block.shape[0]
    factors = reshape(coarse, (side, 1, side, 1)), reshape(block, (size, 1, size))
    return to_csr(reshape(Mul().forward(factors), (side * size,) * 2))


def _blocks(entries: int, seed: int) -> Tensor:
    """Four dense blocks in each row of blocks, as finite elements with several unknowns give."""
    side = entries // (4 * BLOCK**2)
    return _kronecker(sparse((side, side), 4 * side, seed=seed), dense(BLOCK, BLOCK))


def _blown_up(path: str, entries: int, seed: int) -> Tensor:
    """A file's pattern, made square, in each entry of a narrow band: a Kronecker product."""
    with blamed(path):
        own = to_coo(open_path(path).stored("").load())
        if own.ndim != 2 or not own.nnz:
            raise Refusal("--blow-up needs a matrix that has entries")
    values = np.random.default_rng(seed).random(own.nnz)
    block = Coo((max(own.shape),) * 2, own.coords, values)
    side = max(3, entries // (3 * own.nnz))
    return _kronecker(sparse((side, side), 3 * side - 2, "banded", seed), block)


def matrix(kind: str, entries: int, seed: int = 0) -> Tensor:
    """A kind may end in ` f32`, or be `kron PATH`. Meshes have one pattern for every seed."""
    if kind.startswith("kron "):
        return _blown_up(kind.removeprefix("kron "), entries, seed)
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
        "cells": ((math.isqrt(10 * entries), 2 * math.isqrt(10 * entries)), "uniform"),
        "very wide": ((entries // 8, 4 * MILLION), "uniform"),
        "3-D": ((16, entries // 128, entries // 128), "uniform"),
    }[kind]
    return sparse(
        shape, entries // shape[0] * shape[0] if pattern == "stencil" else entries, pattern, seed
    )
