"""A command that yields a tensor: check the output, read, compute, write, report."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click
import numpy as np

from spcli.device_choice import DeviceChoice
from spcli.formats.writing import TEXT_FORMATS, Destination, OutputPath
from spcli.kernels.cpu import resources
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.dtypes import checked_cast
from spcli.kernels.errors import Refusal
from spcli.kernels.layout import csr_pays, to_csr, to_layout
from spcli.kernels.ops.base import Op
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Dense, Shape, Tensor
from spcli.operands import Operand
from spcli.progress import progress
from spcli.text import answer, as_json, show_tensor
from spcli.timing import Stopwatch, timing_table

Movable = TypeVar("Movable", bound=Op | Tensor)

USABLE_MEMORY = 0.9  # of what is free, by default
PIPED_AS_THEY_CAME = ("npz", "h5", "npy")


def _piped_format(operands: Iterable[Operand], is_dense: bool) -> str:
    first = next((operand.format for operand in operands if operand.format), "mtx")
    return first if first in PIPED_AS_THEY_CAME and (is_dense or first != "npy") else "mtx"


class Job:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        """`options` holds the values of RESULT_OPTIONS."""
        self.name, self.layout, self.dtype = name, options["layout"], options["dtype"]
        self.watch = Stopwatch(click.get_current_context().obj)
        self.out = Destination(
            options["output"] or "-", options["to"], options["compress"], options["force"]
        )
        if self.out.format:
            self.out.layout_for("dense", self.layout)
        self.is_preview = not options["output"] and os.isatty(1)
        self.report = OutputPath(options["report"]) if options["report"] else None
        if self.report and self.report.target == self.out.target and not self.is_preview:
            raise Refusal("--report and the result would go to the same place")
        if self.report:
            self.report.check_holds_no_tensor()
        is_quiet = options["quiet"] or self.out.is_pipe
        self.shows_table = options["timing"] or not is_quiet
        if not is_quiet:
            self.watch.show_progress()
        self.budget = options["max_memory"] or int(USABLE_MEMORY * resources.free_memory())
        cpu.limit_memory(self.budget)
        self.scheduler = options.get("scheduler")
        self.choice = DeviceChoice(options["device"], is_remote=bool(self.scheduler))
        self.operands: Sequence[Operand] = ()
        self.blocks = 1

    def open_device(self, op: Op | None) -> Device:
        with self.watch.phase("startup"):
            device = self.choice.open(op)
        self.watch.devices[1:] = [device] * (device is not cpu)
        return device

    def uploaded(self, item: Movable) -> Movable:
        if (device := self.open_device(item if isinstance(item, Op) else None)) is cpu:
            return item
        with self.watch.phase("upload"):
            moved: Any = item.moved(device.upload)
        return moved  # type: ignore[no-any-return]

    def choose_layout(self, shape: Shape, nnz: int, is_dense: bool, like: Sequence[Operand]) -> str:
        """Settles the format too, which for standard output depends on the result."""
        if not shape:
            if self.layout not in (None, "dense"):
                raise Refusal(f"the result is a single number, and has no {self.layout} layout")
            self.out.settle("tns")  # which writes it bare
            return "dense"
        first = next((operand.layout for operand in like if operand.layout != "dense"), None)
        wants_csr = first != "coo" and (first is not None or len(shape) == 2)
        natural = "dense" if is_dense else "csr" if wants_csr and csr_pays(shape, nnz) else "coo"
        self.out.settle(_piped_format(self.operands, (self.layout or natural) == "dense"))
        if self.layout == "csc" and len(shape) != 2:
            raise Refusal(f"the csc layout needs 2 axes, and the result has {len(shape)}")
        if self.is_preview:
            return "csr" if self.layout == "csc" else self.layout or natural
        return self.out.layout_for(natural, self.layout, len(shape))

    def cast(self, result: Tensor) -> Tensor:
        if not self.dtype:
            return result
        return result.with_values(checked_cast(result.values, np.dtype(self.dtype)))

    def finished(self, result: Tensor, layout: str) -> Tensor:
        """In its dtype and layout; for csc, its transpose in CSR."""
        result = self.cast(result)
        if layout == "csc":
            from spcli.kernels.primitives.rearrange import permute

            return to_csr(permute(result, (1, 0)))
        looks_the_same = self.out.format in TEXT_FORMATS and not isinstance(result, Dense)
        if looks_the_same and layout != "dense" and not self.layout:
            return result
        return to_layout(result, layout)

    def run(self, compute: Callable[[], Tensor], like: Sequence[Operand] = ()) -> None:
        """The result takes the layout of the first sparse operand in `like`."""
        with self.watch.phase("compute"):
            result = compute()
            layout = self.choose_layout(result.shape, result.nnz, isinstance(result, Dense), like)
            result = self.finished(result, layout)
        if result.device is not cpu:
            with self.watch.phase("download"):
                cpu.require(result.nbytes)
                result = result.moved(result.device.download)
        self.deliver(Stream.of(result, transposed=layout == "csc"), layout)

    def deliver(self, stream: Stream, layout: str) -> None:
        facts = {"shape": stream.shape, "dtype": stream.dtype.name, "nnz": stream.nnz}
        facts |= {"name": self.out.name, "layout": layout}
        with self.watch.phase("write"):
            if self.out.descriptor is not None and os.isatty(self.out.descriptor):
                progress.finish()
            if self.is_preview and (stream.shape or self.out.format != "tns"):
                from spcli.preview import preview

                answer(preview(next(iter(stream.blocks)), show_tensor(facts)))
            else:
                self.out.write(stream)
        progress.finish()
        report = {"op": self.name, "device": self.choice.name, "threads": cpu.threads}
        report |= {"auto": self.choice.is_automatic, "blocks": self.blocks}
        report |= {"operands": [operand.facts() for operand in self.operands], "result": facts}
        report["seconds"] = self.watch.figures()
        if self.report:
            self.report.write_chunks([as_json(report).encode()])
        if self.shows_table:
            click.echo(timing_table(report), err=True, nl=False)
