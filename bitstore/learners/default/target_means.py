"""Target means: which categories, alone or combined, say more than the trees have found.

While a model is fitted, each fold has means that leave it out, so no row sees its own target. In time, they
come from the earlier folds alone, as those of new rows will.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from bitstore.layer import Layer
from bitstore.learners.default.folded import N_FOLDS, FoldedData
from bitstore.matrix import BitMatrix, Rows, map_blocks, without_layer
from bitstore.model.blend import Combination, MeansTable, TargetMeans, combined_keys, level_keys
from bitstore.runtime import Plan
from bitstore.runtime.threads import Threads

MOST_CANDIDATES, MOST_FACTORS, MOST_TABLES, MOST_KEYS = 64, 10, 12, 2**18
MOST_FACTOR_NODES = 1024
MOST_OUTPUTS = 7
"""Of many classes, the most frequent get means. They share the bits of a word."""
COUNT_CUTS = np.array([0, 1, 2, 4, 8, 20, 60, 200]) + 0.5
PRIOR_ROWS = 1.5
"""A level's mean is shrunk as if it had this many more rows at the overall mean."""
JUDGED_ROWS = 2**14
LEAST_Z, LATER_Z, LEAST_GAIN = 3.0, 1.0, 0.0003
"""A table must explain this share of the held-out residuals, and this many times its standard error."""
MANY_LEVELS = 30
_BLOCK_ROWS = 4096
FACTOR_OF = {"levels": "level", "number": "level", "hash": "level"}
FACTOR_OF |= {"seconds": "day", "month": "day", "day": "day", "hour": "hour"}
"""The kinds of feature whose nodes tell levels apart. Those of one column and one value form a factor."""


def working_bytes(n_rows: int, n_outputs: int) -> int:
    n_keys, n_outputs = min(MOST_KEYS, n_rows * MOST_TABLES) + n_rows, min(n_outputs, MOST_OUTPUTS)
    candidates = 4 * MOST_FACTORS**2 * min(n_rows, JUDGED_ROWS) * n_outputs
    return 8 * (n_rows * (2 * MOST_FACTORS + 8 + 4 * n_outputs) + n_keys * (N_FOLDS + 2)) + candidates


def factors_of(folded: FoldedData) -> tuple[list[np.ndarray], int]:
    """The nodes of each factor, and how many of the first have many levels. The others only join those."""
    layer, features = folded.X.layer, folded.features
    if layer is None or not layer.has_rules:
        return [], 0
    groups: dict[tuple[int, str], list[int]] = {}
    for at, feature in enumerate(layer.features):
        if (
            feature.kind in FACTOR_OF
            and layer.schema.columns[feature.column].name not in folded.data.monotone
        ):
            groups.setdefault((feature.column, FACTOR_OF[feature.kind]), []).append(at)
    is_own = features[:, 1] < 0
    own = np.where(is_own & folded.dated.allowed() if folded.in_time else is_own, features[:, 0], -1)
    step = len(folded.y) // 2048 + 1
    found = []
    for group in sorted(groups.values(), key=lambda group: _is_plain_number(layer, group))[:MOST_CANDIDATES]:
        if len(nodes := np.flatnonzero(np.isin(own, group))[:MOST_FACTOR_NODES]):
            size = len(pd.unique(level_keys(folded.bits[::step, nodes].words(), np.arange(len(nodes)))))
            found += [(_is_plain_number(layer, group), -size, nodes)] * (size > 2)
    found = sorted(found, key=lambda each: each[:2])[:MOST_FACTORS]
    return [nodes for *_, nodes in found], sum(not plain and -size > MANY_LEVELS for plain, size, _ in found)


def _is_plain_number(layer: Layer, features: list[int]) -> bool:
    return all(layer.features[at].kind == "number" for at in features)


def _keys_of(words: np.ndarray, factors: list[np.ndarray]) -> np.ndarray:
    return np.array([level_keys(words, nodes) for nodes in factors])


class _Sums:
    """For each key of a combination, the weight and the weighted targets of its rows outside each fold."""

    def __init__(self, keys: np.ndarray, values: np.ndarray, folds: np.ndarray, in_time: bool) -> None:
        self.codes, self.keys = pd.factorize(keys)
        self.values, self.folds, self.in_time = values, folds, in_time

    def without(self, fold: int) -> np.ndarray:
        """A fold past the last leaves out no row."""
        kept = self.folds > fold if self.in_time and fold <= self.folds.max() else self.folds != fold
        return np.column_stack(
            [np.bincount(self.codes, column * kept, len(self.keys)) for column in self.values.T]
        )

    def out_of_fold(self, rows: np.ndarray) -> np.ndarray:
        if self.in_time:
            sums, folds = np.empty((len(rows), self.values.shape[1])), self.folds[rows]
            for fold in np.unique(folds):
                sums[folds == fold] = self.without(fold)[self.codes[rows[folds == fold]]]
            return sums
        cells = pd.factorize(self.codes * (int(self.folds.max()) + 1) + self.folds)[0]
        return np.column_stack(
            [
                np.bincount(self.codes, each)[self.codes[rows]] - np.bincount(cells, each)[cells[rows]]
                for each in self.values.T
            ]
        )


def _means(sums: np.ndarray) -> np.ndarray:
    return sums[:, 1:] / (sums[:, :1] + PRIOR_ROWS)


def _ladder(ranks: np.ndarray, first_bit: int) -> np.ndarray:
    """Words in which `ranks` bits are set, from `first_bit` on."""
    return ((np.uint64(1) << ranks.astype(np.uint64)) - np.uint64(1)) << np.uint64(first_bit)


