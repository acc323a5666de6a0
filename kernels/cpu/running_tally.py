"""The tally of a tensor that comes in pieces. Its results have the bits of those in memory."""

import math
from collections.abc import Callable, Iterable, Iterator

from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.totals import Totals
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.layout import cells_where, empty_like
from spcli.kernels.primitives.partition import Batch, Partition
from spcli.kernels.primitives.tally import Tally, Values
from spcli.kernels.primitives.terms import VALUES, Terms
from spcli.kernels.spec import Shaped
from spcli.kernels.tensor import Dense, Tensor


class RunningTally(Tally):
    def __init__(
        self,
        partition: Partition,
        operand: Shaped,
        stored_only: bool,
        pieces: Callable[[], Iterable[tuple[int, Tensor]]],
    ) -> None:
        self.partition, self.stored_only, self.pieces = partition, stored_only, pieces
        self.device, self.dtype, self.shape = cpu, operand.dtype, operand.shape
        self.count = math.prod(partition.shape)

    def batches(self) -> Iterator[Batch]:
        for first_row, piece in self.pieces():
            yield Batch(self.partition, piece, first_row)

    def reduce(self, combine: Kernel, values: Values, terms: Terms = VALUES) -> Array:
        no_entries = Batch(self.partition, empty_like(self.shape, self.dtype))
        totals = Totals(cpu, combine, self.count, values(no_entries).dtype, terms)
        for batch in self.batches():
            own = values(batch).ravel()  # the real part of a complex array is not contiguous
            if self.count == 1:
                totals.add_to_first(own)
            else:
                totals.add(batch.slots, own)
        self._lengths = totals.counts
        return totals.finish()

    @property
    def lengths(self) -> Array:
        return self._lengths

    def sparse(self, per_slice: Array) -> Tensor:
        return cells_where(Dense(per_slice.reshape(self.partition.shape)), self.lengths > 0)
