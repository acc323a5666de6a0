"""The commands, and how their outcomes become exit statuses."""

import contextlib
import os
import sys
import time
from importlib import import_module

import click
import numpy as np

from spcli import __version__
from spcli.commands.output.progress import progress
from spcli.commands.output.text import printable
from spcli.kernels.errors import Refusal
from spcli.kernels.ops import OPS

ERROR, CLOSED_PIPE = 2, 141  # 141 is what a shell reports for SIGPIPE
SECTIONS = {
    "Operations": tuple(OPS),
    "Whole jobs": ("eval",),
    "Gradients": ("grad", "gradcheck"),
    "Looking at tensors and making them": ("info", "diff", "spy", "assemble", "random", "eye"),
    "Speed and hardware": ("bench", "devices"),
}


class Commands(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in (*OPS, "eval"):
            command = import_module("spcli.commands.operation").command(cmd_name)
        elif cmd_name in self.list_commands(ctx):
            command = import_module(f"spcli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                rows = [
                    (f"{x:9}", own.get_short_help_str(66)) for x, own in commands.items() if own
                ]
                formatter.write_dl(rows)


@click.group(
    "spcli",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExamples:\n  spcli matmul a.mtx b.mtx -o c.mtx\n"
    "  spcli eval 'R @ A @ R.T' R=r.mtx A=a.mtx -o c.mtx\n"
    "  spcli transpose a.npz | spcli add - b.npz > c.npz",
)
@click.version_option(__version__, prog_name="spcli")
def spcli() -> None:
    """Sparse tensor operations, on the CPU or an NVIDIA GPU.

    An operand is a file (Matrix Market, .npz, HDF5, .npy, .tns, .mat), FILE:MEMBER, a 10x folder,
    a number, or - for standard input. Tables go through assemble.
    """


def _explain(error: Exception) -> str:
    if isinstance(error, click.UsageError) and error.ctx:
        return f"{' '.join(error.format_message().split())} (see '{error.ctx.command_path} --help')"
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, MemoryError):
        if type(error).__module__.startswith("cupy"):
            return f"the GPU is out of memory ({error}); free it, or use --device cpu"
        return f"out of memory: {error}".removesuffix(": ")
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return "cannot start a thread: use fewer --threads, or raise ulimit -v or -u"
    if isinstance(error, Refusal | OSError):
        return str(error)
    return f"internal error, {type(error).__name__}: {error} (SPCLI_DEBUG=1 shows where)"


def _invoke(arguments: list[str], started: float) -> int:
    if instruction := os.environ.get("_SPCLI_COMPLETE"):
        from click.shell_completion import shell_complete

        return shell_complete(spcli, {}, "spcli", "_SPCLI_COMPLETE", instruction)
    try:
        with (
            spcli.make_context("spcli", arguments, obj=started) as context,
            np.errstate(all="ignore"),
        ):
            return int(spcli.invoke(context) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return ERROR
    except click.exceptions.Exit as exit:
        return exit.exit_code


def run(arguments: list[str], started: float | None = None) -> int:
    """Run a command line and give its exit status. click's own statuses are not ours."""
    try:
        status = _invoke(list(arguments), started or time.perf_counter())
        sys.stdout.flush()
    except BrokenPipeError:
        status = CLOSED_PIPE
    except Exception as error:
        progress.finish()
        if os.environ.get("SPCLI_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        with contextlib.suppress(OSError):
            click.echo(f"spcli: {printable(_explain(error))}", err=True)
        status = ERROR
    progress.finish()
    return status
