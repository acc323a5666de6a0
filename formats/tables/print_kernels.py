"""A table's rows -> text. Writing may run up to SLACK bytes past the end of what is kept."""

from functools import cache

import numpy as np

from spcli.formats.text.powers import SIGNED, UNSIGNED
from spcli.formats.text.print_kernels import (
    MINUS,
    NEWLINE,
    PLUS,
    POINT,
    ZERO,
    put_float,
    put_integer,
)
from spcli.kernels.cpu.intrinsics import U64, load_word, prefetch, store_word
from spcli.kernels.kernel import Array, Kernel, Scalar, kernel

TRUTH = -1  # a kind of value, beside those of `value_kind`
NO_LABELS = -1
TRUE, FALSE = (U64(int.from_bytes(word, "little")) for word in (b"true", b"false"))
LETTER_J = ord("j")
AHEAD = 8  # rows between asking for a label's memory and using it


@kernel
def put_value(text: Array, at: int, bits: Scalar, kind: int, powers: Array, quads: Array) -> Scalar:
    """A whole float ends in .0, so that it is read back as a float."""
    if kind == TRUTH:
        store_word(text, at, TRUE if bits else FALSE)
        return at + (4 if bits else 5)
    if kind <= UNSIGNED:
        is_negative = kind == SIGNED and np.int64(bits) < 0
        text[at] = MINUS
        return put_integer(text, at + is_negative, U64(0) - bits if is_negative else bits, quads)
    end = put_float(text, at, bits, kind, powers, quads)
    at += text[at] == MINUS
    while at < end and text[at] >= ZERO and text[at] <= ZERO + 9:
        at += 1
    text[end], text[end + 1] = POINT, ZERO
    return end + 2 if at == end else end


@cache
def row_printer(kind: int, is_complex: bool) -> Kernel:
    @kernel
    def print_rows(
        _: int, rows: int, rank: int, coords: Array,
        first_labels: Array, offsets: Array, letters: Array,
        width: int, bits: Array, delimiter: int, powers: Array, quads: Array,
        text: Array, size: Array,
    ) -> None:  # fmt: skip
        """A row is `rank` labels or indices, and `width` values.

        The labels of all axes follow each other in `offsets`, each axis's from its `first_labels`.
        """
        at = 0
        for row in range(rows):
            for axis in range(rank):
                p, first = axis * rows + row, first_labels[axis]
                if first == NO_LABELS:
                    at = put_integer(text, at, U64(coords[p]), quads)
                else:
                    if row + 2 * AHEAD < rows:
                        prefetch(offsets, first + coords[p + 2 * AHEAD])
                        prefetch(letters, offsets[first + coords[p + AHEAD]])
                    start = offsets[first + coords[p]]
                    length = offsets[first + coords[p] + 1] - start
                    for n in range(0, length, 8):
                        store_word(text, at + n, load_word(letters, start + n))
                    at += length
                text[at] = delimiter
                at += 1
            for p in range(row * width, (row + 1) * width):
                if is_complex:
                    at = put_value(text, at, U64(bits[2 * p]), kind, powers, quads)
                    end = put_value(text, at, U64(bits[2 * p + 1]), kind, powers, quads)
                    if text[at] != MINUS:
                        text[at] = PLUS
                        end = put_value(text, at + 1, U64(bits[2 * p + 1]), kind, powers, quads)
                    text[end] = LETTER_J
                    at = end + 1
                else:
                    at = put_value(text, at, U64(bits[p]), kind, powers, quads)
                text[at] = delimiter
                at += 1
            text[at - 1] = NEWLINE
        size[0] = at

    return print_rows
