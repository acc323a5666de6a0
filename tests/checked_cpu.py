"""Runs the CPU kernels with every array index checked, negative ones included."""

import ast
import inspect
import textwrap
from functools import cache

import numba
import numpy as np

from spcli.kernels.cpu.launch import PerThread
from spcli.kernels.kernel import is_kernel, references

WORKERS = 2  # that take turns, each with scratch space of its own


@numba.njit
def checked_index(index):
    if index < 0:
        raise IndexError("negative index")
    return index


class CheckIndices(ast.NodeTransformer):
    def visit_Subscript(self, node):
        self.generic_visit(node)
        node.slice = ast.Call(ast.Name("checked_index", ast.Load()), [node.slice], [])
        return node

    def visit_FunctionDef(self, node):
        node.decorator_list, node.returns = [], None
        for argument in node.args.args:
            argument.annotation = None
        return self.generic_visit(node)


@cache
def checked(kernel):
    tree = CheckIndices().visit(ast.parse(textwrap.dedent(inspect.getsource(kernel))))
    scope = {name: checked(x) if is_kernel(x) else x for name, x in references(kernel).items()}
    scope["checked_index"] = checked_index
    exec(compile(ast.fix_missing_locations(tree), kernel.__name__, "exec"), scope)
    return numba.njit(scope[kernel.__name__], boundscheck=True, error_model="numpy")


def _flat(argument):
    """A writable view, so that Numba compiles no second version for read-only arrays."""
    if isinstance(argument, PerThread):
        return np.zeros(*argument)
    if not isinstance(argument, np.ndarray):
        return argument
    assert argument.flags.c_contiguous and argument.flags.aligned
    return (argument if argument.flags.writeable else argument.copy()).reshape(-1)


def launch(self, kernel, work, *arguments, step=0):
    step = step or self.slice_size
    workers = [list(map(_flat, arguments)) for _ in range(WORKERS)]
    compiled = checked(kernel)
    for number, begin in enumerate(range(0, work, step)):
        compiled(begin, min(begin + step, work), *workers[number % WORKERS])
