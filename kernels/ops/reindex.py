"""The steps that put an axis in another order, where some indices may be new."""

from typing import Any

import numpy as np

from spcli.kernels.kernel import Array
from spcli.kernels.layout import csr_pays, empty_like, to_csr
from spcli.kernels.ops.base import Apply, Step
from spcli.kernels.ops.concat import Concat
from spcli.kernels.ops.slice import Slice
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Dense, Tensor


def padding(spec: Spec, axis: int, count: int) -> Tensor:
    """Zeros for so many more indices. They take no memory."""
    shape = (*spec.shape[:axis], count, *spec.shape[axis + 1 :])
    if spec.is_dense:
        return Dense(np.broadcast_to(np.zeros((), spec.dtype), shape))
    nothing = empty_like(shape, spec.dtype)
    return to_csr(nothing) if csr_pays(shape, 0) else nothing


def reindexed(apply: Apply, a: Step, axis: int, indices: Array, zeros: Step | None) -> Any:
    """Indices past the end of `a` are those of `zeros`."""
    padded = apply(Concat(axis=axis), a, zeros) if zeros else a
    return apply(Slice(indexers=(*[slice(None)] * axis, indices), by_position=True), padded)
