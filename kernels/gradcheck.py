"""Judging a gradient by central differences in double precision.

A probe moves many entries at once in a random direction d, and compares <gradient, 2d> with
<G, f(x + d) - f(x - d)>. Entries are probed in bands of similar influence, so that large ones
cannot hide an error in small ones. A failed probe is halved until single entries remain.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spcli.kernels.dtypes import astype, inexact, widest
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.gradient import check_wrt, differentiable, gradient
from spcli.kernels.kernel import Array
from spcli.kernels.layout import stored_where
from spcli.kernels.ops.base import Op
from spcli.kernels.primitives.coordinates import positions_of
from spcli.kernels.primitives.sample import restrict
from spcli.kernels.tensor import Number, Tensor

EPSILON = float(np.finfo(np.float64).eps)
STEP = 1e-6
SHAKE = 1e-12  # a relative change that is small, but well above rounding
MOST_BANDS = 12
LEAST_PROBES = 3
ROUNDING_MARGIN = 8  # times the error that one rounding makes
SMOOTH = 1e-3  # higher differences over the first, at most
WORST_LISTED = 3


class Mismatch(NamedTuple):
    position: tuple[int, ...]
    claimed: complex
    measured: complex


@dataclass
class Verdict:
    entries: int
    skipped: int = 0  # kinks, non-finite points, and points where no step gives a stable estimate
    probes: int = 0
    absolute_error: float = 0.0
    relative_error: float = 0.0
    faults: list[str] = field(default_factory=list)
    worst: list[Mismatch] = field(default_factory=list)

    def note(self, absolute: float, relative: float) -> None:
        self.absolute_error = max(self.absolute_error, absolute)
        self.relative_error = max(self.relative_error, relative)


def _largest(values: Array) -> float:
    return float(abs(values).max()) if values.size else 0.0


def _norm(values: Array) -> float:
    sizes = abs(values)
    peak = _largest(sizes)
    return peak * math.sqrt(float(((sizes / peak) ** 2).sum())) if 0 < peak < math.inf else peak


def _dot(a: Array, b: Array) -> float:
    return float((a.conj() * b).real.sum())


class Checker:
    def __init__(
        self, op: Op, wrt: int, cotangent: Tensor | None, rng: np.random.Generator
    ) -> None:
        check_wrt(op, wrt)
        op = differentiable(op)
        self.precision = EPSILON  # of the claimed gradient
        self.dtypes = [x.dtype for x in op.operands]
        self.op = op.replace(*(astype(x, widest(x.dtype)) for x in op.operands))
        self.wrt, self.rng, self.operand = wrt, rng, self.op.operands[wrt]
        self.xp, self.x = self.operand.xp, self.operand.values.ravel()
        self.result = result = self.op.forward()
        finite = self.xp.isfinite(result.values)
        if cotangent is None:
            cotangent = result.with_values(self.random(result.values))
            cotangent = cotangent if bool(finite.all()) else stored_where(cotangent, finite)
        self.cotangent, weights = cotangent, restrict(cotangent, result).values
        self.finite = finite = finite & self.xp.isfinite(weights)
        self.own = gradient(self.op, wrt, cotangent)
        self.weights = self.xp.where(finite, weights, 0)
        self.center = self.xp.where(finite, result.values, 0)
        self.claimed = self.own.values.ravel()

    def random(self, like: Array) -> Array:
        """Either sign, and never close to zero."""
        parts = self.rng.uniform(-0.5, 0.5, (1 + (like.dtype.kind == "c"), *like.shape))
        parts += np.copysign(0.5, parts)
        return self.operand.device.upload(
            np.asarray(parts[0] + 1j * parts[1] if len(parts) > 1 else parts[0])
        )

    def finite_entries(self) -> Array:
        usable: Array = self.xp.isfinite(self.x) & self.xp.isfinite(self.own.values.ravel())
        if not bool(self.finite.all()):  # NaN flows back to every entry that feeds such a result
            poison = self.result.with_values(self.result.values * math.nan)
            fed = gradient(self.op, self.wrt, stored_where(poison, ~self.finite))
            usable &= self.xp.isfinite(fed.values.ravel())
        return usable

    def sizes(self, members: Array) -> Array:
        sizes: Array = self.xp.where(self.x[members] == 0, 1.0, abs(self.x[members]))
        return sizes

    def bands(self, members: Array) -> list[Array]:
        xp = self.xp
        decades = xp.log10(abs(self.claimed[members])) + xp.log10(self.sizes(members))
        known = decades[xp.isfinite(decades)]
        top, span = (float(known.max()), float(known.max() - known.min())) if known.size else (0, 0)
        width = max(1, span / (MOST_BANDS - 1))
        numbers = xp.where(xp.isfinite(decades), xp.floor((top - decades) / width), MOST_BANDS)
        return [band for n in range(MOST_BANDS + 1) if (band := members[numbers == n]).size]

    def step_sizes(self, members: Array) -> Iterator[Array]:
        """Steps to try in turn: relative, absolute, large (exact for linear ops), and others."""
        sizes = self.sizes(members)
        least = 4 * EPSILON * sizes
        yield STEP * sizes
        yield self.xp.maximum(least, STEP)
        operands = (x.values[self.xp.isfinite(x.values)] for x in self.op.operands)
        yield self.xp.maximum(least, max(1.0, *map(_largest, (self.center, *operands))))
        yield 1e-3 * STEP * sizes
        yield 1e3 * STEP * sizes
        yield self.xp.maximum(least, 1e4 * STEP)

    def moved(self, members: Array, steps: Array) -> Array:
        """The result, with these entries moved."""
        x = self.x.copy()
        x[members] += steps
        operand = self.operand.with_values(x.reshape(self.operand.values.shape))
        return self.evaluated(self.op.with_operand(self.wrt, operand))

    def evaluated(self, op: Op) -> Array:
        values = restrict(op.forward(), self.result).values
        return self.xp.where(self.finite, values, 0)  # type: ignore[no-any-return]

    def spans(self, members: Array, steps: Array) -> Array:
        """The distance between the two points, as they are rounded."""
        return (self.x[members] + steps) - (self.x[members] - steps)  # type: ignore[no-any-return]

    def discrepancy(self, members: Array, steps: Array) -> float:
        change = self.moved(members, steps) - self.moved(members, -steps)
        return _dot(self.claimed[members], self.spans(members, steps)) - _dot(self.weights, change)

    def noise(self, members: Array) -> float:
        """What rounding does to the results that these entries feed. NaN shows which they are."""
        fed = self.moved(members, self.x[members] * math.nan) != self.center
        rounding = ROUNDING_MARGIN * (EPSILON + STEP * self.precision)
        return rounding * _norm(self.weights * self.term_sizes * fed)

    def shaken(self, tensor: Tensor, share: float) -> Tensor:
        values = tensor.values.astype(widest(inexact(tensor.dtype)))
        return tensor.with_values(values * (1 + share * self.random(values)))

    @cached_property
    def term_sizes(self) -> Array:
        """The size of what each result is made of, which is more than its own if terms cancel."""
        sizes: Array = abs(self.center)
        for _ in range(2):
            op = self.op.replace(*(self.shaken(x, SHAKE) for x in self.op.operands))
            moved = abs(self.evaluated(op) - self.center) / SHAKE
            sizes = self.xp.where(self.xp.isfinite(moved) & (moved > sizes), moved, sizes)
        return sizes

    def uncertainty(self, members: Array, steps: Array, noise: float) -> float:
        """How far off a central difference may be; infinite if f is not smooth at this scale."""
        far_down, down, up, far_up = (self.moved(members, k * steps) for k in (-2, -1, 1, 2))
        odd = far_up - far_down - 2 * (up - down)
        even = far_up + far_down - 4 * (up + down) + 6 * self.center
        bends = _norm(self.weights * odd) + _norm(self.weights * even)
        is_smooth = bends <= SMOOTH * _norm(self.weights * (up - down)) + ROUNDING_MARGIN * noise
        return noise + ROUNDING_MARGIN * bends if is_smooth else math.inf

    def probe(self, members: Array, rtol: float, atol: Array, verdict: Verdict) -> bool:
        """Whether the entries could be judged. A failure goes into the verdict.

        Agreement only within rounding does not end the search: a step may have been too small to
        show an error. It counts if no other step shows one.
        """
        direction, noise, within_rounding = self.random(self.x[members]), None, False
        for sizes in self.step_sizes(members):
            steps = direction * sizes
            error, spans = abs(self.discrepancy(members, steps)), self.spans(members, steps)
            expected, length = _norm(self.claimed[members] * spans), _norm(spans)
            verdict.probes += 1
            if error < rtol * expected < math.inf:
                verdict.note(error / length, error / expected)
                return True
            noise = self.noise(members) if noise is None else noise
            allowed = rtol * expected + _norm(atol[members] * spans)
            if error <= allowed + noise:
                within_rounding = True
            elif error > allowed + self.uncertainty(members, steps, noise):
                verdict.note(error / length, error / max(expected, error))
                verdict.faults.append("it differs from the finite differences")
                self.narrow(members, steps, allowed + noise, verdict)
                return True
        return within_rounding

    def rounding(self, usable: Array) -> Array:
        """How much each entry of the gradient moves when its inputs are rounded.

        Where terms cancel, that is far more than the entry's own size suggests.
        """
        op = self.op.replace(*(self.shaken(x, self.precision) for x in self.op.operands))
        g, own = self.shaken(self.cotangent, self.precision), self.own.values.ravel()
        moved = abs(gradient(op, self.wrt, g).values.ravel() - own)
        floors: Array = self.xp.where(self.xp.isfinite(moved), moved, 0)
        if self.precision > EPSILON:  # formulas such as 1 - tanh(x)^2 cancel in themselves
            floors = floors + self.precision * _norm(own[usable]) / math.sqrt(max(1, own.size))
        return ROUNDING_MARGIN * floors

    def narrow(self, members: Array, steps: Array, allowed: float, verdict: Verdict) -> None:
        """Follow the half that is further off down to one entry; then the best half left aside."""
        aside = [(-math.inf, 0, members.size, self.discrepancy(members, steps))]
        while aside and len(verdict.worst) < WORST_LISTED:
            priority, first, last, error = heapq.heappop(aside)
            if -priority <= allowed:
                return
            while last - first > 1:
                middle = (first + last) // 2
                left = self.discrepancy(members[first:middle], steps[first:middle])
                halves = [(first, middle, left), (middle, last, error - left)]
                other, (first, last, error) = sorted(halves, key=lambda half: abs(half[2]))
                heapq.heappush(aside, (-abs(other[2]), *other))
            self.measure(members[first:last], abs(steps[first:last]), verdict)

    def measure(self, entry: Array, size: Array, verdict: Verdict) -> None:
        measured: Any = 0.0
        for unit in (1, 1j) if self.x.dtype.kind == "c" else (1,):
            change = self.moved(entry, unit * size) - self.moved(entry, -unit * size)
            measured += unit * _dot(self.weights, change) / _norm(self.spans(entry, unit * size))
        self.blame(entry, measured, verdict)

    def blame(self, entry: Array, measured: complex, verdict: Verdict) -> None:
        claimed = self.claimed[entry].item()
        verdict.worst.append(Mismatch(positions_of(self.operand, entry)[0], claimed, measured))
        if error := abs(claimed - measured):
            verdict.note(error, error / max(abs(claimed), abs(measured)))

    def judge(self, candidate: Tensor, verdict: Verdict) -> None:
        """Take another's gradient for the claimed one."""
        if candidate.shape != self.operand.shape:
            shapes = f"{show_shape(candidate.shape)}, not {show_shape(self.operand.shape)}"
            raise Refusal(f"the candidate must have the operand's shape: it is {shapes}")
        self.precision = max(
            float(np.finfo(inexact(x)).eps) for x in (*self.dtypes, candidate.dtype)
        )
        claimed = restrict(candidate, self.operand).values.ravel()
        self.claimed = claimed.astype(np.result_type(claimed.dtype, self.x.dtype))
        if outside := int((candidate.values != 0).sum()) - int((claimed != 0).sum()):
            verdict.faults.append(f"{outside:,} non-zeros lie outside the operand's pattern")
        if self.x.dtype.kind != "c" and bool((self.claimed.imag != 0).any()):
            verdict.faults.append("it is complex, but the operand is real")

    def run(self, rtol: float, atol: float | None, candidate: Tensor | None = None) -> Verdict:
        verdict, xp = Verdict(self.operand.nnz), self.xp
        if candidate is not None:
            self.judge(candidate, verdict)
        usable, own = self.finite_entries(), self.own.values.ravel()
        floors = self.rounding(usable) if atol is None else xp.ones(own.size) * atol
        wrong = ~xp.isfinite(self.claimed)
        smooth = usable & ~wrong
        if (kinks := self.op.kinks(self.wrt)) is not None:
            wrong |= kinks.ravel() & (abs(self.claimed - own) > rtol * abs(own) + floors)
            smooth &= ~kinks.ravel()
        if (broken := xp.flatnonzero(usable & wrong)).size:
            verdict.faults.append("it is not finite, or at a kink is not the value defined there")
            self.blame(broken[:1], own[broken[:1]].item(), verdict)
        members = xp.flatnonzero(smooth)
        verdict.skipped = self.operand.nnz - members.size
        bands = self.bands(members)
        for band in bands:
            repeats = range(-(-LEAST_PROBES // len(bands)))
            if not sum(self.probe(band, rtol, floors, verdict) for _ in repeats):
                verdict.skipped += band.size
        verdict.faults = list(dict.fromkeys(verdict.faults))
        verdict.worst.sort(key=lambda mismatch: -abs(mismatch.claimed - mismatch.measured))
        return verdict

    def differs_on_cpu(self, rtol: float) -> bool:
        download = self.operand.device.download
        ours = download(self.own.values)
        theirs = gradient(self.op.moved(download), self.wrt, self.cotangent.moved(download)).values
        floor = 1e3 * EPSILON * _largest(theirs[np.isfinite(theirs)])
        return not np.allclose(ours, theirs, rtol, floor, equal_nan=True)


def tensor_operands(op: Op) -> list[int]:
    return [n for n, operand in enumerate(op.operands) if not isinstance(operand, Number)]
