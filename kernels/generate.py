"""Random sparse tensors with an exact number of entries, in memory that follows that number."""

import math
from collections.abc import Callable

import numpy as np

from spcli.kernels.canonical import canonical
from spcli.kernels.kernel import Array
from spcli.kernels.layout import empty_like
from spcli.kernels.primitives.coordinates import coordinates, keep_entries, take_entries, unravel
from spcli.kernels.primitives.merge import merge
from spcli.kernels.primitives.sample import sample
from spcli.kernels.primitives.scalars import plus
from spcli.kernels.tensor import Coo, DType, Shape, Sparse, index_dtype

Generator = np.random.Generator
Draw = Callable[[Generator, int, int], Array]  # of an axis's size and a count

CROWDED = 4  # cells per entry, below which choosing beats drawing again and again
BAND_CELLS_PER_ENTRY = 2
LARGEST_INTEGER = 9
SPARE_DRAWS = 16  # in each later round, so that the last few entries do not take many
SKEWED_ROUNDS = 8  # after these, R-MAT's likely cells are used up, and the rest is uniform


def _even(rng: Generator, size: int, count: int) -> Array:
    return rng.integers(0, size, count, index_dtype(size))


def _skewed(rng: Generator, size: int, count: int) -> Array:
    """Each bit is 1 with chance 1/4: R-MAT with quadrant weights of 9, 3, 3 and 1 sixteenths."""
    bits = rng.integers(0, 1 << (size - 1).bit_length(), (2, count), index_dtype(2 * size))
    indices: Array = bits[0] & bits[1]
    return indices % size if size & (size - 1) else indices


def _drawn(rng: Generator, shape: Shape, entries: int, draw: Draw) -> Sparse:
    """Draw positions until enough are distinct."""
    chosen: Sparse = empty_like(shape, np.dtype(np.int8))
    rounds, success = 0, 1.0
    while missing := entries - chosen.nnz:
        count = min(entries, math.ceil(1.1 * missing / success))
        if rounds:
            count += SPARE_DRAWS
        coords = tuple(
            (draw if rounds < SKEWED_ROUNDS else _even)(rng, size, count) for size in shape
        )
        new = canonical(Coo(shape, coords, np.ones(count, np.bool_)))
        new = new.with_values(new.values.view(np.int8))
        if chosen.nnz:
            new = keep_entries(new, sample(chosen, new).values == 0)
        rounds, success = rounds + 1, (new.nnz + 1) / (count + 1)
        if new.nnz > missing:
            new = take_entries(new, np.sort(rng.choice(new.nnz, missing, replace=False)))
        chosen = merge(plus, chosen, new, union=True) if chosen.nnz else new
    return chosen


def uniform(rng: Generator, shape: Shape, entries: int) -> Sparse:
    if (cells := math.prod(shape)) > CROWDED * entries:
        return _drawn(rng, shape, entries, _even)
    chosen = np.sort(rng.choice(cells, entries, replace=False, shuffle=False))
    return Coo(shape, unravel(chosen, shape), np.ones(entries, np.int8))


def rmat(rng: Generator, shape: Shape, entries: int) -> Sparse:
    if math.prod(shape) < 1.1 * entries:  # there is no room for skew
        return uniform(rng, shape, entries)
    return _drawn(rng, shape, entries, _skewed)


def _diagonal(shape: Shape, leading: tuple[Array, ...], count: int) -> Array:
    """The column at which each row meets the diagonal from corner to corner."""
    if not leading:
        return np.zeros(count, np.int64)
    rows = leading[-1].astype(np.int64)
    if shape[-2] == shape[-1]:
        return rows
    columns: Array = np.minimum(rows * (shape[-1] / shape[-2]), np.nextafter(shape[-1], 0))
    return np.minimum(columns.astype(np.int64), shape[-1] - 1)


def banded(rng: Generator, shape: Shape, entries: int) -> Sparse:
    """Half of the cells of a band around the diagonal."""
    width = min(shape[-1], -(-BAND_CELLS_PER_ENTRY * entries // math.prod(shape[:-1])))
    band = uniform(rng, (*shape[:-1], width), entries)
    *leading, offsets = coordinates(band)
    starts = np.clip(_diagonal(shape, tuple(leading), entries) - width // 2, 0, shape[-1] - width)
    return Coo(shape, (*leading, starts + offsets), band.values)


def _nearest_offsets(size: int, count: int) -> Array:
    """From a point of a periodic 3-D grid with `size` points to its nearest ones."""
    side, radius = math.ceil(round(size ** (1 / 3), 6)), 0
    while True:
        radius += max(1, round(count ** (1 / 3) / 4))
        steps = np.indices((2 * radius + 1,) * 3).reshape(3, -1) - radius
        steps = steps[:, np.argsort((steps**2).sum(axis=0), kind="stable")]
        offsets = (side * side * steps[0] + side * steps[1] + steps[2]) % size
        if (firsts := np.unique(offsets, return_index=True)[1]).size >= count:
            return offsets[np.sort(firsts)[:count]]  # type: ignore[no-any-return]


def stencil(rng: Generator, shape: Shape, entries: int) -> Sparse:
    """Each row couples a grid point to its nearest: 7 or 27 per row give the usual stencils."""
    rows = min(math.prod(shape[:-1]), entries)
    offsets = _nearest_offsets(shape[-1], -(-entries // rows))
    lengths = entries // rows + (np.arange(rows) < entries % rows)
    row = np.repeat(np.arange(rows), lengths)
    leading = unravel(row, shape[:-1])
    own = offsets[np.arange(entries) - (np.cumsum(lengths) - lengths)[row]]
    columns = (_diagonal(shape, leading, entries) - shape[-1] + own) % shape[-1]
    return canonical(Coo(shape, (*leading, columns), np.ones(entries, np.int8)))


def _values(rng: Generator, count: int, dtype: DType) -> Array:
    """Random values, of which none is zero."""
    if dtype.kind in "biu":
        largest = 1 if dtype.kind == "b" else LARGEST_INTEGER
        return rng.integers(1, largest, count, dtype, endpoint=True)
    parts = rng.random(2 * count if dtype.kind == "c" else count, np.finfo(dtype).dtype)
    return np.subtract(1, parts, out=parts).view(dtype)


KINDS = {"uniform": uniform, "banded": banded, "stencil": stencil, "rmat": rmat}


def random_tensor(shape: Shape, entries: int, kind: str, dtype: DType, seed: int) -> Sparse:
    rng = np.random.default_rng(seed)
    pattern = KINDS[kind](rng, shape, entries) if entries else _drawn(rng, shape, 0, _even)
    return pattern.with_values(_values(rng, entries, dtype))
