"""add, sub, mul and div, with broadcasting."""

import math
import operator
from collections.abc import Callable
from typing import ClassVar

from spcli.kernels.dtypes import arithmetic, astype, inexact, promote
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.layout import to_dense
from spcli.kernels.ops.base import MaskedOp, RowPlan, broadcast_shapes, option
from spcli.kernels.primitives.merge import merge
from spcli.kernels.primitives.rearrange import broadcast_to, reshape
from spcli.kernels.primitives.sample import filled, restrict, sample
from spcli.kernels.primitives.scalars import minus, plus, times
from spcli.kernels.tensor import Dense, Shape, Tensor


def unbroadcast(g: Tensor, shape: Shape, target: Shape) -> Tensor:
    """Sum g, which stands for a tensor of `shape`, over the axes along which `target` grew."""
    from spcli.kernels.primitives.reduce import sum_axes

    extra = len(shape) - len(target)
    grown = [n for n, size in enumerate((1,) * extra + target) if size == 1 and shape[n] != 1]
    if summed := tuple(axis for axis in grown if g.shape[axis] != 1):
        g = sum_axes(g, summed, keepdims=True)
    if (copies := math.prod(shape[axis] for axis in grown if axis not in summed)) != 1:
        g = g.with_values(g.values * float(copies) if copies else g.xp.zeros_like(g.values))
    return reshape(g, g.shape[extra:])


def is_column_and_vector(a: Shape, b: Shape) -> bool:
    """n x 1 with n broadcasts to n x n, but the two are nearly always meant as one vector."""
    vector, column = sorted((a, b), key=len)
    return len(vector) == 1 and vector[0] > 1 and column == (*vector, 1)


class Elementwise(MaskedOp):
    operand_names = ("A", "B")
    axis: int = option(
        "int", "K", "Align the lower-rank operand from axis K; -1 aligns the last axes.", default=-1
    )

    def aligned_shapes(self) -> list[Shape]:
        shapes = [x.shape for x in self.operands]
        low, high = sorted(map(len, shapes))
        if self.axis == -1:
            return shapes
        if not 0 <= self.axis <= high - low:
            raise Refusal(f"--axis {self.axis} cannot align {low} axes within {high}")
        tail = (1,) * (high - low - self.axis)
        return [shape + tail if 0 < len(shape) < high else shape for shape in shapes]

    def aligned(self) -> list[Tensor]:
        return list(map(reshape, self.operands, self.aligned_shapes()))

    def shape(self) -> Shape:
        a, b = self.aligned_shapes()
        if is_column_and_vector(a, b) and self.axis == -1:
            size = a[0]
            raise Refusal(
                f"{size} x 1 with a vector of {size} is ambiguous: add --axis 0 to pair them entry "
                f"by entry, or reshape the vector to 1,{size} for the {size} x {size} outer result"
            )
        if (shape := broadcast_shapes(a, b)) is None:
            raise Refusal(f"the shapes {show_shape(a)} and {show_shape(b)} do not broadcast")
        return self.checked(shape)

    def densely(self, combine: Callable[[Array, Array], Array], a: Tensor, b: Tensor) -> Dense:
        a.device.require(2 * math.prod(self.shape()) * a.dtype.itemsize, "the dense result")
        return Dense(combine(to_dense(a).values, to_dense(b).values))

    def row_plan(self) -> RowPlan | None:
        return self.row_by_row(self.aligned_shapes())

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        operand, aligned = self.operands[wrt], self.aligned_shapes()[wrt]
        total = unbroadcast(self.partial(g, wrt), self.shape(), aligned)
        return reshape(total, total.shape[: operand.ndim])

    @property
    def is_outer(self) -> bool:
        """Whether the result may be far larger than both operands."""
        cells = math.prod(self.shape())
        return self.mask is None and all(x.cells < cells for x in self.operands)

    def outer_gradient(self, g: Tensor, wrt: int, factor: Tensor) -> Tensor:
        """Of operand `wrt` times `factor`, on its own pattern, without forming the result."""
        from spcli.kernels.primitives.adjoint import factor_gradient
        from spcli.kernels.primitives.contract import Term

        own = self.aligned()[wrt]
        total = factor_gradient(*(Term(x, range(-x.ndim, 0)) for x in (g, own, factor)))
        return reshape(restrict(total, own), self.operands[wrt].shape)

    def partial(self, g: Tensor, wrt: int) -> Tensor:
        """The gradient of an operand that had been broadcast to the result's shape."""
        return g

    def support(self, g: Tensor, wrt: int) -> Tensor:
        """A pattern, of the result's shape, outside which `partial` is not needed."""
        operand = self.aligned()[wrt]
        if self.mask is not None:
            return g
        if operand.shape == self.shape() and not isinstance(operand, Dense):
            return operand
        return self.forward()


