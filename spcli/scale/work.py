"""An op on blocks of rows: what one process or many do, block after block."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import open_device
from spcli.kernels.errors import TooLarge
from spcli.kernels.ops.base import Op, RowPlan
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Tensor
from spcli.scale.rows import Rows

Span = tuple[int, int]
Parts = dict[int, Tensor]  # blocks, by their place among the op's tensors
Result = TypeVar("Result")
Step = Callable[["Work", Span, Parts], Result]


class Work:
    def __init__(self, plan: RowPlan, sources: dict[int, Rows], device: str, entries: int) -> None:
        """`sources` stand in for the tensors that are cut. A block has about so many entries."""
        self.op, self.offsets, self.sources = plan.op, plan.offsets, sources
        self.device, self.entries = device, entries
        self.resident: list[Tensor] = []  # the op's tensors, once on the device

    def read(self, span: Span, places: Iterable[int]) -> Parts:
        blocks: dict[Any, Tensor] = {}
        parts = {}
        for place in places:
            rows, offset = self.sources[place], self.offsets[place] or 0
            first, last = (min(max(row - offset, 0), rows.shape[0]) for row in span)
            key = id(rows), first, last  # one file may be two operands
            parts[place] = blocks[key] = blocks.get(key) or rows.block(first, last)
        return parts

    def op_for(self, span: Span, given: Parts) -> Op:
        """On the device. Blocks that are not given are read."""
        upload = open_device(self.device).upload
        self.resident = self.resident or self.op.moved(upload).tensors()
        parts = given | self.read(span, self.sources.keys() - given.keys())
        tensors = [parts[n].moved(upload) if n in parts else x for n, x in enumerate(self.resident)]
        return self.op.with_tensors(tensors).for_rows(*span)

    def count(self, span: Span, given: Parts) -> tuple[list[int], int] | None:
        """For a product: where to cut this span so that its results fit, and their entries."""
        op = self.op_for(span, given)
        if not isinstance(op, Matmul) or not (counted := op.counted_rows(self.entries)):
            return None
        return [span[0] + cut for cut in counted[0]], counted[1]

    def compute(self, span: Span, given: Parts) -> Tensor:
        result = self.op_for(span, given).forward()
        return result.moved(result.device.download)

    def in_halves(self, span: Span) -> Iterator[Tensor]:
        """Its result; in several blocks if broadcasting or repeats make it too large."""
        (first, last), result = span, None
        try:
            result = self.compute(span, {})
        except TooLarge:
            if last - first < 2:
                raise
        if result is not None:
            yield result
        else:
            yield from self.in_halves((first, (first + last) // 2))
            yield from self.in_halves(((first + last) // 2, last))


class ThisProcess:
    workers = 1

    def map(self, work: Work, step: Step[Result], spans: Iterable[Span]) -> Iterator[Result]:
        """In order."""
        return (step(work, span, {}) for span in spans)

    def results(self, work: Work, spans: Iterable[Span]) -> Iterator[Tensor]:
        """On the CPU, the next block is computed while one is written."""
        blocks = (block for span in spans for block in work.in_halves(span))
        return cpu.ahead(blocks) if work.device == "cpu" else blocks

    def close(self) -> None:
        """It holds nothing."""
