"""`spcli gradcheck`"""

from dataclasses import asdict
from typing import Any

import click
import numpy as np

from spcli.arguments import COUNT, DEVICE, JSON, NOT_NEGATIVE, PATH, QUIET, THREADS, option
from spcli.calls import Call, ForAnyOp
from spcli.device_choice import DeviceChoice
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.gradcheck import Checker, Verdict, tensor_operands
from spcli.kernels.tensor import Number
from spcli.text import answer, as_json
from spcli.timing import Stopwatch

HELP = """Check an op's gradients by central differences.

Every tensor operand is probed in random directions, in double precision and with a random
cotangent. --candidate judges a gradient from your own code instead. The status is 1 if a check
fails.
"""
STYLES = {"pass": "green", "fail": "bold red", "skipped": "yellow"}


def _row(wrt: int, name: str, verdict: Verdict) -> dict[str, Any]:
    outcome = (
        "fail" if verdict.faults else "pass" if verdict.skipped < verdict.entries else "skipped"
    )
    worst = [mismatch._asdict() for mismatch in verdict.worst]
    return {"operand": wrt, "name": name, **asdict(verdict), "worst": worst, "verdict": outcome}


def _tables(title: str, rows: list[dict[str, Any]]) -> str:
    from spcli.tables import Cell, render, table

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
        parts += [table(["position", ">claimed", ">measured"], worst)] * bool(worst)
    return render(*parts)


def _run(call: Call, options: dict[str, Any]) -> int:
    wrt, rtol, words = options["wrt"], options["rtol"], (options["cotangent"], options["candidate"])
    if options["candidate"] and wrt is None and len(call.words) > 1:
        raise Refusal("--candidate needs --wrt, to say which operand's gradient it is")
    watch, device = (
        Stopwatch(click.get_current_context().obj),
        DeviceChoice(options["device"]).open(None),
    )
    if not options["quiet"]:
        watch.show_progress()
    with watch.phase("read"):
        op, loaded = call.read(*words)
    op = op.moved(device.upload)
    g, candidate = (loaded[word].tensor.moved(device.upload) if word else None for word in words)
    if candidate is not None and g is None:  # a candidate was computed for some G: that of `grad`
        g = Number(1.0, device.upload)

    rows, rng = [], np.random.default_rng(options["seed"])
    with watch.phase("compute"):
        for number in tensor_operands(op) if wrt is None else [wrt]:
            checker = Checker(op, number, g, rng)
            verdict = checker.run(rtol, options["atol"], candidate)
            if device is not cpu and checker.differs_on_cpu(rtol):
                verdict.faults.append("the GPU and the CPU compute different gradients")
            rows.append(_row(number, loaded[call.words[number]].name, verdict))
    if all(row["verdict"] == "skipped" for row in rows):
        raise Refusal("nothing was checked: every stored entry, if any, is at a kink or not finite")
    passed = all(row["verdict"] != "fail" for row in rows)
    report = {"op": call.name, "device": device.name, "passed": passed, "operands": rows}
    answer(
        as_json(report)
        if options["json"]
        else _tables(f"gradcheck {call.name} on {device.name}", rows)
    )
    return int(not passed)


command = ForAnyOp(
    "gradcheck",
    _run,
    [
        option("--wrt", type=COUNT, metavar="N", help="Check only this operand, from 0."),
        option(
            "--cotangent", type=PATH, metavar="G", help="[default: random; ones with --candidate]"
        ),
        option("--candidate", type=PATH, metavar="FILE", help="A gradient to judge."),
        option("--seed", type=COUNT, default=0, metavar="S", help="[default: 0]"),
        option("--rtol", type=NOT_NEGATIVE, default=1e-5, metavar="X", help="[default: 1e-5]"),
        option(
            "--atol",
            type=NOT_NEGATIVE,
            metavar="X",
            help="[default: the effect of rounding]",
        ),
        *(JSON, DEVICE, THREADS, QUIET),
    ],
    help=HELP,
    example="spcli gradcheck matmul a.mtx b.mtx --wrt 0 --cotangent g.mtx --candidate da.mtx",
)
