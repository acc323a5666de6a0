"""How a step that does not fit can be done in parts. All of it follows from the op's own rules."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from spcli.kernels.kernel import Array
from spcli.kernels.ops.axes import Axis
from spcli.kernels.ops.base import Op
from spcli.kernels.primitives.coordinates import is_ascending
from spcli.kernels.spec import Spec, like, working_bytes

FEW_ENTRIES = 1 << 16  # a step on no more takes little memory, whatever its estimate says
HEADROOM = 0.25  # of what a cut needs for one index, so that blocks can be longer than that
MATCHING = 7  # times the size of a list of indices, to find them among entries
READING = 2  # times a block's size, with its checking, or with what its reader makes of it


def _list_bytes(axis: Axis) -> int:
    return 0 if isinstance(axis.indices, range) else axis.indices.nbytes


class Cut(NamedTuple):
    """Along one axis of the result."""

    place: int
    axis: Axis
    along: dict[int, int]  # operand -> the axis along which it is cut. The others stay whole

    @property
    def is_by_rows(self) -> bool:
        """If not, operands or result have to be sorted along another axis."""
        return self.place == 0 and not any(self.along.values())

    def source_parts(self, operands: Sequence[Spec], part: range) -> dict[int, range | Array]:
        """For each operand that is cut, the indices that this part of the result is made of."""
        if self.axis.origin == "kept":
            return dict.fromkeys(self.along, part)
        if self.axis.origin == "taken":
            return dict.fromkeys(self.along, self.axis.indices[part.start : part.stop])
        parts, offset = dict[int, range | Array](), 0
        for operand, axis in self.axis.sources:
            size = operands[operand].shape[axis]
            parts[operand] = range(size)[max(0, part.start - offset) : max(0, part.stop - offset)]
            offset += size
        return parts

    def whole_bytes(self, operands: Sequence[Spec]) -> int:
        wholes = (spec for n, spec in enumerate(operands) if n not in self.along)
        return _list_bytes(self.axis) + sum(spec.nbytes for spec in wholes)

    def _average_parts(self, operands: Sequence[Spec]) -> list[Spec]:
        """The operands of one average index of the result."""
        parts = list(operands)
        for n, indices in self.source_parts(operands, range(1)).items():
            spec, axis = operands[n], self.along[n]
            shape = (*spec.shape[:axis], len(indices), *spec.shape[axis + 1 :])
            parts[n] = like(spec, shape, spec.dtype, math.ceil(spec.nnz / max(1, spec.shape[axis])))
        return parts

    def workspace(self, op: Op, operands: Sequence[Spec]) -> int:
        """What the op needs for one average index, and so for any block, however short."""
        return op.for_part(operands, self.place, range(1)).memory(self._average_parts(operands))

    def need(self, op: Op, operands: Sequence[Spec]) -> int:
        parts = self._average_parts(operands)
        reading = READING * sum(working_bytes(parts[n]) for n in self.along)
        workspace = int((1 + HEADROOM) * self.workspace(op, operands))
        return self.whole_bytes(operands) + workspace + reading


def cuts(op: Op, operands: Sequence[Spec]) -> Iterator[Cut]:
    shape = op.infer(operands).shape
    for place, axis in enumerate(op.axes(operands)):
        is_in_order = isinstance(axis.indices, range) or is_ascending(axis.indices)
        # Where a single index is taken, its source may still be long.
        is_long = shape[place] > 1 or (shape[place] == 1 and axis.origin == "taken")
        if axis.is_separable and is_in_order and is_long:
            yield Cut(place, axis, dict(axis.sources))


class Way(NamedTuple):
    """One way to run a step.

    permute: sort the operand's entries with its axes in another order;
    accumulate: feed the operand to the op's accumulator;
    cut: compute the result part by part along an axis;
    move: apply the op to one piece of the operand after another, and sort what comes out;
    whole: have all operands in memory.
    """

    kind: Literal["permute", "accumulate", "cut", "move", "whole"]
    cut: Cut | None = None

    def wholes(self, operands: int) -> list[int]:
        """The operands that it needs in memory."""
        if self.cut:
            return [n for n in range(operands) if n not in self.cut.along]
        return list(range(operands)) if self.kind == "whole" else []

    def need(self, op: Op, operands: Sequence[Spec]) -> int:
        """The least memory in which it works."""
        if self.cut:
            return self.cut.need(op, operands)
        if self.kind == "accumulate" and (accumulator := op.accumulator(operands)):
            return int((1 + HEADROOM) * accumulator.nbytes)
        if self.kind == "move":
            return MATCHING * sum(map(_list_bytes, op.axes(operands)))
        is_tiny = sum(spec.nnz for spec in (*operands, op.infer(operands))) <= FEW_ENTRIES
        return whole_need(op, operands) if self.kind == "whole" and not is_tiny else 0


def whole_need(op: Op, operands: Sequence[Spec]) -> int:
    return sum(spec.nbytes for spec in operands) + op.memory(operands)


def ways(op: Op, operands: Sequence[Spec], on_cluster: bool = False) -> list[Way]:
    """The fastest first. Only a cut can be shared out among the workers of a cluster."""
    every = [Way("cut", cut) for cut in cuts(op, operands)]
    by_rows = [way for way in every if way.cut and way.cut.is_by_rows]
    by_sorting = [way for way in every if way.cut and not way.cut.is_by_rows]
    found = list(by_rows) if on_cluster else []
    if len(operands) == 1 and operands[0].cells > 1:
        if op.permutation(operands):
            found.append(Way("permute"))
        if op.accumulator(operands):
            found.append(Way("accumulate"))
        if op.moves_entries and op.infer(operands).shape:
            by_sorting.insert(0, Way("move"))
    return [*found, *by_rows, *by_sorting, Way("whole")]
