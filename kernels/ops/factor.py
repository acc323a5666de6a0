"""The steps that a product is lowered to, and what its factors cost."""

import math

import numpy as np

from spcli.kernels.dtypes import INT64, astype, is_integral, promote, widest
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.primitives.contract import folded_matrices
from spcli.kernels.spec import WORD, Shaped, Spec, like, working_bytes
from spcli.kernels.tensor import Csr, Dense, DType, Tensor, pointer_limit

FOLDING = 4  # times a factor's size, to number its axes anew or to transpose it
WORDS_PER_ROW = 6  # of A: its work, its length in C, and their running totals


class Factor(Op):
    """A factor in the type in which its product is computed."""

    dtype: str = option("dtype", "", "", required=True)

    def dtype_for(self, own: DType) -> DType:
        """A file's values may turn out wider than its header says, and must then stay so."""
        if is_integral(own) and self.dtype == INT64.name:
            return own if own == np.uint64 else INT64
        return np.result_type(own, self.dtype)

    def infer(self, operands: Specs) -> Spec:
        (a,) = operands
        return like(a, a.shape, self.dtype_for(a.dtype))

    def forward(self, operands: Operands) -> Tensor:
        return astype(operands[0], self.dtype_for(operands[0].dtype))

    def memory(self, operands: Specs) -> int:
        return operands[0].nnz * self.dtype_for(operands[0].dtype).itemsize


class ProductEntries(Op):
    """The number of entries of A @ B, for two sparse matrices."""

    operand_names = ("A", "B")

    def infer(self, operands: Specs) -> Spec:
        return Spec.dense((), INT64)

    def forward(self, operands: Operands) -> Tensor:
        x, y, *_ = folded_matrices(*operands)
        return Dense(x.device.product_row_lengths(x, y).sum())

    def memory(self, operands: Specs) -> int:
        return product_memory(operands[0], operands[1])


def is_ready(factor: Shaped) -> bool:
    """Whether the kernels take it as it is."""
    if factor.ndim > 2:
        return False
    if isinstance(factor, Dense):
        return bool(factor.values.flags.c_contiguous)
    if factor.is_dense:
        return True
    is_csr = isinstance(factor, Csr | Spec) and factor.ndim == 2
    return is_csr and max(factor.shape) <= pointer_limit(factor.nnz)


def product_memory(
    a: Shaped, b: Shaped, swaps_a: bool = False, swaps_b: bool = False, is_masked: bool = False
) -> int:
    """The bytes that a product needs beside its factors and its result."""
    dtype, size = promote([a, b]), 0
    turns_a = swaps_a or (a.is_dense and not b.is_dense)
    turns_b = (a.is_dense and not b.is_dense) or swaps_b != (is_masked and b.is_dense)
    for factor, turns in ((a, turns_a), (b, turns_b)):
        if factor.dtype != dtype:
            size += factor.nnz * dtype.itemsize
        if turns or not is_ready(factor):
            copies = 1 if factor.is_dense else FOLDING
            size += copies * working_bytes(like(factor, factor.shape, dtype))
    if not a.is_dense:
        size += WORDS_PER_ROW * WORD * min(math.prod(a.shape[:-1]), pointer_limit(a.nnz))
    if not (a.is_dense or b.is_dense):  # one thread's accumulator, with its marks
        size += min(b.shape[-1] if b.ndim > 1 else 1, pointer_limit(b.nnz)) * (
            widest(dtype).itemsize + WORD
        )
    return size
