"""C = A @ B on the GPU: expand every scalar product, sort by position, and sum.

This is the ESC method of Bell, Dalton and Olson (2012). It runs on blocks of rows, so that its
workspace stays bounded however many products there are.
"""

from itertools import pairwise

import numpy as np

from spcli.kernels.kernel import Array
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rows import (
    balanced_cuts,
    compress_rows,
    expand_ranges,
    expand_rows,
    require_entries,
    row_block,
    row_lengths,
    stack_rows,
)
from spcli.kernels.primitives.segments import run_starts, segment_sums
from spcli.kernels.tensor import Csr

WORKSPACE_PER_PRODUCT = 96  # bytes, with the sort's own buffers and complex values


def _multiply_block(a: Csr, b: Csr) -> Csr:
    starts, lengths = gather(b.indptr, a.columns), gather(row_lengths(b.indptr), a.columns)
    in_a, in_b = expand_ranges(starts, lengths)
    rows = gather(expand_rows(a.indptr, a.nnz), in_a).astype(np.int64)
    positions = rows * b.width + gather(b.columns, in_b)
    products = gather(a.values, in_a) * gather(b.values, in_b)
    del in_a, in_b, rows

    order = a.device.argsort(positions, a.rows * b.width)
    positions = gather(positions, order)
    runs = run_starts([positions])
    values = segment_sums(runs, gather(products, order)).astype(a.dtype, copy=False)
    positions = gather(positions, runs[:-1])
    indptr = compress_rows(positions // b.width, a.rows)
    return Csr((a.rows, b.width), indptr, positions % b.width, values)


def spgemm(a: Csr, b: Csr, work: Array, block_products: int) -> Csr:
    budget = max(1, min(block_products, a.device.free_memory() // (2 * WORKSPACE_PER_PRODUCT)))
    blocks: list[Csr] = []
    entries = 0
    for first, last in pairwise(balanced_cuts(work, budget)):
        blocks.append(_multiply_block(row_block(a, first, last), b))
        entries += blocks[-1].nnz
        require_entries(b, entries)  # for the copy that joins the blocks
    return stack_rows(blocks)
