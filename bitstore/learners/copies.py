"""Duplicate rows, which must stay on one side of a learner's own folds.

A held-out row whose copy was trained on rewards memorising. But where the columns have few values, equal
rows are separate observations, and new rows will equal them too, so those are left as they are.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bitstore.io.arrays import blockwise, collect, groupwise, in_memory, is_on_disk, row_numbers, true_rows
from bitstore.learners.folds import Split
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, map_blocks, without_layer
from bitstore.runtime import Plan

COMPARED_NODES = 8192
SAMPLE_ROWS, PATTERN_ROWS = 2**18, 4096
LEAST_SHARE = 0.01
"""Fewer copies than this share of the rows, and of each class, move no score enough to matter."""
COMMON_SHARE = 0.1
"""A row that makes up this share of the table is too common to be a mistake, and too heavy for one fold."""
FEW_PATTERNS = 40
LEAST_DISAGREEMENT = 0.25
"""Equal bits are separate observations if their targets differ this often, relative to random targets."""
LEAST_CHANCE = 0.1
"""Or if their values are so common that independent columns would give them to this many other rows."""
GRID_CELLS = 500
ALL = 0
_BLOCK_WORDS = 2**18


class _Copies(NamedTuple):
    kept: np.ndarray
    """The ascending rows that are kept. Of copies, that is the earliest."""
    originals: np.ndarray
    """For each row, the kept row that it repeats, or itself."""
    weights: np.ndarray
    """For each kept row, the total weight of its copies and itself."""

    @property
    def places(self) -> np.ndarray:
        """Each row's place among the kept ones."""
        return self.kept.searchsorted(self.originals)


def merge_copies(data: TrainingData, plan: Plan) -> TrainingData:
    """The data with each row's copies merged into it. It gets their total weight."""
    if (found := _find_copies(data, plan)) is None:
        return data
    merged = data[found.kept]
    return replace(merged, weights=found.weights, splitter=merged.splitter.splittable())


def splits_by_originals(data: TrainingData, n_folds: int, seed: int, plan: Plan) -> Iterator[Split]:
    """`Splitter.splits`, with each copy on the side of the row that it repeats."""
    if (found := _find_copies(data, plan)) is None:
        return data.splitter.splits(n_folds, seed)
    splits, places = data.splitter[found.kept].splittable().splits(n_folds, seed), found.places
    return ((train[places], test[places]) for train, test in splits)


def independent_units(data: TrainingData, keys: np.ndarray, plan: Plan) -> np.ndarray:
    """A number for each row, which it shares with its copies. `keys` are hashes of the rows."""
    return np.arange(len(data)) if (found := _find_copies(data, plan, keys)) is None else found.places


def hash_rows(words: np.ndarray) -> np.ndarray:
    """A uint64 for each row of words."""
    factors = pd.util.hash_array(np.arange(1, words.shape[1] + 1)) | np.uint64(1)
    mixed = words * factors
    mixed ^= mixed >> np.uint64(32)  # multiplying spreads bits only upward, so fold the high half down
    return np.vecdot(mixed, factors)


