"""`spcli devices`"""

from typing import Any

import click

from spcli.arguments import JSON, Command
from spcli.kernels.cpu import resources
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal, show_bytes
from spcli.kernels.gpu.device import count_gpus, describe_gpu
from spcli.text import answer, as_json


def hardware() -> tuple[list[dict[str, Any]], str]:
    """The usable devices, and if no GPU is among them, why."""
    name = f"{resources.processor_name()}, {cpu.threads} thread{'s' * (cpu.threads > 1)}"
    devices = [{"device": "cpu", "name": name, "memory_bytes": cpu.free_memory()}]
    try:
        cards = [describe_gpu(number) for number in range(count_gpus())]
    except Refusal as refusal:
        return devices, str(refusal)
    for number, (name, memory) in enumerate(cards):
        devices.append({"device": f"gpu:{number}", "name": name, "memory_bytes": memory})
    return devices, ""


@click.command("devices", cls=Command, params=[JSON], example="spcli devices")
def command(json: bool) -> None:
    """List the devices that --device can name."""
    devices, no_gpu = hardware()
    if json:
        return answer(as_json({"devices": devices, "no_gpu": no_gpu or None}))
    from spcli.tables import render, table

    rows = [(x["device"], x["name"], show_bytes(x["memory_bytes"])) for x in devices]
    answer(render(table(["device", "name", ">memory"], rows), *filter(None, [no_gpu])))
