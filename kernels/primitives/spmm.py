"""C = A @ B for a sparse A and a dense, row-major B."""

from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.search import row_at
from spcli.kernels.tensor import Csr, Dense


@kernel
def spmv_slice(
    begin: int, end: int, rows: int, zero: Scalar,
    indptr: Array, columns: Array, values: Array, vector: Array, out: Array,
) -> None:  # fmt: skip
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, end)):
        total = zero
        for p in range(indptr[row], indptr[row + 1]):
            total += values[p] * vector[columns[p]]
        out[row] = total


@kernel
def spmm_tile(
    item: int, _: int, step: int, tile: int, rows: int, width: int,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    """One tile of columns, for one slice of rows. Four rows of B are added per pass over C's."""
    tiles = (width + tile - 1) // tile
    begin = item // tiles * step
    left = item % tiles * tile
    span = min(tile, width - left)
    for row in range(row_at(indptr, rows, begin), row_at(indptr, rows, begin + step)):
        at = row * width + left
        for j in range(span):
            out[at + j] = 0
        p = indptr[row]
        while p + 4 <= indptr[row + 1]:
            b0 = columns[p] * width + left
            b1 = columns[p + 1] * width + left
            b2 = columns[p + 2] * width + left
            b3 = columns[p + 3] * width + left
            a0 = values[p]
            a1 = values[p + 1]
            a2 = values[p + 2]
            a3 = values[p + 3]
            for j in range(span):
                total = out[at + j] + a0 * b[b0 + j] + a1 * b[b1 + j]
                out[at + j] = total + a2 * b[b2 + j] + a3 * b[b3 + j]
            p += 4
        for q in range(p, indptr[row + 1]):
            b0 = columns[q] * width + left
            a0 = values[q]
            for j in range(span):
                out[at + j] += a0 * b[b0 + j]


def spmm(a: Csr, b: Dense) -> Dense:
    device, width, units = a.device, b.shape[1], a.rows + a.nnz
    cells, out = b.values.ravel(), device.empty((a.rows, width), a.dtype)
    if width == 1:
        device.launch(spmv_slice, units, a.rows, a.dtype.type(0), *a.arrays, cells, out)
    elif width:
        tile = min(width, device.tile_width)
        step = max(1, 4 * device.slice_size // max(4, tile))
        items = -(-units // step) * -(-width // tile)
        device.launch(spmm_tile, items, step, tile, a.rows, width, *a.arrays, cells, out, step=1)
    return Dense(out)
