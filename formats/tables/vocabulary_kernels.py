"""A hash table of texts, with linear probing.

A slot is two words: the text's key, and its length above its code plus 1; or zeros. Two texts of
one length, up to 8 bytes, have the same key only if they are equal. A key's top bits are its slot.
"""

import numpy as np

from spcli.kernels.cpu.intrinsics import U64, load_word, prefetch, store_word
from spcli.kernels.kernel import Array, Scalar, kernel

I64: Scalar = np.int64  # `int` would leave a uint64 as it is
GOLDEN = U64(0x9E3779B97F4A7C15)
LOWER_HALF = U64(0xFFFFFFFF)
AHEAD = 16  # cells between asking for memory and using it


@kernel
def word_of(text: Array, at: int, end: int) -> Scalar:
    """The next 8 bytes, without those from `end` on. There is at least one."""
    unused = U64(8 * (8 - min(end - at, 8)))
    return load_word(text, at) << unused >> unused


@kernel
def key_of(text: Array, start: int, end: int) -> Scalar:
    key = U64(0)
    for at in range(start, end, 8):
        key = (key ^ word_of(text, at, end)) * GOLDEN
        key = (key ^ key >> U64(32)) * GOLDEN
    return key


@kernel
def make_keys(_: int, count: int, text: Array, starts: Array, ends: Array, keys: Array) -> None:
    for p in range(count):
        keys[p] = key_of(text, starts[p], ends[p])


@kernel
def are_equal(text: Array, at: int, letters: Array, other: int, length: int) -> bool:
    """For 8 bytes or more."""
    differences = load_word(text, at + length - 8) ^ load_word(letters, other + length - 8)
    for n in range(0, length - 8, 8):
        differences |= load_word(text, at + n) ^ load_word(letters, other + n)
    return bool(differences == U64(0))


@kernel
def find_codes(
    _: int, count: int, text: Array, starts: Array, ends: Array, keys: Array,
    bits: int, slots: Array, offsets: Array, letters: Array, known: Array, codes: Array,
) -> None:  # fmt: skip
    """A new text gets the next code, and is added to `letters`. `known` counts the codes."""
    shift, last, size = U64(64 - bits), (1 << bits) - 1, known[0]
    for p in range(count):
        start, length = I64(starts[p]), I64(ends[p] - starts[p])
        if p + 3 * AHEAD < count:
            prefetch(slots, 2 * I64(keys[p + 3 * AHEAD] >> shift))
            if length > 8:
                likely = slots[2 * I64(keys[p + 2 * AHEAD] >> shift) + 1] & LOWER_HALF
                prefetch(offsets, I64(likely) - 1)
                likely = slots[2 * I64(keys[p + AHEAD] >> shift) + 1] & LOWER_HALF
                prefetch(letters, offsets[max(I64(likely) - 1, 0)])
        slot = I64(keys[p] >> shift)
        while True:
            entry = slots[2 * slot + 1]
            code = I64(entry & LOWER_HALF) - 1
            if entry == U64(0):
                code, size = size, size + 1
                slots[2 * slot], slots[2 * slot + 1] = keys[p], U64(length << 32 | size)
                for n in range(0, length, 8):
                    store_word(letters, offsets[code] + n, load_word(text, start + n))
                offsets[size] = offsets[code] + length
                break
            is_alike = slots[2 * slot] == keys[p] and entry >> U64(32) == U64(length)
            if is_alike and (length <= 8 or are_equal(text, start, letters, offsets[code], length)):
                break
            slot = slot + 1 & last
        codes[p] = code
    known[0] = size


@kernel
def fill_slots(_: int, count: int, offsets: Array, letters: Array, bits: int, slots: Array) -> None:
    """Enter the known texts into an empty table."""
    for code in range(count):
        start, end = offsets[code], offsets[code + 1]
        key = key_of(letters, start, end)
        slot = I64(key >> U64(64 - bits))
        while slots[2 * slot + 1] != U64(0):
            slot = slot + 1 & (1 << bits) - 1
        slots[2 * slot], slots[2 * slot + 1] = key, U64((end - start) << 32 | code + 1)
