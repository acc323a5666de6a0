"""The one kind of error that users see, and the wording that its messages share."""

from collections.abc import Sequence


class Refusal(Exception):
    """A job that cannot be done, with a message that says why."""


class NoRoom(Refusal):
    """Something too large for memory, for the disk or for a pipe."""


class TooLarge(NoRoom):
    """Something that needs more memory than there is."""

    def __init__(self, message: str, size: int = 0, available: int = 0) -> None:
        super().__init__(message)
        self.size, self.available = size, available

    def __reduce__(self) -> tuple[type, tuple[str, int, int]]:
        return type(self), (str(self), self.size, self.available)


class DeviceFull(TooLarge):
    """What is short is a card's memory, not the host's or the budget."""


class Explained(Refusal):
    """A refusal whose message is complete: it needs no file's name before it."""


class DiskFull(Explained, NoRoom):
    """Its message names the folder."""


class OperandRefusal(Refusal):
    """A refusal caused by one operand, which the caller can name."""

    def __init__(self, operand: int, message: str) -> None:
        super().__init__(message)
        self.operand = operand


def show_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def show_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} EB"
