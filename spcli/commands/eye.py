"""`spcli eye`"""

from typing import Any

import click

from spcli.commands.job import Job
from spcli.commands.words.arguments import RESULT_OPTIONS, TYPES, Command, option
from spcli.commands.words.calls import Built
from spcli.engine.expression import Origin
from spcli.kernels.ops.make import eye
from spcli.kernels.tensor import Shape


@click.command(
    "eye",
    cls=Command,
    params=[
        option(
            "--shape", type=TYPES["ints"], required=True, metavar="N[,M]", help="N x N or N x M."
        ),
        *RESULT_OPTIONS,
    ],
    example="spcli eye --shape 1000 -o identity.mtx",
)
def command(shape: Shape, **options: Any) -> None:
    """Make a sparse identity matrix."""
    op, job = eye(shape), Job("eye", options, [])
    job.run(Built(job.session.runner.graph.apply(Origin("eye"), op), {}, {}))
