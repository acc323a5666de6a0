"""Command-line words: which are options, their types, and the options that commands share."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from spcli.formats.registry import WRITTEN
from spcli.formats.text.numbers import quoted, typed_number, whole_field
from spcli.kernels.cpu.launch import MAX_THREADS
from spcli.kernels.dtypes import DTYPE_NAMES
from spcli.kernels.errors import Refusal
from spcli.kernels.labels import JOINS
from spcli.kernels.limits import limited


def split_words(
    words: Sequence[str], params: Sequence[click.Parameter], takes_any_text: bool = False
) -> Iterator[tuple[bool, str]]:
    """Each word, and whether it is positional. `-2`, `-.5` and `-3:` are.

    With `takes_any_text`, so is a word such as `-A + B` that cannot be short options.
    """
    options = [p for p in params if isinstance(p, click.Option)]
    flags = {name for option in options if option.is_flag for name in option.opts}
    valued = {name for option in options for name in option.opts} - flags

    def is_operand(word: str) -> bool:
        return not word.startswith("-") or word[1:2] in "0123456789.:" or bool(typed_number(word))

    def is_text(word: str) -> bool:
        return word[1] != "-" and (word[:2] not in flags | valued or " " in word)

    rest = iter(words)
    for word in rest:
        if word == "--":
            yield from ((True, later) for later in rest)
        elif is_operand(word) or (takes_any_text and is_text(word)):
            yield True, word
        else:
            yield False, word
            bundled = word[1] != "-" and all(f"-{letter}" in flags for letter in word[1:-1])
            if word in valued or (bundled and f"-{word[-1]}" in valued):
                if (value := next(rest, None)) is None:
                    raise click.UsageError(f"Option '{word}' requires an argument.")
                yield False, value


class Command(click.Command):
    """A command with an example, whose operands may be negative numbers."""

    takes_any_text = False

    def __init__(self, name: str, example: str, **settings: Any) -> None:
        super().__init__(name, epilog=f"\b\nExample:\n  {example}", **settings)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # shell completion, where the line is not whole yet
            return super().parse_args(ctx, args)
        words = list(split_words(args, self.get_params(ctx), self.takes_any_text))
        options, operands = ([word for own, word in words if own == kind] for kind in (False, True))
        return super().parse_args(ctx, [*options, "--", *operands])


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except Refusal as refusal:
            self.fail(str(refusal), param, ctx)

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")] if self.name == "path" else []


def integer(word: str) -> int:
    """Also 1e6."""
    word = word.strip()
    return (
        -whole_field(word[1:], "the number") if word[:1] == "-" else whole_field(word, "the number")
    )


def _number(word: str) -> Any:
    if (number := typed_number(word)) is None:
        raise Refusal(f"{quoted(word)} is not a number")
    return number


def _real(word: str) -> Any:
    if isinstance(number := _number(word), complex) or number != number:
        raise Refusal(f"{quoted(word)} is not a real number")
    return number


def _not_negative(word: str) -> float:
    if (number := _real(word)) < 0:
        raise Refusal(f"{word} is negative")
    return float(number)


def _size(word: str) -> int:
    size = re.fullmatch(r"([0-9]+\.?[0-9]*) ?([KMGT]?)(?:I?B)?", word.upper())
    if not size or float(size[1]) <= 0:
        raise Refusal(f"{quoted(word)} is not a size such as 400M or 1.5G")
    return int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " "))


def _path(word: str) -> str:
    if not word:
        raise Refusal("the path is empty")
    return word


PATH = Parsed("path", _path)
COUNT = Parsed("count", lambda word: whole_field(word, "the number"))
NOT_NEGATIVE = Parsed("number", _not_negative)
TYPES = {
    "int": Parsed("integer", integer),
    "ints": Parsed(
        "integers", lambda x: tuple(map(integer, x.rstrip(",").split(","))) if x else ()
    ),
    "real": Parsed("number", _real),
    "number": Parsed("number", _number),
    "text": Parsed("text", str),
    "texts": Parsed("text", str),
    "tensor": PATH,
    "labels": PATH,
    "groups": Parsed("text", _path),
    "keys": Parsed("keys", lambda word: tuple(key.strip() for key in word.split(","))),
}


def option(*names: str, **settings: Any) -> click.Option:
    return click.Option(names, **settings)


def flag(*names: str, help: str) -> click.Option:
    return option(*names, is_flag=True, help=help)


def _set_threads(context: click.Context, _: Any, threads: int | None) -> None:
    if threads:
        context.with_resource(limited(threads=threads))


THREADS = option(
    "--threads", type=click.IntRange(1, MAX_THREADS), metavar="N", expose_value=False,
    callback=_set_threads, help="CPU threads.  [default: all usable cores]",
)  # fmt: skip
DEVICE = option(
    "--device", default="cpu", envvar="SPCLI_DEVICE", metavar="cpu|gpu|gpu:N|auto",
    help="Where to compute.  [default: cpu, or SPCLI_DEVICE]",
)  # fmt: skip
SCHEDULER = option(
    "--scheduler", metavar="ADDRESS", help="Run the row blocks on this Dask cluster, or `local`."
)
MAX_MEMORY = option(
    "--max-memory", type=Parsed("size", _size), metavar="SIZE",
    help="Such as 400M. Larger work goes in blocks if it can.  [default: most of what is free]",
)  # fmt: skip
JOIN = option(
    "--join", type=click.Choice(JOINS),
    help="Where labels differ: keep those common to all, all, those of the first, or ignore them.",
)  # fmt: skip
JSON = flag("--json", "json", help="Answer in JSON.")
QUIET = flag("-q", "--quiet", help="Show no timing table or progress.")
EXACT_LABELS = flag(
    "--exact-labels", help="In CSV and TSV, no apostrophe guards a label that looks like a formula."
)
RESULT_OPTIONS = [
    option("-o", "--output", type=PATH, metavar="PATH[:MEMBER]", help="Its suffix is the format."),
    option(
        "--to", type=click.Choice(WRITTEN),
        help="The format, for standard output or a path with no known suffix.",
    ),
    option("--layout", type=click.Choice(["coo", "csr", "csc", "dense"]), help="Of the result."),
    option(
        "--dtype", type=click.Choice(DTYPE_NAMES), metavar="T",
        help="Cast the result: bool, int8 to uint64, float32/64, complex64/128.",
    ),
    flag("--compress", help="Deflate inside .npz and HDF5."),
    flag("--force", help="Replace a file that holds more than one tensor."),
    EXACT_LABELS,
    JOIN,
    DEVICE,
    THREADS,
    MAX_MEMORY,
    QUIET,
    flag("--timing", help="Always show the timing table."),
    option("--report", type=PATH, metavar="FILE", help="Write the timing figures as JSON."),
]  # fmt: skip
