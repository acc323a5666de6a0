"""`spcli random`"""

import math
from fractions import Fraction
from typing import Any

import click
import numpy as np

from spcli.commands.job import Job
from spcli.commands.words.arguments import (
    COUNT,
    NOT_NEGATIVE,
    RESULT_OPTIONS,
    TYPES,
    Command,
    option,
)
from spcli.commands.words.calls import Built
from spcli.engine.expression import Origin
from spcli.kernels.errors import Refusal
from spcli.kernels.generate import KINDS
from spcli.kernels.ops.random import Random
from spcli.kernels.tensor import Shape


@click.command(
    "random",
    cls=Command,
    params=[
        option("--shape", type=TYPES["ints"], required=True, metavar="9,9", help="Of any rank."),
        option("--nnz", type=COUNT, metavar="N", help="The exact number of entries."),
        option("--density", type=NOT_NEGATIVE, metavar="X", help="Or their share of the cells."),
        option(
            "--kind", type=click.Choice(list(KINDS)), default="uniform", help="[default: uniform]"
        ),
        option("--seed", type=COUNT, default=0, metavar="S", help="[default: 0]"),
        *RESULT_OPTIONS,
    ],
    example="spcli random --shape 1e6,1e6 --nnz 1e7 --kind rmat --seed 1 -o graph.npz",
)
def command(
    shape: Shape, nnz: int | None, density: float | None, kind: str, seed: int, **options: Any
) -> None:
    """Make a random sparse tensor.

    banded fills half of a band around the diagonal; stencil couples each point of a periodic 3-D
    grid to its nearest; rmat is a power-law graph. Values lie in (0, 1], or from 1 to 9 for
    integers. The same seed gives the same tensor on any device.
    """
    if (nnz is None) == (density is None):
        raise Refusal("give either --nnz or --density")
    if density is not None and density > 1:
        raise Refusal(f"the density is at most 1, not {density}")
    entries = round(Fraction(str(density)) * math.prod(shape)) if nnz is None else nnz
    dtype = np.dtype(options["dtype"] or np.float64)
    job = Job("random", options, [])
    op = Random(sizes=shape, entries=entries, kind=kind, dtype=dtype, seed=seed)
    job.run(Built(job.session.runner.graph.apply(Origin("random"), op), {}, {}))
