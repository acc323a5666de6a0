"""`spcli assemble`"""

import io
from typing import Any

import click

from spcli.commands.job import Job
from spcli.commands.session import Session
from spcli.commands.words.arguments import (
    COUNT,
    PATH,
    RESULT_OPTIONS,
    TYPES,
    Command,
    Parsed,
    flag,
    option,
)
from spcli.commands.words.calls import Built
from spcli.commands.words.operands import Operand, display_name
from spcli.engine.blocks import placed_entries
from spcli.engine.delivery import count_entries
from spcli.engine.expression import Input, Origin
from spcli.formats.blame import blamed
from spcli.formats.reading import source_at, split_member
from spcli.formats.sparse_arrays import Compressed
from spcli.formats.tables import undirected
from spcli.formats.tables.assembly import Recipe, assembled
from spcli.formats.tables.dialect import BLANKS, Dialect
from spcli.formats.tables.listed import Listed
from spcli.formats.text.numbers import quoted
from spcli.kernels.errors import Refusal
from spcli.kernels.ops.convert import Convert

DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "blanks": BLANKS, "space": BLANKS}


def _delimiter(word: str) -> str:
    delimiter = DELIMITER_WORDS.get(word, word)
    if not delimiter or not delimiter.isascii() or set(delimiter) & set('"\r\n'):
        raise Refusal(f"{quoted(word)} is not ASCII without quotes or line breaks, tab or blanks")
    return delimiter


def _encoding(word: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), word).encoding
    except LookupError:
        raise Refusal(f"{quoted(word)} is no known encoding") from None


def _either(name: str, help: str) -> click.Option:
    return option(f"--{name}/--no-{name}", default=None, help=help)


def _undirected(session: Session, name: str, edges: Listed, base: int) -> tuple[Listed, int]:
    """The graph, and how many of the edges were duplicates. The engine does the sorting."""
    leaf = Operand(name, Input(name, undirected.WithImages(edges))).leaf()
    with session.watch.phase("compute"):
        (value,) = session.runner.evaluate([leaf])
        entries = (placed_entries(*piece) for piece in session.runner.storage.pieces(value))
        with blamed(name):
            graph, distinct = undirected.merged(edges, entries, base)
    return graph, edges.backlog.count - distinct


def _run(job: Job, word: str, stored: Listed | Compressed, duplicates: int) -> None:
    """The tensor is sorted first, since that tells how many more duplicates it had."""
    session, name = job.session, display_name(word)
    listed = stored.backlog.count if isinstance(stored, Listed) else stored.values.cells
    operand = Operand(name, Input(name, stored), "csv", stored.layout)
    leaf, runner = operand.leaf(), session.runner
    with session.watch.phase("compute"):
        distinct = count_entries(runner.storage, *runner.evaluate([leaf], live=[leaf]))
    job.add(word, operand, {"duplicates": duplicates + listed - distinct})
    job.run(Built(session.labelling.apply(Origin("assemble"), Convert(), leaf), {}, {}))


@click.command(
    "assemble",
    cls=Command,
    params=[
        click.Argument(["word"], default="-", type=PATH, metavar="[TABLE]"),
        option("--axes", type=TYPES["keys"], metavar="A,B", help="The columns with the ids."),
        option("--value", metavar="V", help="The column with the values.  [default: all true]"),
        option(
            "--base", type=click.IntRange(0, 1), metavar="0|1",
            help="The ids are indices that count from this.  [default: they are labels]",
        ),
        option("--shape", type=TYPES["ints"], metavar="9,9", help="[default: as the indices need]"),
        flag("--graph", help="Give both axes the same ids."),
        flag("--undirected", help="As --graph, and store each edge both ways."),
        flag("--wide", help="The table is a grid of numbers."),
        option(
            "--as", "form", type=click.Choice(["csr", "csc", "svmlight"]),
            help="The file holds the arrays data, indices and indptr; or SVMlight's lines.",
        ),
        _either("header", "Whether the first row has the columns' names."),
        _either("row-labels", "Whether a grid's first column has labels."),
        _either("comments", "Whether lines that start with # or % are comments."),
        option(
            "--delimiter", type=Parsed("text", _delimiter), metavar="C",
            help="Such as | or ::, tab or blanks.  [default: comma, tab, semicolon or blanks]",
        ),
        option("--decimal", type=click.Choice(".,"), default=".", help="The mark before decimals."),
        option("--encoding", type=Parsed("text", _encoding), metavar="E", help="[default: UTF-8]"),
        option("--skip", type=COUNT, default=0, metavar="N", help="Leave out the first N lines."),
        flag("--no-quotes", help="Quotes are characters like any other."),
        *RESULT_OPTIONS,
    ],
    example="spcli assemble ratings.csv --axes user,item --value rating -o ratings.npz",
)  # fmt: skip
def command(word: str, **options: Any) -> None:
    """Make a tensor of a table.

    TABLE is CSV, TSV, blank-separated text, Parquet, or arrays in an .npz or FILE:GROUP of HDF5.
    Columns go by name, or by number from 0. Labels are sorted, and duplicates are summed.
    """
    options["quotes"] = not options["no_quotes"]
    recipe = Recipe(*(options[name] for name in Recipe._fields))
    dialect = Dialect(*(options[name] for name in Dialect._fields))
    recipe.check()
    job, name = Job("assemble", options, []), display_name(word)
    session, (path, member), duplicates = job.session, split_member(word), 0
    with session.watch.phase("read"), blamed(name):
        stored = assembled(source_at(path), member, recipe, dialect)
    if isinstance(stored, Listed):
        session.runner.storage.set_aside("labels", stored.label_bytes)
        if recipe.undirected:
            stored, duplicates = _undirected(session, name, stored, recipe.base or 0)
    _run(job, word, stored, duplicates)
