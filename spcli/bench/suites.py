"""The suites of ops. Cases are made one at a time, so only one's inputs are in memory.

Inputs are functions, so that none is made for a case that `--only` leaves out.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial

import numpy as np

from spcli.bench.expressions import applied, computed
from spcli.bench.inputs import MILLION, dense, matrix
from spcli.bench.measure import Case
from spcli.bench.op_cases import Field, Gradient, expression_case, gradient_case
from spcli.engine.expression import Graph, Leaf, Node
from spcli.engine.gradient import gradient
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.generate import random_tensor
from spcli.kernels.ops.axes import Groups
from spcli.kernels.tensor import Number, Tensor

PRODUCT, STREAMING, MASKED = "sparse @ sparse", "sparse @ dense, add, mul, transpose", "masked"
REDUCTIONS = "reductions"
COLUMNS = 64  # of a dense operand
GROUPS = 20
RANK = 32  # of a tensor's factors


@lru_cache(1)
def _pair(kind: str, entries: int) -> list[Callable[[], Tensor]]:
    """Two matrices, each made when it is first asked for."""
    return [cache(partial(matrix, kind, entries, seed)) for seed in (0, 1)]


def _cases(
    ops: Mapping[str, Callable[[], Node]], kind: str, field: Field, group: str = ""
) -> Iterator[Case]:
    for formula, make in ops.items():
        if field.only in (title := f"{formula}, {kind}"):
            result = make()
            yield expression_case(title, result.origin.text, result, field, group)


def products(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = _pair(kind, entries)

    def product() -> Node:
        if kind == "very wide":
            return applied("matmul", matrix("uniform", entries), b())
        if kind == "tall":
            return applied("matmul", computed(applied("transpose", b())), a())
        return applied(
            "matmul", a(), computed(applied("transpose", b())) if kind == "wide" else b()
        )

    return _cases({"A @ B": product}, kind, field, PRODUCT)


def streaming(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = _pair(kind, entries)
    ops = {
        "A + B": lambda: applied("add", a(), b()),
        "A * B": lambda: applied("mul", a(), b()),
        "A.T": lambda: applied("transpose", a()),
    }
    if kind not in ("hypersparse", "3-D"):
        columns = 8 if kind == "power-law" else COLUMNS  # it has more rows than entries
        ops[f"A @ dense {columns}"] = lambda: applied(
            "matmul", a(), dense(a().shape[1], columns, like=a())
        )
        ops["A @ vector"] = lambda: applied("matmul", a(), dense(a().shape[1], like=a()))
    return _cases(ops, kind, field, STREAMING)


def masked(entries: int, field: Field) -> Iterator[Case]:
    def triangles(kind: str) -> Node:
        a = matrix(kind, entries)
        both_ways = computed(applied("add", a, computed(applied("transpose", a))))
        lower = computed(applied("select", both_ways, tril=-1))
        return applied("matmul", lower, lower, lower, mask=True)

    def scores(kind: str) -> Node:
        mask = matrix(kind, entries // 2)
        q, k = (dense(size, COLUMNS, like=mask) for size in mask.shape)
        return applied("matmul", q, k, mask, transpose_b=True, mask=True)

    for kind in ("mesh27", "power-law"):
        yield from _cases({"L @ L on L": partial(triangles, kind)}, kind, field, MASKED)
    for kind in ("mesh27", "uniform f32"):
        yield from _cases({"Q @ K.T on M": partial(scores, kind)}, kind, field, MASKED)


def others(kind: str, entries: int, field: Field) -> Iterator[Case]:
    a, b = _pair(kind, entries)

    def reshaped() -> Node:
        side = a().shape[0]
        return applied("reshape", a(), sizes=(1, -1) if side % 2 else (side // 2, -1))

    def every_third_column() -> Node:
        return applied("slice", a(), indexers=(slice(None), np.arange(0, a().shape[1], 3)))

    ops = {
        "A - B": lambda: applied("sub", a(), b()),
        "A / 3": lambda: applied("div", a(), Number(3)),
        "2 A + A @ B": lambda: applied("addmm", a(), a(), b(), beta=2),
        "log1p": lambda: applied("map", a(), function="log1p"),
        "softmax": lambda: applied("softmax", a()),
        "normalize": lambda: applied("normalize", a()),
        "reshape": reshaped,
        "concat columns": lambda: applied("concat", a(), b(), axis=1),
        "slice columns": every_third_column,
        "lower triangle": lambda: applied("select", a(), tril=-1),
        "diagonal": lambda: applied("diag", a()),
        "CSR to COO": lambda: applied("convert", a()),
    }
    return _cases(ops, kind, field)


def tensor_products(entries: int, field: Field) -> Iterator[Case]:
    """In `fibres` many entries share their first two indices, and in `scattered` few do."""
    side = round((entries / 10) ** 0.5)
    shapes = {"fibres": (side, side, 10 * side), "scattered": (20 * side,) * 3, "5-D": (side,) * 5}
    for kind, shape in shapes.items():
        t, axes = (
            cache(partial(random_tensor, shape, entries, "uniform", FLOAT64, 0)),
            "ijklm"[: len(shape)],
        )

        def product(subscripts: str, t: Callable[[], Tensor] = t, axes: str = axes) -> Node:
            met = (own[0] for own in subscripts.partition("->")[0].split(",")[1:])
            factors = (dense(t().shape[axes.index(axis)], RANK) for axis in met)
            return applied("einsum", t(), *factors, subscripts=subscripts)

        formulas = {}
        for kept in (axes[0], axes[-1]):
            factors = ",".join(f"{axis}r" for axis in axes if axis != kept)
            formulas[f"MTTKRP {axes.index(kept)}"] = f"{axes},{factors}->{kept}r"
        if kind == "fibres":  # otherwise the result has RANK times the tensor's entries
            formulas["tensor times matrix"] = "ijk,kr->ijr"
        ops = {name: partial(product, formula) for name, formula in formulas.items()}
        yield from _cases(ops, kind, field, "einsum")


def kronecker_products(entries: int, field: Field) -> Iterator[Case]:
    def product(kind: str, block_entries: int) -> Node:
        return applied(
            "kron", matrix(kind, entries // block_entries), matrix("uniform", block_entries)
        )

    for kind, block_entries in {"uniform": round(entries**0.5), "mesh7": 64}.items():
        yield from _cases({"kron": partial(product, kind, block_entries)}, kind, field, "kron")


def tensors(field: Field) -> Iterator[Case]:
    yield from tensor_products(10 * MILLION, field)
    yield from kronecker_products(10 * MILLION, field)


def reductions(kind: str, entries: int, field: Field, only_sums: bool = False) -> Iterator[Case]:
    a, _ = _pair(kind, entries)

    def reduction(function: str, axis: int, is_grouped: bool = False) -> Node:
        codes = np.random.default_rng(0).permutation(a().shape[axis]) % GROUPS
        by = Groups(codes, GROUPS) if is_grouped else None
        if function == "sum":
            return applied("sum", a(), axis=(axis,), by=by)
        return applied("reduce", a(), function=function, axis=(axis,), by=by)

    ops: dict[str, Callable[[], Node]] = {}
    for axis, line in enumerate(("column", "row")):
        for function in ("sum", "mean", "var", "max", "argmin", "count", "norm"):
            ops[f"{line} {function}"] = partial(reduction, function, axis)
        for function in ("sum", "mean"):
            ops[f"{line} {function} by groups"] = partial(reduction, function, axis, True)
    if only_sums:
        ops = {name: make for name, make in ops.items() if name.endswith(" sum")}
    return _cases(ops, kind, field, REDUCTIONS)


def _gradient(result: Node, wrt: int) -> Gradient:
    """With a random cotangent on the result's pattern."""
    tensor, variable = computed(result), result.inputs[wrt]
    weights = np.random.default_rng(0).random(tensor.values.shape)
    g = tensor.with_values(np.asarray(weights, tensor.dtype))
    return Gradient(gradient(Graph(), result, variable, Leaf(g)), result, variable, g)


