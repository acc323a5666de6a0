"""`eval` as it is typed: a program, and a name for each operand."""

import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import click

from spcli.commands.program.functions import NAMES
from spcli.commands.program.syntax import LONGEST_PROGRAM, Checker, Program
from spcli.commands.program.translate import Translation
from spcli.commands.session import Session
from spcli.commands.words.arguments import PATH, RESULT_OPTIONS, Command, Parsed, option
from spcli.commands.words.calls import Built, Call, Handler, example_after
from spcli.engine.expression import Node, ancestry
from spcli.formats.blame import blamed
from spcli.formats.text.numbers import quoted
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Tensor

HELP = f"""Run a whole program of ops, in one process.

A program has Python's syntax, but Python does not run it. It has assignments, loops of the form
`for NAME in range(N):` and comments, and ends in an expression, which is the result. Each
NAME=OPERAND gives a name to a file or a number.

Operators: + - * / @, ** NUMBER, // of whole numbers, comparisons, & | ~, .T, .shape[K], and
indexing as in slice.

Functions: {", ".join(NAMES)}. An op's options are keywords, as in sum(A, axis=0).
"""
EXAMPLE = "spcli eval 'R @ A @ R.T' R=r.mtx A=a.mtx -o c.mtx"


def _named(word: str) -> tuple[str, str]:
    name, _, value = word.partition("=")
    if not (name.isidentifier() and value):
        raise Refusal(f"{quoted(word)} is not of the form NAME=PATH")
    return unicodedata.normalize("NFKC", name), value  # as Python's parser spells names


def _read_program(path: str) -> str:
    name = "standard input" if path == "-" else path
    with (
        blamed(name),
        open(sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig") as file,
    ):
        return file.read(LONGEST_PROGRAM + 1)


def _typed_program(word: str) -> str:
    """The first word, unless it is plainly something else."""
    if os.path.isfile(word) and "." in word and not word.endswith(".T"):
        raise Refusal(f"{quoted(word)} is a file; to run the program in it, put -f before it")
    if re.fullmatch(r"\w+=[^\s;]*", word):
        raise Refusal(f"the program comes first, before operands such as {quoted(word)}")
    return word


class ProgramCall(Call):
    name = "eval"

    def __init__(self, options: dict[str, Any]) -> None:
        words, path = list(options.pop("words")), options.pop("file")
        if not (path or words):
            raise click.UsageError("eval takes a PROGRAM, or -f FILE", click.get_current_context())
        report = options.get("report")
        if path and report and os.path.realpath(path) == os.path.realpath(report):
            raise Refusal("--report would replace the program")
        program = Program(_read_program(path) if path else _typed_program(words.pop(0)))
        given: dict[str, str] = {}
        for name, word in map(_named, words):
            if given.setdefault(name, word) != word:
                raise Refusal(f"the operand {name} is given twice")
        if path == "-" and "-" in given.values():
            raise Refusal("standard input cannot be both the program and an operand")
        self.checked = Checker(program, given, NAMES)
        self.saved = [name for name, _ in options.get("save", ())]
        for name in set(self.saved) - {*self.checked.assigned, *given}:
            raise Refusal(f"--save {name}: the program has no step of that name")
        used = self.checked.used | (set(self.saved) - self.checked.assigned)
        self.variables = {name: word for name, word in given.items() if name in used}
        self.words = list(self.variables.values())

    def variable(self, wrt: str | None) -> str:
        if wrt is None and len(self.variables) == 1:
            return next(iter(self.variables))
        if wrt is None or wrt not in self.variables:
            raise Refusal(
                f"--wrt must name an operand that the program uses: {', '.join(self.variables)}"
            )
        return wrt

    def build(self, session: Session) -> Built:
        runner = session.runner
        leaves = {name: session.operands[word].leaf() for name, word in self.variables.items()}

        def compute(node: Node, live: Sequence[Node]) -> Tensor:
            with session.watch.phase("compute"):
                (tensor,) = runner.tensors([node], live)
            return tensor.moved(tensor.device.download)

        translation = Translation(self.checked, session.labelling, leaves, None)
        if translation.needs_data:
            translation = Translation(self.checked, session.labelling, leaves, compute)
        named = {name: translation.wrapped(translation.names.get(name)) for name in self.saved}
        for name in (name for name, node in named.items() if not isinstance(node, Node)):
            cause = "it is not a tensor" if name in translation.names else "its loop never ran"
            raise Refusal(f"--save {name}: {cause}")
        assert translation.result is not None
        return Built(translation.result, leaves, named, ancestry(translation.settings))


class EvalCommand(Command):
    takes_any_text = True


def eval_command(handler: Handler, more: Sequence[click.Parameter], prefix: str) -> Command:
    params = [
        click.Argument(["words"], nargs=-1, type=PATH, metavar="PROGRAM [NAME=OPERAND]..."),
        option("-f", "--file", type=PATH, metavar="FILE", help="Read the program from a file."),
    ]
    if RESULT_OPTIONS[0] in more:
        kind, help = Parsed("path", _named), "Write a named step as well. May be repeated."
        params.append(option("--save", type=kind, multiple=True, metavar="NAME=PATH", help=help))
    return EvalCommand(
        "eval",
        params=[*params, *more],
        callback=lambda **options: handler(ProgramCall(options), options),
        help=HELP,
        example=example_after(prefix, EXAMPLE),
    )
