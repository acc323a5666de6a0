"""Running an op's blocks, and getting their results to the writer in order."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from spcli.formats.spool import Spool
from spcli.formats.stored import Entries
from spcli.formats.writing import TEXT_FORMATS
from spcli.job import Job
from spcli.kernels.dtypes import promote
from spcli.kernels.errors import Explained, Refusal, show_bytes
from spcli.kernels.kernel import Array
from spcli.kernels.layout import empty_like, every_cell, to_dense, to_sparse
from spcli.kernels.ops.base import Op, RowPlan
from spcli.kernels.ops.slice import Slice
from spcli.kernels.ops.sum import Sum
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.segments import LONGEST_PIECE, segment_sums
from spcli.kernels.primitives.take import take
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Dense, Shape, Tensor, index_dtype
from spcli.progress import progress
from spcli.scale.disk import DiskRows, sort_on_disk
from spcli.scale.rows import Marks, cuts_between
from spcli.scale.work import Span, ThisProcess, Work

LONGEST_PIPE = 1 << 40  # bytes; no disk stops a mistake that goes into a pipe
BEST_COMPRESSION = 100
SMALL_SHARE = 8  # a result this much smaller than the budget is finished in memory


def check_room(job: Job, size: int, what: str = "the result") -> None:
    """For a result that takes at least `size` bytes, uncompressed."""
    if job.out.is_file:
        Spool.require(size // BEST_COMPRESSION if job.out.codec or job.out.compress else size, what)
    elif size > LONGEST_PIPE:
        limit = f"a pipe or device is given at most {show_bytes(LONGEST_PIPE)}"
        raise Refusal(f"{what} needs at least {show_bytes(size)}, and {limit}")


def _least_bytes(job: Job, stream: Stream) -> int:
    indexed = {"dense": (), "coo": stream.shape}.get(stream.layout, stream.shape[-1:])
    if job.out.format in TEXT_FORMATS:
        return stream.nnz * sum(max(2, len(str(size)) - 1) for size in stream.shape)
    return stream.nnz * (stream.dtype.itemsize + sum(index_dtype(x).itemsize for x in indexed))


def _split(spans: Iterable[Span], step: int) -> Iterator[Span]:
    for first, last in spans:
        yield from pairwise(chain(range(first, max(last, first + 1), step), [last]))


def _spans(work: Work, budget: int) -> list[Span]:
    granule, offsets = budget // (4 * len(work.sources)) + 1, [x or 0 for x in work.offsets]
    own = {id(rows): rows for rows in work.sources.values()}
    pieces = {key: rows.marks(granule) for key, rows in own.items()}
    marks = [
        Marks(pieces[id(rows)].ends + offsets[place], pieces[id(rows)].weights)
        for place, rows in work.sources.items()
    ]
    height = max(offsets[place] + rows.shape[0] for place, rows in work.sources.items())
    return list(pairwise(cuts_between(marks, height, budget)))


def _total(blocks: Iterable[Tensor]) -> Tensor:
    """The sum of all entries. Floats are added in the very pieces in which they are in memory."""
    sums, rest = list[Array](), None
    for block in blocks:
        values = block.values.ravel()
        if (dtype := promote([block])).kind == "i":
            sums.append(Sum(block).forward().values.reshape(1))
            continue
        values = values if rest is None else np.concatenate([rest, values])
        whole = values.size - values.size % LONGEST_PIECE
        sums.append(segment_sums(np.arange(0, whole + 1, LONGEST_PIECE), values[:whole]))
        rest = values[whole:].copy()
    if rest is not None and rest.size:
        sums.append(segment_sums(np.array([0, rest.size]), rest))
    total = Sum(every_cell(Dense(np.concatenate(sums)))).forward()
    return total.with_values(total.values.astype(dtype))


def _placed(
    blocks: Iterable[Tensor], places: Array | None, swap: bool = False
) -> Iterator[Entries]:
    """The blocks' entries, with their rows in the whole result."""
    first = 0
    for block in map(every_cell, blocks):
        rows, *others = coordinates(block)
        rows = rows + np.int64(first)
        coords = (rows if places is None else places[rows], *others)
        yield coords[::-1] if swap else coords, block.values
        first += block.shape[0]


