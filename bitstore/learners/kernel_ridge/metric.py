"""The kernel of two rows, from a Hamming distance in which some nodes weigh more than others."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from bitstore.learners.saveable import Array, require
from bitstore.learners.tiles import distances_between
from bitstore.matrix import BitMatrix, words_for

MOST_FACTOR = 32
SECOND_PASS_WORDS = 8
"""Counting the heavy nodes apart takes as long as this many more words."""
LEAST_EXPONENT = -60
"""Denormal floats are slow, and this floor keeps clear of them."""


@dataclass(eq=False)
class Metric:
    """The kernel `exp(-decay * H)`, where H is the Hamming distance over `nodes`.

    A node that weighs more comes more often. To keep the rows short, each node of the first `heavy_words`
    words stands for `factor` copies of itself.
    """

    nodes: Annotated[np.ndarray, Array("i8", "picked")]
    decay: float
    heavy_words: int = field(default=0, kw_only=True)
    factor: int = field(default=1, kw_only=True)

    @classmethod
    def of(cls, nodes: np.ndarray, counts: np.ndarray, decay: float) -> "Metric":
        """The metric with the shortest rows in which each of these nodes counts so many times."""

        def with_factor(factor: int) -> "Metric":
            heavy = np.arange(len(nodes)).repeat(counts // factor)
            heavy = heavy[: len(heavy) // 64 * 64 * (factor > 1)]
            light = nodes.repeat(counts - factor * np.bincount(heavy, minlength=len(nodes)))
            return cls(np.append(nodes[heavy], light), decay, heavy_words=len(heavy) // 64, factor=factor)

        return min(
            map(with_factor, range(1, MOST_FACTOR + 1)),
            key=lambda metric: words_for(len(metric.nodes)) + SECOND_PASS_WORDS * bool(metric.heavy_words),
        )

    @property
    def counts(self) -> np.ndarray:
        """How many times each entry of `nodes` counts."""
        return np.where(np.arange(len(self.nodes)) < 64 * self.heavy_words, self.factor, 1)

    def kernel(self, A: BitMatrix, B: BitMatrix, dtype: Any) -> np.ndarray:
        """The kernel of every pair of rows. Both matrices hold the bits of `nodes`."""
        distances, light = np.zeros((len(A), len(B)), np.int32), 64 * self.heavy_words
        if light:
            distances_between(A[:, :light], B[:, :light], distances)
            distances *= self.factor
        if light < A.n_nodes:
            distances_between(A[:, light:], B[:, light:], distances)
        values = np.multiply(distances, -self.decay, dtype=dtype)
        if -self.decay * (A.n_nodes + light * (self.factor - 1)) < LEAST_EXPONENT:
            np.maximum(values, LEAST_EXPONENT, out=values)
        return np.exp(values, out=values)

    def check_state(self) -> None:
        fault = "its kernel is malformed"
        require(len(self.nodes) and self.nodes.min() >= 0 and 0 <= self.decay < np.inf, fault)
        require(0 <= 64 * self.heavy_words <= len(self.nodes) and 1 <= self.factor <= MOST_FACTOR, fault)
