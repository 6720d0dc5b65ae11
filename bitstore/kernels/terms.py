"""Splitting UTF-8 text into terms, and looking them up in a vocabulary by their 64-bit hashes.

The classes of characters are fixed here, so that they do not change with the version of Unicode.
They are part of the stored format: see docs/spec/layer.md.
"""

from typing import Any

import numpy as np

from bitstore.kernels.simd import inlined, kernel

WORDS, FRAGMENTS, WHOLE = range(3)
"""The ways to split: into words and their pairs, into runs of three characters, or not at all."""

SEPARATOR, LETTER, UNSPACED = range(3)
SEPARATORS = (
    *((0x00, 0x2F), (0x3A, 0x40), (0x5B, 0x60), (0x7B, 0xBF), (0xD7, 0xD7), (0xF7, 0xF7), (0x589, 0x589)),
    *((0x60C, 0x60C), (0x61B, 0x61F), (0x6D4, 0x6D4), (0x964, 0x965), (0xF0B, 0xF12), (0x1361, 0x1368)),
    *((0x2000, 0x25FF), (0x2E00, 0x2E7F), (0x3000, 0x3004), (0x3008, 0x303F), (0x30FB, 0x30FB)),
    (0xFE00, 0xFEFF),
)
# Scripts that do not put spaces between words, Hangul (whose words carry their particles) and emoji.
UNSPACED_SCRIPTS = (
    *((0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x2600, 0x2BFF), (0x3005, 0xD7FF)),
    *((0xF900, 0xFAFF), (0x1F000, 0x3FFFF)),
)
SPACE = 32


def character_classes() -> np.ndarray:
    """The class of each code point. The last entry stands for all later ones."""
    classes = np.full(0x40001, LETTER, np.uint8)
    for ranges, kind in ((UNSPACED_SCRIPTS, UNSPACED), (SEPARATORS, SEPARATOR)):
        for first, last in ranges:
            classes[first : last + 1] = kind
    return classes


@inlined
def _decode(data: np.ndarray, at: Any, end: Any) -> tuple[Any, Any]:
    """The code point at a byte, and the byte after it."""
    point = np.int64(data[at])
    if point < 0xC0:
        return point, at + 1
    extra = 1 + (point >= 0xE0) + (point >= 0xF0)
    point &= 0x3F >> extra
    for following in range(at + 1, min(at + 1 + extra, end)):
        point = point << 6 | data[following] & 0x3F
    return point, at + 1 + extra


@kernel
def split_terms(
    data: np.ndarray, offsets: np.ndarray, mode: int, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The terms of the texts `data[offsets[i]:offsets[i + 1]]`.

    Returns the cleaned code points, each term's (start, stop) in them, its hash, and where each text's
    terms end. Cleaning puts ASCII in lower case, and one space before, between and after the words.
    """
    n_texts = len(offsets) - 1
    most = 2 * (offsets[-1] - offsets[0] + n_texts)
    points, kinds = np.empty(most, np.uint32), np.empty(most, np.uint8)
    spans, ends = np.empty((most, 2), np.uint32), np.empty(n_texts, np.int64)
    size = count = 0
    for text in range(n_texts):
        first, at = size, offsets[text]
        points[size], kinds[size] = SPACE, SEPARATOR
        size += 1
        while at < offsets[text + 1]:
            point, at = _decode(data, at, offsets[text + 1])
            kind = LETTER if mode == WHOLE else classes[min(point, len(classes) - 1)]
            points[size] = SPACE if kind == SEPARATOR else point + 32 * (65 <= point <= 90)
            kinds[size] = kind
            size += (kind | kinds[size - 1]) != SEPARATOR
        points[size], kinds[size] = SPACE, SEPARATOR
        size += kinds[size - 1] != SEPARATOR

        start, before, before_end = first, first, -1
        for i in range(first + 1, size - 1):
            if kinds[i] == SEPARATOR:
                continue
            if mode == FRAGMENTS:
                spans[count, 0], spans[count, 1] = i - 1, i + 2
                spans[count + 1, 0], spans[count + 1, 1] = i - 1, i + 1
                count += 1 + (kinds[i - 1] == SEPARATOR)
            elif kinds[i] == UNSPACED:
                spans[count, 0], spans[count, 1] = i, i + 1
                spans[count + 1, 0], spans[count + 1, 1] = i, i + 2
                count += 1 + (kinds[i + 1] == UNSPACED)
            else:
                start = start if kinds[i - 1] == LETTER else i
                if kinds[i + 1] != LETTER:
                    spans[count, 0], spans[count, 1] = start, i + 1
                    spans[count + 1, 0], spans[count + 1, 1] = before, i + 1
                    count += 1 + (before_end + 1 == start and kinds[before_end] == SEPARATOR)
                    before, before_end = start, i + 1
        ends[text] = count

    hashes = np.empty(count, np.uint64)
    for term in range(count):
        hashed = np.uint64(0xCBF29CE484222325)
        for place in range(spans[term, 0], spans[term, 1]):
            hashed = (hashed ^ np.uint64(points[place])) * np.uint64(0x9E3779B97F4A7C15)
            hashed ^= hashed >> np.uint64(32)
        hashes[term] = hashed
    return points[:size], spans[:count], hashes, ends


@kernel
def index_terms(vocabulary: np.ndarray) -> np.ndarray:
    """A hash table with linear probing, whose slots hold places in the vocabulary or -1."""
    size = 16
    while size < 8 * len(vocabulary):
        size *= 2
    slots = np.full(size, -1, np.int32)
    for place in range(len(vocabulary)):
        slot = np.int64(vocabulary[place]) & (size - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = place
    return slots


@kernel
def mark_terms(
    hashes: np.ndarray, ends: np.ndarray, vocabulary: np.ndarray, slots: np.ndarray, words: np.ndarray
) -> None:
    """Set bit i of each row of `words` whose terms include `vocabulary[i]`."""
    for row in range(len(ends)):
        for term in range(ends[row - 1] if row else 0, ends[row]):
            slot = np.int64(hashes[term]) & (len(slots) - 1)
            while slots[slot] >= 0:
                place = slots[slot]
                if vocabulary[place] == hashes[term]:
                    words[row, place >> 6] |= np.uint64(1) << np.uint64(place & 63)
                    break
                slot = (slot + 1) & (len(slots) - 1)
