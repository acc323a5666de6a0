"""`spcli spy`"""

import io
import math
import shutil
from typing import Any

import click
import numpy as np

from spcli.commands.output.text import answer, printable, show_tensor
from spcli.commands.session import Session
from spcli.commands.words.arguments import MAX_MEMORY, PATH, QUIET, THREADS, Command, option
from spcli.engine.blocks import placed_entries
from spcli.engine.values import Value
from spcli.formats.writing import OutputPath
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.layout import to_sparse
from spcli.kernels.statistics import add_pixel_counts
from spcli.kernels.tensor import Coo

BRAILLE = 0x2800
DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # the bits of a character's 4 x 2 dots
PICTURE_SIZE = 1024
WORKSPACE = 3  # times the tensor's size
COUNT_BYTES, PIXEL_BYTES = 8, 4  # the second for a shade, as it is enlarged and encoded
MOST_OBLONG = 8  # a narrower picture would show nothing
SHADES = np.array([(158, 202, 225), (49, 130, 189), (8, 29, 88)])  # from few entries to most


def _pixels(session: Session, value: Value, height: int, width: int) -> Array:
    """0 where there is no entry; otherwise 1 to 255, with the logarithm of their number."""
    counts, shape = np.zeros((height, width), np.int64), value.spec.shape
    for first, (block,) in session.blocks([value], WORKSPACE):
        entries = to_sparse(block)
        if block.shape != shape:
            entries = Coo(shape, *placed_entries(first, entries))
        add_pixel_counts(entries, counts)
    most = int(counts.max())

    def shades(part: Array) -> Array:
        drawn, out = part > 0, np.zeros(part.shape, np.uint8)
        out[drawn] = 1 + np.round(254 * np.log(part[drawn]) / math.log(most)) if most > 1 else 255
        return out

    return cpu.map_values(shades, counts)


def _picture(
    session: Session, value: Value, most_high: int, most_wide: int, most_zoom: int
) -> Array:
    """Shades, in the tensor's proportions. A small tensor has whole pixels per cell."""
    shape = value.spec.shape
    rows, columns = max(1, math.prod(shape[:-1])), max(1, math.prod(shape[-1:]))
    counted = min(most_high, rows) * min(most_wide, columns)
    if (
        need := COUNT_BYTES * counted + PIXEL_BYTES * most_high * most_wide
    ) > session.resources.utmost:
        raise session.resources.refusal("a picture of this size", need)
    if zoom := min(most_high // rows, most_wide // columns, most_zoom):
        return _pixels(session, value, rows, columns).repeat(zoom, 0).repeat(zoom, 1)
    scale = min(most_high / rows, most_wide / columns)
    height, width = (
        max(round(size * scale), most // MOST_OBLONG, 1)
        for size, most in ((rows, most_high), (columns, most_wide))
    )
    shades = _pixels(session, value, min(height, rows), min(width, columns))
    return shades.repeat(max(1, height // rows), 0).repeat(max(1, width // columns), 1)


def _drawing(shades: Array) -> str:
    dots = np.pad(shades > 0, ((0, -shades.shape[0] % 4), (0, -shades.shape[1] % 2)))
    blocks = dots.reshape(len(dots) // 4, 4, -1, 2)
    codes = BRAILLE + (blocks * DOTS[:, None, :]).sum(axis=(1, 3))
    edge = "─" * codes.shape[1]
    return "".join(
        [f"┌{edge}┐\n", *(f"│{''.join(map(chr, row))}│\n" for row in codes), f"└{edge}┘\n"]
    )


def _png(shades: Array) -> bytes:
    """White where there is no entry, and darker where there are more."""
    from PIL import Image

    ramp = [np.interp(np.linspace(0, 1, 255), (0, 0.5, 1), channel) for channel in SHADES.T]
    picture = Image.fromarray(shades)
    picture.putpalette(bytes([255] * 3) + np.array(ramp, np.uint8).T.tobytes())
    picture.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


@click.command(
    "spy",
    cls=Command,
    params=[
        click.Argument(["word"], default="-", type=PATH, metavar="[A]"),
        option("-o", "--output", type=PATH, metavar="FILE.png", help="Write a density picture."),
        option(
            "--size",
            type=click.IntRange(2, 8192),
            metavar="N",
            help="Pixels or dots a side, at most.",
        ),
        *(THREADS, MAX_MEMORY, QUIET),
    ],
    example="spcli spy a.mtx -o a.png",
)
def command(word: str, output: str | None, size: int | None, quiet: bool, **options: Any) -> None:
    """Draw where the stored entries are.

    With more than two axes, the rows run over all but the last. A dense tensor shows its
    non-zeros.
    """
    out = OutputPath(output) if output else None
    if out and out.is_file and not out.path.lower().endswith(".png"):
        raise Refusal(f"{out.name}: spy writes PNG, so the path must end in .png")
    session = Session(options, [word])
    operand = session.operands[word]
    (value,) = session.values([operand.leaf()])
    if out:
        size = size or PICTURE_SIZE
        return out.write_chunks([_png(_picture(session, value, size, size, size))])
    columns, lines = shutil.get_terminal_size()
    high, wide = (size, size) if size else (4 * max(lines - 4, 4), 2 * max(columns - 2, 8))
    title = printable(f"{operand.name}: {show_tensor(operand.facts())}")
    answer(f"{title}\n{_drawing(_picture(session, value, high, wide, 4))}")
