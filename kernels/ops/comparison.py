"""Comparisons and logic, which give bool. Only programs use them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.layout import stored_where, to_dense, to_sparse
from spcli.kernels.ops.base import Operands, Specs, broadcast_nnz, check_real, option
from spcli.kernels.ops.broadcasting import Broadcasting
from spcli.kernels.primitives.merge import merge
from spcli.kernels.primitives.rearrange import broadcast_to
from spcli.kernels.primitives.sample import filled, sample
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Dense, Shape, Sparse, Tensor

BOOL = np.dtype(np.bool_)
TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
    "|": operator.or_,
}


def _union(a: Sparse, b: Sparse) -> Sparse:
    ours, theirs = (x.with_values(x.device.zeros(x.nnz, np.int8)) for x in (a, b))
    return merge(plus, ours, theirs, union=True)


class Comparison(Broadcasting):
    """Absent entries count as zeros. A sparse result stores just its true cells."""

    test: str = option(tuple(TESTS), "", "", required=True)
    zero_passes: bool = option("flag", "", "If so, the result is dense.", required=True)

    def check_types(self, operands: Specs) -> None:
        for operand in operands:
            if self.test in ("&", "|") and operand.dtype != BOOL:
                raise Refusal(
                    f"{self.test} takes bool, not {operand.dtype}: write (A != 0), and put each "
                    "comparison in brackets"
                )
            if self.test in ("<", "<=", ">", ">="):
                check_real(operand, self.test)

    def infer(self, operands: Specs) -> Spec:
        shape = self.shape(operands)
        self.check_types(operands)
        if self.zero_passes:
            return Spec.dense(shape, BOOL)
        deciding = [x for x in operands if not x.is_dense and self.test == "&"][:1]
        deciding = deciding or [x for x in operands if x.ndim]
        return Spec.sparse(shape, BOOL, sum(broadcast_nnz(x, shape) for x in deciding))

    def candidates(self, a: Tensor, b: Tensor, shape: Shape) -> Sparse | None:
        """A sparse pattern outside which the test fails, if there is one."""
        test = TESTS[self.test]
        if not isinstance(a, Dense) and not isinstance(b, Dense):
            return _union(broadcast_to(a, shape), broadcast_to(b, shape))
        if not isinstance(a, Dense) and not bool(test(a.dtype.type(0), b.values).any()):
            return broadcast_to(a, shape)
        if not isinstance(b, Dense) and not bool(test(a.values, b.dtype.type(0)).any()):
            return broadcast_to(b, shape)
        return None

    def forward(self, operands: Operands) -> Tensor:
        (a, b), result, test = self.aligned(operands), self.infer(operands), TESTS[self.test]
        pattern = None if result.is_dense else self.candidates(a, b, result.shape)
        if pattern is not None:
            x, y = (
                sample(own, pattern).values if own.number is None else own.number for own in (a, b)
            )
            passes = filled(pattern, test(x, y))
            return stored_where(pattern.with_values(passes), passes)
        a.device.require(result.cells * (2 + a.dtype.itemsize + b.dtype.itemsize), "the comparison")
        x, y = (to_dense(own).values if own.number is None else own.number for own in (a, b))
        cells = Dense(a.xp.asarray(test(x, y)))
        return cells if result.is_dense else to_sparse(cells)

    @property
    def is_differentiable(self) -> bool:
        return False
