"""The identity, which leaves all the work to the options that every command has."""

from spcli.kernels.ops.base import Op, RowPlan
from spcli.kernels.tensor import Shape, Tensor


class Convert(Op):
    """Change a tensor's format, layout or dtype.

    Like every command, it also sorts the entries and sums duplicates.
    """

    example = "spcli convert a.mtx --layout csc --dtype float32 -o a.npz"

    def shape(self) -> Shape:
        return self.operands[0].shape

    def forward(self) -> Tensor:
        return self.operands[0]

    def row_plan(self) -> RowPlan | None:
        return self.row_by_row()

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        return g
