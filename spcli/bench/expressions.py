"""Expressions whose leaves are tensors in memory. They are what the benchmark times."""

from collections.abc import Callable, Sequence
from typing import Any

from spcli.engine.budget import Resources
from spcli.engine.expression import Graph, Input, Leaf, Node, Origin, ancestry
from spcli.engine.run import Runner
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.limits import limits
from spcli.kernels.ops import op_class
from spcli.kernels.tensor import Tensor


def applied(name: str, *operands: Tensor, **settings: Any) -> Node:
    """One op of the table. With `mask=True`, the mask is the last operand."""
    return Graph().apply(Origin(name), op_class(name)(**settings), *map(Leaf, operands))


def tensor_of(leaf: Node) -> Tensor:
    assert isinstance(leaf, Leaf) and not isinstance(leaf.source, Input)
    return leaf.source


def tensors_of(result: Node) -> list[Tensor]:
    """Those of its leaves, in order. One that stands at two leaves is listed twice."""
    return [tensor_of(node) for node in ancestry([result]) if isinstance(node, Leaf)]


def with_tensors(nodes: Sequence[Node], replace: Callable[[Any], Tensor]) -> list[Node]:
    """Copies of these nodes, in which `replace` has given a tensor for the source of each leaf."""
    graph, copies = Graph(), dict[Node, Node]()
    for node in ancestry(nodes):
        if isinstance(node, Leaf):
            copies[node] = Leaf(replace(node.source), node.origin.text)
        elif node.op:
            copies[node] = graph.apply(node.origin, node.op, *(copies[x] for x in node.inputs))
    return [copies[node] for node in nodes]


def resources_on(device: Device) -> Resources:
    return Resources(cpu.free_memory(), limits().threads, device.name)


def computed(result: Node) -> Tensor:
    return Runner(resources_on(cpu)).tensors([result])[0]
