"""Where a command's time goes."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.progress import progress
from spcli.text import show_rate, show_seconds, show_tensor

PHASES = ("startup", "compile", "read", "upload", "compute", "download", "write")
DOING = {"startup": "starting", "compute": "computing", "write": "writing"}


class Stopwatch:
    """Each moment counts for one phase: the innermost, or `compile` while a kernel is prepared."""

    def __init__(self, started: float) -> None:
        self.started = self._since = started
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.devices: list[Device] = [cpu]
        self._phase, self._compiled = "startup", cpu.compile_seconds

    def show_progress(self) -> None:
        progress.activity = self._activity

    def _activity(self) -> str:
        if any(device.compiling for device in self.devices):
            return "compiling kernels, which are kept for next time"
        return DOING.get(self._phase, f"{self._phase}ing")

    def _switch(self, phase: str) -> None:
        for device in self.devices:
            device.synchronize()
        now, compiled = time.perf_counter(), sum(x.compile_seconds for x in self.devices)
        compiling = min(compiled - self._compiled, now - self._since)
        self.seconds["compile"] += compiling
        self.seconds[self._phase] += now - self._since - compiling
        self._phase, self._since, self._compiled = phase, now, compiled

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._phase
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def figures(self) -> dict[str, float]:
        return {**self.seconds, "total": time.perf_counter() - self.started}


def timing_table(report: dict[str, Any]) -> str:
    from spcli.tables import render, table

    seconds, operands, result = report["seconds"], report["operands"], report["result"]
    read = sum(facts["nnz"] for facts in operands)
    entries = {"read": read, "compute": read + result["nnz"], "write": result["nnz"]}
    phases = [
        (
            (name, "bold" * (name == "total")),
            show_seconds(spent),
            f"{spent / seconds['total']:.0%}",
            show_rate(entries[name], spent) if entries.get(name) else "",
        )
        for name, spent in seconds.items()
        if spent
    ]
    most = 6  # operands that get a line
    tensors = [(facts["name"], show_tensor(facts)) for facts in operands[:most]]
    tensors += [(f"and {len(operands) - most} more", "")] * (len(operands) > most)
    tensors.append((f"-> {result['name']}", show_tensor(result)))
    threads = f", {report['threads']} thread{'s' * (report['threads'] > 1)}"
    title = f"{report['op']} on {report['device']}{threads * (report['device'] == 'cpu')}"
    title += f", in {report['blocks']:,} blocks" * (report["blocks"] > 1)
    title += " (chosen by --device auto)" * report["auto"]
    return render(
        table(["", ""], tensors, title),
        table(["phase", ">time", ">share", ">throughput"], phases),
        errors=True,
    )
