"""Long sums, shared between the threads of a GPU.

A sum is split into n strands, where strand t has the terms t, t + n, t + 2n and so on. A thread
takes one strand, so all threads have about equal work and neighbours read neighbouring cells.
The strands' totals then form a segment, which is summed in the same way.
"""

from typing import NamedTuple

from spcli.kernels.device import device_of
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.primitives.rows import expand_rows, running_total
from spcli.kernels.tensor import Csr

LONG_ROW = 32  # in strands; shorter rows of a matrix are not worth sharing
MOST_STRANDS = 1 << 24  # beyond one for each sum. This fills any card, and bounds the workspace


class Strands(NamedTuple):
    size: int
    indptr: Array  # sum s has the strands from indptr[s] on; an empty sum has none
    owners: Array  # the sum of each strand


def longest_unshared(a: Csr, copies: int = 1) -> int:
    """The longest row that one thread can take without holding up the rest of the card."""
    return max(LONG_ROW * a.device.strand_length, a.nnz * copies // MOST_STRANDS)


def split_sums(lengths: Array, copies: int = 1) -> Strands:
    """The strands for sums of these lengths, each of which is computed `copies` times."""
    terms = max(device_of(lengths).strand_length, int(lengths.sum()) * copies // MOST_STRANDS)
    indptr = running_total((lengths + (terms - 1)) // terms)
    size = int(indptr[-1])
    return Strands(size, indptr, expand_rows(indptr, size))


@kernel
def locate_strand(strand: int, indptr: Array, owners: Array) -> tuple[int, int, int]:
    """Its sum, its first term, and the stride between its terms."""
    owner = owners[strand]
    return owner, strand - indptr[owner], indptr[owner + 1] - indptr[owner]
