"""Where each axis of an op's result comes from. Its blocks and its labels follow from this."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import Axes, Shape

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

Source = tuple[int, int]  # an operand, and one of its axes
Pairing = tuple[Source, ...]  # axes whose indices must stand for the same things


class Axis(NamedTuple):
    """Index i of a result's axis stands for

    kept: index i of each source;
    taken: index `indices[i]` of its one source;
    joined: an index of one source, where the sources are laid end to end;
    new: no index of any operand.
    """

    origin: Literal["kept", "taken", "joined", "new"]
    sources: tuple[Source, ...] = ()
    is_separable: bool = True  # the result at one index needs nothing of the other indices
    indices: range | Array = range(0)
    # Its labels are those of its sources, unless the user gives others.
    labels: "AxisLabels | None" = None  # of a new axis, or of one that is relabelled
    is_relabelled: bool = False
    keys: tuple[str, ...] = ()  # for each source of a joined axis, what tells its labels apart


NEW = Axis("new", is_separable=False)


class Groups(NamedTuple):
    """A setting that deals the indices of an axis into groups, which make a new axis."""

    codes: Array  # for each index, its group; negative for none
    size: int  # the number of groups, none of which is empty
    labels: "AxisLabels | None" = None


def kept(*sources: Source) -> Axis:
    return Axis("kept", sources)


def coupled(axes: list[Axis], axis: int) -> list[Axis]:
    """The same axes, but along one of them each result depends on all the others."""
    along = axis % len(axes)
    return [own._replace(is_separable=False) if n == along else own for n, own in enumerate(axes)]


def broadcast_axes(shape: Shape, operands: Sequence[Shape]) -> list[Axis]:
    """Each axis is kept from the operands that have it in full, aligned at their last axes."""
    axes = []
    for axis, size in enumerate(shape, -len(shape)):
        having = [n for n, own in enumerate(operands) if len(own) >= -axis and own[axis] == size]
        axes.append(kept(*((n, len(operands[n]) + axis) for n in having)))
    return axes


def broadcast_pairs(operands: Sequence[Shape]) -> list[Pairing]:
    """The axes that meet when these shapes broadcast. One of size 1 may have a label too."""
    pairs = []
    for axis in range(-max(map(len, operands), default=0), 0):
        meeting = [(n, len(own) + axis) for n, own in enumerate(operands) if len(own) >= -axis]
        pairs.append(tuple(meeting))
    return pairs


def broadcast_shapes(a: Shape, b: Shape) -> Shape | None:
    """NumPy's rule, for sizes of any magnitude. None if the shapes do not go together."""
    if a == b:
        return a
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def check_broadcasts(shape: Shape, target: Shape, what: str) -> None:
    if broadcast_shapes(shape, target) != target:
        raise Refusal(
            f"{what} ({show_shape(shape)}) does not broadcast to the result ({show_shape(target)})"
        )


def checked_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Refusal(f"axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim


def checked_axes(axes: Sequence[int], ndim: int) -> Axes:
    checked = tuple(checked_axis(axis, ndim) for axis in axes)
    if len(set(checked)) < len(checked):
        raise Refusal(f"the axes {','.join(map(str, axes))} name one axis twice")
    return checked
