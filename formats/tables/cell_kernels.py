"""Loops over cells of text. Cell p is text[starts[p] : ends[p]], and a newline follows it."""

from functools import cache

from spcli.formats.text.parse_kernels import MINUS, PLUS, is_digit, leading_digits, scan_value
from spcli.kernels.kernel import Array, Kernel, kernel


@kernel
def is_typed_as_integer(text: Array, at: int, end: int) -> bool:
    if leading_digits(text, at)[0] == end - at:  # the usual case
        return True
    at += (text[at] == MINUS) | (text[at] == PLUS)
    while is_digit(text[at]):
        at += 1
    return bool(at == end)


@cache
def cell_parser(kind: int, only_digits: bool) -> Kernel:
    """With `only_digits`, 3.0 and 1e5 are no integers."""

    @kernel
    def parse_cells(
        _: int, count: int, text: Array, starts: Array, ends: Array, powers: Array,
        bits: Array, bad_cell: Array,
    ) -> None:  # fmt: skip
        for p in range(count):
            start, end = int(starts[p]), int(ends[p])
            at, good, value = scan_value(text, start, kind, powers)
            if not good or at != end or (only_digits and not is_typed_as_integer(text, start, end)):
                bad_cell[0] = p
                return
            bits[p] = value

    return parse_cells


@kernel
def join_cells(
    begin: int, end: int, text: Array, starts: Array, offsets: Array, joined: Array
) -> None:
    for p in range(begin, end):
        for n in range(offsets[p + 1] - offsets[p]):
            joined[offsets[p] + n] = text[starts[p] + n]
