"""`spcli gradcheck`"""

from dataclasses import asdict
from typing import Any

import numpy as np

from spcli.commands.output.text import answer, as_json
from spcli.commands.session import Session
from spcli.commands.words.arguments import (
    COUNT,
    DEVICE,
    JOIN,
    JSON,
    MAX_MEMORY,
    NOT_NEGATIVE,
    PATH,
    QUIET,
    THREADS,
    option,
)
from spcli.commands.words.calls import Call, ForAnyCall
from spcli.engine.expression import Input, Node
from spcli.engine.function import ExpressionFunction
from spcli.kernels.errors import Refusal
from spcli.kernels.gradcheck.check import RTOL, check_gradient
from spcli.kernels.gradcheck.verdict import Blindness, Verdict
from spcli.kernels.ops.axes import check_broadcasts
from spcli.kernels.tensor import Number, Shape, Tensor

HELP = """Check the gradients of an op or a program by central differences.

Every tensor operand is probed in random directions, in double precision and with a random
cotangent. --candidate judges a gradient from your own code instead, entry by entry. The status
is 1 if a check fails, and 2 if it can tell nothing, as when a gradient of zeros would pass.
"""
WORKSPACE = 16  # times the operands' size, for the copies that are moved and compared
STYLES = {"pass": "green", "fail": "bold red", "skipped": "yellow"}


def _row(wrt: int | str, name: str, verdict: Verdict, reason: str | None) -> dict[str, Any]:
    row = {"operand": wrt, "name": name, **asdict(verdict), "verdict": verdict.outcome}
    del row["blindness"]
    return row | {"reason": reason, "worst": [mismatch._asdict() for mismatch in verdict.worst]}


def _advice(blindness: Blindness, result_shape: Shape, has_candidate: bool) -> str:
    """Why a check could tell nothing, and what to type instead."""
    if blindness == "tolerance":
        return "a gradient of zeros would pass too; give a smaller --rtol or --atol, or neither"
    if blindness == "constant":
        return (
            "at these operands the gradient is within rounding of zero for any cotangent; "
            "give operands on which the result depends, or another --wrt"
        )
    if blindness == "cotangent" and has_candidate:
        return (
            "the true gradient is zero for this cotangent (the default is ones); save random "
            f"values of shape {result_shape} as g.npy, compute the candidate for them, "
            "and add --cotangent g.npy"
        )
    if blindness == "cotangent":
        return (
            "the true gradient is zero for this cotangent; leave out --cotangent for a random one"
        )
    return (
        "every stored entry, if any, is at a kink, not finite or too unstable for differences; "
        "give operands with other values"
    )


def _tables(title: str, rows: list[dict[str, Any]]) -> str:
    from spcli.commands.output.tables import Cell, render, table

    headings = [
        "operand",
        ">entries",
        ">skipped",
        ">probes",
        ">abs. error",
        ">rel. error",
        "verdict",
    ]
    summary: list[list[Cell]] = [
        [
            f"{row['operand']}: {row['name']}",
            *(f"{row[key]:,}" for key in ("entries", "skipped", "probes")),
            *(f"{row[key]:.1e}" for key in ("absolute_error", "relative_error")),
            (row["verdict"], STYLES[row["verdict"]]),
        ]
        for row in rows
    ]
    parts: list[Any] = [table(headings, summary, title)]
    for row in (row for row in rows if row["faults"]):
        parts += (
            "",
            f"The gradient of operand {row['operand']} is wrong: {'; '.join(row['faults'])}.",
        )
        worst = [
            (str(list(x["position"])), f"{x['claimed']:.9g}", f"{x['measured']:.9g}")
            for x in row["worst"]
        ]
        if worst:
            parts.append(table(["position", ">claimed", ">measured"], worst))
    for row in (row for row in rows if row["verdict"] == "skipped"):
        parts += "", f"Operand {row['operand']} was not checked: {row['reason']}."
    return render(*parts)


