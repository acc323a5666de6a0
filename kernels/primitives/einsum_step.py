"""One step of an einsum. Its result is sparse if any operand is, and has an entry for each position
that some product reaches.

An axis of size 1 has the subscript "", unless it is a part of a longer one. So a block, however
short, is computed as the whole is.
"""

import math
from collections.abc import Sequence

import numpy as np

from spcli.kernels.dtypes import arithmetic
from spcli.kernels.layout import empty_like
from spcli.kernels.primitives.contract import UNFOLDING, Subscripts, Term, contract
from spcli.kernels.primitives.coordinates import coordinates, keep_entries
from spcli.kernels.primitives.factors import factor_dots, times_factors
from spcli.kernels.primitives.rearrange import permute, reshape
from spcli.kernels.primitives.reduce import sum_axes
from spcli.kernels.primitives.sample import filled, sample
from spcli.kernels.tensor import Coo, Dense, Shape, Tensor


def named(subscripts: Subscripts) -> list[str]:
    """Those that are not "", each once."""
    return [str(subscript) for subscript in dict.fromkeys(subscripts) if subscript]


def diagonal(x: Term) -> Term:
    """The entries whose indices agree wherever a subscript is repeated, with one axis for it."""
    firsts = [x.subscripts.index(own) if own else axis for axis, own in enumerate(x.subscripts)]
    axes, tensor = sorted(set(firsts)), x.tensor
    if len(axes) == tensor.ndim:
        return x
    subscripts, shape = [x.subscripts[n] for n in axes], tuple(tensor.shape[n] for n in axes)
    if isinstance(tensor, Dense):
        ranges = tensor.xp.ix_(*map(tensor.xp.arange, shape))
        return Term(Dense(tensor.values[tuple(ranges[axes.index(n)] for n in firsts)]), subscripts)
    coords, agree = coordinates(tensor), tensor.xp.ones(tensor.nnz, np.bool_)
    for axis, first in enumerate(firsts):
        if axis != first:
            agree &= coords[axis] == coords[first]
    merged = Coo(shape, tuple(coords[axis] for axis in axes), tensor.values)
    return Term(keep_entries(merged, agree), subscripts)


def arranged(x: Term, subscripts: Subscripts) -> Tensor:
    """Summed over what these subscripts lack, and in their order; size 1 where x has none."""
    tensor, sizes = x.tensor, x.sizes
    if summed := x.axes([own for own in sizes if own not in subscripts]):
        tensor = sum_axes(tensor, summed, keepdims=True)
    ours = [own for own in sizes if own in subscripts]
    order = tuple(ours.index(own) for own in subscripts if own in ours)
    if order != tuple(range(len(order))):
        if not tensor.is_dense:
            tensor.device.claim(UNFOLDING * tensor.nbytes)
        tensor = permute(reshape(tensor, tuple(sizes[own] for own in ours)), order)
    return reshape(tensor, tuple(sizes.get(own, 1) for own in subscripts))


def _scaled(x: Term, factor: Term) -> Term:
    """x times a factor that has no other axes than x."""
    values, stored = sample(arranged(factor, x.subscripts), x.tensor)
    products = x.tensor.device.map_values(lambda a, b: a * b, x.tensor.values, values)
    tensor = x.tensor.with_values(filled(x.tensor, products))
    return x._replace(tensor=tensor if isinstance(tensor, Dense) else keep_entries(tensor, stored))


def _ones(x: Term) -> Term:
    return x._replace(tensor=x.tensor.with_values(x.tensor.xp.ones(x.tensor.values.shape, "f4")))


def _masked(mask: Term, x: Term, y: Term) -> Term:
    """The mask times the contraction of x and y, which is computed at the mask's entries alone."""
    pattern, subscripts = mask.tensor, mask.subscripts
    assert not isinstance(pattern, Dense)
    values = contract(x, y, subscripts, pattern.shape, pattern).values
    # A zero may be a sum of no products. Those that are show when the products are counted.
    is_reached = values != 0
    if (zeros := keep_entries(pattern, ~is_reached)).nnz:
        counts = contract(_ones(x), _ones(y), subscripts, pattern.shape, zeros).values
        is_reached[pattern.xp.flatnonzero(~is_reached)] = counts != 0
    return Term(keep_entries(pattern.with_values(pattern.values * values), is_reached), subscripts)


def _with_factors(x: Term, factors: Sequence[Term], result: Subscripts) -> Term:
    """A sparse x, and dense factors whose further subscripts are all kept or all summed."""
    free = [own for own in named(factors[0].subscripts) if own not in x.subscripts]
    if free and free[0] not in result:
        values = x.tensor.values * factor_dots(x, factors, free)
        return x._replace(tensor=x.tensor.with_values(values))
    kept = [own for own in result if own in x.sizes]
    free.sort(key=result.index)
    sizes = x.sizes | factors[0].sizes
    shape = tuple(sizes.get(own, 1) for own in (*kept, *free))
    return Term(reshape(times_factors(x, factors, kept, free), shape), [*kept, *free])


def _product(terms: Sequence[Term], result: Subscripts, shape: Shape) -> Term:
    """It may still have subscripts that the result lacks."""
    if len(terms) == 1:
        return diagonal(terms[0])
    if len(terms) > 2:
        x, *others = terms
        are_dense = all(other.tensor.is_dense for other in others)
        return _with_factors(x, others, result) if are_dense else _masked(*terms)
    x, y = sorted(terms, key=lambda own: (own.tensor.is_dense, -len(named(own.subscripts))))
    of_x, of_y = set(named(x.subscripts)), set(named(y.subscripts))
    if of_y <= of_x and (of_x <= set(result) or (of_y == of_x and not y.tensor.is_dense)):
        return _scaled(x, y)
    if y.tensor.is_dense and not x.tensor.is_dense:
        return _with_factors(x, [y], result)
    return Term(contract(terms[0], terms[1], result, shape), result)


def einsum_step(terms: Sequence[Term], result: Subscripts, shape: Shape) -> Tensor:
    """Of one term with any subscripts, or of a group that `einsum_order` has chosen."""

    def compute(*tensors: Tensor) -> Tensor:
        device, dtype = tensors[0].device, tensors[0].dtype
        if all(x.nnz for x in tensors):
            own = [term._replace(tensor=x) for term, x in zip(terms, tensors, strict=True)]
            return arranged(_product(own, result, shape), result)
        if all(x.is_dense for x in tensors):
            return Dense(device.zeros(shape, dtype))
        return empty_like(shape, dtype).moved(device.upload)

    sizes = {own: size for term in terms for own, size in term.sizes.items() if own not in result}
    most_terms = min(math.prod(sizes.values()), math.prod(term.tensor.nnz for term in terms))
    tensors = [term.tensor for term in terms]
    return arithmetic(compute, tensors, lambda *bounds: math.prod(bounds), most_terms)