def _find_copies(data: TrainingData, plan: Plan, keys: np.ndarray | None = None) -> _Copies | None:
    purpose = f"looking for copies among {len(data):,} rows"
    plan = plan.reserve(10 * data.n_held + 96 * min(len(data), 2 * SAMPLE_ROWS), purpose)
    like_targets = (lambda values: values) if is_on_disk(data.y) else in_memory
    keys = like_targets(bit_keys(data, plan) if keys is None else keys)
    # Sampling by key takes all the rows with the same bits, or none of them.
    step = len(data) // SAMPLE_ROWS + 1
    sample = true_rows(blockwise(lambda own: (own >> 32) % step == 0, keys))
    sample = sample[:: len(sample) // (2 * SAMPLE_ROWS) + 1]  # a few very common rows can overfill it
    if not len(sample) or (size := _copies_per_row(data, sample, keys[sample], step)) == 1:
        return None
    rows, keys = like_targets(row_numbers(range(len(data)))), blockwise(_with_targets, keys, data.y)
    columns = rows, data.weights, *([] if data.splitter.times is None else [data.splitter.times])
    originals, weights = groupwise(
        partial(_originals, size, len(data)), keys, *columns, plan=plan, purpose=purpose
    )
    kept = true_rows(originals == rows)
    return _Copies(kept, originals, weights[kept])


def bit_keys(data: TrainingData, plan: Plan) -> np.ndarray:
    """A uint64 for each row, from its bits and its offset."""
    X = without_layer(data.X)[:, :COMPARED_NODES]
    block_rows = max(X.chunk_rows, _BLOCK_WORDS // X.n_words)
    plan = plan.reserve_tasks(24 * min(len(X), block_rows) * X.n_words + X.scratch, "looking for copies")
    keys = collect(part for _, part in map_blocks(hash_rows, X, plan=plan, block_rows=block_rows))
    # The factor keeps an offset's hash unlike that of an equal target.
    return keys if data.offsets is None else keys + blockwise(_hashes, data.offsets) * np.uint64(3)


def _hashes(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values + 0.0)  # adding 0 makes -0.0 equal 0.0


def _with_targets(keys: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Keys that are equal where both the bits and the target are."""
    return keys + _hashes(y)


def _is_common(counts: np.ndarray, n_rows: int) -> np.ndarray:
    return counts > max(10, COMMON_SHARE * n_rows)


def _originals(
    size: int, n_rows: int, keys: np.ndarray, rows: np.ndarray, weights: np.ndarray, *times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For some rows, the row that each repeats and its total weight. Equal rows go `size` at a time."""
    codes = pd.factorize(keys)[0]
    order, counts = np.lexsort((*times, codes)), np.bincount(codes)
    ranks = np.arange(len(codes)) - (np.cumsum(counts) - counts).repeat(counts)
    if size == ALL:
        ranks[_is_common(counts, n_rows).repeat(counts)] = 0
    else:
        ranks = np.where(ranks < (counts - counts % size).repeat(counts), ranks % size, 0)
    originals = np.empty_like(order)
    originals[order] = order[np.arange(len(codes)) - ranks]
    return rows[originals], np.bincount(originals, weights, len(rows))


def _copies_per_row(data: TrainingData, rows: np.ndarray, keys: np.ndarray, step: int) -> int:
    """How many equal rows are one observation, or `ALL`, judged on one row in `step`. 1 for no copies."""
    y = data.y[rows]
    codes = pd.factorize(_with_targets(keys, y))[0]
    counts = np.bincount(codes)
    is_repeated = ((counts > 1) & ~_is_common(counts, len(y)))[codes]
    strata = np.zeros(len(y), int) if data.classes is None else y
    surplus = np.bincount(strata, is_repeated * (1 - 1 / counts[codes]))
    if not (surplus > LEAST_SHARE * np.bincount(strata)).any():
        return 1
    patterns = pd.factorize(keys)[0]
    rest = ~_is_common(np.bincount(patterns), len(y))[patterns]
    by_nature = (
        step * (patterns.max() + 1) < FEW_PATTERNS
        or _targets_disagree(patterns[rest], y[rest])
        or _values_are_common(data.X, rows, patterns, is_repeated, step)
    )
    return _implausible_count(counts) if by_nature else ALL


def _targets_disagree(patterns: np.ndarray, y: np.ndarray) -> bool:
    """Whether rows with equal bits differ in their targets too often to be copies."""
    groups = pd.Series(y).groupby(patterns)
    sizes, is_mixed = groups.size().to_numpy(), groups.nunique().to_numpy() > 1
    chance_of_a_tie = np.square(pd.Series(y).value_counts(normalize=True)).sum()
    return bool(sizes @ is_mixed > LEAST_DISAGREEMENT * sizes @ (1 - chance_of_a_tie ** (sizes - 1)))


def _values_are_common(
    X: BitMatrix, rows: np.ndarray, patterns: np.ndarray, is_repeated: np.ndarray, step: int
) -> bool:
    """Whether most repeated rows would also come up if each column's value were drawn on its own."""
    firsts = np.unique(patterns, return_index=True)[1]
    chosen = np.arange(0, len(firsts), len(firsts) // PATTERN_ROWS + 1)
    repeats = np.bincount(patterns, is_repeated)[chosen]
    X = X[rows[firsts[chosen]]][:, :COMPARED_NODES]
    bits, expected = BitMatrix.from_words(X.words(), X.n_nodes), np.full(len(X), float(step * len(firsts)))
    for nodes in _nodes_by_column(X):
        values = pd.factorize(hash_rows(bits[:, nodes].words()))[0]
        expected *= np.bincount(values)[values] / len(values)
        if repeats @ (expected >= LEAST_CHANCE) <= repeats.sum() / 2:
            return False
    return True


def _nodes_by_column(X: BitMatrix) -> Iterator[np.ndarray]:
    """The nodes that read each column alone. Where none does, each node is taken for a column."""
    columns = np.arange(X.n_nodes)
    if X.layer and X.layer.has_rules and ((read := X.layer.node_columns(X.nodes))[:, 1] < 0).any():
        columns = np.where(read[:, 1] < 0, read[:, 0], -1)
    return (np.flatnonzero(columns == column) for column in np.unique(columns[columns >= 0]))


def _implausible_count(counts: np.ndarray) -> int:
    """A count that far more rows have than chance can explain, or else 1.

    Counts from independent draws are a mixture of Poisson's, so with N[k] rows that occur k times,
    `N[k]² <= N[k - 1] * N[k + 1] * (k + 1) / k`. Loading a table twice breaks that.
    """
    most = 100 if len(counts) > GRID_CELLS else 4  # a small grid whose cells all come often is by design
    n = np.bincount(np.minimum(counts, most + 2), minlength=most + 2).astype(np.float64)
    return next((k for k in range(2, most + 1) if n[k] ** 2 > 3 * k * (n[k - 1] + 8) * (n[k + 1] + 8)), 1)
