"""For every op: a random case, and what dense NumPy says of it.

A case's `formula` maps Masked operands to a Masked result.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from bound import Bound
from oracle import DTYPES, Masked, dense, number, pick, random_masked, random_shape, sparse

from spcli.kernels.ops.axes import Groups

SMOOTH_DTYPES = ("float64", "complex128")


class Case(NamedTuple):
    operands: list[Masked]
    settings: dict
    formula: Callable

    def op(self, name, device):
        settings = {k: x.tensor() if isinstance(x, Masked) else x for k, x in self.settings.items()}
        op = Bound(name, *(x.tensor() for x in self.operands), **settings)
        return op.on(device)


def real(dtypes):
    return [name for name in dtypes if "complex" not in name]


def arithmetic_type(*cells):
    kinds = [x.dtype if isinstance(x, np.ndarray) else x for x in cells]
    integral = all(np.result_type(kind).kind in "biu" for kind in kinds)
    return np.dtype(np.int64) if integral else np.result_type(*kinds)


def promoted(*operands, inexact=False):
    dtype = arithmetic_type(*(x.cells for x in operands))
    dtype = np.float64 if inexact and dtype.kind == "i" else dtype
    return [np.asarray(x.cells).astype(dtype) for x in operands]


def like(operand, cells, stored=None):
    return (
        dense(cells)
        if operand.is_dense
        else sparse(cells, operand.stored if stored is None else stored)
    )


def broadcastable(rng, shape, drop=True):
    if rng.random() < 0.5:
        return shape
    kept = shape[rng.integers(len(shape) + 1) :] if drop else shape
    return tuple(1 if rng.random() < 0.4 else size for size in kept)


def maybe_mask(rng, shape):
    return random_masked(rng, broadcastable(rng, shape), ["int8"]) if rng.random() < 0.3 else None


def under(mask, result):
    return result if mask is None else sparse(result.cells, mask.nonzeros)


def without(excluded, result):
    return result if excluded is None else sparse(result.cells, result.stored & ~excluded.nonzeros)


def combine(name, a, b):
    x, y = promoted(a, b, inexact=name == "div")
    if name in ("add", "sub"):
        cells = x + y if name == "add" else x - y
        return dense(cells) if a.is_dense or b.is_dense else sparse(cells, a.stored | b.stored)
    if name == "mul":
        return dense(x * y) if a.is_dense and b.is_dense else sparse(x * y, a.stored & b.stored)
    return like(a, x / y)


def is_column_and_vector(a, b):
    return any(
        x.shape == (x.shape[0], 1) and y.shape == x.shape[:1] != (1,)
        for x, y in ((a, b), (b, a))
        if x.shape
    )


def elementwise(name):
    def case(rng, dtypes):
        full = random_shape(rng, rng.integers(1, 4))
        operands = [random_masked(rng, broadcastable(rng, full), dtypes) for _ in "ab"]
        if rng.random() < 0.15:
            operands[rng.integers(2)] = number(pick(rng, (3, -0.5, 2j)))
        axis, ranks = -1, [len(x.shape) for x in operands]
        if rng.random() < 0.15 and len(full) > 1:
            axis, low = int(rng.integers(len(full) - 1)), rng.integers(2)
            shapes = [full, full[axis : axis + 1]][:: 1 - 2 * low]
            operands, ranks = (
                [random_masked(rng, x, dtypes) for x in shapes],
                list(map(len, shapes)),
            )

        def aligned(x):
            if axis == -1 or len(x.shape) == max(ranks):
                return x
            index = (..., *[None] * (max(ranks) - axis - 1))
            return x._replace(cells=x.cells[index], stored=x.stored[index])

        if axis == -1 and is_column_and_vector(*operands):
            axis = 1  # which asks for the outer result
        mask = maybe_mask(rng, np.broadcast_shapes(*(aligned(x).shape for x in operands)))
        return Case(
            operands,
            {"axis": axis, "mask": mask},
            lambda a, b: under(mask, combine(name, aligned(a), aligned(b))),
        )

    return case


def swapped(x, swap):
    return x._replace(cells=x.cells.mT, stored=x.stored.mT) if swap and len(x.shape) > 1 else x


def product(a, b):
    cells = np.matmul(*promoted(a, b))
    return (
        dense(cells) if a.is_dense or b.is_dense else sparse(cells, np.matmul(a.stored, b.stored))
    )


def largest(result, k):
    stored = np.zeros(result.shape, bool)
    for row in np.ndindex(result.shape[:-1]):
        columns = np.flatnonzero(result.stored[row]).tolist()
        stored[row][sorted(columns, key=lambda j, row=row: -result.cells[row][j].item())[:k]] = True
    return sparse(result.cells, stored)


def factors(rng, dtypes):
    batch, (m, k, n) = random_shape(rng, pick(rng, (0, 0, 1, 2))), random_shape(rng, 3)
    shapes = [
        (*broadcastable(rng, batch), *x) if rng.random() < 0.85 else (k,) for x in ((m, k), (k, n))
    ]
    return [random_masked(rng, shape, dtypes) for shape in shapes]


def matmul(rng, dtypes):
    top_k = int(rng.integers(1, 4)) if rng.random() < 0.2 else None
    if top_k:  # with float32, rounding could reorder near ties
        dtypes = [name for name in real(dtypes) if name != "float32"]
    swaps, (a, b) = rng.random(2) < 0.3, factors(rng, dtypes)
    shape = product(a, b).shape
    mask, top_k = maybe_mask(rng, shape), top_k if shape else None
    exclude = maybe_mask(rng, shape)
    chosen = top_k and largest(without(exclude, under(mask, product(a, b))), top_k).stored

    def formula(a, b):
        result = under(mask, product(swapped(a, swaps[0]), swapped(b, swaps[1])))
        return sparse(result.cells, chosen) if top_k else without(exclude, result)

    settings = {"transpose_a": swaps[0], "transpose_b": swaps[1], "mask": mask, "top_k": top_k}
    settings["exclude"] = exclude
    return Case([swapped(a, swaps[0]), swapped(b, swaps[1])], settings, formula)


def addmm(rng, dtypes):
    a, b = factors(rng, dtypes)
    shape = (2,) * (rng.random() < 0.1) + product(a, b).shape
    c = random_masked(rng, broadcastable(rng, shape), dtypes)
    if is_column_and_vector(c, product(a, b)):
        c = random_masked(rng, (), dtypes)
    mask = maybe_mask(rng, np.broadcast_shapes(c.shape, product(a, b).shape))
    alpha, beta = (pick(rng, (1, 1, -2, 0.5, 1j)) for _ in "ab")

    def formula(c, a, b):
        dtype = arithmetic_type(c.cells, a.cells, b.cells, alpha, beta)
        c, a, b = (x._replace(cells=x.cells.astype(dtype)) for x in (c, a, b))
        terms = combine("mul", c, number(beta)), combine("mul", product(a, b), number(alpha))
        return under(mask, combine("add", *terms))

    return Case([c, a, b], {"alpha": alpha, "beta": beta, "mask": mask}, formula)


def one_operand(rng, dtypes):
    return random_masked(rng, random_shape(rng, rng.integers(1, 5)), dtypes)


def rearranging(a, settings, move):
    return Case([a], settings, lambda a: like(a, move(a.cells), move(a.stored)))


def convert(rng, dtypes):
    return rearranging(one_operand(rng, dtypes), {}, lambda x: x)


def label(rng, dtypes):
    return rearranging(one_operand(rng, dtypes), {"drop": True}, lambda x: x)


def transpose(rng, dtypes):
    a = one_operand(rng, dtypes)
    axes = tuple(rng.permutation(len(a.shape)).tolist()) if rng.random() < 0.7 else None
    return rearranging(a, {"order": axes}, lambda x: x.transpose(axes))


def reshape(rng, dtypes):
    a, sizes = one_operand(rng, dtypes), [1] * rng.integers(1, 5)
    for size in a.shape:
        for factor in (2, 2) if size == 4 else (size,):
            sizes[rng.integers(len(sizes))] *= factor
    typed = [-1, *sizes[1:]] if a.stored.size and rng.random() < 0.5 else sizes
    return rearranging(a, {"sizes": tuple(typed)}, lambda x: x.reshape(sizes))


def slice_(rng, dtypes):
    a = one_operand(rng, dtypes)

    def indexer(size):
        bounds = [pick(rng, (None, int(rng.integers(-9, 9)))) for _ in "ab"]
        choices = [slice(*bounds, pick(rng, (None, 1, 2, 3, -1, -2))), slice(None)]
        if size:
            choices += int(rng.integers(-size, size)), rng.integers(size, size=rng.integers(7))
            choices.append(np.flatnonzero(rng.random(size) < 0.6))
        return pick(rng, choices)

    indexers = tuple(map(indexer, a.shape[: rng.integers(1, 5)]))

    def move(x):
        for axis, own in reversed(list(enumerate(indexers))):
            x = x[(slice(None),) * axis + (own,)]
        return np.asarray(x)

    return rearranging(a, {"indexers": indexers, "by_position": True}, move)


def concat(rng, dtypes):
    shape = random_shape(rng, rng.integers(1, 4))
    axis = int(rng.integers(len(shape)))
    shapes = [
        (*shape[:axis], size, *shape[axis + 1 :]) for size in random_shape(rng, rng.integers(2, 5))
    ]
    layouts = pick(rng, (["csr"], None))
    operands = [random_masked(rng, own, dtypes, layouts) for own in shapes]

    def formula(*parts):
        dtype = np.result_type(*(x.cells for x in parts))
        exact = dtype.kind == "f" and all(x.cells.dtype.kind in "biu" for x in parts)
        cells = np.concatenate([x.cells.astype(np.int64 if exact else dtype) for x in parts], axis)
        if all(x.is_dense for x in parts):
            return dense(cells)
        return Masked(cells, np.concatenate([x.nonzeros for x in operands], axis), "coo")

    return Case(operands, {"axis": axis - pick(rng, (0, len(shape)))}, formula)


def reduced_axes(rng, a):
    """The settings that sum and reduce share."""
    axis = tuple(rng.permutation(len(a.shape))[: rng.integers(1, 4)].tolist())
    settings = {"axis": None if rng.random() < 0.2 else axis, "keepdims": rng.random() < 0.5}
    if rng.random() < 0.3:
        codes = rng.integers(pick(rng, (-1, 0)), 3, a.shape[axis[0]])
        used, codes[codes >= 0] = np.unique(codes[codes >= 0], return_inverse=True)
        settings |= {"axis": axis[:1], "by": Groups(codes, used.size)}
    return settings


def by_slices(a, function, dtype, axis=None, keepdims=False, by=None):
    """function(cells, stored, positions) for each slice, and whether that has stored entries."""
    axes = sorted(range(len(a.shape)) if axis is None else axis)
    kept = [n for n in range(len(a.shape)) if n not in axes]
    sizes, length = [a.shape[n] for n in kept], math.prod(a.shape[n] for n in axes)
    cells, stored = (x.transpose(kept + axes).reshape(*sizes, length) for x in a[:2])
    groups = [np.flatnonzero(by.codes == n) for n in range(by.size)] if by else [np.arange(length)]
    out, used = (np.zeros((*sizes, len(groups)), x) for x in (dtype, bool))
    for at in np.ndindex(out.shape):
        own = (*at[:-1], groups[at[-1]])
        out[at], used[at] = function(cells[own], stored[own], own[-1]), stored[own].any()
    if by:
        return (np.moveaxis(x, -1, axes[0]) for x in (out, used))
    ones = [1 if n in axes else size for n, size in enumerate(a.shape)]
    return (x.reshape(ones if keepdims else sizes) for x in (out, used))


def sum_(rng, dtypes):
    a = one_operand(rng, dtypes)
    settings = reduced_axes(rng, a)

    def formula(a):
        x = a._replace(cells=promoted(a)[0])
        return like(a, *by_slices(x, lambda cells, *_: cells.sum(), x.cells.dtype, **settings))

    return Case([a], settings, formula)


EXTREMES = ("min", "max", "argmin", "argmax")
REDUCTIONS = ("mean", "var", "std", *EXTREMES, "count", "norm")


def reduced(a, function, stored=False, ddof=None, ord=None, **axes):
    """What `reduce` gives, from NumPy's function of each slice."""

    def of_slice(cells, is_stored, positions):
        if stored:
            cells, positions = cells[is_stored], positions[is_stored]
        if function == "count":
            return np.count_nonzero(cells)
        if function == "norm":
            return np.linalg.norm(cells * 1.0, ord) if cells.size else 0
        if not cells.size:
            return -1 if "arg" in function else np.nan
        found = getattr(np, function)(cells, **({"ddof": ddof} if ddof else {}))
        return positions[found] if "arg" in function else found

    dtype = a.cells.dtype
    if function in ("count", "argmin", "argmax"):
        dtype = np.int64
    elif stored or function not in EXTREMES:
        dtype = np.result_type(dtype, 1.0)
        dtype = dtype if function in ("mean", *EXTREMES) else np.finfo(dtype).dtype
    lengths = [size for n, size in enumerate(a.shape) if n in (axes.get("axis") or range(9))]
    by = axes.get("by")
    counts = np.bincount(by.codes[by.codes >= 0]) if by else np.array([math.prod(lengths)])
    is_dense = function not in ("count", "norm") and (
        stored or (counts <= (ddof or 0)).any() or (by and "arg" in function)
    )
    with warnings.catch_warnings(action="ignore"):  # of too few degrees of freedom
        cells, used = by_slices(a, of_slice, dtype, **axes)
    return dense(cells) if is_dense else like(a, cells, used)


