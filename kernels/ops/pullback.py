"""The steps of a gradient, which is that of Re(sum(conj(G) * result)) with every pattern fixed."""

import numpy as np

from spcli.kernels.dtypes import astype, inexact, promote
from spcli.kernels.ops.axes import NEW, Axis, check_broadcasts, kept
from spcli.kernels.ops.base import MaskedOp, Op, Operands, Specs, option
from spcli.kernels.primitives.coordinates import keep_entries
from spcli.kernels.primitives.rearrange import padded
from spcli.kernels.primitives.sample import filled, restrict, sample
from spcli.kernels.spec import Spec, like, working_bytes
from spcli.kernels.tensor import Number, Tensor


def as_inexact(tensor: Tensor) -> Tensor:
    """Integers count as float64."""
    if isinstance(tensor, Number):
        return Number(tensor.number * 1.0, tensor.device.upload)
    return astype(tensor, inexact(tensor.dtype))


def _on_pattern(gradient: Tensor, operand: Tensor) -> Tensor:
    """In the operand's pattern and type."""
    values, dtype = restrict(gradient, operand).values, inexact(operand.dtype)
    if dtype.kind != "c":
        values = values.real
    return operand.with_values(values.astype(dtype, order="C", copy=False))


class Pullback(Op):
    """One op's gradient for one operand.

    It takes the cotangent G, that op's operands, and its result if its rule uses that.
    """

    op: Op = option("op", "", "", required=True)
    wrt: int = option("int", "", "", required=True)

    @property
    def computed_settings(self) -> int:
        return self.op.computed_settings

    def settled(self, values: Operands) -> Op:
        return self.replace(op=self.op.settled(values))

    def own_operands(self, operands: Specs) -> Specs:
        return operands[1:-1] if self.op.gradient_uses_result else operands[1:]

    def infer(self, operands: Specs) -> Spec:
        own = self.own_operands(operands)
        check_broadcasts(operands[0].shape, self.op.infer(own).shape, "the cotangent")
        return like(own[self.wrt], own[self.wrt].shape, inexact(own[self.wrt].dtype))

    def forward(self, operands: Operands) -> Tensor:
        op, shape = self.op, self.op.infer(self.own_operands(operands)).shape
        g, *own = operands
        count = len(op.without_options(own))
        own[:count] = map(as_inexact, own[:count])
        dtype = np.result_type(promote(own[:count]), 1j if g.dtype.kind == "c" else 1.0)
        g = padded(astype(g, dtype), len(shape))
        if isinstance(op, MaskedOp) and (mask := op.pattern(own, shape)) is not None:
            inside = sample(g, mask)
            g = keep_entries(mask.with_values(filled(mask, inside.values)), inside.stored)
        operand, gradient = own[self.wrt], op.gradient(g, self.wrt, own)
        return _on_pattern(gradient.moved(operand.device.upload), operand)  # it may be on the host

    def axes(self, operands: Specs) -> list[Axis]:
        """An axis of the operand that the op keeps is one of G and of the result too."""
        g, own = operands[0], self.own_operands(operands)
        shape, axes = self.op.infer(own).shape, [NEW] * own[self.wrt].ndim
        if not self.op.gradient_is_separable(self.wrt, own):
            return axes
        for inner in self.op.spread_axes(own):
            axes[inner] = kept((1, inner))
        for place, axis in enumerate(self.op.axes(own)):
            if axis.origin != "kept" or not axis.is_separable:
                continue
            sources = [(1 + operand, inner) for operand, inner in axis.sources]
            if (of_g := place + g.ndim - len(shape)) >= 0 and g.shape[of_g] == shape[place]:
                sources.append((0, of_g))
            if self.op.gradient_uses_result:
                sources.append((len(operands) - 1, place))
            for operand, inner in axis.sources:
                if operand == self.wrt:
                    axes[inner] = kept(*sources)
        return axes

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        own = self.own_operands(operands)
        if axis in self.op.spread_axes(own):
            return self.replace(op=self.op.for_spread_part(own, part))
        place = next(n for n, x in enumerate(self.op.axes(own)) if (self.wrt, axis) in x.sources)
        return self.replace(op=self.op.for_part(own, place, part))

    def memory(self, operands: Specs) -> int:
        own, tensors = self.own_operands(operands), list(operands)
        if isinstance(self.op, MaskedOp) and self.op.mask:  # it is broadcast to the result
            tensors.append(self.op.infer(own))
        return int(self.op.gradient_workspace * sum(map(working_bytes, tensors)))


class GradientSum(Op):
    """The sum of an operand's gradients, which all have its pattern. It takes the operand first."""

    def infer(self, operands: Specs) -> Spec:
        return like(operands[0], operands[0].shape, inexact(operands[0].dtype))

    def forward(self, operands: Operands) -> Tensor:
        operand, *gradients = operands
        total = operand.device.zeros(operand.values.shape, inexact(operand.dtype))
        for gradient in gradients:
            total += gradient.values
        return operand.with_values(total)
