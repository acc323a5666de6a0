"""`spcli grad`"""

from typing import Any

from spcli.commands.job import Job
from spcli.commands.session import Session
from spcli.commands.words.arguments import PATH, RESULT_OPTIONS, SCHEDULER, option
from spcli.commands.words.calls import Built, Call, ForAnyCall
from spcli.engine.gradient import gradient
from spcli.kernels.ops.axes import check_broadcasts

HELP = """Compute the gradient of an op or a program, for one operand.

It is the gradient of Re(sum(conj(G) * result)), with all patterns held fixed, and has exactly the
operand's stored pattern. OP ARGS... is any op, or eval, as it is typed on its own.
"""
OPTIONS = [
    option(
        "--wrt", metavar="N|NAME", help="The operand: from 0, or by name for eval.  [default: 0]"
    ),
    option("--cotangent", type=PATH, metavar="G", help="It broadcasts.  [default: ones]"),
]


def differentiated(built: Built, session: Session, variable: str, cotangent: str | None) -> Built:
    graph, labelling = session.runner.graph, session.labelling
    g = session.fitted(cotangent, built.result, "the result") if cotangent else graph.number(1.0)
    check_broadcasts(g.spec.shape, built.result.spec.shape, "the cotangent")
    leaf = built.variable(variable)
    derivative = gradient(graph, built.result, leaf, g)
    return built._replace(result=labelling.give(derivative, labelling.of(leaf)))


def _run(call: Call, options: dict[str, Any]) -> None:
    variable, cotangent = call.variable(options["wrt"]), options["cotangent"]
    job = Job(f"grad {call.name}", options, filter(None, [*call.words, cotangent]))
    built = differentiated(call.build(job.session), job.session, variable, cotangent)
    job.run(built, like=[job.session.operands[call.variables[variable]]])


command = ForAnyCall(
    "grad",
    _run,
    [*OPTIONS, *RESULT_OPTIONS, SCHEDULER],
    help=HELP,
    example="spcli grad matmul a.mtx b.mtx --wrt 1 --cotangent g.mtx -o db.mtx",
)
