"""`spcli bench`"""

import contextlib
import platform
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from typing import Any

import click

from spcli.commands.output.progress import progress
from spcli.commands.output.text import answer, as_json, printable
from spcli.commands.words.arguments import JSON, QUIET, THREADS, flag, option
from spcli.commands.words.calls import Call, ForAnyCall
from spcli.formats.atomic import scratch_folder
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import open_device
from spcli.kernels.errors import Refusal

HELP = """Time ops beside SciPy and other libraries.

With no op, it runs a seeded suite: quick (every op, gradients and formats), large (the same ops on
millions of entries), formats (readers and writers), commands or recipes (whole processes beside
scripts). With OP ARGS... it times that op on your files. Each row says what its result was checked
against, if anything, and the status is 1 if one differs.
"""
PACKAGES = (
    *("spcli", "numpy", "scipy", "numba", "h5py", "mkl", "sparse-dot-mkl", "python-graphblas"),
    *("torch", "sparse-dot-topn", "cupy-cuda12x", "cupy-cuda13x"),
)
SUITES = ("quick", "large", "formats", "commands", "recipes")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _suite(name: str, field: Any) -> Iterator[Any]:
    from spcli.bench import file_cases, process_cases, recipe_cases, suites

    if name in ("quick", "large"):
        yield from getattr(suites, name)(field)
    with scratch_folder() as folder:
        for entries in {"quick": [10**5], "formats": [10**6, 10**7]}.get(name, []):
            yield from file_cases.file_cases(entries, folder, field.only)
        if name == "commands":
            yield from process_cases.command_cases(folder, field.only)
        for entries in (10**4, 10**7) if name == "recipes" else ():
            yield from recipe_cases.recipe_cases(entries, folder, field.only)


def _run(cases: Callable[[Any], Iterable[Any]], options: dict[str, Any]) -> int:
    from spcli.bench import measure, op_cases, report
    from spcli.commands.devices import hardware

    described, _ = hardware()
    devices = [open_device(x) for x in options["device"] or [own["device"] for own in described]]
    timed = {device.name: device for device in (cpu, *devices)}
    bandwidths = {name: measure.copy_bandwidth(device) for name, device in timed.items()}
    measure.charge_page_faults()
    rows: list[dict[str, Any]] = []
    failed_peers: list[dict[str, str]] = []
    if not options["quiet"]:
        progress.activity = lambda: printable(
            f"timing, after {rows[-1]['case']}" if rows else "timing"
        )
    for case in cases(op_cases.Field(devices, options["peers"], options["only"])):
        if options["only"] in case.name:
            measured = measure.measure(case, options["repeat"], bandwidths)
            rows += measured.rows
            failed_peers += measured.failed_peers
    if not rows:
        raise Refusal(
            f"no case has {options['only']!r} in its name; check the --suite, or leave out --only"
        )

    used = [
        x | {"copy_bytes_per_second": bandwidths[x["device"]]}
        for x in described
        if x["device"] in timed
    ]
    outcome: dict[str, Any] = {
        "results": rows,
        "failed_peers": failed_peers,
        "summary": report.summary(rows),
        "versions": _versions(),
    }
    outcome |= {
        "hardware": {"devices": used, "threads": cpu.threads, "system": platform.platform()}
    }
    outcome["compile_seconds"] = sum(device.compile_seconds for device in timed.values())
    answer(as_json(outcome) if options["json"] else report.tables(outcome))
    return 1 if measure.mismatches(rows) else 0


def _run_op(call: Call, options: dict[str, Any]) -> int:
    from spcli.bench.op_cases import op_case

    op, _ = call.read()
    title = " ".join([call.name, *call.words])
    return _run(lambda field: [op_case(title, call.name, op, field)], options)


def _run_suite(**options: Any) -> int | None:
    if click.get_current_context().invoked_subcommand:
        return None
    return _run(lambda field: _suite(options["suite"], field), options)


command = ForAnyCall(
    "bench",
    _run_op,
    [
        option("--suite", type=click.Choice(SUITES), default="quick", help="[default: quick]"),
        option(
            "--only", default="", metavar="TEXT", help="Time only cases whose name has this text."
        ),
        option("--device", multiple=True, metavar="D", help="May be repeated.  [default: all]"),
        flag("--peers", help="Add MKL, GraphBLAS, PyTorch and cuSPARSE, where installed."),
        option("--repeat", type=click.IntRange(1), default=5, metavar="N", help="[default: 5]"),
        *(JSON, THREADS, QUIET),
    ],
    help=HELP,
    example="spcli bench matmul a.mtx b.mtx --peers",
    words="[OP ARGS...]",
    callback=_run_suite,
    invoke_without_command=True,
)