def _run(call: Call, options: dict[str, Any]) -> int:
    wrt, words = options["wrt"], (options["cotangent"], options["candidate"])
    if options["candidate"] and wrt is None and len(call.variables) > 1:
        raise Refusal("--candidate needs --wrt, to say which operand's gradient it is")
    chosen = None if wrt is None else call.variable(wrt)
    all_words = [*call.words, *filter(None, words)]
    session = Session(options, all_words, shows_progress=not options["quiet"])
    built, device = call.build(session), session.runner.devices.open()
    if chosen:
        built.variable(chosen)
    nodes: dict[str, Node] = {word: session.operands[word].leaf() for word in call.words}
    if cotangent := options["cotangent"]:
        nodes["--cotangent"] = session.fitted(cotangent, built.result, "the result")
    if claimed := options["candidate"]:
        judged = built.leaves[chosen or next(iter(call.variables))]
        nodes["--candidate"] = session.fitted(claimed, judged, "the operand")
    loaded = zip(nodes, session.tensors(list(nodes.values()), WORKSPACE), strict=True)
    tensors = {key: tensor.moved(device.upload) for key, tensor in loaded}
    g, candidate = tensors.get("--cotangent"), tensors.get("--candidate")
    if candidate is not None and g is None:  # a candidate was computed for some G: that of `grad`
        g = Number(1.0, device.upload)
    if g is not None:
        check_broadcasts(g.shape, built.result.spec.shape, "the cotangent")

    rows, rng = [], np.random.default_rng(options["seed"])
    with session.watch.phase("compute"):
        values: dict[Input | Tensor, Tensor] = {
            session.operands[word].source: tensors[word] for word in call.words
        }
        resources = session.resources._replace(device=device)
        function = ExpressionFunction(built.result, list(built.leaves.values()), values, resources)
        for number, (variable, word) in enumerate(call.variables.items()):
            if variable == chosen or (chosen is None and not session.operands[word].is_number):
                verdict = check_gradient(
                    function, number, rng, g, candidate, options["rtol"], options["atol"]
                )
                reason = None
                if verdict.blindness:
                    reason = _advice(
                        verdict.blindness, built.result.spec.shape, candidate is not None
                    )
                key = int(variable) if variable.isdigit() else variable
                rows.append(_row(key, session.operands[word].name, verdict, reason))
    if not rows:
        raise Refusal("nothing was checked: the operands are all numbers; name one with --wrt")
    if all(row["verdict"] == "skipped" for row in rows):
        raise Refusal(f"nothing was checked: {rows[0]['reason']}")
    passed = all(row["verdict"] != "fail" for row in rows)
    report = {"op": call.name, "device": device.name, "passed": passed, "operands": rows}
    answer(
        as_json(report)
        if options["json"]
        else _tables(f"gradcheck {call.name} on {device.name}", rows)
    )
    return int(not passed)


command = ForAnyCall(
    "gradcheck",
    _run,
    [
        option(
            "--wrt", metavar="N|NAME", help="Check only this operand: from 0, or by name for eval."
        ),
        option(
            "--cotangent", type=PATH, metavar="G", help="[default: random; ones with --candidate]"
        ),
        option("--candidate", type=PATH, metavar="FILE", help="A gradient to judge."),
        option("--seed", type=COUNT, default=0, metavar="S", help="[default: 0]"),
        option("--rtol", type=NOT_NEGATIVE, default=RTOL, metavar="X", help="[default: 1e-5]"),
        option(
            "--atol",
            type=NOT_NEGATIVE,
            metavar="X",
            help="[default: the effect of rounding]",
        ),
        *(JOIN, JSON, DEVICE, THREADS, MAX_MEMORY, QUIET),
    ],
    help=HELP,
    example="spcli gradcheck matmul a.mtx b.mtx --wrt 0 --cotangent g.mtx --candidate da.mtx",
)