def gradients(kind: str, entries: int, field: Field) -> Iterator[Case]:
    """Each beside its forward op."""
    a, b = _pair(kind, entries)
    ops: dict[str, Callable[[], Node]] = {
        "A @ B": lambda: applied("matmul", a(), b()),
        "A @ dense": lambda: applied("matmul", a(), dense(a().shape[1], COLUMNS)),
        "A + B": lambda: applied("add", a(), b()),
        "A * B": lambda: applied("mul", a(), b()),
        "A.T": lambda: applied("transpose", a()),
        "softmax": lambda: applied("softmax", a()),
    }
    for formula, make in ops.items():
        yield from _cases({formula: make}, f"{kind}, forward", field)
        for wrt in range(2 if "@" in formula else 1):
            if field.only in (title := f"{formula}, {kind}, gradient {wrt}"):
                result = make()
                yield gradient_case(title, result.origin.text, _gradient(result, wrt), field)


def quick(field: Field) -> Iterator[Case]:
    entries = 200_000
    for kind in ("mesh27", "power-law"):
        yield from products(kind, entries, field)
    yield from streaming("uniform", entries, field)
    yield from masked(entries, field)
    yield from others("uniform", entries, field)
    yield from tensor_products(entries // 4, field)
    yield from kronecker_products(entries, field)
    yield from reductions("cells", entries, field)
    yield from gradients("uniform", entries // 4, field)


def self_check(field: Field) -> Iterator[Case]:
    """Every primitive, on short and on long rows, and products in every arithmetic type."""
    yield from quick(field)
    graph = matrix("power-law", 50_000)
    for dtype in map(np.dtype, ("int64", "float32", "complex64", "complex128")):
        a = graph.with_values(np.ceil(9 * graph.values).astype(dtype))
        for title, b in {"A": a, "dense": dense(a.shape[1], 5, like=a)}.items():
            yield expression_case(f"A @ {title}, {dtype}", "matmul", applied("matmul", a, b), field)


def large(field: Field) -> Iterator[Case]:
    millions = {"mesh27": 4, "mesh7": 7, "uniform": 3, "uniform f32": 3, "power-law": 1, "block": 2}
    millions |= {"tall": 4, "wide": 4, "very wide": 3, "hypersparse": 2, "3-D": 1}
    own_kinds = [f"kron {path}" for path in field.own_files]
    for kind, size in (millions | dict.fromkeys(own_kinds, 2)).items():
        yield from products(kind, size * MILLION, field)
    for kind in ("mesh27", "uniform", "uniform f32", "power-law", "tall", "hypersparse", "3-D"):
        yield from streaming(kind, (2 if kind in ("hypersparse", "3-D") else 5) * MILLION, field)
    for kind in own_kinds:
        yield from streaming(kind, 5 * MILLION, field)
    yield from masked(3 * MILLION, field)
    for kind in ("uniform", "mesh27"):
        yield from others(kind, 2 * MILLION, field)
    for kind in ("cells", "uniform"):
        yield from reductions(kind, 10 * MILLION, field)
    for kind in ("mesh27", "uniform"):
        yield from gradients(kind, MILLION, field)


def gpu(field: Field, scale: float = 1) -> Iterator[Case]:
    """Sizes that fill a card, the most important first. The CPU runs only our own kernels."""
    field, million = field._replace(has_cpu_peers=False), int(scale * MILLION)
    sizes = {"mesh27": 16, "uniform": 8, "power-law": 1, "block": 4, "mesh7": 14, "wide": 8}
    for kind, size in sizes.items():
        yield from products(kind, size * million, field)
    for kind, size in {"uniform": 24, "mesh27": 24, "power-law": 12, "hypersparse": 4}.items():
        yield from streaming(kind, size * million, field)
        yield from reductions(kind, size * million, field, only_sums=True)
    yield from masked(4 * million, field)
