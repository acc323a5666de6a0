"""What `sum` and `reduce` share: their axes and groups, and running whole or in pieces."""

from abc import abstractmethod

from spcli.kernels.dtypes import widest
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.ops.axes import NEW, Axis, Groups, checked_axes, kept
from spcli.kernels.ops.base import Accumulator, Op, Operands, Pieces, Specs, option
from spcli.kernels.primitives.partition import Grouping, Partition
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.sample import Sample, filled, sample
from spcli.kernels.primitives.tally import Tally, WholeTally
from spcli.kernels.spec import WORD, Spec, working_bytes
from spcli.kernels.tensor import Axes, Dense, Shape, Tensor, pointer_limit

WORDS_PER_SLICE = 8  # for counts, sizes and indices, and for making a tensor of the results
VALUES_PER_SLICE = 3
WORDS_PER_GROUPED_INDEX = 5
REGROUPING = 2  # times the operand's size, to give entries their groups and number those


class Reduction(Op):
    axis: Axes | None = option("ints", "K,...", "The axes to reduce; by default all.")
    keepdims: bool = option("flag", "", "Keep the reduced axes, with size 1.", default=False)
    by: Groups | None = option(
        "groups",
        "G",
        "Reduce one axis in groups: an annotation's name, or @FILE with a group for each index.",
    )

    @abstractmethod
    def per_slice(self, tally: Tally) -> Array:
        """The result for each slice."""

    @property
    def stored_only(self) -> bool:
        """Whether absent cells are left out, rather than counted as zeros."""
        return False

    def reduced(self, operands: Specs) -> Axes:
        ndim = operands[0].ndim
        return checked_axes(range(ndim) if self.axis is None else self.axis, ndim)

    def partition(self, operands: Specs) -> Partition:
        shape, axes = operands[0].shape, self.reduced(operands)
        grouping = Grouping(axes[0], self.by.codes, self.by.size) if self.by else None
        return Partition(shape, axes, grouping)

    def _shape_with_all_axes(self, operands: Specs) -> Shape:
        reduced, size = self.reduced(operands), self.by.size if self.by else 1
        return tuple(size if n in reduced else own for n, own in enumerate(operands[0].shape))

    def shape(self, operands: Specs) -> Shape:
        reduced, shape = self.reduced(operands), self._shape_with_all_axes(operands)
        if self.by and [operands[0].shape[axis] for axis in reduced] != [self.by.codes.size]:
            raise Refusal(f"--by needs one --axis, of {self.by.codes.size:,} indices")
        if self.by or self.keepdims:
            return shape
        return tuple(size for axis, size in enumerate(shape) if axis not in reduced)

    def axes(self, operands: Specs) -> list[Axis]:
        reduced, every = self.reduced(operands), range(operands[0].ndim)
        if self.by or self.keepdims:
            new = NEW._replace(labels=self.by.labels) if self.by else NEW
            return [new if axis in reduced else kept((0, axis)) for axis in every]
        return [kept((0, axis)) for axis in every if axis not in reduced]

    def _result(self, tally: Tally, spec: Spec) -> Tensor:
        values = self.per_slice(tally).astype(spec.dtype, copy=False)
        return reshape(Dense(values) if spec.is_dense else tally.sparse(values), spec.shape)

    def tally(self, operands: Operands, numbers_all: bool = False) -> WholeTally:
        return WholeTally(self.partition(operands), operands[0], self.stored_only, numbers_all)

    def forward(self, operands: Operands) -> Tensor:
        spec = self.infer(operands)
        return self._result(self.tally(operands, numbers_all=spec.is_dense), spec)

    def with_all_axes(self, g: Tensor, operands: Specs) -> Tensor:
        """A cotangent, with the operand's rank."""
        if self.by or self.keepdims:
            return g
        sizes, reduced = iter(g.shape), self.reduced(operands)
        return reshape(
            g, tuple(1 if n in reduced else next(sizes) for n in range(operands[0].ndim))
        )

    def weights(self, g: Tensor, tally: WholeTally, operands: Specs) -> Sample:
        """For each of the tally's entries, the cotangent of its slice."""
        return sample(self.with_all_axes(g, operands), tally.batch.regrouped)

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        """A part may be sent to a worker, which has no use for labels."""
        return self.replace(by=self.by._replace(labels=None)) if self.by else self

    def _bytes_for(self, slices: int, operands: Specs) -> int:
        """Beside what each entry needs."""
        each = WORDS_PER_SLICE * WORD + VALUES_PER_SLICE * widest(operands[0].dtype).itemsize
        indices = self.by.codes.size if self.by else 0
        return slices * each + indices * WORDS_PER_GROUPED_INDEX * WORD

    def memory(self, operands: Specs) -> int:
        (a,), result = operands, self.infer(operands)
        entries = Spec.sparse(a.shape, a.dtype, a.nnz)
        slices = result.cells
        if not result.is_dense and slices > pointer_limit(a.nnz):
            slices = a.nnz  # only those that occur are numbered
        copies = self.workspace + (REGROUPING if self.by else 0)
        return int(copies * working_bytes(entries)) + self._bytes_for(slices, operands)

    def accumulator(self, operands: Specs) -> Accumulator | None:
        spec = self.infer(operands)

        def result(pieces: Pieces) -> Tensor:
            from spcli.kernels.cpu.running_tally import RunningTally

            tally = RunningTally(self.partition(operands), operands[0], self.stored_only, pieces)
            return self._result(tally, spec)

        return Accumulator(self._bytes_for(spec.cells, operands), result)


def for_entries(operand: Tensor, tally: WholeTally, values: Array) -> Array:
    """Values for the tally's entries as values for the operand's, of which others get zeros."""
    batch = tally.batch
    values = filled(batch.entries, values)
    if batch.chosen is not None:
        chosen, values = values, operand.device.zeros(operand.nnz, values.dtype)
        values[operand.xp.flatnonzero(batch.chosen)] = chosen
    return values.reshape(operand.values.shape)
