"""Packed words as the numbers that other libraries take: every bit, or words of 8 to 64 bits."""

from typing import Any

import numpy as np

from bitstore.errors import BitstoreError

ENCODINGS = {"bits": 1, "words8": 8, "words16": 16, "words32": 32, "words64": 64}


def nodes_per_feature(encoding: str) -> int:
    if not isinstance(encoding, str) or encoding not in ENCODINGS:
        raise BitstoreError(f"There is no encoding {encoding!r}. Choose from: {', '.join(ENCODINGS)}.")
    return ENCODINGS[encoding]


def count_features(n_nodes: int, encoding: str) -> int:
    return -(-n_nodes // nodes_per_feature(encoding))


def as_integers(words: np.ndarray, n_nodes: int, encoding: str) -> np.ndarray:
    """Unsigned (rows, features). The node at position p of a feature counts 2^p."""
    size, words = nodes_per_feature(encoding), np.ascontiguousarray(words, "<u8")
    if size == 1:
        return np.unpackbits(words.view(np.uint8), axis=1, count=n_nodes, bitorder="little")
    return words.view(f"<u{size // 8}")[:, : count_features(n_nodes, encoding)]


def as_numbers(words: np.ndarray, n_nodes: int, encoding: str, dtype: Any = np.float32) -> np.ndarray:
    """Floats (rows, features): bits as 0 and 1, and words scaled to [0, 1)."""
    if np.dtype(dtype).kind != "f" or np.dtype(dtype).itemsize < 4:
        raise BitstoreError(f"Features come as float32 or float64, not {np.dtype(dtype)}.")
    numbers = as_integers(words, n_nodes, encoding).astype(dtype)
    if encoding != "bits":
        numbers *= 2.0 ** -ENCODINGS[encoding]
        # A word with more bits than the float has may round up to 1.
        np.minimum(numbers, 1 - np.finfo(dtype).epsneg, out=numbers)
    return numbers
