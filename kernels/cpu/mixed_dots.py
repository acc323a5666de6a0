"""out[p] = a[a_rows[p]] . b[b_rows[p]] on the CPU, for a sparse and a dense matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Scalar, kernel
from spcli.kernels.primitives.dots import sparse_dot
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


@kernel
def mixed_dots_slice(
    begin: int, end: int, length: int, zero: Scalar, a_rows: Array, b_rows: Array,
    indptr: Array, columns: Array, values: Array, b: Array, out: Array,
) -> None:  # fmt: skip
    for p in range(begin, end):
        first = indptr[a_rows[p]]
        last = indptr[a_rows[p] + 1]
        out[p] = sparse_dot(first, last, 1, zero, columns, values, b, b_rows[p] * length, 1)


def mixed_dots(cpu: Cpu, a: Csr, a_rows: Array, b: Array, b_rows: Array) -> Array:
    out = cpu.empty(a_rows.size, a.dtype)
    operands = a_rows, b_rows, *a.arrays, b.ravel()
    cpu.launch(mixed_dots_slice, out.size, a.width, widest(a.dtype).type(0), *operands, out)
    return out
