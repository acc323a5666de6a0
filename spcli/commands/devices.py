"""`spcli devices`"""

from typing import Any

import click

from spcli.commands.output.progress import progress
from spcli.commands.output.text import answer, as_json
from spcli.commands.words.arguments import JSON, Command, flag
from spcli.kernels import open_device
from spcli.kernels.cpu import resources
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal, show_bytes
from spcli.kernels.gpu.cards import count_gpus, describe_gpu


def hardware() -> tuple[list[dict[str, Any]], str]:
    """The usable devices, and if no GPU is among them, why."""
    name = (
        f"{resources.processor_name()}, {cpu.threads} {'threads' if cpu.threads > 1 else 'thread'}"
    )
    devices = [{"device": "cpu", "name": name, "memory_bytes": cpu.free_memory()}]
    try:
        cards = [describe_gpu(number) for number in range(count_gpus())]
    except Refusal as refusal:
        return devices, str(refusal)
    for number, (name, memory) in enumerate(cards):
        devices.append({"device": f"gpu:{number}", "name": name, "memory_bytes": memory})
    return devices, ""


def _failures(names: list[str]) -> dict[str, list[str]]:
    """For each device, the cases in which it and the CPU differ; for the CPU, it and SciPy.

    A case that could not be checked counts as a failure.
    """
    from spcli.bench import measure, op_cases, suites

    failed: dict[str, list[str]] = {name: [] for name in names}
    progress.activity = lambda: "checking"
    for case in suites.self_check(op_cases.Field(list(map(open_device, names)), all_peers=False)):
        for row in measure.warm_up(case).rows:
            if row["engine"] == measure.OURS and not row["correct"]:
                note = " (no peer could check it)" if row["correct"] is None else ""
                failed[row["device"]].append(case.name + note)
    return failed


@click.command(
    "devices",
    cls=Command,
    params=[
        flag("--check", help="Test every primitive on each device; status 1 if one fails."),
        JSON,
    ],
    example="spcli devices --check",
)
def command(check: bool, json: bool) -> int:
    """List the devices that --device can name."""
    devices, no_gpu = hardware()
    failed = _failures([own["device"] for own in devices]) if check else {}
    if json:
        checked = [own | {"failed": failed.get(own["device"])} for own in devices]
        answer(as_json({"devices": checked, "no_gpu": no_gpu or None}))
    else:
        from spcli.commands.output.tables import render, table

        rows = [[x["device"], x["name"], show_bytes(x["memory_bytes"])] for x in devices]
        for row, cases in zip(rows, failed.values(), strict=False):
            row.append(f"FAILED: {'; '.join(cases)}" if cases else "passed")
        headings = ["device", "name", ">memory", "check"][: 3 + check]
        answer(render(table(headings, rows), *filter(None, [no_gpu])))
    return int(any(failed.values()))
