"""The suites of ops. Cases are made one at a time, so only one's inputs are in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spcli.bench.inputs import dense, matrix
from spcli.bench.measure import Case
from spcli.bench.op_cases import Field, gradient_case, op_case
from spcli.kernels.ops import op_class
from spcli.kernels.ops.base import Op
from spcli.kernels.tensor import Number, Tensor

PRODUCT, STREAMING, MASKED = "sparse @ sparse", "sparse @ dense, add, mul, transpose", "masked"
COLUMNS = 64  # of a dense operand
MILLION = 10**6


def _op(name: str, *operands: Tensor, **settings: Any) -> tuple[str, Op]:
    return name, op_class(name)(*operands, **settings)


def products(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = matrix(kind, entries), matrix(kind, entries, seed=1)
    if kind in ("tall", "wide"):
        b = _op("transpose", a)[1].forward()
        a, b = (b, a) if kind == "tall" else (a, b)
    yield op_case(f"A @ B, {kind}", *_op("matmul", a, b), field, PRODUCT)


def streaming(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = matrix(kind, entries), matrix(kind, entries, seed=1)
    ops = {"A + B": _op("add", a, b), "A * B": _op("mul", a, b), "A.T": _op("transpose", a)}
    if a.ndim == 2 and kind != "hypersparse":
        columns = COLUMNS if a.shape[0] < entries else 8
        ops[f"A @ dense {columns}"] = _op("matmul", a, dense(a.shape[1], columns, like=a))
        ops["A @ vector"] = _op("matmul", a, dense(a.shape[1], like=a))
    for title, op in ops.items():
        yield op_case(f"{title}, {kind}", *op, field, STREAMING)


def masked(entries: int, field: Field) -> Iterator[Case]:
    for kind in ("mesh27", "power-law"):
        a = matrix(kind, entries)
        both = _op("add", a, _op("transpose", a)[1].forward())[1].forward()
        lower = _op("select", both, tril=-1)[1].forward()
        yield op_case(
            f"L @ L on L, {kind}", *_op("matmul", lower, lower, mask=lower), field, MASKED
        )
    for kind in ("mesh27", "uniform f32"):
        mask = matrix(kind, entries // 2)
        q, k = (dense(size, COLUMNS, like=mask) for size in mask.shape)
        product = _op("matmul", q, k, transpose_b=True, mask=mask)
        yield op_case(f"Q @ K.T on M, {kind}", *product, field, MASKED)


def others(entries: int, field: Field) -> Iterator[Case]:
    a, b = matrix("uniform", entries), matrix("uniform", entries, seed=1)
    side = a.shape[0]
    ops = {
        "A - B": _op("sub", a, b),
        "A / 3": _op("div", a, Number(3)),
        "2 A + A @ B": _op("addmm", a, a, b, beta=2),
        "row sums": _op("sum", a, axis=(1,)),
        "column sums": _op("sum", a, axis=(0,)),
        "log1p": _op("map", a, function="log1p"),
        "softmax": _op("softmax", a),
        "normalize": _op("normalize", a),
        "reshape": _op("reshape", a, sizes=(1, -1) if side % 2 else (side // 2, -1)),
        "concat columns": _op("concat", a, b, axis=1),
        "slice columns": _op("slice", a, indexers=(slice(None), np.arange(0, side, 3))),
        "lower triangle": _op("select", a, tril=-1),
        "CSR to COO": _op("convert", a),
    }
    for title, op in ops.items():
        yield op_case(f"{title}, uniform", *op, field)


def gradients(kind: str, entries: int, field: Field) -> Iterator[Case]:
    """Each beside its forward op."""
    a, b = matrix(kind, entries), matrix(kind, entries, seed=1)
    ops = {
        "A @ B": _op("matmul", a, b),
        "A @ dense": _op("matmul", a, dense(a.shape[1], COLUMNS)),
        "A + B": _op("add", a, b),
        "A * B": _op("mul", a, b),
        "A.T": _op("transpose", a),
        "softmax": _op("softmax", a),
    }
    for title, (name, op) in ops.items():
        yield op_case(f"{title}, {kind}, forward", name, op, field)
        for wrt in range(2 if name == "matmul" else 1):
            yield gradient_case(f"{title}, {kind}, gradient {wrt}", name, op, wrt, field)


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
