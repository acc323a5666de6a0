"""An op as it is typed: its parameters from the op table, and its words as an expression."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import click

from spcli.commands.session import Session
from spcli.commands.words.arguments import PATH, TYPES, Command, integer, option, split_words
from spcli.commands.words.settings import resolved
from spcli.engine.expression import Leaf, Node, Origin
from spcli.formats.text.numbers import typed_number
from spcli.kernels.errors import Explained, OperandRefusal, Refusal
from spcli.kernels.ops import OPS, op_class
from spcli.kernels.ops.base import Op, Option

CALLS = (*OPS, "eval")


class Built(NamedTuple):
    result: Node  # never a leaf
    leaves: Mapping[str, Leaf]  # for each variable
    named: Mapping[str, Node]  # the steps that --save can name
    settings: Container[Node] = ()  # the numbers of which options were made

    def variable(self, name: str) -> Leaf:
        """For a gradient."""
        if (leaf := self.leaves[name]) in self.settings:
            raise Refusal(
                f"--wrt {name}: it goes into an exponent or an option, which has no gradient"
            )
        return leaf


class Call(ABC):
    """An op or a program, with its operands. It takes its own settings out of the options."""

    name: str
    words: list[str]  # of all the tensors that it needs
    variables: dict[str, str]  # what --wrt can name, with its word

    @abstractmethod
    def variable(self, wrt: str | None) -> str:
        """The one that --wrt names."""

    @abstractmethod
    def build(self, session: Session) -> Built: ...


Handler = Callable[[Call, dict[str, Any]], int | None]


def _typed_options(cls: type[Op]) -> dict[str, Option]:
    return {name: spec for name, spec in cls.options().items() if spec.place != "result"}


class OpCall(Call):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.op_class = name, op_class(name)
        specs = _typed_options(self.op_class)
        self.settings = {key: options.pop(key, None) for key in specs}
        words = list(options.pop("operands"))
        if "indexers" in specs:
            self.settings["indexers"] = self._take_indices(words)
        self.words = self._operand_words(words)
        self.variables = {str(number): word for number, word in enumerate(self.words)}
        for key in (key for key in specs if specs[key].kind == "tensor" and self.settings[key]):
            self.words.append(self.settings[key])
            self.settings[key] = True
        if "-" in self.words and "@-" in str(self.settings.get("indexers", "")).split(","):
            raise Refusal("standard input cannot be both the tensor and a list of indices")

    def _take_indices(self, words: list[str]) -> str | tuple[()]:
        """They are the last word, unless a lone word is plainly the operand."""
        looks_like_indices = words and re.match(r"[-+0-9e.:,\s]+(@|$)|@", words[-1])
        if words in ([], ["-"]) or (len(words) == 1 and not looks_like_indices):
            if self.settings["where"]:
                return ()
            raise click.UsageError("Missing argument 'INDICES'.", click.get_current_context())
        return words.pop()

    def _operand_words(self, words: list[str]) -> list[str]:
        """Where the only tensor is left out, it is standard input."""
        names = [name for name in self.op_class.operand_names if name != "..."]
        if len(words) == len(names) - 1 and all(typed_number(x) is not None for x in words):
            words.insert(0, "-")
        takes_any = "..." in self.op_class.operand_names  # a wildcard may well match one file
        if len(words) != len(names) and not (takes_any and words):
            expected = "1 operand" if len(names) == 1 else f"{len(names)} operands"
            message = f"{self.name} takes {expected} ({' '.join(names)}), not {len(words)}"
            raise click.UsageError(message, click.get_current_context())
        return words

    def variable(self, wrt: str | None) -> str:
        if (number := str(integer(wrt or "0"))) not in self.variables:
            last = len(self.variables) - 1
            raise Refusal(f"--wrt {number} is no operand: they count from 0 to {last}")
        return number

    def build(self, session: Session) -> Built:
        operands = [session.operands[word] for word in self.words]
        leaves = [operand.leaf() for operand in operands]
        try:
            op = resolved(self.op_class(**self.settings), leaves[0], session.labelling)
            result = session.labelling.apply(Origin(self.name), op, *leaves)
        except Explained:
            raise
        except OperandRefusal as refusal:
            raise Refusal(f"{operands[refusal.operand].name}: {refusal}") from None
        except Refusal as refusal:
            names = ", ".join(operand.name for operand in operands[: min(3, len(self.variables))])
            raise Refusal(f"{names}: {refusal}") from None
        return Built(result, dict(zip(self.variables, leaves, strict=False)), {})


def _parameter(name: str, spec: Option) -> click.Parameter:
    if spec.kind == "flag":
        return option(f"--{name.replace('_', '-')}", is_flag=True, help=spec.help)
    kind = click.Choice(spec.kind) if isinstance(spec.kind, tuple) else TYPES[spec.kind]
    if spec.place:
        return click.Argument([name], type=kind, metavar=spec.metavar)
    given = {"required": True} if spec.required else {"default": spec.default, "show_default": True}
    given |= {"multiple": spec.kind == "texts"}
    typed = f"--{(spec.name or name).replace('_', '-')}"
    return option(typed, name, type=kind, metavar=spec.metavar or None, help=spec.help, **given)


def example_after(prefix: str, example: str) -> str:
    """An example as it is typed after `grad` and the like."""
    return (
        example.replace("spcli", f"spcli {prefix}", 1).partition(" -o ")[0] if prefix else example
    )


def call_command(
    name: str, handler: Handler, more: Sequence[click.Parameter], prefix: str = ""
) -> Command:
    """The command for an op or for eval, which has `more` options beside its own."""
    if name == "eval":
        from spcli.commands.program.call import eval_command

        return eval_command(handler, more, prefix)
    cls = op_class(name)
    usage = "[A]" if cls.operand_names == ("A",) else " ".join(cls.operand_names)
    usage += "".join(f" {x.metavar}" for x in cls.options().values() if x.place == "after")
    operands = click.Argument(["operands"], nargs=-1, type=PATH, metavar=usage)
    before, named = (
        [_parameter(key, spec) for key, spec in cls.options().items() if spec.place == place]
        for place in ("before", "")
    )
    choices = "".join(
        f"\n\n{spec.metavar} is one of {', '.join(spec.kind)}."
        for spec in _typed_options(cls).values()
        if spec.place and isinstance(spec.kind, tuple)
    )
    return Command(
        name,
        params=[*before, operands, *named, *more],
        callback=lambda **options: handler(OpCall(name, options), options),
        help=f"{inspect.getdoc(cls)}{choices}",
        example=example_after(prefix, cls.example),
    )


class ForAnyCall(click.Group):
    """`spcli NAME OP ARGS...`, whose own options may stand before or after the op's."""

    def __init__(
        self, name: str, handler: Handler, params: list[click.Parameter], example: str, **more: Any
    ) -> None:
        epilog, words = f"\b\nExample:\n  {example}", more.pop("words", "OP ARGS...")
        super().__init__(name, params=params, epilog=epilog, subcommand_metavar=words, **more)
        self.handler = handler

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*CALLS, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in CALLS:
            return call_command(cmd_name, self.handler, self.params, str(self.name))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Ops"):
            formatter.write_text(", ".join(self.list_commands(ctx)))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            kinds = enumerate(split_words(args, self.get_params(ctx)))
            if at := next((at for at, (is_positional, _) in kinds if is_positional), 0):
                args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)
