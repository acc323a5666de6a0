"""An einsum as a chain of steps, each of which the engine can run or cut by itself."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from spcli.kernels.dtypes import promote
from spcli.kernels.ops.axes import Axis, Pairing, Source
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.ops.factor import Factor
from spcli.kernels.ops.subscripts import Formula, Names
from spcli.kernels.primitives.contract import Term, sized
from spcli.kernels.primitives.einsum_order import Outline, cheapest_steps
from spcli.kernels.primitives.einsum_step import einsum_step, named
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import Tensor


def inferred(formula: Formula, operands: Specs) -> Spec:
    shape, dtype = formula.shape([x.shape for x in operands]), promote(operands)
    sparse = [(x, own) for x, own in zip(operands, formula.operands, strict=True) if not x.is_dense]
    if not sparse:
        return Spec.dense(shape, dtype)
    bound = {name for x, own in sparse for name in sized(own, x.shape)}
    free = (size for name, size in zip(formula.result, shape, strict=True) if name not in bound)
    return Spec.sparse(shape, dtype, math.prod(x.nnz for x, _ in sparse) * math.prod(free))


def pairings(formula: Formula) -> dict[str, Pairing]:
    """The axes that have each subscript."""
    found: dict[str, list[Source]] = {}
    for number, names in enumerate(formula.operands):
        for axis, name in enumerate(names):
            found.setdefault(name, []).append((number, axis))
    return {name: tuple(sources) for name, sources in found.items() if name}


def kept_axes(formula: Formula, operands: Specs) -> list[Axis]:
    """An operand is cut along one axis at a time, so a diagonal is not separable."""
    shape, having, axes = formula.shape([x.shape for x in operands]), pairings(formula), []
    for name, size in zip(formula.result, shape, strict=True):
        sources = tuple(x for x in having.get(name, ()) if operands[x[0]].shape[x[1]] == size)
        axes.append(Axis("kept", sources, is_separable=len(dict(sources)) == len(sources)))
    return axes


class Contraction(Op):
    """One step. An axis that has size 1 in the whole operand has the subscript ""."""

    formula: Formula = option("formula", "", "", required=True)

    def infer(self, operands: Specs) -> Spec:
        return inferred(self.formula, operands)

    def forward(self, operands: Operands) -> Tensor:
        terms = list(map(Term, operands, self.formula.operands))
        return einsum_step(terms, self.formula.result, self.infer(operands).shape)

    def axes(self, operands: Specs) -> list[Axis]:
        return kept_axes(self.formula, operands)

    def memory(self, operands: Specs) -> int:
        """Each dense operand may be turned, and each sparse one sorted."""
        result = self.infer(operands)
        foreseen = [*operands, result] if result.is_dense else operands
        return sum((2 if x.is_dense else 4) * working_bytes(x) for x in foreseen)


def without_ones(names: Names, shape: Sequence[int]) -> Names:
    return tuple(name if size != 1 else "" for name, size in zip(names, shape, strict=True))


def chained[Value](
    apply: Callable[..., Value], formula: Formula, inputs: Sequence[Value], specs: Specs
) -> Value:
    """The einsum of the inputs, tensors or nodes, by `apply(op, *values)` for each step."""
    shapes, dtype = [x.shape for x in specs], promote(specs)
    sizes, result = formula.sizes(shapes), without_ones(formula.result, formula.shape(shapes))
    subscripts = list(map(without_ones, formula.operands, shapes))
    values = [
        value if spec.dtype == dtype else apply(Factor(dtype=dtype.name), value)
        for value, spec in zip(inputs, specs, strict=True)
    ]

    def add_step(numbers: Sequence[int], names: Sequence[str]) -> int:
        step = Formula(tuple(subscripts[n] for n in numbers), tuple(names))
        subscripts.append(step.result)
        values.append(apply(Contraction(formula=step), *(values[n] for n in numbers)))
        return len(values) - 1

    if len(inputs) == 1:
        return values[add_step([0], result)]
    # First the diagonals, and the sums that concern one operand alone. A step with no subscripts
    # keeps an axis of size 1, or its result could not be absent.
    uses = Counter(name for names in (*subscripts, result) for name in named(names))
    outlines, places = [], []
    for number, spec in enumerate(specs):
        needed = [name for name in named(subscripts[number]) if uses[name] > 1]
        is_ready = spec.ndim and needed == list(filter(None, subscripts[number]))
        places.append(number if is_ready else add_step([number], needed or [""]))
        entries = min(spec.nnz, math.prod(sizes[name] for name in needed))
        outlines.append(Outline(number, frozenset(needed), entries, spec.is_dense))

    *earlier, last = cheapest_steps(outlines, frozenset(named(result)), sizes)
    for step in earlier:
        numbers = [places[n] for n in step.inputs]
        # The result's rows go first, so that a block of them can pass through the whole chain.
        met = named([*result[:1], *(name for n in numbers for name in subscripts[n])])
        places.append(add_step(numbers, [x for x in met if x in step.subscripts] or [""]))
    return values[add_step([places[n] for n in last.inputs], result)]
