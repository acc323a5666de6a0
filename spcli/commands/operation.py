"""`spcli OP`, for every op of the table, and `spcli eval`."""

from typing import Any

from spcli.commands.job import Job
from spcli.commands.words.arguments import RESULT_OPTIONS, SCHEDULER, Command
from spcli.commands.words.calls import Call, call_command


def _run(call: Call, options: dict[str, Any]) -> None:
    job = Job(call.name, options, call.words)  # checks the outputs, and opens the operands
    expression = call.build(job.session)
    job.run(expression)


def command(name: str) -> Command:
    return call_command(name, _run, [*RESULT_OPTIONS, SCHEDULER])
