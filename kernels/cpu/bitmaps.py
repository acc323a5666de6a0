"""Sets of columns as bitmaps, which give their members back in order."""

from spcli.kernels.cpu.intrinsics import U64, trailing_zeros
from spcli.kernels.kernel import Array, kernel

FEW_WORDS = 12  # so few are ordered faster by insertion than through the upper bitmaps


@kernel
def set_bit(bitmap: Array, bit: int) -> None:
    bitmap[bit >> 6] |= U64(1) << U64(bit & 63)


@kernel
def drain_word(bitmap: Array, word: int, out: Array, at: int) -> int:
    """Append the numbers of a word's set bits to `out`, in order, and clear the word."""
    bits = bitmap[word]
    bitmap[word] = 0
    while bits:
        out[at] = (word << 6) + trailing_zeros(bits)
        at += 1
        bits &= bits - U64(1)
    return at


@kernel
def sort_words(words: Array, count: int, middle: Array, top: Array, spare: Array) -> None:
    """Sort distinct numbers, through two levels of bitmaps that are left clear."""
    if count <= FEW_WORDS:
        for n in range(1, count):
            word, at = words[n], n
            while at > 0 and words[at - 1] > word:
                words[at] = words[at - 1]
                at -= 1
            words[at] = word
        return
    low = high = words[0]
    for n in range(count):
        word = words[n]
        set_bit(middle, word)
        set_bit(top, word >> 6)
        low, high = min(low, word), max(high, word)
    at = 0
    for top_word in range(low >> 12, (high >> 12) + 1):
        for n in range(drain_word(top, top_word, spare, 0)):
            at = drain_word(middle, spare[n], words, at)


@kernel
def drain_words(
    bitmap: Array, words: Array, count: int, middle: Array, top: Array, spare: Array,
    out: Array, at: int,
) -> None:  # fmt: skip
    """As `drain_word`, for the bitmap's `count` used words, which are listed in any order."""
    sort_words(words, count, middle, top, spare)
    for n in range(count):
        at = drain_word(bitmap, words[n], out, at)