def reduce(rng, dtypes, function=None):
    function, a = function or pick(rng, REDUCTIONS), one_operand(rng, dtypes)
    settings = {"function": function, **reduced_axes(rng, a)}
    settings["stored"] = rng.random() < 0.3 or (function in EXTREMES and not a.stored.size)
    if function in ("var", "std"):
        settings["ddof"] = pick(rng, (None, 0, 1))
    if function == "norm":
        settings["ord"] = pick(rng, (None, 1, 2, math.inf))
    return Case([a], settings, lambda a: reduced(a, **settings))


EXACT = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "square": np.square,
    "relu": lambda x: np.where(x > 0, x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
}
INEXACT = {
    **{
        name: getattr(np, name)
        for name in ["sqrt", "log1p", "expm1", "sin", "tan", "asin", "atan", "sinh", "tanh"]
    },
    "exp": np.exp,
    "log": np.log,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    "deg2rad": lambda x: x * math.pi / 180,
    "rad2deg": lambda x: x * 180 / math.pi,
    "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
}
AS_THEY_ARE = {
    "isnan": np.isnan,
    "conj": lambda x: np.conj(x).astype(x.dtype),
    "real": np.real,
    "imag": np.imag,
    "one": np.ones_like,
}
FUNCTIONS = EXACT | INEXACT | AS_THEY_ARE


