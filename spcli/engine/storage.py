"""Moving values between their files, memory and disk, within the budget."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from spcli.engine import sort
from spcli.engine.blocks import FileRows, MemoryRows, Piece, Rows, gathered, placed_entries, widened
from spcli.engine.budget import Resources
from spcli.engine.chain import Chain, Pass, Workers
from spcli.engine.device_choice import DeviceChoice
from spcli.engine.expression import Input, Origin
from spcli.engine.local import ThisProcess
from spcli.engine.observer import Observer
from spcli.engine.spill import SpilledRows, spill
from spcli.engine.values import Deferred, Ledger, Value
from spcli.formats.blame import blamed
from spcli.formats.spool import require_disk
from spcli.formats.stored import Entries, Stored
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import DeviceFull, Explained, Refusal, TooLarge
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Axes, Tensor

if TYPE_CHECKING:
    from spcli.engine.cluster import Cluster

SORTING_BYTES = 96  # for each entry of a run: the batch before it, and the sort's own arrays
SORTING_BYTES_PER_AXIS = 16
LONGEST_RUN = 1 << 23  # entries; more would be no faster
SMALL_FILES = 1 << 20  # bytes in all, below which threads cost more than they save
KEPT_SHARE = 4  # a result in blocks stays in memory if it is this much smaller than what is free
WORTH_EVICTING = 1 << 12  # bytes


def blamed_name(source: Input, stored: Stored) -> str:
    """Lines are counted within a file of an archive, so a message names that file."""
    return f"{source.name}:{stored.member}" if stored.member and not source.member else source.name


def _up_to(most: int, pieces: Iterable[Piece], spec: Spec) -> Iterator[Piece]:
    entries = 0
    for first, piece in pieces:
        entries += piece.nnz
        if (size := spec._replace(nnz=entries).nbytes) > most:
            rows = first + piece.shape[0]
            raise TooLarge("", size * spec.shape[0] // rows, most)  # as if the rest were alike
        yield first, piece


class Storage:
    def __init__(self, resources: Resources, devices: DeviceChoice, observer: Observer) -> None:
        self.resources, self.devices, self.observer = resources, devices, observer
        self.ledger = Ledger()
        self.cluster: Cluster | None = None
        self._aside: dict[str, int] = {}

    def hold(self, content: Input | Rows | Deferred) -> Value:
        return Value(self.ledger, content)

    @property
    def free(self) -> int:
        room = self.resources.room
        return room - self.ledger.held - min(sum(self._aside.values()), room // 2)

    def set_aside(self, what: str, size: int) -> None:
        """For what is no tensor and stays in memory. Tensors keep half of their room regardless."""
        self._aside[what] = size

    def run_entries(self, spec: Spec) -> int:
        each = SORTING_BYTES + SORTING_BYTES_PER_AXIS * spec.ndim
        return min(max(self.free // each, sort.SHORTEST_RUN), LONGEST_RUN)

    @contextlib.contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """Memory for what is not a value."""
        self.make_room(size + (self.resources.room - size) // 2)
        self.ledger.held += size
        try:
            yield
        finally:
            self.ledger.held -= size

    @contextlib.contextmanager
    def timing(self, origin: Origin) -> Iterator[None]:
        """For a part of a step that runs on the CPU."""
        began = time.perf_counter() - cpu.compile_seconds
        yield
        self.observer.step_took(origin, time.perf_counter() - cpu.compile_seconds - began)

    def make_room(self, size: int, keep: Sequence[Value] = ()) -> None:
        """Spill other values, the largest first, until so much is free or none is left."""
        if self.free >= size:
            return
        for value in sorted(self.ledger.values, key=lambda value: -value.nbytes):
            if self.free < size and value.nbytes >= WORTH_EVICTING and value not in keep:
                self.evict(value)

    def clear_card(self) -> None:
        """Bring all values back to the host."""
        with self.observer.phase("download"):
            for value in self.ledger.values:
                if (tensor := value.tensor) is not None and tensor.device is not cpu:
                    value.put(MemoryRows(tensor.on(cpu)))

    def evict(self, value: Value) -> None:
        value.put(spill(self._pass(Chain(value), self.free), value.spec))

    # Reading a value in pieces.

    def _workers(self, own: Chain) -> Workers:
        wholes = [self.in_memory(value, keep=own.wholes) for value in own.wholes]
        sources = [value.content for value in own.sources if isinstance(value.content, Rows)]
        if self.resources.scheduler and not self.cluster:
            from spcli.engine.cluster import Cluster

            with self.observer.phase("startup"):
                self.cluster = Cluster(self.resources.scheduler, self.resources.threads)
        if self.cluster and own.workspaces:
            return self.cluster.workers_for(wholes, sources, self.devices.name)
        least_blocks = self.cluster.least_blocks if self.cluster else 1
        return ThisProcess(own, wholes, sources, self.devices, least_blocks)

    def _pass(self, own: Chain, free: int) -> Iterator[Piece]:
        workers, reserved = self._workers(own), max(own.workspaces.values(), default=0)
        needed = reserved + sum(value.nbytes for value in own.wholes)
        if isinstance(workers, ThisProcess) and workers.device is not cpu:
            free = min(free, workers.device.free_memory())
        going = Pass(own, workers, free - reserved, self.resources.utmost - needed, self.observer)
        try:
            yield from going.pieces(range(own.length))
        except DeviceFull as refusal:
            raise Explained(f"a single row is too large: {refusal}") from None
        except TooLarge as refusal:
            size = needed + refusal.size + max(0, going.utmost - refusal.available)
            step = own.value.content
            what = f"a single row of {step.origin.text}" if isinstance(step, Deferred) else "a row"
            raise Explained(str(self.resources.refusal(what, size))) from None
        except Refusal as refusal:  # whoever reads the pieces is not to blame
            raise Explained(str(refusal)) from refusal

    def blocks(self, value: Value) -> Iterator[Piece]:
        """Whole rows, on the host. A deferred value is computed on the way."""
        self.open(value)
        own = Chain(value)
        for whole in own.wholes:
            self.in_memory(whole, keep=own.wholes)
        reserved = max(own.workspaces.values(), default=0)
        rest = self.resources.room - reserved - sum(value.nbytes for value in own.wholes)
        self.make_room(reserved + rest // 3, keep=own.wholes)
        return self._pass(own, self.free)

    def pieces(self, value: Value) -> Iterator[Piece]:
        """As `blocks`, but a long row may come in several pieces."""
        self.open(value)
        if not isinstance(rows := value.content, SpilledRows) or rows.spec.is_dense:
            return self.blocks(value)
        return self._counted(rows.pieces(self.run_entries(rows.spec)), rows.spec)

    def _counted(self, pieces: Iterable[Piece], spec: Spec) -> Iterator[Piece]:
        entries = 0
        for number, piece in enumerate(pieces, 1):
            entries += piece[1].nnz
            self.observer.block_done(number, entries / spec.nnz)
            yield piece

    # Changing where a value is.

    def sorted(self, batches: Iterable[Entries], spec: Spec, is_bounded: bool = False) -> Rows:
        return sort.sort_on_disk(batches, spec, self.run_entries(spec), is_bounded)

    def turned(self, value: Value, order: Axes, is_last_use: bool) -> Rows:
        """With its axes in another order. A file that nothing else needs is sorted only once."""
        if (tensor := value.tensor) is not None and tensor.is_dense:
            return MemoryRows(permute(tensor, order))
        self.make_room(self.resources.room // 3)
        source = value.content
        if (
            isinstance(source, Input)
            and source.stored
            and source.stored.has_batches
            and is_last_use
        ):
            batches = self._batches(source)
        else:
            batches = (placed_entries(*piece) for piece in self.pieces(value))
        spec = value.spec._replace(shape=tuple(value.spec.shape[axis] for axis in order))
        return self.sorted(((tuple(x[n] for n in order), values) for x, values in batches), spec)

    def store(self, value: Value, most: int = sys.maxsize) -> None:
        """Compute a deferred value, into memory if it is small, and otherwise onto disk.

        Raises TooLarge as soon as it has more than `most` bytes.
        """
        if not isinstance(step := value.content, Deferred):
            return
        if step.least_bytes > most:
            raise TooLarge("", step.least_bytes, most)
        if step.least_bytes > self.free:
            require_disk(step.least_bytes, f"the result of {step.origin.text}")
        pieces = _up_to(most, self.blocks(value), step.spec)
        held, room = list[Piece](), self.free // KEPT_SHARE
        for piece in pieces:
            held.append(piece)
            if (room := room - piece[1].nbytes) < 0:
                drained = (held.pop(0) for _ in range(len(held)))
                return value.put(spill(chain(drained, pieces), step.spec))
        spec = like(step.spec, step.spec.shape, step.spec.dtype, sum(x.nnz for _, x in held))
        value.put(MemoryRows(gathered(held, spec)))

    def in_memory(self, value: Value, keep: Sequence[Value] = ()) -> Tensor:
        """Others make way for it, but for those in `keep`."""
        if isinstance(value.content, Input) and self.can_load(value.content):
            self.load([value])
        self.open(value)
        try:
            self.store(value, self.resources.utmost)
        except TooLarge as refusal:
            raise self.resources.refusal("holding the result whole", refusal.size) from None
        if value.tensor is None:
            spec = value.spec
            if spec.nbytes > self.resources.utmost:
                raise self.resources.refusal("holding it whole", spec.nbytes)
            self.make_room(spec.nbytes + (self.resources.room - spec.nbytes) // 2, keep)
            with self.observer.phase("read"):
                if isinstance(rows := value.content, SpilledRows) and not spec.is_dense:
                    pieces = rows.pieces(sort.SHORTEST_RUN)
                else:
                    pieces = self._pass(Chain(value), self.free - spec.nbytes)
                value.put(MemoryRows(gathered(pieces, spec)))
        assert value.tensor is not None
        return value.tensor

    # Reading files.

    def can_load(self, source: Input, share: float = 1) -> bool:
        assert source.stored is not None
        return source.stored.loading_bytes() <= share * self.free

    def load(self, values: Sequence[Value]) -> None:
        """Read files whole, side by side."""

        def read(source: Input) -> Tensor:
            stored, source.stored = source.stored, None
            assert stored is not None
            with blamed(blamed_name(source, stored)):
                return stored.load()

        sources = [value.content for value in values if isinstance(value.content, Input)]
        is_large = sum(x.stored.size or SMALL_FILES for x in sources if x.stored) >= SMALL_FILES
        with self.observer.phase("read"):
            tensors = list((cpu.map if is_large else map)(read, sources))
        for value, source, tensor in zip(values, sources, tensors, strict=True):
            value.put(MemoryRows(tensor))
            source.spec = value.spec

    def _batches(self, source: Input) -> Iterator[Entries]:
        stored, source.stored = source.stored, None
        spec = stored.spec() if stored else None
        assert stored is not None and spec is not None
        with blamed(blamed_name(source, stored)):
            yield from stored.batches(self.run_entries(spec) // 2)

    def open(self, value: Value) -> None:
        """Make a file readable by rows: as it is, or sorted onto disk, or else loaded."""
        if not isinstance(source := value.content, Input):
            return
        stored = source.stored
        assert stored is not None
        if not stored.has_batches or (spec := stored.spec()) is None or not spec.cells:
            if stored.loading_bytes() > self.resources.utmost:
                what = f"{source.name}: reading such a file"
                raise self.resources.refusal(what, stored.loading_bytes())
            self.make_room(stored.loading_bytes())
            return self.load([value])
        self.make_room(self.resources.room // 3)
        name = blamed_name(source, stored)
        with self.observer.phase("read"):
            with blamed(name):
                is_direct = stored.has_rows and stored.verify_rows() <= self.run_entries(spec)
            if is_direct:
                value.put(rows := FileRows(name, stored, spec, source.path, source.member))
                if spec.dtype.kind in "iu" and not spec.is_dense:  # duplicates may widen the type
                    for _, block in self.blocks(value):
                        rows.spec = rows.spec._replace(dtype=widened(rows.spec.dtype, block.dtype))
            else:
                value.put(self.sorted(self._batches(source), spec, stored.is_bounded))
        source.stored, source.spec = None, value.spec

    def close(self) -> None:
        if self.cluster:
            self.cluster.close()
