"""`spcli bench`"""

import contextlib
import platform
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import metadata
from typing import Any

import click

from spcli.commands import grad
from spcli.commands.output.progress import progress
from spcli.commands.output.text import answer, as_json, printable
from spcli.commands.session import Session
from spcli.commands.words.arguments import JOIN, JSON, QUIET, THREADS, flag, option
from spcli.commands.words.calls import Call, ForAnyCall
from spcli.engine.expression import Input
from spcli.formats.atomic import scratch_folder
from spcli.formats.writing import OutputPath
from spcli.kernels import open_device
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.tensor import Number, Tensor

HELP = """Time ops, programs and gradients beside SciPy and other libraries.

With no op, it runs a seeded suite: quick (every op, gradients and formats), large (the same ops on
millions of entries), tensors (einsum and kron), gpu (sizes that fill a card), formats (readers and
writers), or commands, reductions, recipes or labels (whole processes beside scripts). With OP
ARGS... it times that op on your files; eval PROGRAM ... and grad OP ARGS... work too. Each row says
what its result was checked against, if anything, and the status is 1 if one differs.
"""
GRAD_HELP = """Time the gradient of an op or a program, for one operand.

The time includes the forward steps that the gradient needs. It is checked by central differences.
"""
PACKAGES = (
    *("spcli", "numpy", "scipy", "numba", "h5py", "mkl", "sparse-dot-mkl", "suitesparse-graphblas"),
    *(
        "torch",
        "sparse",
        "sparse-dot-topn",
        "pyarrow",
        "pandas",
        "scanpy",
        "cupy-cuda12x",
        "cupy-cuda13x",
    ),
)
SUITES = "quick large tensors gpu formats commands reductions recipes labels".split()


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _suite(name: str, field: Any, scale: float) -> Iterator[Any]:
    from spcli.bench import file_cases, process_cases, recipe_cases, reduction_cases, suites

    if name in ("quick", "large", "tensors"):
        yield from getattr(suites, name)(field)
    with scratch_folder() as folder:
        if name == "gpu":
            yield from suites.gpu(field, scale)
            gpus = [device.name for device in field.devices if device is not cpu]
            yield from process_cases.device_cases(folder, gpus, scale, field.only)
        for entries in {"quick": [10**5], "formats": [10**6, 10**7]}.get(name, []):
            yield from file_cases.file_cases(entries, folder, field.only)
        if name == "commands":
            yield from process_cases.command_cases(folder, field.only)
        if name == "reductions":
            yield from reduction_cases.reduction_cases(folder, field.only)
        for entries in (10**4, 10**7) if name == "recipes" else ():
            yield from recipe_cases.recipe_cases(entries, folder, field.only)
        if name == "labels":
            from spcli.bench.label_cases import label_cases
            from spcli.bench.table_cases import table_cases

            yield from label_cases(folder, field.only)
            yield from table_cases(folder, field.only)


def _run(cases: Callable[[Any], Iterable[Any]], options: dict[str, Any]) -> int:
    from spcli.bench import measure, op_cases, report
    from spcli.commands.devices import hardware

    if saved := options["report"] and OutputPath(options["report"]):
        saved.check_holds_no_tensor()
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
    used = [
        x | {"copy_bytes_per_second": bandwidths[x["device"]]}
        for x in described
        if x["device"] in timed
    ]

    def outcome() -> dict[str, Any]:
        return {
            "results": rows,
            "failed_peers": failed_peers,
            "summary": report.summary(rows),
            "versions": _versions(),
            "hardware": {"devices": used, "threads": cpu.threads, "system": platform.platform()},
            "compile_seconds": sum(device.compile_seconds for device in timed.values()),
        }

    field = op_cases.Field(devices, options["peers"], options["only"])
    for case in cases(field._replace(own_files=options.get("blow_up", ()))):
        if options["only"] in case.name:
            measured = measure.measure(case, options["repeat"], bandwidths)
            rows += measured.rows
            failed_peers += measured.failed_peers
            if saved:
                saved.write_chunks([as_json(outcome()).encode()])
    if not rows:
        raise Refusal(
            f"no case has {options['only']!r} in its name; check the --suite, or leave out --only"
        )
    answer(as_json(outcome()) if options["json"] else report.tables(outcome()))
    return 1 if measure.mismatches(rows) else 0


