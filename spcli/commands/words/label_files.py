"""The settings of --set and --by."""

from dataclasses import replace

from spcli.engine.expression import Node
from spcli.engine.labels import Labelling
from spcli.formats.labels.lists import read_groups, read_labels
from spcli.kernels.errors import Refusal
from spcli.kernels.labels.axis import AxisLabels
from spcli.kernels.labels.lookup import annotations_named, grouped
from spcli.kernels.ops.axes import Groups, checked_axis
from spcli.kernels.tensor import Axes


def _one_axis(axes: int | Axes | None, ndim: int, option: str) -> int:
    axes = (axes,) if isinstance(axes, int) else axes or tuple(range(ndim))
    if len(axes) != 1:
        raise Refusal(f"{option} needs one --axis")
    return checked_axis(axes[0], ndim)


def given_labels(path: str, axes: int | None, a: Node, labelling: Labelling) -> AxisLabels:
    """The axis keeps the annotations that the file does not have."""
    axis = _one_axis(axes, a.spec.ndim, "--set")
    old = labelling.of_axis(a, axis)
    names = old.names if old and labelling.join != "position" else None
    given = read_labels(path, a.spec.shape[axis], names)
    if old is None:
        return given
    masked = given.masked | (old.masked - set(given.annotations))
    annotations = {**old.annotations, **given.annotations}
    return replace(given, annotations=annotations, role=old.role, masked=masked)


def groups(word: str, axes: Axes | None, a: Node, labelling: Labelling) -> Groups:
    axis = _one_axis(axes, a.spec.ndim, "--by")
    if word.startswith("@"):
        return grouped(*read_groups(word[1:], a.spec.shape[axis], labelling.of_axis(a, axis)))
    own = labelling.of_axis(a, axis)
    if own is None or word not in own.annotations:
        other = min(annotations_named(labelling.of(a), word))
        raise Refusal(f"the annotation {word} is on axis {other}, so use --axis {other}")
    return grouped(own.annotations[word], word)
