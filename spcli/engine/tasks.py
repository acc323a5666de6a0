"""One block of a chain of deferred steps: plain data, which any process can run."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from spcli.engine.expression import Origin
from spcli.kernels.device import Device
from spcli.kernels.errors import Explained, Refusal, TooLarge
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_dense
from spcli.kernels.limits import limited
from spcli.kernels.ops.base import Op
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.primitives.take import take
from spcli.kernels.spec import working_bytes
from spcli.kernels.tensor import Tensor

REARRANGING = 4  # times a block's size


class Read(NamedTuple):
    source: int
    part: range


class Take(NamedTuple):
    """Some of the rows of a block, which were made as a range."""

    slot: int
    indices: range | Array

    def __call__(self, block: Tensor) -> Tensor:
        listed = (
            self.indices if isinstance(self.indices, range) else block.device.upload(self.indices)
        )
        return take(block, 0, listed)


class TurnBack(NamedTuple):
    """A block's first axis goes back to where the op expects it."""

    slot: int
    axis: int

    def __call__(self, block: Tensor) -> Tensor:
        return permute(block, (*range(1, self.axis + 1), 0, *range(self.axis + 1, block.ndim)))


class Apply(NamedTuple):
    op: Op
    slots: tuple[int, ...]
    workspace: int  # what it needs for any block, which is set aside already
    origin: Origin


Instruction = Read | Take | TurnBack | Apply


class Task(NamedTuple):
    """Whole operands fill the first slots, and each instruction the next, ending in the result."""

    instructions: list[Instruction]
    allowance: int  # bytes
    later_blocks: float  # of this length, in the rest of the pass

    def reads(self) -> list[Read]:
        return [instruction for instruction in self.instructions if isinstance(instruction, Read)]


class Done(NamedTuple):
    block: Tensor  # on the host
    peak: int  # bytes, as estimated
    seconds: list[tuple[Origin, float]]


def forward(
    op: Op, operands: Sequence[Tensor], origin: Origin, device: Device
) -> tuple[Tensor, float]:
    """A step's result, and the seconds that it took beside compiling."""
    began = time.perf_counter() - device.compile_seconds
    try:
        with device.working():
            result = op.forward(operands)
    except (TooLarge, Explained):
        raise
    except Refusal as refusal:
        raise Explained(f"{origin.place}: {refusal}" if origin.place else str(refusal)) from None
    device.synchronize()
    seconds = time.perf_counter() - device.compile_seconds - began
    return result if result.ndim else to_dense(result), seconds


def _check_fits(size: int, allowance: int) -> int:
    if size > allowance:
        raise TooLarge("a block is too large", size, allowance)
    return size


def run_task(
    task: Task, wholes: Sequence[Tensor], blocks: dict[Read, Tensor], device: Device
) -> Done:
    """Raises TooLarge before it would outgrow its allowance."""
    slots, seconds = list(wholes), list[tuple[Origin, float]]()
    peak = held = sum(block.nbytes for block in blocks.values())
    for instruction in task.instructions:
        if isinstance(instruction, Read):
            slots.append(blocks[instruction].on(device))
            continue
        if isinstance(instruction, Apply):
            operands = [slots[slot].on(device) for slot in instruction.slots]
            need = held + max(0, instruction.op.memory(operands) - instruction.workspace)
        else:
            need = held + REARRANGING * working_bytes(slots[instruction.slot])
        peak = max(peak, _check_fits(need, task.allowance))
        with limited(memory=task.allowance - need):
            if isinstance(instruction, Apply):
                result, spent = forward(instruction.op, operands, instruction.origin, device)
                seconds.append((instruction.origin, spent))
            else:
                result = instruction(slots[instruction.slot])
        held += result.nbytes
        slots.append(result)
    return Done(slots[-1].moved(slots[-1].device.download), max(peak, held), seconds)
