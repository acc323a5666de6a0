"""Expression + resources -> the steps to run, in order. What can never fit is refused here."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import partial
from typing import NamedTuple

from spcli.engine.budget import Resources
from spcli.engine.cuts import cuts, ways, whole_need
from spcli.engine.expression import Graph, Input, Leaf, Node, ancestry
from spcli.kernels.errors import Refusal
from spcli.kernels.spec import Spec

MOST_NAMED = 3  # operands in a message
FEW_ROWS = 4  # a part of a file is read by itself if the file has this many times its rows


class Step(NamedTuple):
    node: Node
    is_shared: bool  # several steps use its value, so that must be kept, not computed for each
    frees: list[Node]  # the values that nothing needs after it
    goes_to_file: bool  # and nowhere else

    @property
    def takes_few_rows(self) -> bool:
        """Whether it needs only a short range of its one operand's rows."""
        op, specs = self.node.op, [x.spec for x in self.node.inputs]
        if not (op and op.moves_entries and self.node.spec.shape):
            return False
        first = op.axes(specs)[0]
        if first.origin != "taken" or not isinstance(first.indices, range):
            return False
        return FEW_ROWS * len(first.indices) * abs(first.indices.step) <= specs[0].shape[0]


def described(node: Node) -> str:
    """A step, for a message: its place in a program, or else its files."""
    files = [
        x.source.name
        for x in ancestry([node])
        if isinstance(x, Leaf) and isinstance(x.source, Input)
    ]
    where = node.origin.place or ", ".join(list(dict.fromkeys(files))[:MOST_NAMED])
    return f"{where}: {node.origin.text}" if where else node.origin.text


def _has_known_size(node: Node) -> bool:
    """How many entries a sparse step gives is known only once it has run."""
    return node.spec.is_dense or isinstance(node, Leaf)


def _least_spec(node: Node) -> Spec:
    return node.spec.kind if _has_known_size(node) else node.spec._replace(nnz=0)


class Planner:
    def __init__(self, graph: Graph, resources: Resources) -> None:
        self.graph, self.resources = graph, resources
        self._lowered: dict[Node, Node] = {}
        self._leaves: dict[int, Node] = {}  # by source
        self._rank: dict[Node, int] = {}  # of each lowered node, in the program's own order

    def _lower_one(self, node: Node) -> Node:
        if isinstance(node, Leaf):
            return self._leaves.setdefault(id(node.source), node)
        if node.spec.number is not None:
            return self.graph.number(node.spec.number)
        assert node.op is not None
        inputs = tuple(self._lowered[x] for x in node.inputs)
        apply = partial(self.graph.apply, node.origin)
        lowered: Node | None = node.op.lowered(apply, inputs)
        return lowered or (node if inputs == node.inputs else apply(node.op, *inputs))

    def lower(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes as they are run: each op may give way to steps that do the same sooner."""
        for node in ancestry(nodes, self._lowered):
            if node not in self._lowered:
                self._lowered[node] = lowered = self._lower_one(node)
                for new in ancestry([lowered], self._rank):
                    self._rank.setdefault(new, len(self._rank))
        return [self._lowered[node] for node in nodes]

    def steps(
        self, targets: Sequence[Node], known: Container[Node], kept: Container[Node],
        written: Container[Node],
    ) -> list[Step]:  # fmt: skip
        """For lowered nodes, of which `known` have values already and `kept` are never freed."""
        nodes = [x for x in ancestry(targets, known) if x.op and x not in known]
        nodes.sort(key=self._rank.__getitem__)
        self._check_memory(nodes)
        users = Counter(x for node in nodes for x in set(node.inputs))
        users.update(targets)
        left, steps = users.copy(), []
        for node in nodes:
            left.subtract(inputs := set(node.inputs))
            frees = [x for x in inputs if not left[x] and x not in kept]
            is_shared = users[node] > 1 or node in kept
            steps.append(Step(node, is_shared, frees, node in written and not is_shared))
        return steps

    def _check_memory(self, nodes: Sequence[Node]) -> None:
        utmost, checked = self.resources.utmost, set()
        for node in nodes:
            assert node.op is not None
            specs = tuple(map(_least_spec, node.inputs))
            if (node.op, specs) in checked or node.op.computed_settings:
                continue
            checked.add((node.op, specs))
            if whole_need(node.op, specs) > utmost:
                need = min(way.need(node.op, specs) for way in ways(node.op, specs))
                if need > utmost:
                    is_known = all(map(_has_known_size, node.inputs))
                    raise self.resources.refusal(
                        described(node), need, "about" if is_known else "at least"
                    )

    def check_uses_cluster(self, targets: Sequence[Node]) -> None:
        steps = [(x.op, [y.spec for y in x.inputs]) for x in ancestry(targets) if x.op]
        if steps and not any(any(cuts(*step)) or step[0].accumulator(step[1]) for step in steps):
            what = targets[0].origin.text
            raise Refusal(f"this {what} does not work row by row, so it cannot use a cluster")
