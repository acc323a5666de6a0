"""One command's hold on the engine: its resources, its operands and its stopwatch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from spcli.commands.output.timing import Stopwatch
from spcli.commands.words.operands import Operand, open_operands
from spcli.engine.budget import Resources
from spcli.engine.delivery import count_entries
from spcli.engine.device_choice import DeviceChoice
from spcli.engine.expression import Input, Leaf, Node, Origin, ancestry
from spcli.engine.labels import Labelling
from spcli.engine.run import Runner
from spcli.engine.scan import side_by_side
from spcli.engine.values import Value
from spcli.formats.blame import explained
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import OperandRefusal, Refusal
from spcli.kernels.limits import limited, limits
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Tensor

USABLE_MEMORY = 0.9  # of what is free, by default


class Session:
    """Its limits hold until the command ends."""

    def __init__(
        self,
        options: Mapping[str, Any],
        words: Iterable[str],
        shows_progress: bool = False,
        spill_folder: str | None = None,
    ) -> None:
        """Opens the operands. One whose header does not tell its shape is read as well."""
        context = click.get_current_context()
        self.command, self.watch = context.info_name or "", Stopwatch(context.obj)
        if shows_progress:
            self.watch.show_progress()
        device, scheduler = options.get("device", "cpu"), options.get("scheduler")
        devices, threads = DeviceChoice(device, bool(scheduler), self.watch), limits().threads

        def resources() -> Resources:
            memory = options.get("max_memory") or int(USABLE_MEMORY * cpu.free_memory())
            return Resources(memory, threads, device, scheduler, spill_folder)

        with limited(**resources().limits()._asdict()), self.watch.phase("read"):
            self.operands: dict[str, Operand] = open_operands(words)
        self.resources = resources()  # again, since a mapped file counts against `ulimit -v`
        context.with_resource(limited(**self.resources.limits()._asdict()))
        self.runner = Runner(self.resources, self.watch, devices)
        self.labelling = Labelling(self.runner.graph, self.runner.storage, options.get("join"))
        context.call_on_close(self.runner.close)
        self.runner.measure(x.source for x in self.operands.values() if isinstance(x.source, Input))

    def add(self, word: str, operand: Operand) -> None:
        """An operand that the command has opened itself."""
        self.operands[word] = operand
        self.runner.measure([operand.source] if isinstance(operand.source, Input) else [])

    def fitted(self, word: str, frame: Node, what: str) -> Node:
        """An operand, in the order of the labels of `frame`, which messages call `what`."""
        operand = self.operands[word]
        if not self.labelling.may_have(leaf := operand.leaf()):
            return leaf
        with explained(operand.name):
            return self.labelling.fitted(Origin(self.command), leaf, self.labelling.of(frame), what)

    def matched(self, words: Sequence[str]) -> list[Node]:
        """Operands of one rank, with each axis in one order of labels."""
        leaves = [self.operands[word].leaf() for word in words]
        ranks = {leaf.spec.ndim for leaf in leaves}
        axes = range(ranks.pop() if len(ranks) == 1 else 0)
        pairs = [tuple((n, axis) for n in range(len(leaves))) for axis in axes]
        try:
            return self.labelling.matched(Origin(self.command), leaves, pairs, self.labelling.join)
        except OperandRefusal as refusal:
            raise Refusal(f"{self.operands[words[refusal.operand]].name}: {refusal}") from None

    def values(self, nodes: Sequence[Node], derived: Sequence[Op] = ()) -> list[Value]:
        """Read as far as the budget allows; then these ops' results on the first."""
        steps = [self.runner.graph.apply(Origin(self.command), op, nodes[0]) for op in derived]
        values = self.runner.evaluate([*nodes, *steps])
        for node, value in zip(nodes, values, strict=False):
            if isinstance(node, Leaf) and isinstance(node.source, Input):
                entries = count_entries(self.runner.storage, value)  # a header counts duplicates
                node.source.spec = value.spec._replace(nnz=entries)
        return values

    def blocks(
        self, values: Sequence[Value], workspace: float
    ) -> Iterator[tuple[int, list[Tensor]]]:
        return side_by_side(self.runner.storage, values, workspace, self.command)

    def tensors(self, nodes: Sequence[Node], workspace: float = 0) -> list[Tensor]:
        """Whole, for a command that then needs `workspace` times their size as well."""
        leaves = [x for x in ancestry(nodes) if isinstance(x, Leaf)]
        self.runner.require(leaves, workspace, self.command)
        return self.runner.tensors(nodes)
