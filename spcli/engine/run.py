"""Running a plan: the steps in turn, with each value freed after its last use."""

from collections.abc import Iterable, Sequence

from spcli.engine.blocks import MemoryRows
from spcli.engine.budget import Resources
from spcli.engine.cuts import FEW_ENTRIES
from spcli.engine.device_choice import DeviceChoice
from spcli.engine.expression import Graph, Input, Leaf, Node, ancestry
from spcli.engine.observer import Observer
from spcli.engine.plan import Planner
from spcli.engine.step import StepRun
from spcli.engine.storage import Storage
from spcli.engine.values import Value
from spcli.kernels.spec import working_bytes
from spcli.kernels.tensor import Tensor

NODE_BYTES = 1 << 10  # with its step and its share of the tables; a long loop has many


class Runner:
    def __init__(
        self,
        resources: Resources,
        observer: Observer | None = None,
        devices: DeviceChoice | None = None,
    ) -> None:
        self.resources, self.observer = resources, observer or Observer()
        self.graph = Graph()
        self.planner = Planner(self.graph, resources)
        self.devices = devices or DeviceChoice(
            resources.device, bool(resources.scheduler), self.observer
        )
        self.storage = Storage(resources, self.devices, self.observer)
        self.values: dict[Node, Value] = {}
        self._files: dict[Input, Value] = {}  # read before they had a leaf

    def _load_small(self, values: Iterable[Value]) -> None:
        """As many files as fit, side by side."""
        chosen, free = [], self.storage.free
        for value in values:
            stored = value.content.stored if isinstance(value.content, Input) else None
            if stored and (size := stored.loading_bytes()) <= free:
                chosen.append(value)
                free -= size
        self.storage.load(chosen)

    def measure(self, sources: Iterable[Input]) -> None:
        """Read the files whose headers do not tell their shape."""
        values = {x: self.storage.hold(x) for x in sources if x.spec is None}
        self._load_small(values.values())
        for value in values.values():
            self.storage.open(value)
        self._files |= values

    def _leaf_value(self, leaf: Leaf) -> Value:
        if not isinstance(source := leaf.source, Input):
            return self.storage.hold(MemoryRows(source))
        return self._files.pop(source, None) or self.storage.hold(source)

    def evaluate(
        self,
        targets: Sequence[Node],
        live: Sequence[Node] | None = None,
        written: Sequence[Node] = (),
    ) -> list[Value]:
        """The targets' values, some of which may still be deferred.

        If more is to be evaluated later, `live` has the nodes that it may build on. `written` has
        the targets that go to files, where a late refusal leaves nothing half done.
        """
        targets = self.planner.lower(targets)
        needed = ancestry(targets, self.values)
        leaves = [x for x in needed if isinstance(x, Leaf) and x not in self.values]
        kept = set[Node]()
        if live is None:
            self.values = {node: self.values[node] for node in needed if node in self.values}
        else:
            kept = self._still_needed(targets, self.planner.lower(live))
        steps = self.planner.steps(targets, self.values, kept, self.planner.lower(written))
        self.storage.set_aside("steps", NODE_BYTES * len(self.graph))
        self.values |= {leaf: self._leaf_value(leaf) for leaf in leaves}
        if not self.resources.scheduler:
            in_part = {x for step in steps if step.takes_few_rows for x in step.frees}
            self._load_small(self.values[x] for x in leaves if x not in in_part)
        for step in steps:
            inputs = [self.values[node] for node in step.node.inputs]
            self.values[step.node] = StepRun(step, inputs, self.storage).run()
            del inputs
            for node in step.frees:
                del self.values[node]
            if step.is_shared:
                self.storage.store(self.values[step.node])
            self.observer.step_ran(step.node.origin, self.values[step.node].spec)
        values = [self.values[node] for node in targets]
        self.values = {node: value for node, value in self.values.items() if node in kept}
        return values

    def _still_needed(self, targets: Sequence[Node], live: Sequence[Node]) -> set[Node]:
        """Leaves, since a pipe cannot be read again; and the values that live nodes build on."""
        computed = {*self.values, *ancestry(targets, self.values)}
        leaves = {node for node in computed if isinstance(node, Leaf)}
        return leaves | computed.intersection(ancestry(live, computed))

    def require(self, leaves: Sequence[Leaf], workspace: float, what: str) -> None:
        """Refuse work outside the engine that needs these, and `workspace` times their size."""
        specs = [leaf.spec for leaf in leaves]
        need = sum(spec.nbytes + int(workspace * working_bytes(spec)) for spec in specs)
        if need > self.resources.utmost and sum(spec.nnz for spec in specs) > FEW_ENTRIES:
            names = ", ".join(dict.fromkeys(leaf.origin.text for leaf in leaves))
            raise self.resources.refusal(f"{names}: {what}", need)

    def tensors(self, targets: Sequence[Node], live: Sequence[Node] | None = None) -> list[Tensor]:
        """In memory, on whichever device holds them."""
        values = self.evaluate(targets, live)
        return [self.storage.in_memory(value, keep=values) for value in values]

    def close(self) -> None:
        self.storage.close()
