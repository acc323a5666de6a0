"""The gradient of one factor of a product, which is again a product."""

import math
from collections.abc import Hashable

from spcli.kernels.dtypes import astype
from spcli.kernels.layout import to_coo
from spcli.kernels.primitives.contract import Term, contract
from spcli.kernels.primitives.reduce import sum_axes
from spcli.kernels.tensor import Coo, Dense, Tensor, pointer_limit


def summed_over(term: Term, unwanted: set[Hashable]) -> Term:
    axes = tuple(
        sorted(term.axes([subscript for subscript in term.sizes if subscript in unwanted]))
    )
    return Term(sum_axes(term.tensor, axes, keepdims=True), term.subscripts) if axes else term


def products_along(x: Term, y: Term, subscript: Hashable) -> Coo:
    """The number of scalar products for each index of an axis of x: a product of the patterns."""
    x, y = (
        Term(t.tensor.with_values(t.tensor.xp.ones(t.tensor.values.shape)), t.subscripts)
        for t in (x, y)
    )
    only_x, only_y = set(x.sizes) - set(y.sizes) - {subscript}, set(y.sizes) - set(x.sizes)
    size = x.sizes.get(subscript, 1)
    return to_coo(contract(summed_over(x, only_x), summed_over(y, only_y), [subscript], (size,)))


def factor_gradient(g: Term, own: Term, other: Term) -> Tensor:
    """G times conj(other), summed over what `own` lacks. It broadcasts to `own`'s pattern.

    Where G is constant along an axis, the other factor is summed along it first.
    """
    y = astype(other.tensor, g.tensor.dtype)
    y = y.with_values(y.values.conj()) if y.dtype.kind == "c" else y
    factor = summed_over(
        Term(y, other.subscripts), set(other.sizes) - set(g.sizes) - set(own.sizes)
    )
    constant = set(own.sizes) - set(g.sizes) - set(factor.sizes)
    sizes = zip(own.subscripts, own.tensor.shape, strict=True)
    shape = tuple(1 if subscript in constant else size for subscript, size in sizes)
    # The factor that has the result's rows goes first, so that nothing is transposed twice.
    rows = [
        subscript
        for subscript in own.sizes
        if (subscript in g.sizes) != (subscript in factor.sizes)
    ][:1]
    pair = (factor, g) if rows and rows[0] in factor.sizes else (g, factor)

    is_small = bool(constant) and math.prod(shape) <= pointer_limit(own.tensor.nnz)
    if isinstance(own.tensor, Dense) or is_small:
        return contract(*pair, own.subscripts, shape)
    mask = summed_over(own, constant).tensor
    assert not isinstance(mask, Dense)
    return contract(*pair, own.subscripts, shape, mask)