def map_(rng, dtypes, name=None):
    name = name or pick(rng, [*FUNCTIONS, "pow"])
    exponent = pick(rng, (0, 1, 3, -1, 0.5)) if name == "pow" else None
    a = one_operand(rng, real(dtypes) if "relu" in name else dtypes)
    slope = pick(rng, (None, 0.2, -3)) if name == "leaky_relu" else None

    def formula(a):
        inexact = name in INEXACT or exponent in (-1, 0.5)
        x = a.cells if name in AS_THEY_ARE else promoted(a, inexact=inexact)[0]
        if slope:
            return like(a, np.where(x > 0, x, slope * x))
        return like(a, x**exponent if name == "pow" else FUNCTIONS[name](x))

    return Case([a], {"function": name, "exponent": exponent, "slope": slope}, formula)


def softmax(rng, dtypes):
    a = one_operand(rng, real(dtypes))
    axis = int(rng.integers(-len(a.shape), len(a.shape)))

    def formula(a):
        x = np.where(a.stored, promoted(a, inexact=True)[0], -np.inf)
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return like(a, powers / powers.sum(axis, keepdims=True))

    return Case([a], {"axis": axis}, formula)


def normalize(rng, dtypes):
    a, scale = one_operand(rng, dtypes), pick(rng, (1, 2.5))
    axis, norm = int(rng.integers(-len(a.shape), len(a.shape))), pick(rng, ("l1", "l2", "max"))

    def formula(a):
        (x,) = promoted(a, inexact=True)
        norms = np.linalg.norm(x, {"l1": 1, "l2": 2, "max": np.inf}[norm], axis, keepdims=True)
        return like(a, np.where(norms == 0, x, scale * x / norms))

    return Case([a], {"axis": axis, "norm": norm, "scale": scale}, formula)


