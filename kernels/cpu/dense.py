"""C = A @ B on the CPU, for stacks of dense matrices.

BLAS runs on our threads, so that no command pays for starting its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu

BLOCK_PRODUCTS = 1 << 24  # scalar products that repay a thread's call to BLAS
NARROW_TERMS = 512  # summed in single precision, before their total joins one in double
PARTIAL_CELLS = 1 << 18  # of the partial products that one call to BLAS makes


def _in_pieces(a: Array, b: Array) -> Array:
    """The product in 64 bits, as the sum of products over pieces of the inner axis."""
    (batches, rows, inner), columns = a.shape, b.shape[2]
    whole = inner - inner % NARROW_TERMS
    total: Array = np.matmul(a[:, :, whole:], b[:, whole:]).astype(widest(a.dtype))
    step = NARROW_TERMS * max(1, PARTIAL_CELLS // total.size)
    for first in range(0, whole, step):
        span = slice(first, min(first + step, whole))
        lefts = a[:, :, span].reshape(batches, rows, -1, NARROW_TERMS).swapaxes(1, 2)
        partial = np.matmul(lefts, b[:, span].reshape(batches, -1, NARROW_TERMS, columns))
        total += partial[:, 0] if step == NARROW_TERMS else partial.sum(1, total.dtype)
    return total


def _multiply(a: Array, b: Array, out: Array) -> None:
    if a.dtype == widest(a.dtype) or a.shape[2] <= NARROW_TERMS or not out.size:
        np.matmul(a, b, out=out)
        return
    # Blocks of rows keep the totals in cache, and are still high enough for BLAS.
    height = max(NARROW_TERMS, PARTIAL_CELLS // out[:, 0].size)
    for first in range(0, out.shape[1], height):
        out[:, first : first + height] = _in_pieces(a[:, first : first + height], b)


def dense_product(cpu: Cpu, a: Array, b: Array) -> Array:
    out = cpu.empty((*a.shape[:2], b.shape[2]), a.dtype)
    parts = min(cpu.threads, 1 + a.size * b.shape[2] // BLOCK_PRODUCTS)
    axis = 0 if len(a) >= parts else 1
    rights = np.array_split(b, parts) if axis == 0 else [b] * parts
    lefts, outs = np.array_split(a, parts, axis), np.array_split(out, parts, axis)
    list(cpu.map(lambda part: _multiply(lefts[part], rights[part], outs[part]), range(parts)))
    return out
