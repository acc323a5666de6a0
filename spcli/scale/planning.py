"""From operands that may not fit to an op on blocks: what is loaded, streamed or spilled."""

from contextlib import closing

from spcli.calls import Call
from spcli.formats.reading import blamed
from spcli.job import Job
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal, TooLarge, show_bytes
from spcli.kernels.layout import empty_like
from spcli.kernels.ops.base import RowPlan
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Axes, Tensor
from spcli.operands import Found, Operand
from spcli.scale.disk import run_entries, sort_on_disk
from spcli.scale.results import Delivery, check_room
from spcli.scale.rows import FileRows, MemoryRows, Rows
from spcli.scale.work import ThisProcess, Work

Operands = dict[str, Operand | Found]

# Times its size, for an operand that is needed whole. Unless it is CSR, it must be sorted too.
LOADING_ROOM, SORTING_ROOM = 1.25, 2.5
ROOM_PER_ENTRY = 96  # bytes of budget per entry of a block: up to three blocks, with temporaries
LARGEST_BLOCK = 1 << 21  # entries; more would be no faster
BLOCKS_PER_WORKER = 4
GRANULES = 4  # pieces of each operand per block, by which the blocks are cut
SPARE = 1 << 26  # bytes that one allocation may always take; no row can be cut in two


def _outlined(found: Operands) -> dict[str, Operand]:
    def outline(own: Found) -> Operand:
        tensor = own.stored.outline()
        assert tensor is not None
        return Operand(own.name, tensor, own.format, own.stored.layout)

    return {word: outline(own) if isinstance(own, Found) else own for word, own in found.items()}


def _held(found: Operands) -> int:
    return sum(own.tensor.nbytes for own in found.values() if isinstance(own, Operand))


def _loading_room(own: Found) -> float:
    return LOADING_ROOM if FileRows.suits(own) or own.stored.layout == "dense" else SORTING_ROOM


def _loaded(job: Job, found: Operands, words: list[str], why: str, room: float = 0) -> Operands:
    waiting = {word: own for word in words if isinstance(own := found[word], Found)}
    need = _held(found) + sum(x.stored.size * max(room, _loading_room(x)) for x in waiting.values())
    if waiting and need > job.budget:
        names = ", ".join(own.name for own in list(waiting.values())[:3])
        sizes = f"about {show_bytes(need)} of memory, but {show_bytes(job.budget)} is available"
        raise Refusal(f"{names}: {why}, which needs {sizes}")
    return found | dict(zip(waiting, cpu.map(Found.load, waiting.values()), strict=True))


def load_what_cannot_stream(job: Job, call: Call, found: Operands) -> Operands:
    """Load each operand that is needed whole, or refuse at once."""
    waiting = {word: own.stored for word, own in found.items() if isinstance(own, Found)}
    # With its shape still unknown, a file cannot be checked against others.
    is_alone = call.name in ("convert", "transpose")
    unread = [
        word
        for word, stored in waiting.items()
        if stored.outline() is None or (stored.is_bounded and not is_alone)
    ]
    found = _loaded(job, found, unread, "such a file is read whole")
    words, plan = call.all_words(), call.bind(_outlined(found)).row_plan()
    if plan is None:
        if job.scheduler:
            raise Refusal(f"this {call.name} does not work row by row, so it cannot use a cluster")
        return _loaded(job, found, words, f"this {call.name} cannot go row by row", SORTING_ROOM)
    whole = [word for word, offset in zip(words, plan.offsets, strict=True) if offset is None]
    return _loaded(job, found, whole, f"{call.name} uses it whole")


def _rows_of(own: Operand | Found, order: Axes | None, room: int, batch: int, granule: int) -> Rows:
    """With its axes in this order. It may take `room` bytes if it is loaded."""
    is_turned = order is not None and order != tuple(range(len(order)))
    if isinstance(own, Found) and FileRows.suits(own) and not is_turned:
        return FileRows(own)
    if isinstance(own, Found) and own.stored.size * SORTING_ROOM <= room:
        own = own.load()
    if isinstance(own, Operand):
        return MemoryRows(permute(own.tensor, order) if order else own.tensor)
    outline = own.stored.outline()
    assert outline is not None
    axes = order or range(outline.ndim)
    turned = empty_like(tuple(outline.shape[axis] for axis in axes), outline.dtype)
    batches = (
        (tuple(coords[n] for n in axes), values) for coords, values in own.stored.batches(batch)
    )
    with blamed(own.name):
        return sort_on_disk(batches, turned, granule, own.stored.is_bounded)


def _block_entries(job: Job, found: Operands, plan: RowPlan) -> int:
    """Each block passes over the whole operands once more, so it should be no smaller."""
    tensors: list[Tensor] = plan.op.tensors()
    whole = sum(x.nnz for x, offset in zip(tensors, plan.offsets, strict=True) if offset is None)
    left = max(job.budget - _held(found), job.budget // 8)
    return max(1, min(left // ROOM_PER_ENTRY, max(LARGEST_BLOCK, 2 * whole)))


def run_in_blocks(job: Job, call: Call, found: Operands, too_large: TooLarge | None) -> None:
    """`too_large` is why the op did not run whole, if that was tried."""
    words, outlined = call.all_words(), _outlined(found)
    job.operands, op = [outlined[word] for word in words], call.bind(outlined)
    cpu.limit_memory(max(job.budget, SPARE))
    if too_large:
        try:
            check_room(job, too_large.size // 4, "writing it in blocks")  # text can be that small
        except Refusal as refusal:
            raise Refusal(f"{too_large}; {refusal}") from None
    with job.watch.phase("compute"):
        if (plan := op.row_plan()) is None:
            raise Refusal(f"this {call.name} does not work row by row, so it cannot use a cluster")
    job.open_device(op)
    runner = ThisProcess()
    if job.scheduler:
        from spcli.scale.cluster import Cluster

        with job.watch.phase("startup"):
            runner = Cluster(job.scheduler)

    with closing(runner):
        entries = _block_entries(job, found, plan)
        keys = {
            place: (words[place], plan.order if place == 0 else None)
            for place, offset in enumerate(plan.offsets)
            if offset is not None
        }
        granule, room = entries // (GRANULES * len(keys)) + 1, job.budget // (4 * len(keys))
        sizes = room, run_entries(job.budget - _held(found)), granule
        with job.watch.phase("read"):
            rows = {
                (x, order): _rows_of(found[x], order, *sizes) for x, order in set(keys.values())
            }
        sources = {place: rows[key] for place, key in keys.items()}
        job.operands = [
            own._replace(unloaded=sources[place].nnz) if place in sources else own
            for place, own in enumerate(job.operands)
        ]
        if runner.workers > 1:
            share = sum(x.nnz for x in sources.values()) // (BLOCKS_PER_WORKER * runner.workers)
            granule = min(granule, share // GRANULES + 1)
        work = Work(plan, sources, job.choice.name, entries)
        with job.watch.phase("compute"):
            delivery = Delivery(job, plan, work, runner, granule * GRANULES * len(keys))
            result = delivery.result(op)
        if isinstance(result, Stream):
            delivery.write(result)
        else:
            job.run(lambda: result, job.operands)
