"""The suites of ops. Cases are made one at a time, so only one's inputs are in memory.

Inputs are functions, so that none is made for a case that `--only` leaves out.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from spcli.bench.inputs import MILLION, dense, matrix
from spcli.bench.measure import Case
from spcli.bench.op_cases import Field, gradient_case, op_case
from spcli.kernels.ops import op_class
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Number, Tensor

PRODUCT, STREAMING, MASKED = "sparse @ sparse", "sparse @ dense, add, mul, transpose", "masked"
COLUMNS = 64  # of a dense operand

NamedOp = tuple[str, Op]


def _op(name: str, *operands: Tensor, **settings: Any) -> NamedOp:
    return name, op_class(name)(*operands, **settings)


def _result(name: str, *operands: Tensor, **settings: Any) -> Tensor:
    return _op(name, *operands, **settings)[1].forward()


def _pair(kind: str, entries: int) -> list[Callable[[], Tensor]]:
    """Two matrices, each made when it is first asked for."""
    return [cache(partial(matrix, kind, entries, seed)) for seed in (0, 1)]


def _cases(
    ops: dict[str, Callable[[], NamedOp]], kind: str, field: Field, group: str = ""
) -> Iterator[Case]:
    for formula, make in ops.items():
        if field.only in (title := f"{formula}, {kind}"):
            yield op_case(title, *make(), field, group)


def products(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = _pair(kind, entries)

    def product() -> NamedOp:
        if kind == "tall":
            return _op("matmul", _result("transpose", b()), a())
        return _op("matmul", a(), _result("transpose", b()) if kind == "wide" else b())

    return _cases({"A @ B": product}, kind, field, PRODUCT)


def streaming(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = _pair(kind, entries)
    ops = {
        "A + B": lambda: _op("add", a(), b()),
        "A * B": lambda: _op("mul", a(), b()),
        "A.T": lambda: _op("transpose", a()),
    }
    if kind not in ("hypersparse", "3-D"):
        columns = 8 if kind == "power-law" else COLUMNS  # it has more rows than entries
        ops[f"A @ dense {columns}"] = lambda: _op(
            "matmul", a(), dense(a().shape[1], columns, like=a())
        )
        ops["A @ vector"] = lambda: _op("matmul", a(), dense(a().shape[1], like=a()))
    return _cases(ops, kind, field, STREAMING)


def masked(entries: int, field: Field) -> Iterator[Case]:
    def triangles(kind: str) -> NamedOp:
        a = matrix(kind, entries)
        lower = _result("select", _result("add", a, _result("transpose", a)), tril=-1)
        return _op("matmul", lower, lower, mask=lower)

    def scores(kind: str) -> NamedOp:
        mask = matrix(kind, entries // 2)
        q, k = (dense(size, COLUMNS, like=mask) for size in mask.shape)
        return _op("matmul", q, k, transpose_b=True, mask=mask)

    for kind in ("mesh27", "power-law"):
        yield from _cases({"L @ L on L": partial(triangles, kind)}, kind, field, MASKED)
    for kind in ("mesh27", "uniform f32"):
        yield from _cases({"Q @ K.T on M": partial(scores, kind)}, kind, field, MASKED)


def others(entries: int, field: Field) -> Iterator[Case]:
    a, b = _pair("uniform", entries)

    def reshaped() -> NamedOp:
        side = a().shape[0]
        return _op("reshape", a(), sizes=(1, -1) if side % 2 else (side // 2, -1))

    def every_third_column() -> NamedOp:
        return _op("slice", a(), indexers=(slice(None), np.arange(0, a().shape[1], 3)))

    ops = {
        "A - B": lambda: _op("sub", a(), b()),
        "A / 3": lambda: _op("div", a(), Number(3)),
        "2 A + A @ B": lambda: _op("addmm", a(), a(), b(), beta=2),
        "row sums": lambda: _op("sum", a(), axis=(1,)),
        "column sums": lambda: _op("sum", a(), axis=(0,)),
        "log1p": lambda: _op("map", a(), function="log1p"),
        "softmax": lambda: _op("softmax", a()),
        "normalize": lambda: _op("normalize", a()),
        "reshape": reshaped,
        "concat columns": lambda: _op("concat", a(), b(), axis=1),
        "slice columns": every_third_column,
        "lower triangle": lambda: _op("select", a(), tril=-1),
        "CSR to COO": lambda: _op("convert", a()),
    }
    return _cases(ops, "uniform", field)


def gradients(kind: str, entries: int, field: Field) -> Iterator[Case]:
    """Each beside its forward op."""
    a, b = _pair(kind, entries)
    ops: dict[str, Callable[[], NamedOp]] = {
        "A @ B": lambda: _op("matmul", a(), b()),
        "A @ dense": lambda: _op("matmul", a(), dense(a().shape[1], COLUMNS)),
        "A + B": lambda: _op("add", a(), b()),
        "A * B": lambda: _op("mul", a(), b()),
        "A.T": lambda: _op("transpose", a()),
        "softmax": lambda: _op("softmax", a()),
    }
    for formula, make in ops.items():
        yield from _cases({formula: make}, f"{kind}, forward", field)
        for wrt in range(2 if "@" in formula else 1):
            if field.only in (title := f"{formula}, {kind}, gradient {wrt}"):
                yield gradient_case(title, *make(), wrt, field)


def quick(field: Field) -> Iterator[Case]:
    entries = 200_000
    for kind in ("mesh27", "power-law"):
        yield from products(kind, entries, field)
    yield from streaming("uniform", entries, field)
    yield from masked(entries, field)
    yield from others(entries, field)
    yield from gradients("uniform", entries // 4, field)


def self_check(field: Field) -> Iterator[Case]:
    """Every primitive, on short and on long rows, and products in every arithmetic type."""
    yield from quick(field)
    graph = matrix("power-law", 50_000)
    for dtype in map(np.dtype, ("int64", "float32", "complex64", "complex128")):
        a = graph.with_values(np.ceil(9 * graph.values).astype(dtype))
        for title, b in {"A": a, "dense": dense(a.shape[1], 5, like=a)}.items():
            yield op_case(f"A @ {title}, {dtype}", *_op("matmul", a, b), field)


def large(field: Field) -> Iterator[Case]:
    millions = {"mesh27": 4, "mesh7": 7, "uniform": 3, "uniform f32": 3, "power-law": 1, "block": 2}
    for kind, size in (millions | {"tall": 4, "wide": 4, "hypersparse": 2, "3-D": 1}).items():
        yield from products(kind, size * MILLION, field)
    for kind in ("mesh27", "uniform", "uniform f32", "power-law", "tall", "hypersparse", "3-D"):
        yield from streaming(kind, (2 if kind in ("hypersparse", "3-D") else 5) * MILLION, field)
    yield from masked(3 * MILLION, field)
    yield from others(2 * MILLION, field)
    for kind in ("mesh27", "uniform"):
        yield from gradients(kind, MILLION, field)
