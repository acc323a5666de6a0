"""add, sub, mul and div."""

import math
import operator
from typing import ClassVar

from spcli.kernels.dtypes import arithmetic, astype, inexact, promote
from spcli.kernels.kernel import Kernel
from spcli.kernels.ops.base import Operands, Specs, broadcast_nnz
from spcli.kernels.ops.broadcasting import Broadcasting, densely, unbroadcast
from spcli.kernels.primitives.merge import merge
from spcli.kernels.primitives.rearrange import broadcast_to, reshape
from spcli.kernels.primitives.sample import filled, restrict, sample
from spcli.kernels.primitives.scalars import minus, plus, times
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Dense, Tensor


class Elementwise(Broadcasting):
    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        aligned = self.aligned_shapes(operands)[wrt]
        total = unbroadcast(self.partial(g, wrt, operands), self.shape(operands), aligned)
        return reshape(total, total.shape[: operands[wrt].ndim])

    def least_entries(self, operands: Specs) -> int:
        """A union has at least half of the bound, and any other result all of it."""
        return super().least_entries(operands) if self.mask else self.infer(operands).nnz // 2

    def gradient_is_separable(self, wrt: int, operands: Specs) -> bool:
        return not self.is_outer(operands)

    def is_outer(self, operands: Specs) -> bool:
        """Whether the result may be far larger than both operands."""
        cells = math.prod(self.shape(operands))
        return not self.mask and all(x.cells < cells for x in operands)

    def outer_gradient(self, g: Tensor, wrt: int, operands: Operands, factor: Tensor) -> Tensor:
        """Of operand `wrt` times `factor`, on its own pattern, without forming the result."""
        from spcli.kernels.primitives.adjoint import factor_gradient
        from spcli.kernels.primitives.contract import Term

        own = self.aligned(operands)[wrt]
        total = factor_gradient(*(Term(x, range(-x.ndim, 0)) for x in (g, own, factor)))
        return reshape(restrict(total, own), operands[wrt].shape)

    def partial(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """The gradient of an operand that had been broadcast to the result's shape."""
        return g

    def support(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """A pattern, of the result's shape, outside which `partial` is not needed."""
        operand = self.aligned(operands)[wrt]
        if self.mask:
            return g
        if operand.shape == self.shape(operands) and not operand.is_dense:
            return operand
        return self.forward(operands)


class Add(Elementwise):
    """Add two tensors.

    Two sparse operands give the union of their patterns. With a dense operand or a number the
    result is dense, unless --mask is given.
    """

    example = "spcli add a.mtx b.mtx -o sum.mtx"
    combine: ClassVar[Kernel] = staticmethod(plus)

    def infer(self, operands: Specs) -> Spec:
        (a, b), shape, dtype = operands[:2], self.shape(operands), promote(operands[:2])
        if a.is_dense or b.is_dense:
            return self.masked(operands, Spec.dense(shape, dtype))
        nnz = broadcast_nnz(a, shape) + broadcast_nnz(b, shape)
        return self.masked(operands, Spec.sparse(shape, dtype, nnz))

    def forward(self, operands: Operands) -> Tensor:
        shape, combine = self.shape(operands), type(self).combine
        pattern = self.pattern(operands, shape)

        def compute(a: Tensor, b: Tensor) -> Tensor:
            if pattern is not None:
                values = combine(sample(a, pattern).values, sample(b, pattern).values)
                return pattern.with_values(filled(pattern, values))
            if isinstance(a, Dense) or isinstance(b, Dense):
                return densely(combine, a, b, shape)
            return merge(combine, broadcast_to(a, shape), broadcast_to(b, shape), union=True)

        return arithmetic(compute, self.aligned(operands), operator.add)


class Sub(Add):
    """Subtract B from A.

    Two sparse operands give the union of their patterns; entries that cancel stay stored. With a
    dense operand or a number the result is dense, unless --mask is given.
    """

    example = "spcli sub a.mtx b.mtx -o difference.mtx"
    combine = staticmethod(minus)

    def partial(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        return g.with_values(-g.values) if wrt else g


class Mul(Elementwise):
    """Multiply two tensors, entry by entry.

    The result has the positions that both operands store. An absent entry takes no part, so
    absent times NaN is absent.
    """

    example = "spcli mul a.mtx 0.5 -o half.mtx"

    def infer(self, operands: Specs) -> Spec:
        (a, b), shape, dtype = operands[:2], self.shape(operands), promote(operands[:2])
        if a.is_dense and b.is_dense:
            return self.masked(operands, Spec.dense(shape, dtype))
        nnz = min(broadcast_nnz(a, shape), broadcast_nnz(b, shape), a.nnz * b.nnz)
        return self.masked(operands, Spec.sparse(shape, dtype, nnz))

    def least_entries(self, operands: Specs) -> int:
        """Two sparse operands that share an axis may have no position in common."""
        a, b = operands[:2]
        may_miss = not (a.is_dense or b.is_dense) and a.cells * b.cells > math.prod(
            self.shape(operands)
        )
        return 0 if may_miss and not self.mask else super().least_entries(operands)

    def forward(self, operands: Operands) -> Tensor:
        shape = self.shape(operands)
        mask = self.pattern(operands, shape)

        def on(pattern: Tensor, a: Tensor, b: Tensor) -> Tensor:
            x, y = sample(a, pattern), sample(b, pattern)
            products = x.only_stored(y.only_stored(a.device.map_values(times, x.values, y.values)))
            return pattern.with_values(filled(pattern, products))

        def compute(a: Tensor, b: Tensor) -> Tensor:
            if mask is not None:
                return on(mask, a, b)
            if isinstance(a, Dense):
                a, b = b, a
            if isinstance(a, Dense):
                return densely(times, a, b, shape)
            if isinstance(b, Dense):
                a = broadcast_to(a, shape)
                return on(a, a, b)
            if a.shape == b.shape:
                return merge(times, a, b, union=False)
            # A product with no summed axis pairs up the entries, and repeats none to broadcast.
            from spcli.kernels.primitives.contract import Term, contract

            x, y = (Term(t, range(-t.ndim, 0)) for t in (a, b))
            return contract(x, y, range(-len(shape), 0), shape)

        return arithmetic(compute, self.aligned(operands), operator.mul)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        if self.is_outer(operands):
            return self.outer_gradient(g, wrt, operands, self.aligned(operands)[1 - wrt])
        return super().gradient(g, wrt, operands)

    def partial(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        factor = self.aligned(operands)[1 - wrt]
        if not self.mask and factor.shape == self.shape(operands) and not factor.is_dense:
            return Mul().forward([g, factor.with_values(factor.values.conj())])
        pattern = self.support(g, wrt, operands)
        weight, other = sample(g, pattern), sample(factor, pattern)
        terms = g.device.map_values(lambda w, x: w * x.conj(), weight.values, other.values)
        return pattern.with_values(filled(pattern, weight.only_stored(other.only_stored(terms))))


class Div(Elementwise):
    """Divide A by B, entry by entry.

    The result has the numerator's pattern. A stored entry over an absent one is inf or NaN.
    """

    example = "spcli div a.mtx totals.npy --axis 0 -o shares.mtx"

    def infer(self, operands: Specs) -> Spec:
        a, shape, dtype = operands[0], self.shape(operands), inexact(promote(operands[:2]))
        return self.masked(operands, like(a, shape, dtype, broadcast_nnz(a, shape)))

    def forward(self, operands: Operands) -> Tensor:
        shape, dtype = self.shape(operands), inexact(promote(operands[:2]))
        a, b = (astype(x, dtype) for x in self.aligned(operands))
        if (pattern := self.pattern(operands, shape)) is None:
            if isinstance(a, Dense):
                return densely(operator.truediv, a, b, shape)
            pattern = a = broadcast_to(a, shape)
        top = sample(a, pattern)
        quotients = top.only_stored(top.values / sample(b, pattern).values)
        return pattern.with_values(filled(pattern, quotients))

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        (a, b), divisors = self.aligned(operands), operands[1].values
        if self.is_outer(operands) and wrt == 0 and isinstance(b, Dense):
            return self.outer_gradient(g, 0, operands, Dense(1 / b.values))
        if self.is_outer(operands) and wrt == 1:
            total = self.outer_gradient(g, 1, operands, a)
            terms = -total.values / divisors.conj() / divisors.conj()
            return total.with_values(a.xp.where(total.values == 0, total.values, terms))
        return super().gradient(g, wrt, operands)

    def partial(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        pattern = self.support(g, wrt, operands)
        weight, top, bottom = (sample(x, pattern) for x in (g, *self.aligned(operands)))
        terms = weight.values / bottom.values.conj()
        if wrt:
            terms = top.only_stored(-terms * (top.values / bottom.values).conj())
        return pattern.with_values(filled(pattern, weight.only_stored(terms)))
