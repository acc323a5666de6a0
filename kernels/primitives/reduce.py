"""Reductions along axes, over the stored entries."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from spcli.kernels.dtypes import arithmetic, widest
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.primitives.compact import counted_cells
from spcli.kernels.primitives.fold import fold
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.rearrange import reshape
from spcli.kernels.primitives.rows import compress_rows, row_lengths
from spcli.kernels.primitives.scalars import larger, plus
from spcli.kernels.primitives.segments import reduce_segments, segment_sums
from spcli.kernels.primitives.terms import VALUES, Terms
from spcli.kernels.tensor import Axes, Coo, Dense, Sparse, Tensor

Formula = Callable[[Array, Array], Array]


class DenseSlices:
    """A slice is the entries that differ only along the reduced axes.

    Methods take an array with a value per entry, and reductions give one per slice, in 64 bits.
    """

    def __init__(self, tensor: Dense, axes: Axes) -> None:
        self.device, self.axes = tensor.device, axes
        self.shape = tuple(size for axis, size in enumerate(tensor.shape) if axis not in axes)
        tensor.device.require(math.prod(self.shape) * widest(tensor.dtype).itemsize)

    def sum(self, values: Array) -> Array:
        """In the order of a sparse sum, whatever the strides, so that cutting changes no bit."""
        reduced, slices = sorted(self.axes), math.prod(self.shape)
        kept = [axis for axis in range(values.ndim) if axis not in reduced]
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(values.shape))
        if not values.size:
            return self.device.zeros(shape, widest(values.dtype))
        by_term = values.transpose(reduced + kept)
        if slices > 1 and by_term.flags.c_contiguous:
            return self.device.add_rows(by_term.reshape(-1, slices)).reshape(shape)
        indptr = self.device.xp.arange(0, values.size + 1, values.size // slices)
        return segment_sums(indptr, values.transpose(kept + reduced).ravel()).reshape(shape)

    def max(self, values: Array) -> Array:
        if not values.size:
            return self.sum(values)
        peaks: Array = values.max(axis=self.axes, keepdims=True).astype(widest(values.dtype))
        return peaks

    def spread(self, per_slice: Array) -> Array:
        """For each entry, the value of its slice."""
        return per_slice

    def apply(self, function: Formula, values: Array, per_slice: Array) -> Array:
        """function(values, spread(per_slice)), with no large temporary array."""
        return self.device.map_values(function, values, per_slice)

    def tensor(self, per_slice: Array) -> Tensor:
        """The tensor over the other axes, with an entry for each slice that has any."""
        return Dense(per_slice.reshape(self.shape))


class SparseSlices:
    """As DenseSlices."""

    def __init__(self, tensor: Sparse, axes: Axes, limit: int = 0, is_sorted: bool = True) -> None:
        """`limit` is that of `fold`. Unless `is_sorted`, positions may repeat, in any order."""
        self.xp, self.device = tensor.xp, tensor.device
        kept = tuple(n for n in range(tensor.ndim) if n not in axes)
        (self.kept,) = fold((tensor, kept), limit=limit)
        self.are_segments = is_sorted and self.kept.is_leading

    @cached_property
    def numbers(self) -> Array:
        return self.kept.numbers()

    @cached_property
    def indptr(self) -> Array:
        """Of the slices, where their entries are side by side."""
        if (indptr := self.kept.pointers) is not None:
            return indptr
        if not self.kept.axes:
            return self.device.upload(np.array([0, self.kept.tensor.nnz]))
        return compress_rows(self.numbers, self.kept.extent)

    @cached_property
    def lengths(self) -> Array:
        """Where the slices' entries are scattered, any reduction counts them and sets this."""
        if self.are_segments:
            return row_lengths(self.indptr)
        numbers, extent = self.numbers, self.kept.extent
        return self.device.reduce_scattered(plus, numbers, extent, numbers, VALUES)[1]

    def reduce(self, combine: Kernel, values: Array, terms: Terms = VALUES) -> Array:
        values = values.ravel()  # the real part of a complex array is not contiguous
        if self.are_segments:
            return reduce_segments(combine, self.indptr, values, terms)
        totals, self.lengths = self.device.reduce_scattered(
            combine, self.numbers, self.kept.extent, values, terms
        )
        return totals

    def apply(self, function: Formula, values: Array, per_slice: Array) -> Array:
        def part(own: Array, numbers: Array) -> Array:
            return function(own, self.xp.take(per_slice, numbers))

        return self.device.map_values(part, values, self.numbers)

    def sum(self, values: Array) -> Array:
        return self.reduce(plus, values)

    def max(self, values: Array) -> Array:
        return self.reduce(larger, values)

    def spread(self, per_slice: Array) -> Array:
        return gather(per_slice, self.numbers)

    def tensor(self, per_slice: Array) -> Tensor:
        used, values = counted_cells(per_slice, self.lengths)
        return Coo(self.kept.sizes, self.kept.coordinates(used), values)


Slices = DenseSlices | SparseSlices


def slices_along(tensor: Tensor, axes: Axes) -> Slices:
    return DenseSlices(tensor, axes) if isinstance(tensor, Dense) else SparseSlices(tensor, axes)


def sum_axes(tensor: Tensor, axes: Axes, keepdims: bool = False) -> Tensor:
    slices = slices_along(tensor, axes)
    terms = min(tensor.nnz, math.prod(tensor.shape[axis] for axis in axes))

    def compute(x: Tensor) -> Tensor:
        return slices.tensor(slices.sum(x.values).astype(x.dtype, copy=False))

    total = arithmetic(compute, [tensor], lambda size: size, terms)
    ones = tuple(1 if axis in axes else size for axis, size in enumerate(tensor.shape))
    return reshape(total, ones) if keepdims else total