def select(rng, dtypes):
    a = one_operand(rng, real(dtypes))
    offered = {"min": pick(rng, (-0.5, 0, 1, -1000)), "max": pick(rng, (0, 1.5, 60, 1000))}
    offered |= {"nonzero": True, "mask": maybe_mask(rng, a.shape)}
    offered |= {"exclude": maybe_mask(rng, a.shape), "top_k": int(rng.integers(1, 4))}
    if len(a.shape) > 1:
        offered |= {"tril": int(rng.integers(-2, 3)), "triu": int(rng.integers(-2, 3))}
    settings = {key: x for key, x in offered.items() if x is not None and rng.random() < 0.35}
    tests = {
        "min": lambda bound: a.cells.astype(float) >= bound,
        "max": lambda bound: a.cells.astype(float) <= bound,
        "nonzero": lambda _: a.cells != 0,
        "mask": lambda mask: mask.nonzeros,
        "exclude": lambda excluded: ~excluded.nonzeros,
        "top_k": lambda _: True,
        "tril": lambda k: np.tril(a.stored, k),
        "triu": lambda k: np.triu(a.stored, k),
    }
    stored = a.stored
    for key, value in settings.items():
        stored = stored & tests[key](value)
    if "top_k" in settings:
        stored = largest(sparse(a.cells, stored), settings["top_k"]).stored
    return Case([a], settings, lambda a: sparse(a.cells, stored))


