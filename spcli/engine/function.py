"""An expression as the function that a gradient check probes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from spcli.engine.budget import Resources
from spcli.engine.expression import Graph, Input, Leaf, Node, ancestry
from spcli.engine.gradient import dependents, gradient
from spcli.engine.run import Runner
from spcli.kernels.kernel import Array
from spcli.kernels.layout import stored_where
from spcli.kernels.ops.pullback import as_inexact
from spcli.kernels.tensor import Tensor


def _operands(node: Node) -> Sequence[Node]:
    return node.op.without_options(node.inputs) if node.op else ()


def _options(node: Node) -> Sequence[Node]:
    """Masks and indices. They stay as they are, even if they are variables too."""
    return node.inputs[len(_operands(node)) :]


class ExpressionFunction:
    """Of some leaves, with every pattern held as it is at their given values."""

    def __init__(
        self,
        result: Node,
        variables: Sequence[Leaf],
        loaded: Mapping[Input | Tensor, Tensor],
        resources: Resources,
    ) -> None:
        """`loaded` has the tensor of each file. All are on the device of `resources`."""
        self.result, self.variables = result, variables
        self.loaded, self.resources = loaded, resources
        self.operands: Sequence[Tensor] = [as_inexact(self._tensor(leaf)) for leaf in variables]
        self.steps = ancestry([result])
        self.felt = {node for leaf in variables for node in dependents(result, leaf)}
        self.fixed = self._fixed_values()

    def _tensor(self, leaf: Leaf) -> Tensor:
        source = leaf.source
        return self.loaded[source] if isinstance(source, Input) else self.loaded.get(source, source)

    def _fixed_values(self) -> dict[Node, Tensor]:
        """Of the steps that count as constants, and of those that become their own masks."""
        constants = {x for node in self.felt for x in node.inputs if x not in self.felt}
        constants |= {x for node in self.felt for x in _options(node)}
        masks = {x for x in self.felt if x.op and x.op.frozen([y.spec for y in x.inputs])}
        wanted = [*constants, *masks] if self.result in self.felt else [self.result]
        runner, copies = Runner(self.resources), dict[Node, Node]()
        for node in ancestry(wanted):
            if isinstance(node, Leaf):
                copies[node] = Leaf(self._tensor(node))
            elif node.op:
                copies[node] = runner.graph.apply(
                    node.origin, node.op, *(copies[x] for x in node.inputs)
                )
        return dict(zip(wanted, self._evaluate(runner, [copies[x] for x in wanted]), strict=True))

    def _copy(self, graph: Graph, operands: Sequence[Tensor]) -> dict[Node, Node]:
        """The steps on other values."""
        copies: dict[Node, Node] = {node: Leaf(tensor) for node, tensor in self.fixed.items()}
        copies |= {leaf: Leaf(x) for leaf, x in zip(self.variables, operands, strict=True)}
        for node in self.steps:
            if node.op and node in self.felt:
                op, inputs = node.op.unrounded(), [copies[x] for x in _operands(node)]
                inputs += (Leaf(self.fixed[x]) for x in _options(node))
                if node in self.fixed and (frozen := node.op.frozen([x.spec for x in node.inputs])):
                    op, inputs = frozen, [*node.op.without_options(inputs), copies[node]]
                copies[node] = graph.apply(node.origin, op, *inputs)
        return copies

    def _evaluate(self, runner: Runner, nodes: Sequence[Node]) -> list[Tensor]:
        upload = runner.devices.open().upload
        return [tensor.moved(upload) for tensor in runner.tensors(nodes)]

    def forward(self, operands: Sequence[Tensor]) -> Tensor:
        runner = Runner(self.resources)
        return self._evaluate(runner, [self._copy(runner.graph, operands)[self.result]])[0]

    def gradient(self, operands: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        runner = Runner(self.resources)
        copies = self._copy(runner.graph, operands)
        result, variable = copies[self.result], copies[self.variables[wrt]]
        derivative = gradient(runner.graph, result, variable, Leaf(cotangent))
        return self._evaluate(runner, [derivative])[0]

    def kinks(self, operands: Sequence[Tensor], wrt: int) -> Array | None:
        """The variable's entries that are at a step's kink, or that move an entry which is."""
        runner = Runner(self.resources)
        copies = self._copy(runner.graph, operands)
        variable = copies[self.variables[wrt]]
        felt = dependents(copies[self.result], variable)
        needed = list({x for node in felt for x in node.inputs})
        values = dict(zip(needed, self._evaluate(runner, needed), strict=True))
        found = operands[wrt].device.zeros(operands[wrt].values.shape, np.bool_)
        for node in felt:
            for number, operand in enumerate(_operands(node)):
                if not (node.op and operand in felt):
                    continue
                kinks = node.op.kinks(number, [values[x] for x in node.inputs])
                if kinks is not None and operand is variable:
                    found |= kinks
                elif kinks is not None and bool(kinks.any()):
                    marks = Leaf(stored_where(_uneven(values[operand]), kinks))
                    reached = gradient(runner.graph, operand, variable, marks)
                    found |= self._evaluate(runner, [reached])[0].values != 0
        return found

    def moved(self, transfer: Callable[[Array], Array]) -> "ExpressionFunction":
        loaded = {source: tensor.moved(transfer) for source, tensor in self.loaded.items()}
        resources = self.resources._replace(device=self.operands[0].moved(transfer).device)
        return ExpressionFunction(self.result, self.variables, loaded, resources)


def _uneven(tensor: Tensor) -> Tensor:
    """Weights on a tensor's pattern that are unlikely to cancel."""
    weights = np.asarray(1 + np.random.default_rng(0).random(tensor.values.shape))
    return tensor.with_values(tensor.device.upload(weights))
