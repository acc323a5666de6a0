"""An expression as a SciPy user writes it: the formula of each step, one after another."""

from collections.abc import Callable
from typing import Any

from spcli.bench.expressions import tensor_of
from spcli.bench.scipy_peer import FORMULAS, PeerOp, ones_on, peer_op
from spcli.engine.expression import Node, ancestry
from spcli.kernels.layout import to_dense
from spcli.kernels.ops.reduction import Reduction
from spcli.kernels.tensor import Number, Tensor

Formula = Callable[[dict[Node, Any]], Any]  # of the values of earlier steps


def _is_given(node: Node) -> bool:
    return node.op is None or node.spec.number is not None


def _given(node: Node) -> Tensor:
    return tensor_of(node) if node.spec.number is None else Number(node.spec.number)


def _formula(node: Node, step: PeerOp) -> Formula:
    """Leaves are converted here, so that only the results of steps are converted while timing."""
    name, op, dtypes = step.name, step.op, [x.dtype for x in step.operands]
    leaves = {n: step.argument(n) for n, x in enumerate(node.inputs) if _is_given(x)}

    def argument(number: int, values: dict[Node, Any]) -> Any:
        if number in leaves:
            return leaves[number]
        value = values[node.inputs[number]]
        if number == len(dtypes):
            return ones_on(value, dtypes[0])  # the mask
        return value.astype(dtypes[number], copy=False)

    numbers = range(len(node.inputs))
    return lambda values: FORMULAS[name](op, *(argument(n, values) for n in numbers))


def _computed_patterns(node: Node, step: PeerOp, inputs: list[Tensor]) -> list[Tensor]:
    """The results of earlier steps whose stored positions matter here, beside their values."""
    moves_zero = step.name == "map" and step.op.function in ("exp", "log")
    first = 0 if moves_zero or step.name == "softmax" else len(step.operands)
    pairs = zip(node.inputs[first:], inputs[first:], strict=True)
    return [tensor for source, tensor in pairs if not _is_given(source)]


def scipy_program(result: Node) -> Callable[[], Any] | None:
    """None unless every step has a formula. That depends on values, so the steps are run here."""
    steps = [node for node in ancestry([result]) if not _is_given(node)]
    last_user = {x: node for node in steps for x in node.inputs if not _is_given(x)}
    frees = {node: {x for x in node.inputs if last_user.get(x) is node} for node in steps}

    def walk(value_of: Callable[[Node, dict[Node, Any]], Any]) -> Any:
        """Frees each value after its last use. A step that gives None ends the walk."""
        values: dict[Node, Any] = {}
        for node in steps:
            if (value := value_of(node, values)) is None:
                break
            values[node] = value
            for used in frees[node]:
                del values[used]
        return values.get(result)

    formulas: dict[Node, Formula] = {}
    has_sparse_sum = any(isinstance(x.op, Reduction) and not x.spec.is_dense for x in steps)

    def translate(node: Node, values: dict[Node, Tensor]) -> Tensor | None:
        assert node.op is not None
        inputs = [_given(x) if _is_given(x) else values[x] for x in node.inputs]
        if (step := peer_op(node.op, inputs)) is None:
            return None
        # SciPy stores other positions than we do: it drops computed zeros, and its sums are dense.
        if any(
            has_sparse_sum or not x.values.all() for x in _computed_patterns(node, step, inputs)
        ):
            return None
        formulas[node] = _formula(node, step)
        if node is result:
            return None
        tensor = node.op.forward(inputs)
        return tensor if tensor.ndim else to_dense(tensor)

    walk(translate)
    if result not in formulas:
        return None
    return lambda: walk(lambda node, values: formulas[node](values))
