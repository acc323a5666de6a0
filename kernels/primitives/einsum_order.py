"""In which steps an einsum is cheapest, judged by the operands' sizes and entry counts alone.

So the order is settled before any data is read, and is the same for every block.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

SPARSE_ENTRY, DENSE_ENTRY = 64, 16  # the cost of making one, in scalar products
SPARSE_PRODUCT = 32  # of two sparse operands, beside one with a dense operand
EFFORT = 4000  # over the cube of the operands: how many unfinished orders are kept


class Outline(NamedTuple):
    """What is known of an operand, or expected of a step's result."""

    number: int  # results are numbered on from the operands
    subscripts: frozenset[str]
    entries: float
    is_dense: bool


class Step(NamedTuple):
    inputs: tuple[int, ...]  # of more than two, the first is sparse and the others are taken on it
    subscripts: frozenset[str]  # of its result


class _Order(NamedTuple):
    cost: float
    steps: tuple[Step, ...]
    left: tuple[Outline, ...]


class _Planner:
    def __init__(self, sizes: Mapping[str, int], result: frozenset[str]) -> None:
        self.sizes, self.result = sizes, result

    def cells(self, subscripts: frozenset[str]) -> float:
        return min(math.prod(self.sizes[subscript] for subscript in subscripts), 10**150)

    def per_position(self, x: Outline, subscripts: frozenset[str]) -> float:
        """The entries of x at one position along some of its axes, were they spread evenly."""
        return max(1, x.entries / max(1, self.cells(subscripts)))

    def pair(self, x: Outline, y: Outline) -> tuple[float, float]:
        """The scalar products, and their cost."""
        common = x.subscripts & y.subscripts
        if y.is_dense or x.is_dense:
            x, y = (x, y) if y.is_dense else (y, x)
            products = x.entries * self.cells(y.subscripts - common)
            return products, products
        fewer, more = sorted((x, y), key=lambda own: own.entries)
        products = min(fewer.entries * self.per_position(more, common), 1e150)
        return products, SPARSE_PRODUCT * (products + x.entries + y.entries)

    def groups(
        self, left: Sequence[Outline], uses: Mapping[str, int]
    ) -> Iterator[tuple[tuple[Outline, ...], float, float]]:
        """What one step can take, with a bound on the entries that it makes, and its cost."""
        sparse = [x for x in left if not x.is_dense]
        for x, y in combinations(left, 2):
            yield (x, y), *self.pair(x, y)
            inner = frozenset(own for own in x.subscripts & y.subscripts if uses[own] == 2)
            if not inner or (x.is_dense and y.is_dense):
                continue
            outer = (x.subscripts | y.subscripts) - inner
            for mask in (own for own in sparse if own.subscripts == outer):
                lengths = [
                    self.per_position(z, z.subscripts - inner) for z in (x, y) if not z.is_dense
                ]
                yield (mask, x, y), mask.entries, SPARSE_PRODUCT * mask.entries * min(lengths)
        for x in sparse:
            alike: dict[frozenset[str], list[Outline]] = {}
            for factor in (own for own in left if own.is_dense):
                alike.setdefault(factor.subscripts - x.subscripts, []).append(factor)
            for free, factors in alike.items():
                summed = {own for own in free if uses[own] == len(factors)}
                if len(factors) > 1 and summed in (free, set()):
                    products = x.entries * self.cells(free)
                    yield (x, *factors), x.entries if summed else products, products * len(factors)

    def extended(self, order: _Order, number: int) -> Iterator[_Order]:
        """By one more step, whose result gets this number."""
        uses = Counter(own for x in order.left for own in x.subscripts) + Counter(self.result)
        for group, most_entries, cost in self.groups(order.left, uses):
            inside = Counter(own for x in group for own in x.subscripts)
            kept = frozenset(own for own, count in inside.items() if uses[own] > count)
            is_dense = all(x.is_dense for x in group)
            made = Outline(number, kept, min(most_entries, self.cells(kept)), is_dense)
            cost += made.entries * (DENSE_ENTRY if is_dense else SPARSE_ENTRY)
            step = Step(tuple(x.number for x in group), kept)
            left = tuple(x for x in order.left if x.number not in step.inputs)
            yield _Order(order.cost + cost, (*order.steps, step), (*left, made))


def cheapest_steps(
    operands: Sequence[Outline], result: frozenset[str], sizes: Mapping[str, int]
) -> tuple[Step, ...]:
    """A beam search, which for a few operands tries every order.

    Each subscript belongs to at least two of the operands and the result.
    """
    planner, count = _Planner(sizes, result), len(operands)
    by_count: dict[int, list[_Order]] = {count: [_Order(0, (), tuple(operands))]}
    for left in range(count, 1, -1):
        orders = sorted(by_count.pop(left), key=lambda order: order.cost)
        for order in orders[: max(1, EFFORT // count**3)]:
            for longer in planner.extended(order, count + len(order.steps)):
                by_count.setdefault(len(longer.left), []).append(longer)
    return min(by_count[1], key=lambda order: order.cost).steps
