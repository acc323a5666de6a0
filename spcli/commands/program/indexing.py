"""What stands between a program's square brackets, as the indexers of `slice`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spcli.commands.program.functions import plain
from spcli.engine.expression import Node
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_dense
from spcli.kernels.tensor import INDEX_LIMIT, Tensor


def with_whole_axes(items: Sequence[Any], ndim: int) -> list[Any]:
    """With `...` spelled out."""
    listed = [item for item in items if item is not Ellipsis]
    if len(listed) > ndim or len(items) > len(listed) + 1:
        raise Refusal(f"{len(items)} axes are indexed, but the tensor has {ndim}")
    if len(listed) < len(items):
        at = next(n for n, item in enumerate(items) if item is Ellipsis)
        listed[at:at] = [slice(None)] * (ndim - len(listed))
    return listed


def _typed_list(items: tuple[Any, ...], size: int) -> Array:
    if items and all(type(item) is bool for item in items):
        return np.array(items)
    if not all(type(item) is int and abs(item) < INDEX_LIMIT for item in items):
        raise Refusal("a list holds whole numbers, or True and False")
    return np.array([item + size if -size <= item < 0 else item for item in items], np.int64)


def indexer_of(item: Any, size: int, data_of: Callable[[Node], Tensor]) -> int | slice | Array:
    """For an axis of this size."""
    item = plain(item)
    if type(item) is int:
        return item
    if isinstance(item, tuple):
        return _typed_list(item, size)
    if isinstance(item, slice):
        if item.step == 0 or any(
            type(x) not in (int, type(None)) for x in (item.start, item.stop, item.step)
        ):
            raise Refusal("a range is START:STOP:STEP in whole numbers, and its step is not 0")
        return item
    if not isinstance(item, Node):
        raise Refusal("an index is a whole number, a range, a list or a vector")
    shape, is_mask = item.spec.shape, item.spec.dtype == np.bool_
    if item.spec.cells not in shape and (shape or is_mask):
        raise Refusal(f"an index must be a vector, not {show_shape(shape)}")
    if is_mask and item.spec.cells != size:
        raise Refusal(f"the mask has {item.spec.cells} items, not {size}")
    values = to_dense(data_of(item)).values
    if is_mask:
        return values.ravel()
    indices = checked_cast(values, INT64)
    return indices.ravel() if shape else int(indices)
