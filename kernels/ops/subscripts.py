"""NumPy's subscripts for einsum, as a subscript for each axis."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spcli.kernels.errors import Explained, OperandRefusal, Refusal, show_shape
from spcli.kernels.tensor import Shape, check_shape

ELLIPSIS = "..."
WORD = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
MOST_OPERANDS = 64

Names = tuple[str, ...]


class Formula(NamedTuple):
    """An axis under an ellipsis is named by its place from the ellipsis's end, as "-1"."""

    operands: tuple[Names, ...]
    result: Names

    def sizes(self, shapes: Sequence[Shape]) -> dict[str, int]:
        """Of each subscript. A size of 1 broadcasts, but not within one operand."""
        sizes = {"": 1}  # in a step, that of any axis of size 1
        for number, (names, shape) in enumerate(zip(self.operands, shapes, strict=True)):
            own: dict[str, int] = {}
            for name, size in zip(names, shape, strict=True):
                earlier = own.get(name, sizes.get(name, 1))
                if earlier != size and (name in own or 1 not in (earlier, size)):
                    what = f"'{name}'" if name.isalpha() else f"an axis under '{ELLIPSIS}'"
                    cause = f"{what} has the size {size} here, but {earlier} before"
                    raise OperandRefusal(number, cause)
                own[name], sizes[name] = size, size if size != 1 else sizes.get(name, 1)
        return sizes

    def shape(self, shapes: Sequence[Shape]) -> Shape:
        return check_shape(tuple(map(self.sizes(shapes).__getitem__, self.result)))


def _names(word: str, hidden: int) -> Names:
    before, _, after = word.partition(ELLIPSIS)
    return (*before, *map(str, range(-hidden, 0)), *after)


def _hidden_axes(number: int, word: str, shape: Shape) -> int:
    """How many of an operand's axes the ellipsis stands for."""
    letters = len(word.replace(ELLIPSIS, ""))
    if len(shape) < letters or (len(shape) > letters and ELLIPSIS not in word):
        cause = f"'{word}' does not fit its shape, {show_shape(shape)}: give a letter for each axis"
        is_vector = letters == 1 and len(shape) == 2 and 1 in shape
        raise OperandRefusal(number, f"{cause}, or reshape it to -1" if is_vector else cause)
    return len(shape) - letters


def parsed(text: str, shapes: Sequence[Shape]) -> Formula:
    inputs, arrow, output = text.replace(" ", "").partition("->")
    words = inputs.split(",")
    if not all(map(WORD.fullmatch, (*words, output))):
        advice = "; put them in quotes, or the shell takes the >" if text.endswith("-") else ""
        raise Explained(f"einsum starts with subscripts such as 'ij,jk->ik', not {text!r}{advice}")
    if len(words) != len(shapes):
        raise Refusal(f"{text!r} is for {len(words)} operands, not {len(shapes)}")
    if len(words) > MOST_OPERANDS:
        raise Refusal(f"einsum takes at most {MOST_OPERANDS} operands")
    hidden = list(map(_hidden_axes, range(len(words)), words, shapes))
    uses = Counter(filter(str.isalpha, inputs))
    if not arrow:
        output = ELLIPSIS + "".join(sorted(letter for letter in uses if uses[letter] == 1))
    for letter, count in Counter(filter(str.isalpha, output)).items():
        if count > 1:
            raise Refusal(f"the result names '{letter}' twice; `diag` makes a diagonal matrix")
        if letter not in uses:
            raise Refusal(f"the result names '{letter}', but no operand does")
    if any(hidden) and ELLIPSIS not in output:
        raise Refusal(f"the result needs '{ELLIPSIS}' for the axes that it stands for")
    return Formula(tuple(map(_names, words, hidden)), _names(output, max(hidden)))
