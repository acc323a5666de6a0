"""Bringing labelled axes that an op pairs into one order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import pa, pc
from spcli.kernels.labels.axis import ABSENT, Column, examples, positions_in, repeats, sorting_order

JOIN_ADVICE = (
    "--join inner keeps the labels that all have, outer all of them, left those of the first, "
    "and position ignores them"
)


class Mismatch(Refusal):
    def __init__(self, axis: int, cause: str) -> None:
        """`axis` counts among those that are matched."""
        super().__init__(cause)
        self.axis = axis


class Match(NamedTuple):
    names: Column
    positions: list[Array | None]  # for each axis, its index of each name. None if it is in order


def _only_in(names: Column, others: Column) -> Column:
    return names.filter(pc.invert(pc.is_in(names, value_set=others)))


def _differences(first: Column, other: Column) -> str:
    sides = {"only here": _only_in(other, first), "only there": _only_in(first, other)}
    found = (f"{len(own):,} {side} ({examples(own)})" for side, own in sides.items() if len(own))
    return " and ".join(found)


def _joined_names(axes: Sequence[Column], join: str | None) -> Column:
    first, *others = axes
    if join == "inner":
        for other in others:
            first = first.filter(pc.is_in(first, value_set=other))
    if join == "outer" and any(_differences(first, other) for other in others):
        every = pc.unique(pa.concat_arrays(axes))
        return every.take(sorting_order(every))
    return first


def match(axes: Sequence[Column], join: str | None) -> Match:
    """With no `join`, the axes must have the same names, and take the order of the first."""
    names, positions = _joined_names(axes, join), list[Array | None]()
    for number, own in enumerate(axes):
        if own.equals(names):
            positions.append(None)
            continue
        found = positions_in(own, names)
        uses = np.bincount(found + 1, minlength=len(own) + 1)
        is_permuted = len(own) == len(names) and bool((uses[1:] == 1).all())
        if not is_permuted:
            if not join and (differences := _differences(names, own)):
                raise Mismatch(number, f"{differences}; {JOIN_ADVICE}")
            if len(twice := repeats(own)) or (not join and len(twice := repeats(names))):
                cause = f"some repeat ({examples(twice)}), so they cannot be put in one order"
                raise Mismatch(number, f"{cause}; --join position pairs them as they stand")
        positions.append(found)
    return Match(names, positions)


def padded(positions: Array, size: int) -> tuple[Array, int]:
    """With the absent ones numbered from `size` on; and how many those are."""
    absent = np.flatnonzero(positions == ABSENT)
    indices = positions.astype(np.int64)
    indices[absent] = size + np.arange(absent.size)
    return indices, absent.size
