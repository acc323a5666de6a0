"""A command that yields a tensor: check the outputs, open, build, compute, write, report."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import click

from spcli.commands.output.progress import progress
from spcli.commands.output.result import Result
from spcli.commands.output.text import as_json
from spcli.commands.output.timing import timing_table
from spcli.commands.session import Session
from spcli.commands.words.calls import Built
from spcli.commands.words.operands import Operand
from spcli.engine.expression import Node, ancestry
from spcli.engine.values import Value
from spcli.formats.writing import Drafts, OutputPath
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Explained, NoRoom, Refusal


class Job:
    def __init__(self, name: str, options: Mapping[str, Any], words: Iterable[str]) -> None:
        """`options` holds the values of RESULT_OPTIONS, and any of --save."""
        self.name, self.options, self.words = name, options, list(words)
        self.result = Result(options["output"], options)
        shared = {name: options[name] for name in ("force", "exact_labels")}
        self.saved = [(x, Result(path, shared)) for x, path in options.get("save", ())]
        self.nodes: list[Node] = []
        self.counts: dict[str, int] = {}
        self.report = OutputPath(options["report"]) if options["report"] else None
        self._check_places()
        self.is_quiet = options["quiet"] or self.result.out.is_pipe
        self.session = Session(options, self.words, not self.is_quiet, self.result.out.folder)

    def _check_places(self) -> None:
        results = self.result, *(saved for _, saved in self.saved)
        places = [result.out for result in results if not result.is_preview]
        if self.report:
            if any(place.target == self.report.target for place in places):
                raise Refusal("--report and the result would go to the same place")
            self.report.check_holds_no_tensor()
        for one, other in combinations(places, 2):
            is_same_file = one.is_file and one.target == other.target
            is_same_stream = one.descriptor is not None and one.descriptor == other.descriptor
            shorter, longer = sorted((f"{one.member}/", f"{other.member}/"), key=len)
            are_two_members = one.member and other.member and not longer.startswith(shorter)
            if is_same_stream or (is_same_file and not are_two_members):
                raise Refusal(
                    f"{other.name}: two results would go to this place, or one inside the other"
                )

    def add(self, word: str, operand: Operand, counts: Mapping[str, int]) -> None:
        """An operand that the command has read itself, with what it counted for the report."""
        self.session.add(word, operand)
        self.words.append(word)
        self.counts |= counts

    def run(self, built: Built, like: Sequence[Operand] | None = None) -> None:
        """The result takes the layout of the first sparse operand in `like`, by default of all."""
        runner, labelling = self.session.runner, self.session.labelling
        operands = [self.session.operands[word] for word in self.words]
        if self.session.resources.scheduler:
            runner.planner.check_uses_cluster([built.result, *built.named.values()])
        self.nodes = [built.result, *built.named.values()]
        with self.session.watch.phase("compute"), self._advising():
            targets = {
                result: result.last_steps(labelling, built.named[name], operands, operands)
                for name, result in self.saved
            }
            targets[self.result] = self.result.last_steps(
                labelling, built.result, operands, like or operands
            )
            written = [node for result, node in targets.items() if result.out.is_file]
            computed = runner.evaluate(list(targets.values()), written=written)
            values = dict(zip(targets, computed, strict=True))
            runner.devices.open()  # a missing GPU is an error, even if no step needed it
        facts = self._write(values)
        progress.finish()
        self._report(operands, facts[self.result])

    @contextlib.contextmanager
    def _advising(self) -> Iterator[None]:
        """Where room is lacking, add what a step that exceeds the memory could do instead."""
        try:
            yield
        except NoRoom as refusal:
            for node in ancestry(self.nodes):
                is_large = node.spec.nbytes > self.session.resources.room
                if (
                    node.op
                    and is_large
                    and (way := node.op.smaller_way([x.spec for x in node.inputs]))
                ):
                    raise NoRoom(f"{refusal}; {way}") from None
            raise

    def _write(self, values: Mapping[Result, Value]) -> dict[Result, dict[str, Any]]:
        """Files go first, by their paths, so that no two commands wait for each other's turn."""
        watch, facts = self.session.watch, {}
        with watch.phase("write"), Drafts() as drafts:
            for result in sorted(values, key=lambda x: (not x.out.is_file, x.out.target)):
                try:
                    with watch.phase("compute"), self._advising():
                        stream = result.stream(self.session.runner.storage, values[result])
                    facts[result] = result.write(stream, drafts)
                except Refusal as refusal:  # the drafts that are open are not to blame
                    raise Explained(str(refusal)) from refusal
                except BrokenPipeError:  # a reader that has seen enough is no reason to lose files
                    drafts.close()
                    raise
        return facts

    def _report(self, operands: Sequence[Operand], result: dict[str, Any]) -> None:
        session = self.session
        report = {"op": self.name, "device": session.runner.devices.name, "threads": cpu.threads}
        report |= {"auto": session.resources.device == "auto", "blocks": session.watch.blocks}
        report |= {"operands": [operand.facts() for operand in operands], "result": result}
        report |= {"steps": session.watch.step_figures(), "seconds": session.watch.figures()}
        report |= {"steps_on_cpu": session.watch.steps_on_cpu} | self.counts
        if self.report:
            self.report.write_chunks([as_json(report).encode()])
        if self.options["timing"] or not self.is_quiet:
            click.echo(timing_table(report), err=True, nl=False)