def _loaded(session: Session, words: list[str]) -> Callable[[Input | Tensor], Tensor]:
    """Reads the operands, and gives the tensor for the source of any leaf."""
    sources = [session.operands[word].source for word in words]
    tensors = dict(
        zip(sources, session.tensors([session.operands[x].leaf() for x in words]), strict=True)
    )
    return lambda source: tensors[source] if isinstance(source, Input) else source


def _run_call(call: Call, options: dict[str, Any]) -> int:
    from spcli.bench.expressions import with_tensors
    from spcli.bench.op_cases import expression_case

    session = Session({"join": options["join"]}, call.words)
    built = call.build(session)
    (result,) = with_tensors([built.result], _loaded(session, call.words))
    title = " ".join([call.name, *call.words])
    return _run(lambda field: [expression_case(title, call.name, result, field)], options)


def _run_gradient(call: Call, options: dict[str, Any]) -> int:
    from spcli.bench.expressions import computed, with_tensors
    from spcli.bench.op_cases import Gradient, gradient_case

    variable, cotangent = call.variable(options["wrt"]), options["cotangent"]
    words = [*call.words, cotangent] if cotangent else call.words
    session = Session({"join": options["join"]}, words)
    built = call.build(session)
    derivative = grad.differentiated(built, session, variable, cotangent).result
    loaded = _loaded(session, words)
    node, result, leaf = with_tensors([derivative, built.result, built.leaves[variable]], loaded)
    g: Tensor = Number(1.0)
    if cotangent:
        g = computed(*with_tensors([session.fitted(cotangent, built.result, "the result")], loaded))
    gradient = Gradient(node, result, leaf, g)
    title = " ".join(["grad", call.name, *call.words, "--wrt", variable])
    return _run(lambda field: [gradient_case(title, call.name, gradient, field)], options)


def _run_suite(**options: Any) -> int | None:
    if click.get_current_context().invoked_subcommand:
        return None
    if options["blow_up"] and options["suite"] != "large":
        raise Refusal("--blow-up goes with --suite large")
    if options["scale"] and options["suite"] != "gpu":
        raise Refusal("--scale goes with --suite gpu")
    return _run(lambda field: _suite(options["suite"], field, options["scale"] or 1), options)


OPTIONS = [
    option("--only", default="", metavar="TEXT", help="Time only cases whose name has this text."),
    option("--device", multiple=True, metavar="D", help="May be repeated.  [default: all]"),
    flag("--peers", help="Add MKL, GraphBLAS, PyTorch and cuSPARSE, where installed."),
    option("--repeat", type=click.IntRange(1), default=5, metavar="N", help="[default: 5]"),
    option("--report", metavar="FILE", help="Write the JSON to this file too, after every case."),
    *(JOIN, JSON, THREADS, QUIET),
]
SUITE = option("--suite", type=click.Choice(SUITES), default="quick", help="[default: quick]")
BLOW_UP = option(
    "--blow-up",
    multiple=True,
    metavar="FILE",
    help="Add this pattern, enlarged, to the large suite.",
)
SCALE = option(
    "--scale", type=click.FloatRange(1e-3), metavar="X", help="Times the sizes of the gpu suite."
)

command = ForAnyCall(
    "bench",
    _run_call,
    [SUITE, BLOW_UP, SCALE, *OPTIONS],
    help=HELP,
    example="spcli bench matmul a.mtx b.mtx --peers",
    words="[OP ARGS...]",
    callback=_run_suite,
    invoke_without_command=True,
)
command.commands["grad"] = ForAnyCall(
    "bench grad",
    _run_gradient,
    [*grad.OPTIONS, *OPTIONS],
    help=GRAD_HELP,
    example="spcli bench grad eval 'relu(A @ X @ W)' A=a.npz X=x.npy W=w.npy --wrt W",
)
