"""A value as the stream of blocks that a writer takes."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from spcli.engine.blocks import FileRows, MemoryRows
from spcli.engine.budget import LEAST_ROOM
from spcli.engine.spill import SpilledRows
from spcli.engine.storage import Storage
from spcli.engine.values import Deferred, Value
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import DeviceFull
from spcli.kernels.layout import to_layout
from spcli.kernels.spec import WORD, working_bytes
from spcli.kernels.tensor import Dense, Tensor

POINTERS_SHARE = 16  # of the free memory, for the row pointers of a block


def _pattern_of(value: Value) -> Value:
    """The earliest value with the same stored positions."""
    while isinstance(step := value.content, Deferred) and step.op.keeps_pattern(step.specs):
        value = step.inputs[0]
        if step.cut.along[0]:
            break
    return value


def least_bytes(value: Value) -> int:
    """Of a deferred result, as far as that is known without computing it."""
    if value.spec.is_dense:
        return value.spec.nbytes
    step = _pattern_of(value).content
    return step.least_bytes if isinstance(step, Deferred) else 0


def count_entries(storage: Storage, value: Value) -> int:
    """Writers need this first. Where it cannot be counted cheaply, the value is computed for it."""
    storage.open(value)
    pattern = _pattern_of(value)
    source = pattern.content
    if value.spec.is_dense:
        return value.spec.cells
    if value.spec.dtype.kind != "b":  # of which a writer must know whether all are true
        if isinstance(source, FileRows):
            return sum(block.nnz for _, block in storage.blocks(pattern))
        if not isinstance(source, Deferred) or source.op.knows_entries:
            return pattern.spec.nnz
        if counter := source.op.counter(source.specs):
            counting = storage.hold(source._replace(op=counter, least_bytes=0))
            return sum(int(count.values) for _, count in storage.blocks(counting))
    storage.store(value)
    if isinstance(value.content, FileRows):
        storage.evict(value)
    return value.spec.nnz


def is_all_true(value: Value) -> bool:
    """After `count_entries`."""
    if isinstance(rows := value.content, SpilledRows):
        return rows.entries.all_true
    return (
        value.spec.dtype.kind == "b"
        and value.tensor is not None
        and bool(value.tensor.values.all())
    )


def _in_layout(block: Tensor, layout: str | None, most_pointers: int) -> Iterator[Tensor]:
    if layout != "csr" or block.layout == "csr":
        yield to_layout(block, layout) if layout else block
        return
    rows, step = MemoryRows(block), max(1, most_pointers // max(1, math.prod(block.shape[1:-1])))
    for first in range(0, block.shape[0], step):
        yield to_layout(rows.block(range(first, min(first + step, block.shape[0]))), layout)


def _within(
    context: Callable[[], AbstractContextManager[None]], blocks: Iterator[Tensor]
) -> Iterator[Tensor]:
    """Each block is made inside the context, and used outside it."""
    while True:
        with context():
            block = next(blocks, None)
        if block is None:
            return
        yield block
        del block


def _on_host(storage: Storage, tensor: Tensor, layout: str | None) -> Tensor:
    """A card converts it first, if it has the room."""
    with contextlib.suppress(DeviceFull), tensor.device.working():
        tensor, layout = to_layout(tensor, layout) if layout else tensor, None
    if tensor.device is not cpu:
        with storage.observer.phase("download"):
            cpu.require(tensor.nbytes)
            tensor = tensor.on(cpu)
    return to_layout(tensor, layout) if layout else tensor


def blocks_in(storage: Storage, value: Value, layout: str | None) -> Iterable[Tensor]:
    """On the host, and in this layout if one is given. They can be read once."""
    if not value.spec.cells or not value.spec.shape:
        storage.in_memory(value)
    if (tensor := value.tensor) is not None:
        pointers = WORD * math.prod(tensor.shape[:-1]) if layout == "csr" else 0
        is_ready = tensor.layout == (layout or tensor.layout) and not isinstance(tensor, Dense)
        converting = 2 * pointers + (0 if is_ready else working_bytes(tensor))
        if converting <= max(storage.free, LEAST_ROOM) or not tensor.cells:
            return [_on_host(storage, tensor, layout)]
    blocks: Iterator[Tensor] = (block for _, block in storage.blocks(value))
    observer = storage.observer
    if storage.devices.name == "cpu":  # the next block is computed while one is written
        blocks = cpu.ahead(_within(observer.computing_ahead, blocks))
        blocks = _within(partial(observer.phase, "wait"), blocks)
    else:
        blocks = _within(partial(observer.phase, "compute"), blocks)
    most_pointers = max(storage.free, LEAST_ROOM) // (POINTERS_SHARE * WORD)
    return (part for block in blocks for part in _in_layout(block, layout, most_pointers))
