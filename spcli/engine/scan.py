"""Reading values side by side, for commands that describe or compare tensors and compute none."""

from collections.abc import Iterator, Sequence

from spcli.engine.blocks import Rows
from spcli.engine.budget import LEAST_ROOM
from spcli.engine.storage import Storage
from spcli.engine.values import Value
from spcli.kernels.spec import working_bytes
from spcli.kernels.tensor import Tensor


def side_by_side(
    storage: Storage, values: Sequence[Value], workspace: float, what: str
) -> Iterator[tuple[int, list[Tensor]]]:
    """The same rows of values of one shape, after the number of the first.

    `workspace` times their size fits beside them. If it does for all rows, there is one block.
    """
    for value in values:
        storage.open(value)
        storage.store(value)
    spec = values[0].spec
    if not (spec.shape and spec.cells):
        yield 0, [storage.in_memory(value) for value in values]
        return

    whole = _need(values, range(spec.shape[0]), workspace)
    storage.make_room(min(whole, storage.resources.room // 3))
    first, length = 0, spec.shape[0]
    while first < spec.shape[0]:
        part = range(first, min(first + length, spec.shape[0]))
        need = _need(values, part, workspace)
        if need > max(storage.free, LEAST_ROOM) and len(part) > 1:
            length = len(part) // 2
            continue
        if need > storage.resources.utmost:
            raise storage.resources.refusal(f"{what}: a single row", need)
        storage.make_room(need - LEAST_ROOM)
        yield first, [_rows(value).block(part) for value in values]
        first, length = part.stop, 2 * length


def _rows(value: Value) -> Rows:
    assert isinstance(value.content, Rows)
    return value.content


def _need(values: Sequence[Value], part: range, workspace: float) -> int:
    """Rows that are not in memory count once more, to be read."""
    return sum(
        int((workspace + (value.tensor is None)) * working_bytes(_rows(value).spec_of(part)))
        for value in values
    )
