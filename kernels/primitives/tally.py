"""All that a statistic needs of a tensor, so that one formula serves it whole and in pieces."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from spcli.kernels.device import Device
from spcli.kernels.kernel import Array, Kernel
from spcli.kernels.primitives.fold import ANY_INDEX
from spcli.kernels.primitives.gather import gather
from spcli.kernels.primitives.partition import Batch, Partition
from spcli.kernels.primitives.reduce import SparseSlices
from spcli.kernels.primitives.terms import VALUES, Terms
from spcli.kernels.tensor import DType, Tensor

Values = Callable[[Batch], Array]  # gives one for each entry


class Tally(ABC):
    """The slices of a tensor, numbered from 0. Its arrays have a value for each slice."""

    partition: Partition
    device: Device
    dtype: DType  # of the tensor
    stored_only: bool  # whether a slice has only its stored entries, rather than all its cells

    @abstractmethod
    def batches(self) -> Iterable[Batch]:
        """A pass over the entries, in order."""

    @abstractmethod
    def reduce(self, combine: Kernel, values: Values, terms: Terms = VALUES) -> Array:
        """A pass that combines each slice's terms in 64 bits. A slice with no entries gives 0."""

    @property
    @abstractmethod
    def lengths(self) -> Array:
        """The number of stored entries. It is known after the first `reduce`."""

    @abstractmethod
    def sparse(self, per_slice: Array) -> Tensor:
        """The tensor with an entry for each slice that has any."""

    def along_groups(self, per_group: Array) -> Array:
        """An array on the host, as one that broadcasts to the partition's shape."""
        shape, (axis,) = self.partition.shape, self.partition.reduced
        return self.device.upload(per_group.reshape(-1, *[1] * len(shape[axis + 1 :])))

    def of_groups(self, per_group: Array) -> Array:
        """For each slice, what an array on the host has for its group."""
        out = self.device.empty(self.partition.shape, per_group.dtype)
        out[...] = self.along_groups(per_group)
        return out.ravel()

    @cached_property
    def sizes(self) -> Array:
        """How many values each slice has, in floating point. It may be one number for all."""
        if self.stored_only:
            return self.lengths.astype(np.float64)
        if grouping := self.partition.grouping:
            return self.of_groups(grouping.sizes.astype(np.float64))
        return self.device.upload(np.array(float(math.prod(self.partition.reduced_sizes))))

    @cached_property
    def absent(self) -> Array:
        """How many zeros each slice has beside its stored entries."""
        absent: Array = self.sizes - self.lengths
        return absent


class WholeBatch(Batch):
    """All entries of a tensor. Where slices are many, only those that occur are numbered."""

    def __init__(self, partition: Partition, tensor: Tensor, numbers_all: bool) -> None:
        super().__init__(partition, tensor)
        is_grouped = partition.grouping is not None
        self.slices = SparseSlices(
            self.regrouped,
            () if is_grouped else partition.reduced,
            limit=ANY_INDEX if numbers_all else 0,
            is_sorted=not is_grouped,
        )

    @cached_property
    def slots(self) -> Array:
        return self.slices.numbers


class WholeTally(Tally):
    """Of a tensor in memory, on any device."""

    def __init__(
        self, partition: Partition, tensor: Tensor, stored_only: bool, numbers_all: bool = False
    ) -> None:
        """A dense result needs `numbers_all`, by which empty slices are numbered too."""
        self.partition, self.stored_only = partition, stored_only
        self.device, self.dtype = tensor.device, tensor.dtype
        self.batch = WholeBatch(partition, tensor, numbers_all)
        self.slices = self.batch.slices

    def batches(self) -> Iterable[Batch]:
        return [self.batch]

    def reduce(self, combine: Kernel, values: Values, terms: Terms = VALUES) -> Array:
        return self.slices.reduce(combine, values(self.batch), terms)

    @property
    def lengths(self) -> Array:
        return self.slices.lengths

    def of_groups(self, per_group: Array) -> Array:
        if not (table := self.slices.kept.table):  # every slice has a number
            return super().of_groups(per_group)
        return gather(self.device.upload(per_group), table[self.partition.reduced[0]])

    def sparse(self, per_slice: Array) -> Tensor:
        return self.slices.tensor(per_slice)

    def spread(self, per_slice: Array) -> Array:
        """For each entry, the value of its slice."""
        return self.slices.spread(per_slice) if per_slice.ndim else per_slice
