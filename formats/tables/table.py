"""What every kind of table offers, and how its columns are chosen."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spcli.formats.reading import listing
from spcli.formats.tables.cells import Cells
from spcli.formats.text.numbers import quoted
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array


class Advised(Refusal):
    """Its advice is about the options of `assemble`, so other commands give only its cause."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}; {advice}")
        self.cause = cause


class Rows(ABC):
    """Some consecutive rows of a table."""

    @abstractmethod
    def cells(self, column: int) -> Cells: ...

    def grid(self, columns: Sequence[int]) -> Array:
        """The values of these columns, with a row for each row."""
        raise NotImplementedError


class Grid(NamedTuple):
    """The parts of a table that is read with --wide."""

    labels: int | None  # the column that has the rows' labels
    values: Sequence[int]


class Table(ABC):
    names: Sequence[str] | None  # of the columns, if it has a header
    width: int
    has_apostrophes = False  # before labels that look like formulas

    @abstractmethod
    def map[Result](
        self, function: Callable[[Rows], Result], columns: Sequence[int]
    ) -> Iterator[Result]:
        """Apply a function, on several threads, to all rows. It asks only for these columns."""

    def title(self, column: int) -> str:
        return self.names[column] if self.names else ""


def is_column_number(word: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,18}", word))


def find_column(word: str, names: Sequence[str] | None, width: int) -> int:
    """By its name, or by its number from 0."""
    found = [number for number, name in enumerate(names or ()) if name == word]
    if len(found) > 1:
        numbers = " or ".join(map(str, found))
        raise Refusal(f"several columns are named {quoted(word)}; give the number {numbers}")
    if is_column_number(word) and int(word) < width:
        if found and found != [int(word)]:
            raise Refusal(
                f"{word} is the name of one column and the number of another; to go by numbers, "
                "leave the header out with --skip and --no-header"
            )
        return int(word)
    if not found:
        known = listing(names) if names else f"{width}, numbered from 0"
        raise Refusal(f"it has no column {quoted(word)}; it has {known}")
    return found[0]
