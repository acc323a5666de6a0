"""Deferred steps, run on one block of rows after another.

How long a block may be is learnt on the way: one that would not fit is refused before it
allocates, and is cut shorter. No result depends on where the cuts fall.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from spcli.engine.blocks import Piece, Rows
from spcli.engine.budget import LEAST_ROOM
from spcli.engine.cuts import HEADROOM, READING
from spcli.engine.observer import Observer
from spcli.engine.tasks import Apply, Done, Instruction, Read, Take, Task, TurnBack
from spcli.engine.values import Deferred, Value
from spcli.kernels.errors import DeviceFull, TooLarge
from spcli.kernels.kernel import Array
from spcli.kernels.spec import working_bytes

BLOCKS_AT_ONCE = 3  # one is computed while another is converted and written
LARGEST_BLOCK = 1 << 27  # bytes, unless the whole operands are larger; more would be no faster
REUSED_BLOCK = 1 << 25  # bytes. The allocator reuses the pages of arrays below this size
GROWTH_PER_BLOCK = 1 << 14  # bytes. Under a tiny budget blocks grow, or there would be millions
AIM = 0.8  # of the allowance
MOST_GROWTH = 8  # of a block's length, from one to the next


class Chain:
    """A value, with the deferred steps that lead to it and the values at which those start."""

    def __init__(self, value: Value) -> None:
        self.value = value
        self.wholes: list[Value] = []
        self.sources: list[Value] = []
        self.workspaces: dict[Value, int] = {}
        self._collect(value)
        step = value.content
        self.length = value.spec.shape[step.cut.place if isinstance(step, Deferred) else 0]

    @property
    def steps(self) -> list[Deferred]:
        return [value.content for value in self.workspaces if isinstance(value.content, Deferred)]

    def _collect(self, value: Value) -> None:
        if not isinstance(step := value.content, Deferred):
            if value not in self.sources:
                self.sources.append(value)
            return
        self.workspaces[value] = step.cut.workspace(step.op, step.specs)
        for number, own in enumerate(step.inputs):
            if number in step.cut.along:
                self._collect(own)
            elif own not in self.wholes:
                self.wholes.append(own)


class Assembler:
    """Lists the instructions for one block of a chain. Each method gives the slot of its result."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.instructions: list[Instruction] = []
        self.slots: dict[tuple[Value, range], int] = {}

    def add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.chain.wholes) + len(self.instructions) - 1

    def rows(self, value: Value, part: range) -> int:
        if (value, part) not in self.slots:
            self.slots[value, part] = self.add(self.instruction(value, part))
        return self.slots[value, part]

    def instruction(self, value: Value, part: range) -> Instruction:
        if not isinstance(step := value.content, Deferred):
            return Read(self.chain.sources.index(value), part)
        parts, operands = step.cut.source_parts(step.specs, part), []
        for number, operand in enumerate(step.inputs):
            if number not in parts:
                operands.append(self.chain.wholes.index(operand))
                continue
            slot, axis = self.chosen_rows(operand, parts[number]), step.cut.along[number]
            operands.append(self.add(TurnBack(slot, axis)) if axis else slot)
        op = step.op.for_part(step.specs, step.cut.place, part)
        return Apply(op, tuple(operands), self.chain.workspaces[value], step.origin)

    def chosen_rows(self, value: Value, indices: range | Array) -> int:
        """They are taken out of the range that they span."""
        if not len(indices):
            return self.rows(value, range(0))
        low, high = sorted((int(indices[0]), int(indices[-1])))
        slot = self.rows(value, range(low, high + 1))
        if not isinstance(indices, range):
            return self.add(Take(slot, indices - low))
        shifted = range(indices.start - low, indices.stop - low, indices.step)
        return slot if indices.step == 1 else self.add(Take(slot, shifted))


class Workers(Protocol):
    """Who runs the tasks of one pass."""

    least_blocks: int
    sources: Sequence[Rows]

    @property
    def in_flight(self) -> int:
        """Tasks at a time."""

    def submit(self, task: Task) -> Callable[[], Done]:
        """Gives a call that waits for the task, or raises TooLarge."""


class Pass:
    """Once over a chain. Its blocks share `free` bytes, but a single row may take `utmost`."""

    def __init__(self, chain: Chain, workers: Workers, free: int, utmost: int, observer: Observer):
        self.chain, self.workers, self.utmost, self.observer = chain, workers, utmost, observer
        largest = max(LARGEST_BLOCK, 4 * sum(value.nbytes for value in chain.wholes))
        step = chain.value.content
        if isinstance(step, Deferred) and step.would_fit:
            largest = REUSED_BLOCK
        # Each block repeats the work on whole operands, so blocks must not be tiny beside that.
        least = min(int(HEADROOM * max(chain.workspaces.values(), default=0)), utmost)
        self.share = max(least, min(free // BLOCKS_AT_ONCE, largest))
        self.length = self.longest = -(-chain.length // workers.least_blocks)
        self.done = 0
        if isinstance(step, Deferred) and step.least_bytes:
            self._scale(chain.length, self.allowance / step.least_bytes)

    @property
    def allowance(self) -> int:
        return max(
            self.share, min((1 + self.done) * GROWTH_PER_BLOCK, LEAST_ROOM // BLOCKS_AT_ONCE)
        )

    def _scale(self, length: int, factor: float) -> None:
        self.length = max(1, min(int(length * AIM * factor), self.longest))

    def _next_task(self, rest: range) -> tuple[range, Task, int]:
        """The next rows, cut short until their operands fit; and the bytes of those."""
        while True:
            part = rest[: self.length]
            assembler = Assembler(self.chain)
            assembler.rows(self.chain.value, part)
            allowance = self.allowance if len(part) > 1 else self.utmost
            task = Task(assembler.instructions, allowance, len(rest) / len(part) - 1)
            blocks = (self.workers.sources[source].spec_of(rows) for source, rows in task.reads())
            if (size := READING * sum(map(working_bytes, blocks))) <= task.allowance:
                return part, task, size
            self._shorten(part, TooLarge("", size, task.allowance))

    def _shorten(self, part: range, refusal: TooLarge) -> None:
        if len(part) == 1:
            raise refusal
        self._scale(len(part), min(refusal.available / refusal.size, 0.9))
        if isinstance(refusal, DeviceFull):  # which the allowance knows nothing of
            self.longest = self.length

    def pieces(self, rest: range) -> Iterator[Piece]:
        pending = deque[tuple[range, int, Callable[[], Done]]]()
        while rest or pending:
            while rest and len(pending) < self.workers.in_flight:
                part, task, reading = self._next_task(rest)
                pending.append((part, reading, self.workers.submit(task)))
                rest = rest[len(part) :]
            part, reading, outcome = pending.popleft()
            if done := self._finish(part, reading, outcome):
                yield part.start, done.block
                del done
            elif pending:  # the rows after these are under way
                yield from self.pieces(part)
            else:
                rest = range(part.start, part.stop + len(rest))

    def _finish(self, part: range, reading: int, outcome: Callable[[], Done]) -> Done | None:
        """None if the block was too large. Either way, the next one's length is learnt from it."""
        try:
            done = outcome()
        except TooLarge as refusal:
            self._shorten(part, refusal)
            return None
        self.done += 1
        self._scale(len(part), min(self.allowance / max(1, reading, done.peak), MOST_GROWTH))
        self.observer.block_done(self.done, part.stop / self.chain.length)
        for origin, seconds in done.seconds:
            self.observer.step_took(origin, seconds)
        return done
