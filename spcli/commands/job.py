"""A command that yields a tensor: check the outputs, open, build, compute, write, report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from spcli.commands.output.progress import progress
from spcli.commands.output.result import Result
from spcli.commands.output.text import as_json
from spcli.commands.output.timing import timing_table
from spcli.commands.session import Session
from spcli.commands.words.calls import Built
from spcli.commands.words.operands import Operand
from spcli.formats.writing import OutputPath
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal


class Job:
    def __init__(self, name: str, options: Mapping[str, Any], words: Iterable[str]) -> None:
        """`options` holds the values of RESULT_OPTIONS, and any of --save."""
        self.name, self.options, self.words = name, options, list(words)
        self.result = Result(options["output"], options)
        self.saved = [
            (x, Result(path, {"force": options["force"]})) for x, path in options.get("save", ())
        ]
        self.report = OutputPath(options["report"]) if options["report"] else None
        self._check_places()
        self.is_quiet = options["quiet"] or self.result.out.is_pipe
        self.session = Session(options, self.words, not self.is_quiet, self.result.out.folder)

    def _check_places(self) -> None:
        outs = [
            x.out for x in (self.result, *(saved for _, saved in self.saved)) if not x.is_preview
        ]
        if self.report:
            if any(out.target == self.report.target for out in outs):
                raise Refusal("--report and the result would go to the same place")
            self.report.check_holds_no_tensor()
        for number, out in enumerate(outs):
            for other in (x for x in outs[:number] if x.target == out.target and x.is_file):
                if not (out.member and other.member and out.member != other.member):
                    raise Refusal(f"{out.name}: two results would go to this place")

    def run(self, built: Built, like: Sequence[Operand] | None = None) -> None:
        """A result takes the layout of the first sparse operand in `like`, by default of all."""
        runner, watch = self.session.runner, self.session.watch
        operands: Sequence[Operand] = [self.session.operands[word] for word in self.words]
        outputs = [(built.named[name], result, operands) for name, result in self.saved]
        outputs.append((built.result, self.result, operands if like is None else like))
        with watch.phase("compute"):
            if self.session.resources.scheduler:
                runner.planner.check_uses_cluster([built.result])
            targets = [
                out.last_steps(runner.graph, node, operands, own) for node, out, own in outputs
            ]
            values = runner.evaluate(targets)
            runner.devices.open()  # a missing GPU is an error, even if no step needed it
            for (_, out, _), value in zip(outputs, values, strict=True):
                stream = out.stream(runner.storage, value)
                with watch.phase("write"):
                    facts = out.write(stream)
        progress.finish()
        self._report(operands, facts)

    def _report(self, operands: Sequence[Operand], result: dict[str, Any]) -> None:
        session = self.session
        report = {"op": self.name, "device": session.runner.devices.name, "threads": cpu.threads}
        report |= {"auto": session.resources.device == "auto", "blocks": session.watch.blocks}
        report |= {"operands": [operand.facts() for operand in operands], "result": result}
        report |= {"steps": session.watch.step_figures(), "seconds": session.watch.figures()}
        if self.report:
            self.report.write_chunks([as_json(report).encode()])
        if self.options["timing"] or not self.is_quiet:
            click.echo(timing_table(report), err=True, nl=False)
