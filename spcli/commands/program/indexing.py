"""What stands between a program's square brackets, as the indexers of `slice`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spcli.commands.program.functions import plain
from spcli.engine.expression import Leaf, Node
from spcli.engine.labels import Labelling
from spcli.kernels.dtypes import INT64, checked_cast
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_dense
from spcli.kernels.ops.base import Op
from spcli.kernels.ops.index import Computed, Index, from_the_start, settled_indexer
from spcli.kernels.ops.slice import Indexer, Slice
from spcli.kernels.tensor import INDEX_LIMIT, Dense, Tensor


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


def has_text(items: Sequence[Any]) -> bool:
    """Whether any is a label, or a list with one."""
    return any(has_text(x) if isinstance(x, list | tuple) else isinstance(x, str) for x in items)


def labelled_indexing(
    op: Op,
    a: Node,
    items: Sequence[Any],
    labelling: Labelling,
    values: Callable[[Node, int], Tensor],
) -> Op:
    """`op` has the keywords. `values` computes an index for an axis."""
    from spcli.commands.words.label_indexers import label_column, listed_indices, narrowed

    def positions(item: Any, axis: int) -> Any:
        size, labels = a.spec.shape[axis], labelling.of_axis(a, axis)
        if isinstance(item, str):
            return int(listed_indices(label_column([item]), axis, labels, op)[0])
        if isinstance(item, tuple) and (op.settings["by_label"] or has_text(item)):
            return listed_indices(label_column(item), axis, labels, op)
        if not isinstance(item, Node):
            indexer = indexer_of(item, size, lambda _: 0)
            is_list = isinstance(indexer, np.ndarray)
            return listed_indices(indexer, axis, labels, op) if is_list else indexer
        tensor = values(item, axis)
        if isinstance(item, Leaf) and item.spec.ndim and tensor.dtype != np.bool_:
            listed = checked_cast(to_dense(tensor).values.ravel(), INT64)
            tensor = Dense(listed_indices(listed, axis, labels, op))  # a file may hold labels
        computed = indexer_of(Leaf(tensor), size, lambda _: 1)
        assert isinstance(computed, Computed)
        return settled_indexer(computed, tensor)

    items = _with_whole_axes(items, a.spec.ndim)
    indexers = tuple(positions(plain(item), axis) for axis, item in enumerate(items))
    sliced = Slice(indexers=indexers, by_position=True)
    for condition in op.settings["where"] or ():
        sliced = narrowed(sliced, condition, a, labelling)
    return sliced
