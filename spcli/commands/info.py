"""`spcli info`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from spcli.commands.output.text import answer, as_json, show_tensor
from spcli.commands.session import Session
from spcli.commands.words.arguments import (
    JSON,
    MAX_MEMORY,
    PATH,
    QUIET,
    THREADS,
    TYPES,
    Command,
    option,
)
from spcli.commands.words.operands import Operand, display_name
from spcli.engine.expression import Input
from spcli.formats.blame import blamed
from spcli.formats.reading import Opened, open_path, split_member
from spcli.formats.registry import FORMATS
from spcli.formats.stored import Stored
from spcli.formats.text.numbers import show_number
from spcli.kernels.errors import Refusal, show_bytes, show_shape
from spcli.kernels.ops.axes import checked_axis
from spcli.kernels.ops.transpose import Transpose
from spcli.kernels.statistics import Figures

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

LABELS_SHOWN = 3
WORKSPACE = 3  # times the size of a tensor and of its transpose


def _axis_facts(axis: "AxisLabels") -> dict[str, Any]:
    first = None if axis.names is None else axis.names[:LABELS_SHOWN].to_pylist()
    facts = {"size": axis.size, "title": axis.title, "first_labels": first}
    return facts | {"annotations": list(axis.annotations)}


def _axis_line(facts: dict[str, Any]) -> str:
    parts = []
    if (first := facts["first_labels"]) is not None:
        more = ", ..." if facts["size"] > len(first) else ""
        parts.append(f"{facts['title'] or 'labels'}: {', '.join(first)}{more}")
    if facts["annotations"]:
        parts.append(f"annotations: {', '.join(facts['annotations'])}")
    return "; ".join(parts)


def _figures(session: Session, word: str) -> dict[str, Any]:
    operand = session.operands[word]
    figures = Figures(operand.spec.shape)
    values = session.values([operand.leaf()], [Transpose()] if figures.is_square else [])
    for first, blocks in session.blocks(values, WORKSPACE):
        figures.add(first, *blocks)
    axes = [own and _axis_facts(own) for own in session.labelling.of(operand.leaf())]
    return operand.facts() | figures.summary() | {"memory_bytes": operand.spec.nbytes, "axes": axes}


def _operand(name: str, opened: Opened, stored: Stored) -> Operand:
    return Operand(name, Input(name, stored), opened.format, stored.layout)


def _summary(session: Session, opened: Opened, name: str) -> str:
    try:
        with blamed(name):
            operand = _operand(name, opened, opened.stored(name))
        session.add(name, operand)
        session.values([operand.leaf()])
    except Refusal as refusal:
        return str(refusal)
    return show_tensor(operand.facts())


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Those with no text are left out."""
    details = ", ".join(filter(None, (facts.get("kind"), facts["compression"])))
    yield "format", FORMATS[facts["format"]].title + (f" ({details})" if details else "")
    if "shape" in facts:
        yield "member", facts["member"]
        yield "shape", show_shape(facts["shape"])
        yield "dtype", facts["dtype"]
        yield "layout", facts["layout"]
        yield "entries", f"{facts['nnz']:,}"
        yield "stored zeros", f"{facts['stored_zeros']:,}"
        yield "density", f"{100 * facts['density']:.3g}%"
        if facts["min"] is not None:
            span = f"{show_number(facts['min'])} to {show_number(facts['max'])}"
            yield "magnitudes" if "complex" in facts["dtype"] else "values", span
        if facts["nan"]:
            yield "NaN", f"{facts['nan']:,}"
        if rows := facts["row_lengths"]:
            yield "row lengths", ", ".join(f"{key} {round(own, 1):,}" for key, own in rows.items())
        yield "symmetry", facts["symmetry"]
        if band := facts["bandwidth"]:
            yield "bandwidth", f"{band['lower']:,} below, {band['upper']:,} above"
        for axis, own in enumerate(facts["axes"]):
            yield f"axis {axis}", _axis_line(own) if own else None
        yield "memory", show_bytes(facts["memory_bytes"])
    for number, name in enumerate(facts["members"]):
        yield "" if number else "members", f"{name or '/'}  {facts['summaries'].get(name, '')}"


def _print_labels(session: Session, word: str, axis: int) -> None:
    from spcli.formats.labels.listing import tsv_of

    operand = session.operands[word]
    axis = checked_axis(axis, operand.spec.ndim)
    if (labels := session.labelling.of_axis(operand.leaf(), axis)) is None:
        raise Refusal(f"{operand.name}: axis {axis} has no labels or annotations")
    for text in tsv_of(labels):
        answer(text)


@click.command(
    "info",
    cls=Command,
    params=[
        click.Argument(["word"], default="-", type=PATH, metavar="[A]"),
        option("--labels", type=TYPES["int"], metavar="K", help="Print axis K's labels as TSV."),
        JSON,
        THREADS,
        MAX_MEMORY,
        QUIET,
    ],
    example="spcli info cells.h5ad:layers/counts",
)
def command(word: str, json: bool, quiet: bool, labels: int | None, **options: Any) -> None:
    """Describe a tensor, and list the members of its file."""
    if labels is not None and json:
        raise Refusal("--labels prints TSV, and does not go with --json")
    if labels is not None:
        return _print_labels(Session(options, [word]), word, labels)
    session, (path, member) = Session(options, []), split_member(word)
    with blamed(display_name(path)):
        opened = open_path(path)
        names, member = opened.contents.names, member or opened.contents.default  # type: ignore[assignment]
        stored = None if member is None and names else opened.stored(member or "")
    facts: dict[str, Any] = {"name": display_name(word), "format": opened.format}
    facts |= {"compression": opened.compression, "members": [] if names == [""] else names}
    facts["summaries"] = {} if stored else {name: _summary(session, opened, name) for name in names}
    if stored:
        session.add(word, _operand(facts["name"], opened, stored))
        facts |= {"kind": stored.kind, "member": member, **_figures(session, word)}
    if json:
        return answer(as_json(facts))
    from spcli.commands.output.tables import render, table

    rows = [((key, "dim"), text) for key, text in _lines(facts) if text]
    answer(render(table(["", ""], rows, facts["name"])))
