"""`spcli OP`, for every op of the table."""

from typing import Any

from spcli.arguments import RESULT_OPTIONS, Command
from spcli.calls import Call, op_command
from spcli.job import Job


def _run(call: Call, options: dict[str, Any]) -> None:
    job = Job(call.name, options)
    with job.watch.phase("read"):
        op, loaded = call.read()
    job.operands = [loaded[word] for word in call.all_words()]
    op = job.uploaded(op)
    job.run(op.forward, like=job.operands)


def command(name: str) -> Command:
    return op_command(name, _run, RESULT_OPTIONS)
