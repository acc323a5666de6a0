"""How much work each row of a sparse product is, by which the CPU shares it out."""

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr


@kernel
def measure_rows(
    begin: int, end: int, rows: int, a_indptr: Array, a_columns: Array, b_indptr: Array,
    products: Array, least_lengths: Array,
) -> None:  # fmt: skip
    for row in range(row_at(a_indptr, rows, begin), row_at(a_indptr, rows, end)):
        total = 0
        longest = 0
        for p in range(a_indptr[row], a_indptr[row + 1]):
            length = b_indptr[a_columns[p] + 1] - b_indptr[a_columns[p]]
            total += length
            longest = max(longest, length)
        products[row] = total
        least_lengths[row] = longest


def measure(a: Csr, b: Csr) -> tuple[Array, int]:
    """The running total of scalar products by row, and a lower bound on the entries of A @ B."""
    device = a.device
    products, least_lengths = device.empty(a.rows, np.int64), device.empty(a.rows, np.int64)
    patterns = a.indptr, a.columns, b.indptr
    device.launch(measure_rows, a.rows + a.nnz, a.rows, *patterns, products, least_lengths)
    return running_total(products), int(least_lengths.sum())
