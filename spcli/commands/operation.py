"""`spcli OP`, for every op of the table."""

from typing import Any

from spcli.arguments import RESULT_OPTIONS, SCHEDULER, Command
from spcli.calls import Call, op_command
from spcli.job import Job
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import TooLarge
from spcli.kernels.ops.base import Op
from spcli.operands import Operand, find_operands

WORKING_ROOM = 4  # times its operands' size, for an op with its temporaries and its result
PRODUCT_SHARE = 0.6  # of the memory left; the rest is for row pointers, casts and the writer


def _in_memory(job: Job, op: Op) -> TooLarge | None:
    """Run the op whole, unless its result should go to the writer in blocks."""
    left = max(0, job.budget - sum({id(x): x.nbytes for x in op.tensors()}.values()))
    is_product = job.name == "matmul" and not job.is_preview
    cpu.limit_memory(int(left * PRODUCT_SHARE) if is_product else left)
    try:
        job.run(job.uploaded(op).forward, like=job.operands)
    except TooLarge as refusal:
        if job.is_preview or op.row_plan() is None:
            raise
        return refusal.with_traceback(None)
    return None


def _run(call: Call, options: dict[str, Any]) -> None:
    job, too_large = Job(call.name, options), None
    with job.watch.phase("read"):
        found = find_operands(call.all_words(), 0 if job.scheduler else job.budget / WORKING_ROOM)
        if not all(isinstance(own, Operand) for own in found.values()):
            from spcli.scale.planning import load_what_cannot_stream

            found = load_what_cannot_stream(job, call, found)
        loaded = {word: own for word, own in found.items() if isinstance(own, Operand)}
        op = call.bind(loaded) if len(loaded) == len(found) and not job.scheduler else None
    if op:
        job.operands = [loaded[word] for word in call.all_words()]
        if not (too_large := _in_memory(job, op)):
            return
    from spcli.scale.planning import run_in_blocks

    run_in_blocks(job, call, found, too_large)


def command(name: str) -> Command:
    return op_command(name, _run, [*RESULT_OPTIONS, SCHEDULER])
