"""`spcli grad`"""

from typing import Any

from spcli.arguments import COUNT, PATH, RESULT_OPTIONS, option
from spcli.calls import Call, ForAnyOp
from spcli.job import Job
from spcli.kernels.gradient import check_wrt, gradient

HELP = """Compute an op's gradient for one operand.

It is the gradient of Re(sum(conj(G) * result)), with all patterns held fixed, and has exactly the
operand's stored pattern. OP ARGS... is any op as it is typed on its own.
"""


def _run(call: Call, options: dict[str, Any]) -> None:
    job, wrt, cotangent = Job(f"grad {call.name}", options), options["wrt"], options["cotangent"]
    with job.watch.phase("read"):
        op, loaded = call.read(cotangent)
    check_wrt(op, wrt)
    job.operands = [loaded[word] for word in (*call.all_words(), cotangent) if word]
    op, g = job.uploaded(op), job.uploaded(loaded[cotangent].tensor) if cotangent else None
    job.run(lambda: gradient(op, wrt, g), like=[job.operands[wrt]])


command = ForAnyOp(
    "grad",
    _run,
    [
        option(
            "--wrt", type=COUNT, default=0, metavar="N", help="The operand, from 0.  [default: 0]"
        ),
        option("--cotangent", type=PATH, metavar="G", help="It broadcasts.  [default: ones]"),
        *RESULT_OPTIONS,
    ],
    help=HELP,
    example="spcli grad matmul a.mtx b.mtx --wrt 1 --cotangent g.mtx -o db.mtx",
)
