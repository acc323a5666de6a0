"""A tensor on its way to a writer, as consecutive blocks along its first axis."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spcli.kernels.labels import Labels
from spcli.kernels.tensor import DType, Shape, Tensor


class Stream(NamedTuple):
    """Usually one block. A tensor too large for memory is never there all at once."""

    shape: Shape
    dtype: DType
    nnz: int
    layout: str  # coo, csr or dense; or csc, where the blocks are the transpose in CSR
    blocks: Iterable[Tensor]  # on the host, in that layout; they can be read only once
    all_true: bool = False  # known to be bool with no stored False
    labels: Labels = ()

    @classmethod
    def of(cls, tensor: Tensor, transposed: bool = False) -> "Stream":
        all_true = tensor.dtype.kind == "b" and bool(tensor.values.all())
        shape, layout = (tensor.shape[::-1], "csc") if transposed else (tensor.shape, tensor.layout)
        return cls(shape, tensor.dtype, tensor.nnz, layout, [tensor], all_true)

    def placed(self) -> Iterator[tuple[int, Tensor]]:
        """Each block, with the index on the first axis at which it starts."""
        first = 0
        for block in self.blocks:
            yield first, block
            first += block.shape[0] if block.ndim else 1
