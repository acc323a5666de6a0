"""What is known of a tensor before its data is there."""

import math
from typing import NamedTuple

from spcli.kernels.tensor import DType, PythonNumber, Shape, Tensor, index_dtype, pointer_limit

WORD = 8  # bytes of a row pointer, and of the least type in which arithmetic is done


class Spec(NamedTuple):
    shape: Shape
    dtype: DType
    is_dense: bool
    nnz: int  # at most so many entries are stored
    number: PythonNumber | None = None  # the value of a typed number, which promotes weakly

    @classmethod
    def dense(cls, shape: Shape, dtype: DType) -> "Spec":
        return cls(shape, dtype, True, math.prod(shape))

    @classmethod
    def sparse(cls, shape: Shape, dtype: DType, nnz: int) -> "Spec":
        """A tensor with no axes is always dense."""
        return (
            cls(shape, dtype, False, min(nnz, math.prod(shape))) if shape else cls.dense((), dtype)
        )

    @property
    def kind(self) -> "Spec":
        """The same for all typed numbers of one type, as no shape rule looks at their value."""
        return self if self.number is None else self._replace(number=type(self.number)(0))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """In CSR where its pointers pay, and otherwise in COO."""
        if self.is_dense:
            return self.nnz * self.dtype.itemsize
        rows, sizes = math.prod(self.shape[:-1]), self.shape
        if rows < pointer_limit(self.nnz):
            sizes = self.shape[-1:]
        else:
            rows = 0
        entry = self.dtype.itemsize + sum(index_dtype(size).itemsize for size in sizes)
        return self.nnz * entry + rows * WORD


type Shaped = Spec | Tensor  # both have shape, ndim, cells, dtype, is_dense, nnz and number


def spec_of(tensor: Shaped) -> Spec:
    return Spec(tensor.shape, tensor.dtype, tensor.is_dense, tensor.nnz, tensor.number)


def like(operand: Shaped, shape: Shape, dtype: DType, nnz: int | None = None) -> Spec:
    """Dense if the operand is. Otherwise it has `nnz` entries, by default as many as that has."""
    if operand.is_dense:
        return Spec.dense(shape, dtype)
    return Spec.sparse(shape, dtype, operand.nnz if nnz is None else nnz)


def working_bytes(tensor: Shaped) -> int:
    """Its size as it is worked on: values in 64 bits, and an index for every axis."""
    entry = max(WORD, tensor.dtype.itemsize)
    if tensor.is_dense:
        return tensor.nnz * entry
    entry += sum(index_dtype(size).itemsize for size in tensor.shape)
    rows = math.prod(tensor.shape[:-1] if tensor.ndim > 1 else tensor.shape)
    return tensor.nnz * entry + WORD * (rows if rows <= pointer_limit(tensor.nnz) else 0)
