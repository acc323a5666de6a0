"""An op as it is typed: its parameters from the op table, and its words turned into an Op."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import click

from spcli.arguments import PATH, TYPES, Command, option, split_words
from spcli.formats.text.numbers import typed_number
from spcli.kernels.errors import OperandRefusal, Refusal
from spcli.kernels.ops import OPS, op_class
from spcli.kernels.ops.base import Op, Option
from spcli.operands import Operand, read_operands


def _parameter(name: str, spec: Option) -> click.Parameter:
    if spec.kind == "flag":
        return option(f"--{name.replace('_', '-')}", is_flag=True, help=spec.help)
    kind = click.Choice(spec.kind) if isinstance(spec.kind, tuple) else TYPES[spec.kind]
    if spec.place:
        return click.Argument([name], type=kind, metavar=spec.metavar)
    given = {"required": True} if spec.required else {"default": spec.default, "show_default": True}
    typed = f"--{(spec.name or name).replace('_', '-')}"
    return option(typed, name, type=kind, metavar=spec.metavar or None, help=spec.help, **given)


class Call:
    """The words of one op. Its settings are taken out of `options`."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.op_class = name, op_class(name)
        self.settings = {key: options.pop(key) for key in self.op_class.options()}
        self.words: list[str] = list(options.pop("operands"))
        names = [name for name in self.op_class.operand_names if name != "..."]
        only_numbers = all(typed_number(word) is not None for word in self.words)
        if len(self.words) == len(names) - 1 and only_numbers:
            self.words.insert(0, "-")
        if "-" in self.words and "@-" in str(self.settings.get("indexers", "")).split(","):
            raise Refusal("standard input cannot be both the tensor and a list of indices")
        if "..." in self.op_class.operand_names and self.words:
            return  # a wildcard may well match one file
        if len(self.words) != len(names):
            expected = f"{len(names)} operand{'s' * (len(names) > 1)} ({' '.join(names)})"
            message = f"{name} takes {expected}, not {len(self.words)}"
            raise click.UsageError(message, click.get_current_context())

    def setting_words(self, kind: str) -> dict[str, str]:
        specs = self.op_class.options()
        return {
            key: word
            for key, word in self.settings.items()
            if specs[key].kind == kind and word is not None
        }

    def all_words(self) -> list[str]:
        return [*self.words, *self.setting_words("tensor").values()]

    def read(self, *more: str | None) -> tuple[Op, dict[str, Operand]]:
        """The checked op, and the tensors of its words and of `more`."""
        loaded = read_operands([*self.all_words(), *filter(None, more)])
        return self.bind(loaded), loaded

    def bind(self, loaded: dict[str, Operand]) -> Op:
        settings = self.settings | {
            key: loaded[x].tensor for key, x in self.setting_words("tensor").items()
        }
        for key, word in self.setting_words("indexers").items():
            from spcli.indexers import read_indexers

            if isinstance(word, str):  # a list may come from a pipe, so it is read only once
                settings[key] = self.settings[key] = read_indexers(word)
        op = self.op_class(*(loaded[word].tensor for word in self.words), **settings)
        try:
            op.shape()
        except OperandRefusal as refusal:
            raise Refusal(f"{loaded[self.all_words()[refusal.operand]].name}: {refusal}") from None
        except Refusal as refusal:
            names = ", ".join(loaded[word].name for word in self.words[:3])
            raise Refusal(f"{names}: {refusal}") from None
        return op


Handler = Callable[[Call, dict[str, Any]], int | None]


def op_command(
    name: str, handler: Handler, more: Sequence[click.Parameter], prefix: str = ""
) -> Command:
    """The command for an op, which has `more` options beside the op's own."""
    cls = op_class(name)
    usage = "[A]" if cls.operand_names == ("A",) else " ".join(cls.operand_names)
    operands = click.Argument(["operands"], nargs=-1, type=PATH, metavar=usage)
    before, after, named = (
        [_parameter(key, spec) for key, spec in cls.options().items() if spec.place == place]
        for place in ("before", "after", "")
    )
    choices = "".join(
        f"\n\n{spec.metavar} is one of {', '.join(spec.kind)}."
        for spec in cls.options().values()
        if spec.place and isinstance(spec.kind, tuple)
    )
    example = (
        cls.example.replace("spcli", f"spcli {prefix}", 1).partition(" -o ")[0]
        if prefix
        else cls.example
    )
    return Command(
        name,
        params=[*before, operands, *after, *named, *more],
        callback=lambda **options: handler(Call(name, options), options),
        help=f"{inspect.getdoc(cls)}{choices}",
        example=example,
    )


class ForAnyOp(click.Group):
    """`spcli NAME OP ARGS...`, whose own options may stand before or after the op's."""

    def __init__(
        self, name: str, handler: Handler, params: list[click.Parameter], example: str, **more: Any
    ) -> None:
        epilog, words = f"\b\nExample:\n  {example}", more.pop("words", "OP ARGS...")
        super().__init__(name, params=params, epilog=epilog, subcommand_metavar=words, **more)
        self.handler = handler

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(OPS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            op_command(cmd_name, self.handler, self.params, str(self.name))
            if cmd_name in OPS
            else None
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Ops"):
            formatter.write_text(", ".join(OPS))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            kinds = enumerate(split_words(args, self.get_params(ctx)))
            if at := next((at for at, (is_positional, _) in kinds if is_positional), 0):
                args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)
