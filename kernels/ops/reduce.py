"""Statistics along axes."""

import math

from spcli.kernels.dtypes import astype, widest
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Accumulator, Op, Operands, Specs, option
from spcli.kernels.ops.reduction import Reduction, for_entries
from spcli.kernels.ops.statistics import STATISTICS, Statistic
from spcli.kernels.primitives.tally import Tally
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Axes, Tensor

LONG_ROW = 1 << 16  # entries


class Reduce(Reduction):
    """Take a mean, a variance, an extreme, a count or a norm along axes, by default all.

    Absent cells count as zeros, and a sparse operand gives a sparse result. With --stored they are
    left out: a slice with no entries then gives NaN, or -1 for argmin and argmax, and the result is
    dense. count is of non-zeros. With --by the axis stays, and has an index for each group.
    """

    example = "spcli reduce mean a.mtx --axis 0 -o column-means.npy"
    workspace = 4
    gradient_workspace = 10
    function: str = option(tuple(STATISTICS), "FUNCTION", "", required=True, place="before")
    stored: bool = option("flag", "", "Leave absent cells out.", default=False)
    ddof: int | None = option("int", "N", "var and std divide by the count less N; by default 0.")
    ord: float | None = option("real", "1|2|inf", "The order of norm; by default 2.")
    whole_cells: int | None = None  # of a slice, where the op is given only a part of each

    @property
    def stored_only(self) -> bool:
        return self.stored

    @property
    def statistic(self) -> Statistic:
        given = {x: self.settings[x] for x in ("ddof", "ord") if self.settings[x] is not None}
        for name in given.keys() - STATISTICS[self.function].settings:
            takers = " and ".join(x for x, own in STATISTICS.items() if name in own.settings)
            raise Refusal(f"--{name} is only for {takers}")
        return STATISTICS[self.function](**given)

    def infer(self, operands: Specs) -> Spec:
        (a,), shape, statistic = operands, self.shape(operands), self.statistic
        partition = self.partition(operands)
        statistic.check(partition, self.stored)
        dtype = statistic.dtype(a.dtype, self.stored)
        if statistic.empty_is_zero(partition, self.stored):
            return like(a, shape, dtype)
        return Spec.dense(shape, dtype)

    def per_slice(self, tally: Tally) -> Array:
        return self.statistic.values(tally)

    def accumulator(self, operands: Specs) -> Accumulator | None:
        """Where rows are kept and blocks can hold them, a cut needs fewer passes."""
        (a,), rows = operands, math.prod(operands[0].shape[:1])
        is_better_cut = 0 not in self.reduced(operands) and rows > 1 and a.nnz < LONG_ROW * rows
        return None if is_better_cut else super().accumulator(operands)

    def memory(self, operands: Specs) -> int:
        sorting = self.statistic.sorting_bytes * operands[0].nnz
        return super().memory(operands) + sorting

    @property
    def is_differentiable(self) -> bool:
        return self.statistic.is_differentiable

    @property
    def _is_plain_mean(self) -> bool:
        """Whether it is a sum over a fixed number."""
        return self.function == "mean" and not (self.stored or self.by)

    def _cells(self, operands: Specs) -> int:
        return self.whole_cells or math.prod(self.partition(operands).reduced_sizes)

    def spread_axes(self, operands: Specs) -> Axes:
        return self.reduced(operands) if self._is_plain_mean else ()

    def for_spread_part(self, operands: Specs, part: range) -> Op:
        return self.replace(whole_cells=self._cells(operands))

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        if self._is_plain_mean:
            g = self.with_all_axes(g, operands)
            return g.with_values(astype(g, widest(g.dtype)).values / float(self._cells(operands)))
        (a,), tally = operands, self.tally(operands)
        weight = self.weights(g, tally, operands)
        terms = self.statistic.pulled_back(tally, weight.values)
        return a.with_values(for_entries(a, tally, weight.only_stored(terms)))

    def kinks(self, wrt: int, operands: Operands) -> Array | None:
        tally = self.tally(operands)
        kinks = self.statistic.kinks(tally)
        return None if kinks is None else for_entries(operands[0], tally, kinks)
