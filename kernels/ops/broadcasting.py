"""What the ops of two broadcast operands have in common."""

import math
from collections.abc import Callable

from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_dense
from spcli.kernels.ops.axes import (
    Axis,
    Pairing,
    broadcast_axes,
    broadcast_pairs,
    broadcast_shapes,
    kept,
)
from spcli.kernels.ops.base import MaskedOp, Operands, Specs, option
from spcli.kernels.primitives.rearrange import reshape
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


def densely(combine: Callable[[Array, Array], Array], a: Tensor, b: Tensor, shape: Shape) -> Dense:
    a.device.require(math.prod(shape) * a.dtype.itemsize, "the dense result")
    return Dense(a.device.map_values(combine, to_dense(a).values, to_dense(b).values))


class Broadcasting(MaskedOp):
    operand_names = ("A", "B")
    axis: int = option(
        "int", "K", "Align the lower-rank operand from axis K; -1 aligns the last axes.", default=-1
    )

    def aligned_shapes(self, operands: Specs) -> list[Shape]:
        """Those of A and B, padded so that their last axes meet."""
        shapes = [operands[0].shape, operands[1].shape]
        if self.axis == -1:
            return shapes
        low, high = sorted(map(len, shapes))
        if not 0 <= self.axis <= high - low:
            raise Refusal(f"--axis {self.axis} cannot align {low} axes within {high}")
        tail = (1,) * (high - low - self.axis)
        return [shape + tail if 0 < len(shape) < high else shape for shape in shapes]

    def aligned(self, operands: Operands) -> list[Tensor]:
        return list(map(reshape, operands, self.aligned_shapes(operands)))

    def shape(self, operands: Specs) -> Shape:
        a, b = self.aligned_shapes(operands)
        if is_column_and_vector(a, b) and self.axis == -1:
            size = a[0]
            raise Refusal(
                f"{size} x 1 with a vector of {size} is ambiguous: add --axis 0 to pair them entry "
                f"by entry, or reshape the vector to 1,{size} for the {size} x {size} outer result"
            )
        if (shape := broadcast_shapes(a, b)) is None:
            raise Refusal(f"the shapes {show_shape(a)} and {show_shape(b)} do not broadcast")
        return shape

    def axes(self, operands: Specs) -> list[Axis]:
        shapes = [*self.aligned_shapes(operands), *(mask.shape for mask in operands[2:])]
        return [
            kept(*((n, own) for n, own in axis.sources if own < operands[n].ndim))  # no padding
            for axis in broadcast_axes(self.shape(operands), shapes)
        ]

    def paired(self, operands: Specs) -> list[Pairing]:
        shapes = [*self.aligned_shapes(operands), *(mask.shape for mask in operands[2:])]
        pairs = broadcast_pairs(shapes)
        return [tuple((n, own) for n, own in x if own < operands[n].ndim) for x in pairs]

    def for_part(self, operands: Specs, axis: int, part: range) -> "Broadcasting":
        """The alignment is spelled out: a part of a column may happen to match a vector."""
        low, high = sorted((operands[0].ndim, operands[1].ndim))
        return self.replace(axis=high - low) if self.axis == -1 else self