def _table(combination: Combination, sums: _Sums, n_folds: int) -> MeansTable:
    seen = _means(sums.out_of_fold(np.arange(0, len(sums.codes), len(sums.codes) // 4096 + 1)))
    n_cuts = (64 - len(COUNT_CUTS)) // seen.shape[1]
    cuts = np.quantile(seen, (np.arange(n_cuts) + 0.5) / n_cuts, axis=0).T
    order = np.argsort(sums.keys)
    words = np.empty((len(order) + 1, n_folds + 1), np.uint64)
    for fold in range(n_folds + 1):
        rest = np.pad(sums.without(fold)[order], ((0, 1), (0, 0)))
        words[:, fold] = _ladder(COUNT_CUTS.searchsorted(rest[:, 0]), 0)
        for at, (means, own) in enumerate(zip(_means(rest).T, cuts, strict=True)):
            words[:, fold] |= _ladder(own.searchsorted(means), len(COUNT_CUTS) + at * n_cuts)
    return MeansTable(combination, sums.keys[order], words)


def _without(vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """What is left of each output once it is regressed on the same output of `direction`."""
    return vector - direction * (
        (vector * direction).sum(axis=0) / (np.square(direction).sum(axis=0) + 1e-30)
    )


def _gain(means: np.ndarray, residuals: np.ndarray, least_z: float) -> float:
    products = (means * residuals).sum(axis=1)
    if products.sum() <= least_z * np.linalg.norm(products):
        return 0.0
    return float(products.sum() ** 2 / np.square(means).sum() / np.square(residuals).sum())


def fit_target_means(
    folded: FoldedData,
    factors: list[np.ndarray],
    n_many: int,
    rows: np.ndarray,
    predicted: np.ndarray,
    plan: Plan,
    threads: Threads,
) -> TargetMeans | None:
    """Choose tables by forward selection, beside what the trees `predicted` for these held-out rows."""
    step = plan.block_rows(16 * folded.bits.n_words, 8192)
    blocks = map_blocks(_keys_of, folded.bits, factors, plan=plan, block_rows=step)
    keys = list(np.hstack([part for _, part in blocks]))
    outputs = folded.frequent_outputs(MOST_OUTPUTS)
    targets = folded.expected(outputs=outputs)
    centre = np.average(targets, axis=0, weights=folded.weights)
    values = folded.weights[:, None] * np.column_stack([np.ones(len(targets)), targets - centre])
    folds = folded.folds[folded.sample]
    step = len(rows) // JUDGED_ROWS + 1
    rows, predicted = rows[::step], predicted[::step, outputs] - centre
    residuals, directions = _without(targets[rows] - centre, predicted), [predicted]
    candidates: dict[Combination, np.ndarray] = {}
    sizes: dict[Combination, int] = {}

    def sums_of(combination: Combination) -> _Sums:
        return _Sums(combined_keys(keys, combination), values, folds, folded.in_time)

    def unexplained(combination: Combination) -> tuple[np.ndarray, int]:
        sums = sums_of(combination)
        return reduce(_without, directions, _means(sums.out_of_fold(rows))).astype(np.float32), len(sums.keys)

    def consider(offered: Iterable[Combination]) -> None:
        new = [each for each in dict.fromkeys(offered) if each not in sizes and each[0] < n_many]
        for each, found in zip(new, threads.map(unexplained, new), strict=True):
            candidates[each], sizes[each] = found

    consider(each for size in (1, 2) for each in combinations(range(len(keys)), size))
    chosen: list[Combination] = []
    while len(chosen) < MOST_TABLES:
        room = MOST_KEYS - sum(sizes[each] for each in chosen)
        gains = {
            each: _gain(means, residuals, LATER_Z if chosen else LEAST_Z)
            for each, means in candidates.items()
            if sizes[each] <= room
        }
        if max(gains.values(), default=0) < LEAST_GAIN:
            break
        chosen.append(best := max(gains, key=gains.__getitem__))
        directions.append(candidates.pop(best))
        residuals = _without(residuals, directions[-1])
        for each, means in candidates.items():
            candidates[each] = _without(means, directions[-1])
        if len(chosen) <= 3:
            consider(tuple(sorted({*best, factor})) for factor in range(len(keys)))
    if not chosen:
        return None
    # A combination is often unseen, and then the trees fall back on its factors.
    used = sorted({factor for each in chosen for factor in each})
    tables = threads.map(
        lambda each: _table(tuple(map(used.index, each)), sums_of(each), folded.n_folds),
        sorted({*chosen, *((factor,) for factor in used)}),
    )
    return TargetMeans([factors[at] for at in used], list(tables))


def out_of_fold_words(means: TargetMeans, X: BitMatrix, folds: np.ndarray) -> BitMatrix:
    """The training rows' words, computed as they are read. No row's own target is in its means."""
    return BitMatrix(_OutOfFold(means, without_layer(X), folds), range(len(X)), range(64 * len(means.tables)))


def for_new_rows(means: TargetMeans) -> TargetMeans:
    tables = [MeansTable(each.combination, each.keys, each.words[:, -1:].copy()) for each in means.tables]
    return TargetMeans(means.factors, tables)


@dataclass(frozen=True, eq=False)
class _OutOfFold:
    means: TargetMeans
    X: BitMatrix
    folds: np.ndarray

    @property
    def chunk_rows(self) -> int:
        return self.X.chunk_rows or _BLOCK_ROWS

    @property
    def scratch(self) -> int:
        return self.X.scratch + 16 * _BLOCK_ROWS * self.X.n_words

    def read(self, rows: Rows, words: range) -> np.ndarray:
        blocks = (np.asarray(rows[at : at + _BLOCK_ROWS]) for at in range(0, len(rows), _BLOCK_ROWS))
        parts = [self.means.encode(self.X[block].words(), self.folds[block]) for block in blocks]
        return np.vstack(parts)[:, words.start : words.stop]