class Delivery:
    def __init__(self, job: Job, plan: RowPlan, work: Work, runner: ThisProcess, budget: int):
        """`budget` is the number of operand entries in a block."""
        self.job, self.plan, self.work, self.runner = job, plan, work, runner
        self.here = Work(plan, work.sources, "cpu", work.entries)
        self.spans = _spans(work, budget)
        self.is_dense = False  # whether the result is, as it is written

    def results(self) -> Iterator[Tensor]:
        """With a progress bar. What goes wrong here is not the output file's fault."""
        try:
            for number, block in enumerate(self.runner.results(self.work, self.spans), 1):
                self.job.blocks, progress.fraction = number, min(1, number / len(self.spans))
                block = self.job.cast(block)
                yield block if self.is_dense else to_sparse(block)
        except Refusal as refusal:
            raise Explained(str(refusal)) from refusal

    def dense_rows(self, shape: Shape) -> int:
        return max(1, self.work.entries // max(1, math.prod(shape[1:])))

    def count(self) -> int:
        """A product's entries. Its spans are cut again, by the size of their results."""
        counted = [own for own in self.runner.map(self.work, Work.count, self.spans) if own]
        self.spans = [span for cuts, _ in counted for span in pairwise(cuts)]
        return sum(entries for _, entries in counted)

    def result(self, op: Op) -> Tensor | Stream:
        """Whole if it is small; otherwise as blocks that still lack their layout."""
        job, places = self.job, self.plan.places
        if isinstance(op, Sum) and len(op.axes()) == op.operands[0].ndim:
            job.blocks = len(self.spans)
            return reshape(_total(self.here.read(span, [0])[0] for span in self.spans), op.shape())

        # No rows at all show the result's kind, and whether it is a product that can be counted.
        sample, nnz = job.cast(self.here.compute((0, 0), {})), None
        shape, dtype = (self.spans[-1][1], *sample.shape[1:]), sample.dtype
        if isinstance(sample, Dense):
            check_room(job, math.prod(shape) * dtype.itemsize, "the dense result")
            self.spans = list(_split(self.spans, self.dense_rows(shape)))
            self.is_dense = job.layout in (None, "dense") and job.out.format != "tns"
            if self.is_dense and places is None and op.shape() == shape:
                nnz = math.prod(shape)
        elif self.here.count((0, 0), {}):
            nnz = self.count()
        small = job.budget // SMALL_SHARE
        if nnz is not None and dtype.kind != "b" and nnz * dtype.itemsize > small:
            return Stream(shape, dtype, nnz, "", self.results())

        # The writers need the number of entries first, so the blocks wait on disk.
        if places is None:
            kept = DiskRows(self.results())
        else:
            outline = empty_like((len(places), *shape[1:]), dtype)
            kept = sort_on_disk(_placed(self.results(), places), outline, self.work.entries)
        loses_rows = isinstance(op, Sum | Slice) and op.shape() != kept.shape
        if kept.nbytes > small and not loses_rows:
            return Stream(kept.shape, kept.dtype, kept.nnz, "", kept.blocks(), kept.all_true)
        whole = kept.block(0, kept.shape[0])
        whole = to_dense(whole) if self.is_dense else whole
        return reshape(whole, op.shape()) if loses_rows else whole

    def write(self, stream: Stream) -> None:
        job, shape, blocks = self.job, stream.shape, stream.blocks
        layout = job.choose_layout(shape, stream.nnz, self.is_dense, job.operands)
        nnz = math.prod(shape) if layout == "dense" else stream.nnz
        stream = stream._replace(layout=layout, nnz=nnz)
        check_room(job, _least_bytes(job, stream), f"a result of {nnz:,} entries")
        if job.is_preview or (layout == "dense" and job.out.format == "mtx"):
            size = show_bytes(nnz * stream.dtype.itemsize)
            raise Refusal(f"the result needs {size} of memory, unless -o names .npz or .h5")
        if layout == "csc":
            outline = empty_like(shape[::-1], stream.dtype)
            blocks = sort_on_disk(_placed(blocks, None, True), outline, self.work.entries).blocks()
        elif layout == "dense":
            blocks = (
                take(block, 0, range(*span))
                for block in blocks
                for span in _split([(0, block.shape[0])], self.dense_rows(shape))
            )
        finished = (job.finished(block, "csr" if layout == "csc" else layout) for block in blocks)
        job.deliver(stream._replace(blocks=finished), layout)
