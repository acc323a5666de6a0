"""Words and figures for people, and JSON for programs."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from spcli.commands.output.progress import progress
from spcli.formats.blame import blamed
from spcli.kernels.errors import show_shape
from spcli.kernels.labels import Labels


def printable(text: str) -> str:
    """With control characters spelled out, so that no name can act on the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def show_seconds(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{1 + (seconds < 0.01)}f} ms"


def show_rate(amount: float, seconds: float, unit: str = "entries") -> str:
    rate = amount / seconds if seconds else 0
    for prefix in ("", "k ", "M ", "G "):
        if rate < 999.5 or prefix == "G ":
            break
        rate /= 1000
    return f"{rate:.3g} {prefix}{unit}/s"


def show_tensor(facts: dict[str, Any]) -> str:
    entries = "" if facts["layout"] == "dense" else f", {facts['nnz']:,} entries"
    return f"{show_shape(facts['shape'])} {facts['dtype']} {facts['layout']}{entries}"


def index_name(labels: Labels, axis: int, index: int) -> str:
    """Its label, or else its number."""
    own = labels[axis] if labels else None
    return str(index if own is None or own.names is None else own.names[index].as_py())


def show_position(position: Sequence[int], labels: Labels = ()) -> str:
    return f"[{', '.join(index_name(labels, *at) for at in enumerate(position))}]"


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers, so those become strings."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    is_odd = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value).strip("()") if is_odd else value


def as_json(value: Any) -> str:
    import json

    return json.dumps(_plain(value), indent=2) + "\n"


def note(text: str) -> None:
    """Tell of something that the user would not expect. It does not change the status."""
    progress.finish()
    with contextlib.suppress(OSError):
        click.echo(f"spcli: {printable(text)}", err=True)


def answer(text: str) -> None:
    """Print a command's data."""
    progress.finish()
    with blamed("standard output", "write"):
        click.echo(text, nl=False)
