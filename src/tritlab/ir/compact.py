"""Lossless short forms of a file's arrays: small numbers in words, and floats of few values as a palette."""

from functools import cache

import numpy as np

from tritlab.ir.types import check, check_array, check_integers

_LONGEST_WORD = 7  # bytes, so that a word fits 64 bits
PALETTE = 256
_LEAST_PALETTE_USES = 4 * PALETTE


@cache
def word_for(base: int) -> tuple[int, int]:
    """Return the digits and the bytes of the shortest word that holds digits in `base` most densely."""
    words = [(max(d for d in range(1, 57) if base**d <= 256**size), size) for size in range(1, _LONGEST_WORD + 1)]
    return max(words, key=lambda word: word[0] / word[1])


def to_words(digits: np.ndarray, base: int) -> np.ndarray:
    """Return bytes that are all below `base` as little-endian words, with the least significant digit first."""
    count, size = word_for(base)
    places = np.pad(digits, (0, -len(digits) % count)).reshape(-1, count)
    words = np.zeros(len(places), "<u8")
    for place in reversed(range(count)):
        words = words * np.uint64(base) + places[:, place]
    return words.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :size].ravel()


def from_words(stored: np.ndarray, base: int, length: int) -> np.ndarray:
    """Return the `length` bytes that `to_words` was given."""
    check_integers("base", (base,), 1, 2, 256)
    check_integers("length", (length,), 1, 1, 2**48)
    count, size = word_for(base)
    check_array("array of words", stored, np.uint8, (-(-length // count) * size,))
    wide = np.zeros((len(stored) // size, 8), np.uint8)
    wide[:, :size] = stored.reshape(-1, size)
    words, digits = wide.view("<u8")[:, 0], np.empty((len(wide), count), np.uint8)
    for place in range(count):
        rest = words // np.uint64(base)
        digits[:, place] = words - rest * np.uint64(base)
        words = rest
    check(not words.any(), "its weights hold a word that encodes no quantized values")
    return digits.ravel()[:length]


def to_palette(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the distinct values of a large float array and each entry's place among them, if they are few."""
    if array.dtype != np.float32 or array.size < _LEAST_PALETTE_USES:
        return None
    bits = array.ravel().view(np.uint32)  # which tells -0 from 0
    if len(np.unique(bits[:: max(1, len(bits) // _LEAST_PALETTE_USES)])) > PALETTE:
        return None
    values, places = np.unique(bits, return_inverse=True)
    if len(values) > PALETTE:
        return None
    return values.view(np.float32), places.astype(np.uint8).reshape(array.shape)


def from_palette(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the array that `to_palette` was given."""
    is_whole = values.dtype == np.float32 and values.ndim == 1 and places.dtype == np.uint8 and places.size
    check(is_whole and int(places.max()) < len(values), "its palette is malformed")
    return values[places]
