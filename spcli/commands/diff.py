"""`spcli diff`"""

from typing import Any

import click

from spcli.commands.output.text import answer, as_json, index_name, printable, show_position
from spcli.commands.session import Session
from spcli.commands.words.arguments import (
    JOIN,
    JSON,
    MAX_MEMORY,
    NOT_NEGATIVE,
    PATH,
    THREADS,
    Command,
    flag,
    option,
)
from spcli.commands.words.operands import Operand
from spcli.formats.text.numbers import show_number
from spcli.kernels.compare import KINDS, Difference, Finding, compare
from spcli.kernels.errors import show_shape
from spcli.kernels.labels import Labels

WORST_LISTED = 5
WORKSPACE = 4  # times the tensors' size
MEANINGS = {"missing": "only in {0}", "extra": "only in {1}", "differing": "in both"}


def _tables(
    a: Operand, b: Operand, faults: list[str], findings: dict[str, Finding], labels: Labels
) -> str:
    from spcli.commands.output.tables import render, table

    parts: list[Any] = list(faults)
    for kind, (entries, worst) in findings.items():
        title = f"{entries:,} {kind} ({MEANINGS[kind].format(a.name, b.name)})"
        rows = [
            (
                show_position(at, labels),
                *("absent" if x is None else show_number(x) for x in values),
                f"{error:.3g}",
            )
            for at, *values, error in worst
        ]
        parts.append(
            table(["position", f">{a.name}", f">{b.name}", ">error"], rows, title)
            if rows
            else title
        )
    return render(*parts)


def _described(entry: Difference, labels: Labels) -> dict[str, Any]:
    names = [index_name(labels, *at) for at in enumerate(entry.position)]
    return entry._asdict() | ({"labels": names} if labels else {})


@click.command(
    "diff",
    cls=Command,
    params=[
        click.Argument(["first"], type=PATH, metavar="A"),
        click.Argument(["second"], type=PATH, metavar="B"),
        option("--rtol", type=NOT_NEGATIVE, default=0.0, metavar="X", help="Relative tolerance."),
        option("--atol", type=NOT_NEGATIVE, default=0.0, metavar="X", help="Absolute tolerance."),
        flag("--strict", help="Compare dtypes and stored patterns too."),
        flag("-q", "--quiet", help="Answer with the status alone."),
        *(JOIN, JSON, THREADS, MAX_MEMORY),
    ],
    example="spcli matmul a.mtx a.mtx | spcli diff - mine.mtx --rtol 1e-10",
)
def command(
    first: str,
    second: str,
    rtol: float,
    atol: float,
    strict: bool,
    json: bool,
    quiet: bool,
    **options: Any,
) -> int:
    """Compare two tensors, whatever their order, layout and format.

    Values agree if |a - b| <= atol + rtol |b|. NaN equals NaN, and a stored zero equals an absent
    entry. Missing entries are those that only A has, and extra ones those that only B has.
    Labels are matched, and other positions count from 0. The status is 1 if the tensors differ.
    """
    session = Session(options, [first, second])
    a, b = session.operands[first], session.operands[second]
    nodes = session.matched([first, second])
    values = session.values(nodes)
    labels = session.labelling.of(nodes[0]) or session.labelling.of(nodes[1])
    x, y = (value.spec for value in values)
    faults, findings = [], dict[str, Finding]()
    if strict and x.dtype != y.dtype:
        faults.append(f"the dtypes differ: {x.dtype} and {y.dtype}")
    if x.shape != y.shape:
        faults.append(f"the shapes differ: {show_shape(x.shape)} and {show_shape(y.shape)}")
    else:
        findings = dict.fromkeys(KINDS, Finding(0, []))
        for row, (ours, theirs) in session.blocks(values, WORKSPACE):
            for kind, found in compare(ours, theirs, rtol, atol, strict, WORST_LISTED).items():
                findings[kind] = findings[kind].joined(found, row, WORST_LISTED)
    equal = not faults and not any(finding.entries for finding in findings.values())

    if json:
        counts = {kind: findings[kind].entries if findings else None for kind in KINDS}
        worst = {
            kind: [_described(entry, labels) for entry in own.worst]
            for kind, own in findings.items()
        }
        facts = {"a": a.facts(), "b": b.facts()}
        answer(as_json({"equal": equal, **counts, "faults": faults, "worst": worst, **facts}))
    elif not quiet:
        same = f"{a.name} and {b.name} are equal{' within the tolerance' if rtol or atol else ''}"
        answer(f"{printable(same)}\n" if equal else _tables(a, b, faults, findings, labels))
    return int(not equal)
