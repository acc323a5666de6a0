"""The table of ops. It drives the commands, `grad`, `gradcheck`, `bench` and the tests."""

from importlib import import_module

from spcli.kernels.ops.base import Op

# Command -> module and class. A module is imported only when its command runs.
OPS = {
    "add": "elementwise.Add",
    "sub": "elementwise.Sub",
    "mul": "elementwise.Mul",
    "div": "elementwise.Div",
    "matmul": "matmul.Matmul",
    "addmm": "addmm.Addmm",
    "einsum": "einsum.Einsum",
    "kron": "kron.Kron",
    "sum": "sum.Sum",
    "reduce": "reduce.Reduce",
    "map": "map.Map",
    "softmax": "softmax.Softmax",
    "normalize": "normalize.Normalize",
    "transpose": "transpose.Transpose",
    "reshape": "reshape.Reshape",
    "concat": "concat.Concat",
    "slice": "slice.Slice",
    "select": "select.Select",
    "diag": "diag.Diag",
    "label": "label.Label",
    "convert": "convert.Convert",
}


def op_class(name: str) -> type[Op]:
    module, _, attribute = OPS[name].partition(".")
    found: type[Op] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found