def summed_products(subscripts, *operands):
    cells = np.einsum(subscripts, *promoted(*operands))
    if all(x.is_dense for x in operands):
        return dense(cells)
    return sparse(cells, np.einsum(subscripts, *(x.stored.astype(int) for x in operands)) > 0)


def einsum(rng, dtypes):
    """With diagonals, ellipses, axes that broadcast, and sometimes no arrow."""
    sizes, batch = dict(zip("ijkl", random_shape(rng, 4), strict=True)), random_shape(rng, 2)
    words, operands = [], []
    for _ in range(pick(rng, (1, 2, 2, 3, 3, 4))):
        letters = rng.choice(list(sizes), rng.integers(4), replace=rng.random() < 0.2)
        own = {letter: 1 if rng.random() < 0.08 else size for letter, size in sizes.items()}
        hidden = broadcastable(rng, batch[rng.integers(2) :]) if rng.random() < 0.12 else None
        words.append("..." * (hidden is not None) + "".join(letters))
        operands.append(random_masked(rng, (*(hidden or ()), *map(own.get, letters)), dtypes))
    subscripts = ",".join(words)
    if rng.random() < 0.85:
        kept = [x for x in rng.permutation(list(sizes)) if x in subscripts and rng.random() < 0.6]
        subscripts += "->" + "".join(kept) + "..." * ("..." in subscripts)
    return Case(operands, {"subscripts": subscripts}, partial(summed_products, subscripts))


def kron(rng, dtypes):
    ranks = (2, 2) if rng.random() < 0.5 else rng.integers(4, size=2)
    operands = [random_masked(rng, random_shape(rng, rank), dtypes) for rank in ranks]

    def formula(a, b):
        cells = np.kron(*promoted(a, b))
        return (
            dense(cells)
            if a.is_dense and b.is_dense
            else sparse(cells, np.kron(a.stored, b.stored))
        )

    return Case(operands, {}, formula)


def diag(rng, dtypes):
    shape, offset = random_shape(rng, rng.integers(1, 3)), pick(rng, (0, 0, 1, -1, 3, -2, 9))
    a = random_masked(rng, (max(shape),) if min(shape) == 1 else shape, dtypes)

    def formula(a):
        cells, stored = np.diag(a.cells, offset), np.diag(a.stored, offset)
        return sparse(cells, stored) if len(a.shape) == 1 else like(a, cells, stored)

    return Case([a], {"offset": offset}, formula)


CASES = {
    **{name: elementwise(name) for name in ("add", "sub", "mul", "div")},
    **{case.__name__.rstrip("_"): case for case in (matmul, addmm, convert, transpose, reshape)},
    **{case.__name__.rstrip("_"): case for case in (slice_, concat, sum_, map_, softmax)},
    **{case.__name__: case for case in (reduce, normalize, select, label, einsum, kron, diag)},
}


def random_cases(name, count, dtypes=DTYPES):
    for seed in range(count):
        print(f"seed {seed}")  # shown on failure
        rng = np.random.default_rng([seed, *name.encode()])
        yield rng, CASES[name](rng, dtypes)
