"""Rich tables. Importing rich takes 25 ms, so only commands that show one import this."""

import io
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from spcli.commands.output.text import printable

Cell = str | tuple[str, str]  # text, or text and a style
UNLIMITED = 1 << 12  # columns, where no terminal sets a width


def _text(cell: Cell) -> Text:
    """A Text is never read as markup."""
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Text(printable(text), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], title: str = "") -> list[Any]:
    """A heading that starts with `>` is of a right-aligned column."""
    has_header = any(heading.removeprefix(">") for heading in headings)
    lines = box.SIMPLE_HEAD if has_header else None
    grid = Table(box=lines, show_header=has_header, show_edge=False, pad_edge=False)
    for heading in headings:
        justify: Any = "right" if heading.startswith(">") else "left"
        grid.add_column(_text(heading.removeprefix(">")), justify=justify, overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    return [_text((title, "bold")), grid] if title else [grid]


def render(*parts: list[Any] | Cell, errors: bool = False) -> str:
    """Tables and lines as text for standard output, or for standard error."""
    stream = sys.stderr if errors else sys.stdout
    is_terminal, out = stream.isatty(), io.StringIO()
    width = Console(file=stream).width if is_terminal else UNLIMITED
    console = Console(file=out, force_terminal=is_terminal, width=width, highlight=False)
    for part in parts:
        for item in part if isinstance(part, list) else [_text(part)]:
            console.print(item)
    return "".join(f"{line.rstrip()}\n" for line in out.getvalue().splitlines())
