"""Judging a function's own gradient by central differences in double precision.

A probe moves many entries at once in a random direction d, and compares <gradient, 2d> with
<G, f(x + d) - f(x - d)>. Entries are probed in bands of similar influence, so that large ones
cannot hide an error in small ones. A failed probe is halved until single entries remain.
"""

import heapq
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from spcli.kernels.gradcheck.point import EPSILON, SHAKE, Point, largest
from spcli.kernels.gradcheck.verdict import WORST_LISTED, Mismatch, Verdict
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import positions_of

STEP = 1e-6
MOST_BANDS = 12
LEAST_PROBES = 3
ROUNDING_MARGIN = 8  # times the error that one rounding makes
SMOOTH = 1e-3  # higher differences over the first, at most


def _norm(values: Array) -> float:
    sizes = abs(values)
    peak = largest(sizes)
    return peak * math.sqrt(float(((sizes / peak) ** 2).sum())) if 0 < peak < math.inf else peak


def _dot(a: Array, b: Array) -> float:
    return float((a.conj() * b).real.sum())


class Differences:
    """Probes a point. `atol` has a value for each entry, and findings go into `verdict`."""

    def __init__(self, point: Point, rtol: float, atol: Array, verdict: Verdict) -> None:
        self.point, self.xp = point, point.xp
        self.rtol, self.atol, self.verdict = rtol, atol, verdict

    def run(self) -> Array:
        """Probe every smooth entry, and return which of the entries could be judged."""
        judged: Array = self.point.usable & ~self.point.kinks
        bands = self.bands(self.xp.flatnonzero(judged))
        for band in bands:
            outcomes = [self.probe(band) for _ in range(math.ceil(LEAST_PROBES / len(bands)))]
            if not any(outcomes):
                judged[band] = False
        return judged

    def bands(self, entries: Array) -> list[Array]:
        xp, point = self.xp, self.point
        decades = xp.log10(abs(point.gradient[entries])) + xp.log10(point.sizes(entries))
        known = decades[xp.isfinite(decades)]
        top, span = (float(known.max()), float(known.max() - known.min())) if known.size else (0, 0)
        width = max(1, span / (MOST_BANDS - 1))
        numbers = xp.where(xp.isfinite(decades), xp.floor((top - decades) / width), MOST_BANDS)
        return [band for n in range(MOST_BANDS + 1) if (band := entries[numbers == n]).size]

    def step_sizes(self, entries: Array) -> Iterator[Array]:
        """Steps to try in turn: relative, absolute, large (exact for linear ops), and others."""
        sizes = self.point.sizes(entries)
        least = 4 * EPSILON * sizes
        yield STEP * sizes
        yield self.xp.maximum(least, STEP)
        operands = (x.values[self.xp.isfinite(x.values)] for x in self.point.operands)
        yield self.xp.maximum(least, max(1.0, *map(largest, (self.point.center, *operands))))
        yield 1e-3 * STEP * sizes
        yield 1e3 * STEP * sizes
        yield self.xp.maximum(least, 1e4 * STEP)

    def spans(self, entries: Array, steps: Array) -> Array:
        """The distance between the two points, as they are rounded."""
        x = self.point.x[entries]
        spans: Array = (x + steps) - (x - steps)
        return spans

    def measured_change(self, entries: Array, steps: Array) -> float:
        up, down = (self.point.result_after(entries, way) for way in (steps, -steps))
        return _dot(self.point.weights, up - down)

    def discrepancy(self, entries: Array, steps: Array) -> float:
        claimed_change = _dot(self.point.gradient[entries], self.spans(entries, steps))
        return claimed_change - self.measured_change(entries, steps)

    def noise(self, entries: Array) -> float:
        """What rounding does to the results that these entries feed."""
        fed = self.point.results_fed_by(entries)
        terms = self.xp.where(fed, self.point.weights * self.term_sizes, 0)
        # Results that share a rounded sum, such as the norm of their row, all err the same way.
        total = abs(_dot(self.point.weights, self.xp.where(fed, self.point.center, 0)))
        shared = total * math.sqrt(int(fed.sum()) / entries.size)
        return EPSILON * (ROUNDING_MARGIN * _norm(terms) + shared)

    @cached_property
    def term_sizes(self) -> Array:
        """The size of what each result is made of, which is more than its own if terms cancel."""
        point = self.point
        sizes: Array = abs(point.center)
        for _ in range(2):
            shaken = point.result_at([point.shaken(operand) for operand in point.operands])
            moved = abs(shaken - point.center) / SHAKE
            sizes = self.xp.where(self.xp.isfinite(moved) & (moved > sizes), moved, sizes)
        return sizes

    def uncertainty(self, entries: Array, steps: Array, noise: float) -> float:
        """How far off a central difference may be; infinite if f is not smooth at this scale."""
        point, weights = self.point, self.point.weights
        far_down, down, up, far_up = (
            point.result_after(entries, k * steps) for k in (-2, -1, 1, 2)
        )
        odd = far_up - far_down - 2 * (up - down)
        even = far_up + far_down - 4 * (up + down) + 6 * point.center
        bends = _norm(weights * odd) + _norm(weights * even)
        is_smooth = bends <= SMOOTH * _norm(weights * (up - down)) + ROUNDING_MARGIN * noise
        shared = abs(_dot(weights, odd)) + abs(_dot(weights, even))  # errors that add up
        return noise + ROUNDING_MARGIN * (bends + shared) if is_smooth else math.inf

    def probe(self, entries: Array) -> bool:
        """Whether the entries could be judged. A failure goes into the verdict.

        Agreement only within rounding does not end the search: a step may have been too small to
        show an error. It counts if no other step shows one.
        """
        point, verdict = self.point, self.verdict
        direction, noise, within_rounding = point.random(point.x[entries]), None, False
        for sizes in self.step_sizes(entries):
            steps = direction * sizes
            error, spans = abs(self.discrepancy(entries, steps)), self.spans(entries, steps)
            expected, length = _norm(point.gradient[entries] * spans), _norm(spans)
            verdict.probes += 1
            if error < self.rtol * expected < math.inf:
                verdict.note_error(error / length, error / expected)
                return True
            noise = self.noise(entries) if noise is None else noise
            allowed = self.rtol * expected + _norm(self.atol[entries] * spans)
            if error <= allowed + noise:
                within_rounding = True
            elif error > allowed + self.uncertainty(entries, steps, noise):
                verdict.note_error(error / length, error / max(expected, error))
                verdict.note_fault("spcli's own gradient differs from the finite differences")
                self.narrow(entries, steps, allowed + noise)
                return True
        return within_rounding

    def narrow(self, entries: Array, steps: Array, allowed: float) -> None:
        """Follow the half that is further off down to one entry; then the best half left aside."""
        aside = [(-math.inf, 0, entries.size, self.discrepancy(entries, steps))]
        while aside and len(self.verdict.worst) < WORST_LISTED:
            priority, first, last, error = heapq.heappop(aside)
            if -priority <= allowed:
                return
            while last - first > 1:
                middle = (first + last) // 2
                left = self.discrepancy(entries[first:middle], steps[first:middle])
                halves = [(first, middle, left), (middle, last, error - left)]
                other, (first, last, error) = sorted(halves, key=lambda half: abs(half[2]))
                heapq.heappush(aside, (-abs(other[2]), *other))
            self.verdict.note_mismatch(self.measure(entries[first:last], abs(steps[first:last])))

    def measure(self, entry: Array, size: Array) -> Mismatch:
        point = self.point
        measured: Any = 0.0
        for unit in (1, 1j) if point.x.dtype.kind == "c" else (1,):
            step = unit * size
            measured += unit * self.measured_change(entry, step) / _norm(self.spans(entry, step))
        (position,) = positions_of(point.operand, entry)
        return Mismatch(position, point.gradient[entry].item(), measured)
