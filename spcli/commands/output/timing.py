"""Where a command's time goes."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spcli.commands.output.progress import progress
from spcli.commands.output.text import show_rate, show_seconds, show_tensor
from spcli.engine.expression import Origin
from spcli.engine.observer import Observer
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.errors import show_shape
from spcli.kernels.spec import Spec

PHASES = ("startup", "compile", "read", "upload", "compute", "download", "write")
MOST_OPERANDS = 6  # that get a line
DOING = {"startup": "starting", "compute": "computing", "wait": "computing", "write": "writing"}


class Stopwatch(Observer):
    """Each moment counts for one phase: the innermost, or `compile` while a kernel is prepared.

    Only blocks that are computed while others are written count for two.
    """

    def __init__(self, started: float) -> None:
        self.started = self._since = started
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.devices: list[Device] = [cpu]
        self._phase, self._compiled = "startup", cpu.compile_seconds
        self._thread = threading.current_thread()
        self._ahead = 0.0  # seconds of computing that overlap the writing
        self.steps_on_cpu: list[str] = []  # for lack of room on the card
        self.blocks = 1  # in the longest pass
        self._step_seconds: dict[Origin, float] = defaultdict(float)
        self._step_results: dict[Origin, Spec] = {}

    def track(self, device: Device) -> None:
        if device not in self.devices:
            self.devices.append(device)
            self._compiled += device.compile_seconds

    def lacked_room(self, origin: Origin) -> None:
        if origin.text not in self.steps_on_cpu:
            self.steps_on_cpu.append(origin.text)

    def step_ran(self, origin: Origin, result: Spec) -> None:
        self._step_results[origin] = result

    def step_took(self, origin: Origin, seconds: float) -> None:
        self._step_seconds[origin] += seconds

    def block_done(self, number: int, share: float) -> None:
        self.blocks, progress.fraction = max(self.blocks, number), share if share < 1 else None

    def step_figures(self) -> list[dict[str, Any]]:
        """Of a program's steps. One in a loop has the time of all its runs."""
        return [
            {"step": origin.text, "place": origin.place, "seconds": self._step_seconds[origin]}
            | {"shape": spec.shape, "dtype": spec.dtype.name, "dense": spec.is_dense}
            for origin, spec in self._step_results.items()
            if origin.place
        ]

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
        if self._phase != "wait":
            self.seconds[self._phase] += now - self._since - compiling
        self._phase, self._since, self._compiled = phase, now, compiled

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._phase
        if threading.current_thread() is not self._thread:  # it works ahead, behind another phase
            yield
            return
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    @contextlib.contextmanager
    def computing_ahead(self) -> Iterator[None]:
        began = time.perf_counter() - cpu.compile_seconds
        yield
        self._ahead += time.perf_counter() - cpu.compile_seconds - began

    def figures(self) -> dict[str, float]:
        computing = self.seconds["compute"] + self._ahead
        return {**self.seconds, "compute": computing, "total": time.perf_counter() - self.started}


def _title(report: dict[str, Any]) -> str:
    title = f"{report['op']} on {report['device']}"
    if report["device"] == "cpu":
        title += ", 1 thread" if report["threads"] == 1 else f", {report['threads']} threads"
    if report["blocks"] > 1:
        title += f", in {report['blocks']:,} blocks"
    if report["steps_on_cpu"]:
        title += f"; {', '.join(report['steps_on_cpu'])} on the cpu, for lack of room"
    return f"{title} (chosen by --device auto)" if report["auto"] else title


def _step_row(step: dict[str, Any]) -> tuple[str, ...]:
    result = f"{show_shape(step['shape'])} {step['dtype']} {'dense' if step['dense'] else 'sparse'}"
    line = step["place"].split()[1].removesuffix(",")
    return step["step"], line, result, show_seconds(step["seconds"])


def timing_table(report: dict[str, Any]) -> str:
    from spcli.commands.output.tables import render, table

    seconds, operands, result = report["seconds"], report["operands"], report["result"]
    read = sum(facts["nnz"] for facts in operands)
    entries = {"read": read, "compute": read + result["nnz"], "write": result["nnz"]}
    phases = [
        (
            (name, "bold" if name == "total" else ""),
            show_seconds(spent),
            f"{spent / seconds['total']:.0%}",
            show_rate(entries[name], spent) if entries.get(name) else "",
        )
        for name, spent in seconds.items()
        if spent
    ]
    tensors = [(facts["name"], show_tensor(facts)) for facts in operands[:MOST_OPERANDS]]
    if len(operands) > MOST_OPERANDS:
        tensors.append((f"and {len(operands) - MOST_OPERANDS} more", ""))
    if "duplicates" in report:
        tensors.append(("duplicates", f"{report['duplicates']:,}"))
    tensors.append((f"-> {result['name']}", show_tensor(result)))
    tables = [table(["", ""], tensors, _title(report))]
    if report["steps"]:
        tables.append(table(["step", ">line", "result", ">time"], map(_step_row, report["steps"])))
    return render(*tables, table(["phase", ">time", ">share", ">throughput"], phases), errors=True)
