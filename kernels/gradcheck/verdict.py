"""What the check of one operand's gradient has found."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

WORST_LISTED = 3

# Why a check could tell nothing: no entry could be judged; or a gradient of zeros would pass,
# for this cotangent, for any cotangent, or because the tolerance is that wide.
Blindness = Literal["no entries", "cotangent", "constant", "tolerance"]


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
    blindness: Blindness | None = None

    @property
    def outcome(self) -> str:
        if self.faults:
            return "fail"
        return "skipped" if self.blindness else "pass"

    def note_error(self, absolute: float, relative: float) -> None:
        self.absolute_error = max(self.absolute_error, absolute)
        self.relative_error = max(self.relative_error, relative)

    def note_fault(self, fault: str) -> None:
        if fault not in self.faults:
            self.faults.append(fault)

    def note_mismatch(self, mismatch: Mismatch) -> None:
        self.worst.append(mismatch)
        self.worst.sort(key=lambda other: -abs(other.claimed - other.measured))
        _, claimed, measured = mismatch
        if error := abs(claimed - measured):
            self.note_error(error, error / max(abs(claimed), abs(measured)))
