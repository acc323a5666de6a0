"""Imports run one way. Those inside functions count; those for annotations alone do not."""

import ast
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import spcli

PACKAGE = Path(spcli.__file__).parent
OPS_THAT_THE_ENGINE_KNOWS = [
    f"spcli.kernels.ops.{name}" for name in ("base", "axes", "pullback", "reindex")
]


def source_files(folder=PACKAGE):
    """Links to folders are followed."""
    for path in folder.iterdir():
        if path.is_dir():
            yield from source_files(path)
        elif path.suffix == ".py":
            yield path


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def imported_modules(node, modules):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            yield submodule if submodule in modules else node.module
    else:
        for_annotations = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for child in node.orelse if for_annotations else ast.iter_child_nodes(node):
            yield from imported_modules(child, modules)


@cache
def import_graph():
    paths = {module_name(path): path for path in source_files()}
    return {
        name: set(imported_modules(ast.parse(path.read_text()), paths))
        for name, path in paths.items()
    }


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def imports_of(package):
    graph = {name: used for name, used in import_graph().items() if is_within(name, package)}
    assert graph, f"{package} has no modules"
    return graph


def imports_between(package, target):
    return [
        (name, module)
        for name, used in imports_of(package).items()
        for module in used
        if is_within(module, target)
    ]


@pytest.mark.parametrize("package", ["spcli.kernels", "spcli.engine"])
def test_no_modules_import_each_other_in_a_circle(package):
    try:
        TopologicalSorter(imports_of(package)).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("spcli.kernels", "spcli.formats"),
        ("spcli.kernels", "spcli.engine"),
        ("spcli.kernels", "spcli.commands"),
        ("spcli.kernels.primitives", "spcli.kernels.cpu"),
        ("spcli.kernels.primitives", "spcli.kernels.gpu"),
        ("spcli.formats", "spcli.engine"),
        ("spcli.formats", "spcli.commands"),
        ("spcli.engine", "spcli.commands"),
        ("spcli.engine", "click"),
        ("spcli.engine", "rich"),
    ],
)
def test_a_layer_does_not_import_those_above_it(package, forbidden):
    assert not imports_between(package, forbidden)


def test_the_engine_knows_no_op_by_name():
    found = imports_between("spcli.engine", "spcli.kernels.ops")
    assert not [pair for pair in found if pair[1] not in OPS_THAT_THE_ENGINE_KNOWS]