class Add(Elementwise):
    """Add two tensors.

    Two sparse operands give the union of their patterns. With a dense operand or a number the
    result is dense, unless --mask is given.
    """

    example = "spcli add a.mtx b.mtx -o sum.mtx"
    combine: ClassVar[Kernel] = staticmethod(plus)

    def forward(self) -> Tensor:
        shape, pattern, combine = self.shape(), self.pattern(), type(self).combine

        def compute(a: Tensor, b: Tensor) -> Tensor:
            if pattern is not None:
                values = combine(sample(a, pattern).values, sample(b, pattern).values)
                return pattern.with_values(filled(pattern, values))
            if isinstance(a, Dense) or isinstance(b, Dense):
                return self.densely(combine, a, b)
            return merge(combine, broadcast_to(a, shape), broadcast_to(b, shape), union=True)

        return arithmetic(compute, self.aligned(), operator.add)


class Sub(Add):
    """Subtract B from A.

    Two sparse operands give the union of their patterns; entries that cancel stay stored. With a
    dense operand or a number the result is dense, unless --mask is given.
    """

    example = "spcli sub a.mtx b.mtx -o difference.mtx"
    combine = staticmethod(minus)

    def partial(self, g: Tensor, wrt: int) -> Tensor:
        return g.with_values(-g.values) if wrt else g


class Mul(Elementwise):
    """Multiply two tensors, entry by entry.

    The result has the positions that both operands store. An absent entry takes no part, so
    absent times NaN is absent.
    """

    example = "spcli mul a.mtx 0.5 -o half.mtx"

    def forward(self) -> Tensor:
        shape, mask = self.shape(), self.pattern()

        def on(pattern: Tensor, a: Tensor, b: Tensor) -> Tensor:
            x, y = sample(a, pattern), sample(b, pattern)
            return pattern.with_values(
                filled(pattern, x.only_stored(y.only_stored(x.values * y.values)))
            )

        def compute(a: Tensor, b: Tensor) -> Tensor:
            if mask is not None:
                return on(mask, a, b)
            if isinstance(a, Dense):
                a, b = b, a
            if isinstance(a, Dense):
                return self.densely(times, a, b)
            if isinstance(b, Dense):
                a = broadcast_to(a, shape)
                return on(a, a, b)
            if a.shape == b.shape:
                return merge(times, a, b, union=False)
            # A product with no summed axis pairs up the entries, and repeats none to broadcast.
            from spcli.kernels.primitives.contract import Term, contract

            x, y = (Term(t, range(-t.ndim, 0)) for t in (a, b))
            return contract(x, y, range(-len(shape), 0), shape)

        return arithmetic(compute, self.aligned(), operator.mul)

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        if self.is_outer:
            return self.outer_gradient(g, wrt, self.aligned()[1 - wrt])
        return super().gradient(g, wrt)

    def partial(self, g: Tensor, wrt: int) -> Tensor:
        factor = self.aligned()[1 - wrt]
        if self.mask is None and factor.shape == self.shape() and not isinstance(factor, Dense):
            return Mul(g, factor.with_values(factor.values.conj())).forward()
        pattern = self.support(g, wrt)
        weight, other = sample(g, pattern), sample(factor, pattern)
        terms = weight.only_stored(other.only_stored(weight.values * other.values.conj()))
        return pattern.with_values(filled(pattern, terms))


class Div(Elementwise):
    """Divide A by B, entry by entry.

    The result has the numerator's pattern. A stored entry over an absent one is inf or NaN.
    """

    example = "spcli div a.mtx totals.npy --axis 0 -o shares.mtx"

    def forward(self) -> Tensor:
        dtype = inexact(promote(self.operands))
        a, b = (astype(x, dtype) for x in self.aligned())
        if (pattern := self.pattern()) is None:
            if isinstance(a, Dense):
                return self.densely(operator.truediv, a, b)
            pattern = a = broadcast_to(a, self.shape())
        top = sample(a, pattern)
        quotients = top.only_stored(top.values / sample(b, pattern).values)
        return pattern.with_values(filled(pattern, quotients))

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        (a, b), divisors = self.aligned(), self.operands[1].values
        if self.is_outer and wrt == 0 and isinstance(b, Dense):
            return self.outer_gradient(g, 0, Dense(1 / b.values))
        if self.is_outer and wrt == 1:
            total = self.outer_gradient(g, 1, a)
            terms = -total.values / divisors.conj() / divisors.conj()
            return total.with_values(a.xp.where(total.values == 0, total.values, terms))
        return super().gradient(g, wrt)

    def partial(self, g: Tensor, wrt: int) -> Tensor:
        pattern = self.support(g, wrt)
        weight, top, bottom = (sample(x, pattern) for x in (g, *self.aligned()))
        terms = weight.values / bottom.values.conj()
        if wrt:
            terms = top.only_stored(-terms * (top.values / bottom.values).conj())
        return pattern.with_values(filled(pattern, weight.only_stored(terms)))
