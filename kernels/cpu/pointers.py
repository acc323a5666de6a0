"""Row pointers from row numbers on the CPU, in one pass over the entries."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.search import lower_bound

if TYPE_CHECKING:
    from spcli.kernels.cpu.device import Cpu


@kernel
def compress_slice(begin: int, end: int, rows: Array, indptr: Array) -> None:
    """Set the rows after that of entry begin - 1, up to that of entry end - 1, with no branch."""
    top = 0
    if begin > 0:
        top = rows[begin - 1] + 1
    first = lower_bound(rows, begin, end, top)
    count = rows[end - 1] + 1 - top
    for n in range(count):
        indptr[top + n] = end
    for n in range(end - first):
        indptr[rows[end - 1 - n]] = end - 1 - n
    start = end
    for n in range(count):  # an empty row starts where the next does
        start = min(start, indptr[top + count - 1 - n])
        indptr[top + count - 1 - n] = start


def compress_rows(cpu: Cpu, rows: Array, count: int) -> Array:
    indptr = cpu.empty(count + 1, np.int64)
    cpu.launch(compress_slice, rows.size, rows, indptr)
    indptr[int(rows[-1]) + 1 if rows.size else 0 :] = rows.size
    return indptr
