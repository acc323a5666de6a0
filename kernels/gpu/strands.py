"""Long sums, shared between the threads of a GPU.

A sum is split into n strands, where strand t has the terms t, t + n, t + 2n and so on. A thread
takes one strand, so all threads have about equal work and neighbours read neighbouring cells.
The strands' totals then form a segment, which is summed in the same way.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from spcli.kernels.dtypes import widest
from spcli.kernels.kernel import Array, Kernel, kernel
from spcli.kernels.primitives.rows import expand_rows, row_lengths, running_total
from spcli.kernels.primitives.segments import segment_sums, term_reducer
from spcli.kernels.primitives.terms import VALUES, Terms
from spcli.kernels.tensor import Csr

if TYPE_CHECKING:
    from spcli.kernels.gpu.device import Gpu

LONG_ROW = 32  # in strands; shorter rows of a matrix are not worth sharing
SERIAL_STRANDS = 4  # a segment no longer than so many strands does not repay a pass
MOST_STRANDS = 1 << 24  # beyond one for each sum. This fills any card, and bounds the workspace


class Strands(NamedTuple):
    size: int
    indptr: Array  # sum s has the strands from indptr[s] on; an empty sum has none
    owners: Array  # the sum of each strand


def longest_unshared(gpu: Gpu, a: Csr, copies: int = 1) -> int:
    """The longest row that one thread can take without holding up the rest of the card."""
    return max(LONG_ROW * gpu.strand_length, a.nnz * copies // MOST_STRANDS)


def split_sums(gpu: Gpu, lengths: Array, copies: int = 1) -> Strands:
    """The strands for sums of these lengths, each of which is computed `copies` times."""
    terms = max(gpu.strand_length, int(lengths.sum()) * copies // MOST_STRANDS)
    indptr = running_total((lengths + (terms - 1)) // terms)
    size = int(indptr[-1])
    return Strands(size, indptr, expand_rows(indptr, size))


@kernel
def locate_strand(strand: int, indptr: Array, owners: Array) -> tuple[int, int, int]:
    """A strand's sum, its first term, and the stride between its terms."""
    owner = owners[strand]
    return owner, strand - indptr[owner], indptr[owner + 1] - indptr[owner]


def strand_sums(strands: Strands, totals: Array) -> Array:
    """Each sum, from the totals of its strands and in their type."""
    return segment_sums(strands.indptr, totals).astype(totals.dtype, copy=False)


@cache
def _reductions(combine: Kernel, formula: Kernel) -> tuple[Kernel, Kernel]:
    """The kernels in which a thread reduces one strand, and one whole segment."""
    reduce_terms = term_reducer(combine, formula)

    @kernel
    def reduce_strand(
        strand: int, _: int, strand_indptr: Array, owners: Array,
        indptr: Array, values: Array, given: Array, out: Array,
    ) -> None:  # fmt: skip
        segment, first, stride = locate_strand(strand, strand_indptr, owners)
        last = indptr[segment + 1]
        reduce_terms(values, given, segment, indptr[segment] + first, last, stride, out, strand)

    @kernel
    def reduce_segment(
        segment: int, _: int, indptr: Array, values: Array, given: Array, out: Array
    ) -> None:
        reduce_terms(values, given, segment, indptr[segment], indptr[segment + 1], 1, out, segment)

    return reduce_strand, reduce_segment


def reduce_by_strands(
    gpu: Gpu, combine: Kernel, indptr: Array, values: Array, terms: Terms
) -> Array:
    """Replace segments by the totals of their strands, until one thread can take each."""
    dtype, lengths = widest(values.dtype), row_lengths(indptr)
    while lengths.size and int(lengths.max()) > SERIAL_STRANDS * gpu.strand_length:
        strands = split_sums(gpu, lengths)
        totals = gpu.empty(strands.size, dtype)
        reduce_strand, _ = _reductions(combine, terms.formula)
        gpu.launch(reduce_strand, *strands, indptr, values, terms.argument(values), totals, step=1)
        indptr, values, lengths = strands.indptr, totals, row_lengths(strands.indptr)
        terms = VALUES
    out = gpu.empty(lengths.size, dtype)
    _, reduce_segment = _reductions(combine, terms.formula)
    gpu.launch(reduce_segment, out.size, indptr, values, terms.argument(values), out, step=1)
    return out
