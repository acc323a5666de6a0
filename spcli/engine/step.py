"""Running one step: whole if it fits, and otherwise in the fastest way that does."""

import contextlib
from collections.abc import Iterator, Sequence

from spcli.engine.blocks import MemoryRows, Piece, Rows, placed_entries
from spcli.engine.cuts import Cut, Way, cuts, ways, whole_need
from spcli.engine.device_choice import ROOM
from spcli.engine.plan import Step, described
from spcli.engine.storage import Storage
from spcli.engine.tasks import forward
from spcli.engine.values import Deferred, Value
from spcli.formats.stored import Entries
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.errors import DeviceFull, Explained, Refusal, TooLarge
from spcli.kernels.limits import limited
from spcli.kernels.ops.base import Op
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Coo, Tensor

LONGEST_CHAIN = 24  # deferred steps in a row
WORTH_OVERLAPPING = 1 << 27  # bytes of a result
LEAST_SPARE = 1 << 22  # bytes for a result of unforeseen size


class StepRun:
    def __init__(self, step: Step, inputs: Sequence[Value], storage: Storage) -> None:
        assert step.node.op is not None
        self.step, self.op, self.origin = step, step.node.op, step.node.origin
        self.inputs, self.storage, self.resources = inputs, storage, storage.resources
        self.least_bytes = 0  # of the result, as far as an attempt to compute it whole has shown
        if count := self.op.computed_settings:
            self.op, self.inputs = self.settled(inputs[-count:]), inputs[:-count]

    def settled(self, settings: Sequence[Value]) -> Op:
        try:
            tensors = [self.storage.in_memory(value, keep=settings) for value in settings]
            op = self.op.settled([x.moved(x.device.download) for x in tensors])
            op.infer(self.specs[: -len(settings)])
        except Refusal as refusal:
            raise Explained(f"{described(self.step.node)}: {refusal}") from None
        return op

    @property
    def specs(self) -> list[Spec]:
        """They grow more exact as the inputs are read or computed."""
        return [value.spec for value in self.inputs]

    @property
    def tensors(self) -> list[Tensor]:
        """Of the inputs that are in memory."""
        return [tensor for value in self.inputs if (tensor := value.tensor) is not None]

    def run(self) -> Value:
        on_cluster = bool(self.resources.scheduler)
        if not on_cluster and self.load_if_they_fit():
            self.use_counted_op()
            if cut := self.cut_for_writing():
                return self.storage.hold(self.deferred(cut)._replace(would_fit=True))
            if whole := self.try_whole():
                return self.storage.hold(whole)
        needs = []
        for way in ways(self.op, self.specs, on_cluster):
            needs.append(self.need(way))
            if needs[-1] <= self.resources.utmost:
                return self.storage.hold(self.in_this_way(way))
        raise self.resources.refusal(described(self.step.node), min(needs))

    def need(self, way: Way) -> int:
        """The size of a deferred operand that is needed whole shows only as it is computed."""
        try:
            for number in way.wholes(len(self.inputs)):
                self.storage.store(self.inputs[number], self.resources.utmost)
        except TooLarge as refusal:
            return refusal.size
        return way.need(self.op, self.specs)

    def in_this_way(self, way: Way) -> Rows | Deferred:
        if way.cut:
            deferred = self.deferred(way.cut)
            return deferred if way.cut.place == 0 else self.sorted_by_rows(deferred)
        if way.kind == "permute" and (order := self.op.permutation(self.specs)):
            return self.storage.turned(self.inputs[0], order, bool(self.step.frees))
        if way.kind == "accumulate":
            return self.accumulated()
        return self.moved() if way.kind == "move" else self.whole_after_evicting()

    def whole(self, memory: int) -> Rows | Deferred:
        """With all inputs in memory. `memory` is for a result of unforeseen size.

        What a card cannot hold goes through it in blocks of rows, or else runs on the CPU.
        """
        device = self.storage.devices.open(self.op, self.tensors)
        with contextlib.suppress(DeviceFull):
            return self.whole_on(device, memory)
        self.storage.clear_card()
        for cut in cuts(self.op, self.specs):
            if cut.is_by_rows and device.has_room(ROOM * cut.need(self.op, self.specs)):
                return self.deferred(cut)
        self.storage.observer.lacked_room(self.origin)
        return self.whole_on(cpu, memory)

    def whole_on(self, device: Device, memory: int) -> Rows:
        observer = self.storage.observer
        device.require(sum(x.nbytes for x in self.tensors if x.device is not device))
        for value in self.inputs:
            if (tensor := value.tensor) is not None and tensor.device is not device:
                with observer.phase("upload"), device.working():
                    value.put(MemoryRows(tensor.on(device)))  # and there it stays
        with limited(memory=memory):
            result, seconds = forward(self.op, self.tensors, self.origin, device)
        observer.step_took(self.origin, seconds)
        return MemoryRows(result)

    def load_if_they_fit(self) -> bool:
        """Whether all inputs are now in memory, with room beside them for the op to work."""
        storage = self.storage
        if any(value.tensor is None for value in self.inputs):
            if self.step.takes_few_rows or 2 * whole_need(self.op, self.specs) > storage.free:
                return False
            for value in self.inputs:
                storage.in_memory(value, keep=self.inputs)
        return self.op.memory(self.tensors) <= storage.free

    def use_counted_op(self) -> None:
        """Take an op that knows its result's size, if there is one. It spares refused attempts."""
        if self.storage.devices.open(self.op, self.tensors) is cpu:
            with self.storage.timing(self.origin):
                self.op = self.op.counted(self.tensors) or self.op

    def cut_for_writing(self) -> Cut | None:
        """A large last step of known size is cut even if it fits, to overlap the writing."""
        op, specs = self.op, self.specs
        if not self.step.goes_to_file or self.storage.devices.name != cpu.name:
            return None
        result = op.infer(specs)
        if not (result.is_dense or op.knows_entries) or result.nbytes < WORTH_OVERLAPPING:
            return None
        if self.op.memory(self.tensors) > self.storage.free:
            return None  # the budget decides how it is cut
        return next((cut for cut in cuts(op, specs) if cut.is_by_rows), None)

    def try_whole(self) -> Rows | Deferred | None:
        """None if the result turns out too large, which shows before it is allocated."""
        if (spare := self.storage.free - self.op.memory(self.tensors)) < 0:
            return None
        try:
            return self.whole(spare)
        except TooLarge as refusal:
            self.least_bytes = refusal.size
            return None

    def whole_after_evicting(self) -> Rows | Deferred:
        operands = [self.storage.in_memory(value, keep=self.inputs) for value in self.inputs]
        self.storage.make_room(self.resources.room, keep=self.inputs)
        need = sum(x.nbytes for x in operands) + self.op.memory(operands)
        try:
            return self.whole(max(self.resources.utmost - need, LEAST_SPARE))
        except TooLarge as refusal:
            raise self.resources.refusal(described(self.step.node), need + refusal.size) from None

    def deferred(self, cut: Cut) -> Deferred:
        storage, inputs = self.storage, list(self.inputs)
        wholes = [value for n, value in enumerate(inputs) if n not in cut.along]
        for value in wholes:
            storage.in_memory(value, keep=wholes)
        specs = self.specs
        for number, axis in cut.along.items():
            value, ndim = inputs[number], specs[number].ndim
            if axis:
                order = axis, *(other for other in range(ndim) if other != axis)
                is_last_use = (
                    self.step.node.inputs[number] in self.step.frees and inputs.count(value) == 1
                )
                inputs[number] = storage.hold(storage.turned(value, order, is_last_use))
            storage.open(inputs[number])
            specs[number] = specs[number]._replace(dtype=inputs[number].spec.dtype)

        earlier = [step for value in inputs if isinstance(step := value.content, Deferred)]
        depth = 1 + max((step.depth for step in earlier), default=0)
        need = cut.need(self.op, specs)
        chain_need = need + sum(step.need for step in earlier)
        if depth > LONGEST_CHAIN or (chain_need > self.resources.utmost // 2 and earlier):
            for value in inputs:
                storage.store(value)
            specs = [own._replace(nnz=x.spec.nnz) for own, x in zip(specs, inputs, strict=True)]
            depth, chain_need = 1, need
        result, least_bytes = self.op.infer(specs), self.least_bytes
        if result.is_dense:
            least_bytes = result.nbytes
        elif not any(isinstance(x.content, Deferred) and not x.spec.is_dense for x in inputs):
            least_bytes = max(least_bytes, result._replace(nnz=self.op.least_entries(specs)).nbytes)
        return Deferred(
            self.op, cut, inputs, specs, result, self.origin, depth, chain_need, least_bytes
        )

    def sorted_by_rows(self, deferred: Deferred) -> Rows:
        """Of a result that is computed along another axis."""
        blocks = self.storage.blocks(self.storage.hold(deferred))
        batches = (placed_entries(first, block, deferred.cut.place) for first, block in blocks)
        return self.storage.sorted(batches, deferred.spec)

    def accumulated(self) -> Rows:
        (value,) = self.inputs
        self.storage.open(value)
        accumulator = self.op.accumulator(self.specs)
        assert accumulator is not None

        def pieces() -> Iterator[Piece]:
            for piece in self.storage.pieces(value):
                with self.storage.timing(self.origin):  # of what the accumulator does with it
                    yield piece

        with self.storage.reserving(accumulator.nbytes):
            return MemoryRows(accumulator.result(pieces))

    def moved(self) -> Rows:
        (value,) = self.inputs
        self.storage.open(value)
        with self.storage.reserving(Way("move").need(self.op, self.specs)):
            pieces = (placed_entries(*piece) for piece in self.storage.pieces(value))
            batches = (batch for entries in pieces for batch in self.moved_entries(entries))
            return self.storage.sorted(batches, self.op.infer(self.specs))

    def moved_entries(self, entries: Entries) -> Iterator[Entries]:
        """The op is applied to a tensor of the whole shape, which has only these entries."""
        coords, values = entries
        spare = max(self.storage.free // 4, LEAST_SPARE)
        try:
            with limited(memory=spare), self.storage.timing(self.origin):
                result = self.op.forward([Coo(self.specs[0].shape, coords, values)])
        except TooLarge:  # the op repeats entries
            if (half := values.size // 2) == 0:
                raise
            for part in (slice(half), slice(half, None)):
                yield from self.moved_entries((tuple(x[part] for x in coords), values[part]))
        else:
            yield placed_entries(0, result)
