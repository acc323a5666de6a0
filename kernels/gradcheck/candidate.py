"""Judging someone else's gradient entry by entry, against the function's own."""

import math

import numpy as np

from spcli.kernels.dtypes import inexact
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.gradcheck.point import Point, largest, widened
from spcli.kernels.gradcheck.rounding import Rounding
from spcli.kernels.gradcheck.verdict import WORST_LISTED, Mismatch, Verdict
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import positions_of
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import DType, Tensor

SINGLE = np.dtype(np.float32)
DIGITS_SAMPLE = 1000  # values whose digits are looked at
SINGLE_ADVICE = (
    "rounding to float32 would explain that: if it was computed so, judge the output of "
    "`spcli convert CANDIDATE --dtype float32 -o single.npz`"
)


def _is_printed_single(value: float) -> bool:
    """Whether it is a float32: in full, in its fewest digits, or in 8 or 9 of them."""
    single = np.float32(value)
    texts = str(single), f"{single:.7e}", f"{single:.8e}"
    return value == float(single) or value in map(float, texts)


def _has_digits_of_single(values: Array) -> bool:
    """Text has no dtype. Whole and short numbers tell nothing: any precision may give them."""
    parts = np.concatenate([values.real, values.imag]).tolist()
    is_telling = any(x % 1 and x != float(f"{x:.6g}") for x in parts)
    with np.errstate(over="ignore"):
        return is_telling and all(map(_is_printed_single, parts))


class Candidate:
    def __init__(self, point: Point, tensor: Tensor) -> None:
        if tensor.shape != point.operand.shape:
            shapes = f"{show_shape(tensor.shape)}, not {show_shape(point.operand.shape)}"
            raise Refusal(f"the candidate must have the operand's shape: it is {shapes}")
        self.point, self.tensor = point, tensor
        self.claimed = widened(restrict(tensor, point.operand)).values.ravel()
        dtypes = [inexact(x.dtype) for x in (tensor, *point.function.operands)]
        numbers = self.claimed[point.xp.isfinite(self.claimed) & (self.claimed != 0)]
        sample = numbers[:: 1 + numbers.size // DIGITS_SAMPLE]
        if _has_digits_of_single(point.operand.device.download(sample.copy())):
            dtypes.append(SINGLE)
        self.coarsest_dtype: DType = max(dtypes, key=lambda dtype: float(np.finfo(dtype).eps))

    def judge(self, rounding: Rounding, rtol: float, atol: float | None, verdict: Verdict) -> None:
        """Without `atol`, each entry is allowed what rounding can do to it."""
        point, xp, claimed = self.point, self.point.xp, self.claimed
        if outside := int((self.tensor.values != 0).sum()) - int((claimed != 0).sum()):
            verdict.note_fault(f"{outside:,} non-zeros lie outside the operand's pattern")
        if point.x.dtype.kind != "c" and bool((claimed.imag != 0).any()):
            verdict.note_fault("it is complex, but the operand is real")

        compared = point.usable & xp.isfinite(claimed)
        errors = xp.where(compared, abs(claimed - point.gradient), 0)
        sizes = xp.maximum(abs(claimed), abs(point.gradient))
        verdict.note_error(largest(errors), largest(xp.where(errors > 0, errors / sizes, 0)))

        excess = xp.where(compared, errors - rtol * abs(point.gradient), 0)
        wrong = rounding.unexplained(excess, self.coarsest_dtype) if atol is None else excess > atol
        not_finite = point.usable & ~compared
        for entries, fault in (
            (not_finite, "is not finite"),
            (wrong & ~point.kinks, "is outside the tolerance"),
            (wrong & point.kinks, "is not the value that `grad` defines at a kink"),
        ):
            if count := int(entries.sum()):
                verdict.note_fault(f"at {count:,} of {verdict.entries:,} entries it {fault}")
        is_strict = atol is None and np.finfo(self.coarsest_dtype).eps < np.finfo(SINGLE).eps
        if is_strict and bool(wrong.any()) and not bool(rounding.unexplained(excess, SINGLE).any()):
            verdict.note_fault(SINGLE_ADVICE)
        self._list_worst(xp.where(not_finite, math.inf, xp.where(wrong, errors, 0)), verdict)

    def _list_worst(self, errors: Array, verdict: Verdict) -> None:
        point = self.point
        entries = point.xp.flatnonzero(errors > 0)
        worst = entries[point.xp.argsort(-errors[entries])[:WORST_LISTED]]
        download = point.operand.device.download
        claimed, right = (download(x[worst]).tolist() for x in (self.claimed, point.gradient))
        for fields in zip(positions_of(point.operand, worst), claimed, right, strict=True):
            verdict.note_mismatch(Mismatch(*fields))
