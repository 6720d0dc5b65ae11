"""Boosted trees on one group of nodes: how one is grown, and how many are held and applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitstore.kernels.bit_trees import add_leaves, add_trees, grow, route, sum_by_leaf
from bitstore.kernels.simd import read_only
from bitstore.kernels.walks import add_walks
from bitstore.learners.default.layout import GROUP_WORDS
from bitstore.learners.default.objectives import Objective
from bitstore.learners.saveable import Saveable

SKETCH = 3
"""Splits are judged on this many directions of the gradient, however many classes there are."""
RIDGE = 1.0
SAMPLED_SHARE = 0.5
FEW_ROWS = 8


def on_grid(values: np.ndarray) -> np.ndarray:
    """Multiples of 2⁻¹⁶, which float32 adds exactly: scores do not depend on the order of the trees."""
    return np.ascontiguousarray(np.round(values * 2**16) / 2**16, np.float32)


@dataclass
class Forest(Saveable):
    """Tree t has the splits `offsets[t]` to `offsets[t + 1]`, and one more leaf than splits.

    A leaf has a value for every output. Bits are numbered from the start of the group.
    """

    group: int
    splits: np.ndarray
    offsets: np.ndarray
    leaves: np.ndarray

    @classmethod
    def joined(cls, forests: Sequence["Forest"]) -> "Forest":
        sizes = np.concatenate([np.diff(forest.offsets) for forest in forests])
        splits = np.concatenate([forest.splits for forest in forests])
        leaves = np.concatenate([forest.leaves for forest in forests])
        return cls(forests[0].group, splits, np.append(0, np.cumsum(sizes)), leaves)

    @classmethod
    def by_group(cls, forests: Sequence["Forest"]) -> list["Forest"]:
        groups = sorted({forest.group for forest in forests})
        return [cls.joined([forest for forest in forests if forest.group == group]) for group in groups]

    @property
    def words(self) -> slice:
        return slice(GROUP_WORDS * self.group, GROUP_WORDS * (self.group + 1))

    def add_to(self, scores: np.ndarray, tile: np.ndarray) -> None:
        if self.leaves.shape[1] != len(scores) or self.splits[:, 0].max(initial=-1) >= 64 * tile.shape[1]:
            raise ValueError("The trees do not fit these bits.")
        add = add_walks if len(tile) <= FEW_ROWS else add_trees
        add(read_only(tile, np.uint64), self.splits, self.offsets, self.leaves, scores)

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        sizes = np.diff(self.offsets)
        if self.offsets[0] or (sizes < 0).any() or self.splits.shape != (self.offsets[-1], 3):
            raise ValueError("its trees are malformed")
        own = np.arange(len(self.splits)) - np.repeat(self.offsets[:-1], sizes)
        children, size = self.splits[:, 1:].T, np.repeat(sizes, sizes)
        sound = np.where(children < 0, ~children <= size, (children > own) & (children < size))
        if (
            not sound.all()
            or (self.splits[:, 0] < 0).any()
            or len(self.leaves) != len(self.splits) + len(sizes)
        ):
            raise ValueError("its trees are malformed")


def boost_once(
    tile: np.ndarray,
    group: int,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    objective: Objective,
    n_leaves: int,
    rate: float,
    rng: np.random.Generator,
) -> tuple[Forest, np.ndarray]:
    """Grow a tree on the gradient and add it to `scores`. Also gives the gain of each split."""
    slopes, curvatures = objective.derivatives(scores, targets)
    slopes *= weights
    curvatures *= weights
    rows, channels, ridge, gain_unit = _sampled_channels(slopes, curvatures.sum(axis=0), rng)
    splits, gains = grow(tile, rows, channels, n_leaves, ridge)
    # The sample chose the splits; every row has a say in the leaves.
    leaf_of = route(tile, splits)
    steps = sum_by_leaf(leaf_of, slopes, len(splits) + 1) / (
        sum_by_leaf(leaf_of, curvatures, len(splits) + 1) + RIDGE
    )
    leaves = on_grid(rate * steps.clip(-objective.largest_step, objective.largest_step).T)
    add_leaves(leaf_of, leaves, scores, 0)
    return Forest(group, splits.copy(), np.array([0, len(splits)]), leaves), gains * gain_unit


def _sampled_channels(
    slopes: np.ndarray, curvatures: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Rows drawn by how much they have left to teach, and their reweighted derivatives in fixed point.

    Also gives the ridge in those units, and the unit of the gains.
    """
    n_rows = len(curvatures)
    sizes = np.sqrt(np.einsum("kn,kn->n", slopes, slopes))
    # Curvature keeps rows in that are fitted for now; it is scaled to weigh as much as the slopes.
    sizes += curvatures * np.float32(sizes.sum() / (curvatures.sum() + 1e-30))
    chances = np.minimum(sizes * np.float32(SAMPLED_SHARE * n_rows / (sizes.sum() + 1e-30)), 1)
    rows = np.flatnonzero(rng.random(n_rows, np.float32) < chances).astype(np.int32)
    slopes, curvatures = slopes.take(rows, axis=1) / chances[rows], curvatures[rows] / chances[rows]
    if len(slopes) > SKETCH:
        some = slopes[:, :: len(rows) // 2048 + 1]
        directions = np.linalg.qr(some @ rng.standard_normal((some.shape[1], SKETCH), np.float32))[0]
        slopes = directions.T @ slopes
    curvature_unit = (float(curvatures.sum()) + 1e-9) / 2**30
    slope_unit = (float(np.abs(slopes).sum(axis=1).max()) + 1e-9) / 2**30
    channels = np.zeros((n_rows, 2 + len(slopes) // 2 * 2), np.int32)
    channels[rows, 0] = curvatures / curvature_unit
    for channel, values in enumerate(slopes, 1):
        channels[rows, channel] = values / slope_unit
    return rows, channels, RIDGE / curvature_unit, slope_unit**2 / curvature_unit
