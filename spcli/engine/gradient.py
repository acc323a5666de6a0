"""The gradient of an expression, as more expression: one sweep from the result back to a leaf."""

from spcli.engine.expression import Graph, Node, Origin, ancestry
from spcli.kernels.ops.pullback import GradientSum, Pullback


def dependents(result: Node, variable: Node) -> list[Node]:
    """The steps of a result through which a small change of the variable is felt, in order."""
    found = {variable}
    for node in (order := ancestry([result])):
        op = node.op
        if op and op.is_differentiable and not found.isdisjoint(op.without_options(node.inputs)):
            found.add(node)
    return [node for node in order if node in found]


def gradient(graph: Graph, result: Node, variable: Node, cotangent: Node) -> Node:
    """It has the variable's pattern. `result` is a step, not the variable itself."""
    steps = dependents(result, variable)
    felt, gradients = set(steps), {result: cotangent}
    for node in reversed(steps):
        if node.op is None or node not in gradients:
            continue
        op, inputs, g = node.op, node.inputs, gradients.pop(node)
        operands = op.without_options(inputs)
        if frozen := op.frozen([x.spec for x in inputs]):
            op, inputs = frozen, (*operands, node)
        elif op.gradient_uses_result:
            inputs = (*inputs, node)
        origin = Origin(f"grad {node.origin.text}", node.origin.place)
        for wrt, operand in enumerate(operands):
            if operand in felt:
                share = graph.apply(origin, Pullback(op=op, wrt=wrt), g, *inputs)
                if operand in gradients:
                    share = graph.apply(origin, GradientSum(), operand, gradients[operand], share)
                gradients[operand] = share
    if variable in gradients:
        return gradients[variable]
    return graph.apply(result.origin, GradientSum(), variable)  # of nothing, so zero
