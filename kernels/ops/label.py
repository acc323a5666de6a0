"""Giving an axis other labels, or taking them away."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spcli.kernels.errors import Refusal
from spcli.kernels.ops.axes import Axis, checked_axis
from spcli.kernels.ops.base import Apply, Op, Operands, Specs, Step, option
from spcli.kernels.ops.convert import Convert
from spcli.kernels.spec import Spec, like
from spcli.kernels.tensor import Tensor

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels


class Label(Op):
    """Set the labels of an axis, or drop labels.

    FILE has one label on each line. Or it is a table with a header, whose first column has the
    labels, and the others annotations; `info --labels` prints such a table.
    """

    example = "spcli label x.npz --axis 1 --set genes.txt -o named.npz"
    axis: int | None = option("int", "K", "The axis.  [default for --drop: all]")
    given: "AxisLabels | None" = option("labels", "FILE", "Take the labels from it.", name="set")
    drop: bool = option("flag", "", "Remove labels and annotations.", default=False)

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        if self.drop == bool(self.given):
            raise Refusal("label takes either --set or --drop")
        if self.axis is not None:
            checked_axis(self.axis, a.ndim)
        return like(a, a.shape, a.dtype)

    def forward(self, operands: Operands) -> Tensor:
        return operands[0]

    def axes(self, operands: Specs) -> list[Axis]:
        axes = super().axes(operands)
        for axis in range(len(axes)) if self.axis is None else [self.axis]:
            axes[axis] = axes[axis]._replace(is_relabelled=True, labels=self.given)
        return axes

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        return g

    def lowered(self, apply: Apply, inputs: Sequence[Step]) -> Any:
        """So that no worker is sent the labels."""
        return apply(Convert(), *inputs)
