"""The lines of kernels.txt: a kernel's name, what it is specialised on, and its signature."""

import ast
from importlib import import_module
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

from spcli.kernels.cpu.launch import Signature
from spcli.kernels.kernel import Kernel, is_kernel, kernel, reassociating_kernel

PATH = Path(__file__).with_name("kernels.txt")


def _described(value: Any) -> Any:
    """A kernel as a list: its name, whether it reassociates, and the values that it closes over."""
    if not is_kernel(value):
        return value
    name = (
        f"{value.__module__.removeprefix('spcli.')}:{value.__qualname__.replace('.<locals>', '')}"
    )
    if not value.__closure__:
        return [name]
    return [name, value.reassociate, *(_described(x.cell_contents) for x in value.__closure__)]


def _rebuilt(described: Any) -> Any:
    if not isinstance(described, list):
        return described
    module_name, _, path = described[0].partition(":")
    module, (outer, *inner) = import_module(f"spcli.{module_name}"), path.split(".")
    if not inner:
        return getattr(module, outer)
    maker = getattr(module, outer)
    code = getattr(maker, "__wrapped__", maker).__code__
    for name in inner:
        code = next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == name)
    _, reassociates, *values = described
    closure = tuple(CellType(_rebuilt(value)) for value in values)
    mark = reassociating_kernel if reassociates else kernel
    return mark(FunctionType(code, vars(module), closure=closure))


def line_of(function: Kernel, signature: Signature) -> str:
    return f"{_described(function)!r} {','.join(signature)}"


def kernel_of(line: str) -> tuple[Kernel, Signature]:
    described, _, signature = line.rpartition(" ")
    return _rebuilt(ast.literal_eval(described)), tuple(signature.split(","))
