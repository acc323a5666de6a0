"""Where two tensors of one shape differ, whatever their layouts and dtypes."""

from typing import Any, NamedTuple

import numpy as np

from spcli.kernels.dtypes import inexact, widest
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_sparse
from spcli.kernels.primitives.coordinates import positions_of
from spcli.kernels.primitives.merge import merge, same_pattern
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.tensor import Dense, Tensor

IN_A, IN_B = 1, 2
KINDS = {"missing": IN_A, "extra": IN_B, "differing": IN_A + IN_B}
LOW_BITS = 0x7FF  # what float64 cannot hold of a 64-bit integer


class Difference(NamedTuple):
    position: tuple[int, ...]
    a: Any  # None where absent
    b: Any
    error: float


class Finding(NamedTuple):
    entries: int
    worst: list[Difference]

    def joined(self, later: "Finding", first_row: int, listed: int) -> "Finding":
        """With the finding for a later block, which starts at that row."""
        moved = [
            x._replace(position=(x.position[0] + first_row, *x.position[1:])) if first_row else x
            for x in later.worst
        ]
        worst = sorted([*self.worst, *moved], key=lambda x: -x.error)
        return Finding(self.entries + later.entries, worst[:listed])


def _split(values: Array) -> tuple[Array, Any]:
    """Two floating-point parts whose sum is exact."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(widest(inexact(values.dtype)), copy=False), 0
    low = values & LOW_BITS
    return (values - low).astype(np.float64), low.astype(np.float64)


def _errors(a: Array, b: Array) -> Array:
    """|a - b|; 0 for equal infinities and for two NaNs, and inf for one NaN."""
    (a, a_low), (b, b_low) = _split(a), _split(b)
    errors: Array = abs((a - b) + (a_low - b_low))
    if (unordered := np.flatnonzero(errors != errors)).size:
        x, y = a[unordered], b[unordered]
        errors[unordered] = np.where((x == y) | (x != x) & (y != y), 0, np.inf)
    return errors


def _largest(errors: Array, count: int) -> Array:
    """Where the `count` largest errors are, in descending order. Of equal ones, the first."""
    top = np.arange(min(errors.size, count))
    if errors.size > count > 0:
        least = np.partition(errors, -count)[-count]
        top = np.append(np.flatnonzero(errors > least), np.flatnonzero(errors == least)[:count])
    return top[np.argsort(-errors[top], kind="stable")][:count]


def compare(
    a: Tensor, b: Tensor, rtol: float, atol: float, patterns: bool, listed: int
) -> dict[str, Finding]:
    """Entries with |a - b| > atol + rtol |b|, by kind. With `patterns`, any that one side lacks."""
    pattern, sides = a, np.array(IN_A + IN_B)
    if not (isinstance(a, Dense) and isinstance(b, Dense)):
        a, b = to_sparse(a), to_sparse(b)
        pattern = a
        if not same_pattern(a, b):
            ours = a.with_values(np.full(a.nnz, IN_A, np.int8))
            pattern = merge(plus, ours, b.with_values(np.full(b.nnz, IN_B, np.int8)), union=True)
            sides = pattern.values
    x, y = restrict(a, pattern).values.ravel(), restrict(b, pattern).values.ravel()

    def too_far(x: Array, y: Array) -> Array:
        errors = _errors(x, y)
        allowed = atol + rtol * abs(y.astype(widest(inexact(y.dtype)))) if rtol else atol
        return (errors > allowed) | (errors == np.inf)  # type: ignore[no-any-return]

    wrong = a.device.map_values(too_far, x, y)
    if patterns and sides.ndim:
        wrong |= sides != IN_A + IN_B
    suspects, findings = np.flatnonzero(wrong), {}
    suspects_sides = np.broadcast_to(sides, wrong.shape)[suspects]
    for kind, side in KINDS.items():
        entries = suspects[suspects_sides == side]
        errors = _errors(x[entries], y[entries])
        top = _largest(errors, listed)
        worst = [
            Difference(
                position, x[p] if side & IN_A else None, y[p] if side & IN_B else None, float(error)
            )
            for position, p, error in zip(
                positions_of(pattern, entries[top]), entries[top], errors[top], strict=True
            )
        ]
        findings[kind] = Finding(entries.size, worst)
    return findings
