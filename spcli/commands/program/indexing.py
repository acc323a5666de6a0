"""What stands between a program's square brackets, as the indexers of `slice`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spcli.commands.program.functions import plain
from spcli.engine.expression import Node
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.ops.base import Op
from spcli.kernels.ops.index import Computed, Index, from_the_start
from spcli.kernels.ops.slice import Indexer, Slice
from spcli.kernels.tensor import INDEX_LIMIT


def _with_whole_axes(items: Sequence[Any], ndim: int) -> list[Any]:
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
    return from_the_start(np.array(items, np.int64), size)


def indexer_of(item: Any, size: int, count: Callable[[Node], int]) -> "Indexer | Computed":
    """For an axis of this size. `count` gives the number of a mask's true items."""
    item = plain(item)
    if type(item) is int:
        return item
    if isinstance(item, tuple):
        return _typed_list(item, size)
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        if item.step == 0 or any(type(x) not in (int, type(None)) for x in bounds):
            raise Refusal("a range is START:STOP:STEP in whole numbers, and its step is not 0")
        return item
    if not isinstance(item, Node):
        raise Refusal("an index is a whole number, a range, a list or a vector")
    shape, is_mask = item.spec.shape, item.spec.dtype == np.bool_
    if item.spec.cells not in shape and (shape or is_mask):
        raise Refusal(f"an index must be a vector, not {show_shape(shape)}")
    if not is_mask:
        return Computed(size, item.spec.cells if shape else None)
    if item.spec.cells != size:
        raise Refusal(f"the mask has {item.spec.cells} items, not {size}")
    return Computed(size, count(item))


def indexing(a: Node, items: Sequence[Any], count: Callable[[Node], int]) -> tuple[Op, list[Node]]:
    """The op for a[items], and its operands. Its dtype tells a mask from a list."""
    items = _with_whole_axes(items, a.spec.ndim)
    indexers = tuple(
        indexer_of(x, size, count) for x, size in zip(items, a.spec.shape, strict=False)
    )
    if computed := [x for x, own in zip(items, indexers, strict=True) if isinstance(own, Computed)]:
        return Index(indexers=indexers), [a, *computed]
    return Slice(indexers=indexers, by_position=True), [a]
