"""result[...] = the sum, over the other subscripts, of A[...] * B[...] * ..."""

from collections.abc import Sequence
from typing import Any

from spcli.kernels.dtypes import astype
from spcli.kernels.layout import every_cell, to_dense
from spcli.kernels.ops.axes import Axis, Pairing
from spcli.kernels.ops.base import Apply, Op, Operands, Specs, Step, option
from spcli.kernels.ops.contraction import chained, inferred, kept_axes, pairings, without_ones
from spcli.kernels.ops.subscripts import Formula, Names, parsed
from spcli.kernels.primitives.contract import Term
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.einsum_step import diagonal
from spcli.kernels.spec import Spec, working_bytes
from spcli.kernels.tensor import Coo, Tensor


def einsum(formula: Formula, operands: Operands) -> Tensor:
    return chained(lambda op, *inputs: op.forward(inputs), formula, operands, operands)


def _dense_if_cheap(g: Tensor, factors: Operands) -> Tensor:
    """A cotangent with full rows is faster as a dense factor. Its zeros must meet no inf or NaN."""
    if g.is_dense or g.cells > g.nnz + sum(x.nnz for x in factors):
        return g
    return to_dense(g) if all(bool(x.xp.isfinite(x.values).all()) for x in factors) else g


def einsum_gradient(formula: Formula, g: Tensor, wrt: int, operands: Operands) -> Tensor:
    """The einsum of G and the other operands' conjugates, with operand `wrt`'s subscripts.

    Where that is sparse or a diagonal, its pattern is one more operand, so no more is computed.
    """
    own, names = operands[wrt], formula.operands[wrt]
    others = [astype(x, g.dtype) for n, x in enumerate(operands) if n != wrt]
    others = [x.with_values(x.values.conj()) if x.dtype.kind == "c" else x for x in others]
    factors = [_dense_if_cheap(g, others) if len(others) > 1 else g, *others]
    subscripts = [formula.result, *(x for n, x in enumerate(formula.operands) if n != wrt)]
    # Along an axis that the operand broadcasts, its gradient is summed.
    wanted = without_ones(names, own.shape)
    pattern, distinct = diagonal(Term(own, wanted))
    result: Names = tuple(map(str, distinct))
    if not own.is_dense or result != wanted:
        pattern = every_cell(pattern)
        factors.append(pattern.with_values(own.xp.ones(pattern.nnz, g.dtype)))
        subscripts.append(result)
    else:  # where no factor has a subscript, the gradient is constant along it
        result = tuple(name if any(name in x for x in subscripts) else "" for name in result)
    gradient = einsum(Formula(tuple(subscripts), result), factors)
    if pattern.ndim == own.ndim:
        return gradient
    entries = every_cell(gradient)
    coords = dict(zip(result, coordinates(entries), strict=True))
    return Coo(own.shape, tuple(coords[name] for name in wanted), entries.values)


class Einsum(Op):
    """Sum products of tensors, by NumPy's subscripts.

    The result is sparse if any operand is, and stores the positions that some product reaches.
    Time and memory follow the products, not the shapes.
    """

    operand_names = ("A", "...")
    example = "spcli einsum 'ijk,jr,kr->ir' t.tns b.npy c.npy -o m.npy"
    subscripts: str = option("text", "SUBSCRIPTS", "", required=True, place="before")

    def formula(self, operands: Specs) -> Formula:
        return parsed(self.subscripts, [x.shape for x in operands])

    def infer(self, operands: Specs) -> Spec:
        return inferred(self.formula(operands), operands)

    def forward(self, operands: Operands) -> Tensor:
        return einsum(self.formula(operands), operands)

    def lowered(self, apply: Apply, inputs: Sequence[Step]) -> Any:
        specs = [x.spec for x in inputs]
        return chained(apply, self.formula(specs), inputs, specs)

    def axes(self, operands: Specs) -> list[Axis]:
        return kept_axes(self.formula(operands), operands)

    def paired(self, operands: Specs) -> list[Pairing]:
        return list(pairings(self.formula(operands)).values())

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        return einsum_gradient(self.formula(operands), g, wrt, operands)

    def gradient_is_separable(self, wrt: int, operands: Specs) -> bool:
        """With more factors, a block might take them in another order than the whole."""
        return len(operands) <= 2

    def memory(self, operands: Specs) -> int:
        return int(self.workspace * sum(map(working_bytes, operands)))
