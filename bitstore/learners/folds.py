"""Training and held-out rows, for cross-validation and early stopping."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.arrays import blockwise, is_long, is_on_disk, row_numbers, rows_in_memory, true_rows
from bitstore.layer.survey import spread_rows
from bitstore.learners.targets import class_totals

Split = tuple[np.ndarray, np.ndarray]
"""Masks of the training rows and of the test rows."""

_STRATUM = 20  # neighbouring values of a numeric target that are shuffled as one class
STRATIFIED_ROWS = 2**19
STRETCH_EDGES = np.array([0.15, 0.3, 0.45, 0.53, 0.61, 0.69, 0.77, 0.85, 0.93])
"""The shares of the rows that are later than each stretch of time but the latest."""
CLEAR_MARGIN = 0.015
HALF_LIFE = 0.2
"""Where old rows weigh less, their weight halves with each such share of the rows."""


class Splitter:
    """Splits rows so that every part has its share of each class, or of each range of a numeric target.

    Rows with equal `groups` stay on one side, and a row with no group is a group of its own. With `times`,
    later rows are tested on earlier ones, and equal times stay together. With both, whole groups are put
    in the order of their mean time. `y` holds integer class codes or floats. With a `gap`, in the units of
    numeric times, `splits` trains only on rows that are more than that earlier than all the test rows.
    """

    def __init__(
        self,
        y: np.ndarray | None = None,
        groups: Any = None,
        times: Any = None,
        n_rows: int | None = None,
        gap: float = 0.0,
    ) -> None:
        if n_rows is None:
            n_rows = next(len(values) for values in (y, groups, times) if values is not None)
        self.y = np.broadcast_to(np.int8(0), n_rows) if y is None else y
        self.groups = None if groups is None else _group_codes(groups, n_rows)
        self.times = (
            None if times is None else _time_numbers(np.asanyarray(times, float) if gap else times, n_rows)
        )
        self.gap = gap

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | np.ndarray) -> "Splitter":
        return self.with_arrays(lambda values: values[rows])

    def with_arrays(self, change: Callable[[np.ndarray], np.ndarray]) -> "Splitter":
        changed = copy(self)
        vars(changed).update(
            {n: change(each) for n, each in vars(self).items() if isinstance(each, np.ndarray)}
        )
        return changed

    @property
    def n_units(self) -> int:
        """How many parts the rows could be split into: their groups, their different times, or themselves."""
        units = self.times if self.groups is None else self.groups
        return len(self) if units is None else len(pd.unique(units))

    @property
    def rows_are_independent(self) -> bool:
        return self.groups is None and self.times is None

    @property
    def chance_suffices(self) -> bool:
        """Whether there are so many independent rows that a random split is as fair, and saves the sort."""
        return self.rows_are_independent and len(self) > STRATIFIED_ROWS

    def splittable(self) -> "Splitter":
        """The same, without groups or times that are alike in every row and so would allow no split."""
        loose = copy(self)
        for name in ("groups", "times"):
            if (keys := getattr(self, name)) is not None and keys.min() == keys.max():
                setattr(loose, name, None)
        return loose

    def folds(self, n_folds: int, seed: int) -> np.ndarray:
        """The int32 fold of each row, numbered from 0 with no gap. Too few units give fewer folds."""
        units, order, places = self._arranged(seed)
        dealt = np.empty(len(order), np.int32)
        if places is None:
            dealt[order] = np.resize(np.arange(n_folds, dtype=np.int32), len(order))
        else:
            dealt[order] = np.unique(np.floor(places * n_folds), return_inverse=True)[1]
        return dealt if units is None else dealt[units]

    def splits(self, n_folds: int, seed: int) -> Iterator[Split]:
        """Each fold against the others. In time, each stretch but the first against all before it."""
        if self.times is None:
            folds = self.folds(n_folds, seed)
            return ((folds != fold, folds == fold) for fold in range(folds.max() + 1))
        folds = self.folds(n_folds + 1, seed)
        return (
            (self._clear_of(folds < fold, folds == fold), folds == fold) for fold in range(1, folds.max() + 1)
        )

    def _clear_of(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if not self.gap or self.times is None:
            return train
        if not (train := train & (self.times < self.times[test].min() - self.gap)).any():
            raise BitstoreError(
                "No row is more than the gap earlier than the first test rows. Use fewer folds."
            )
        return train

    def stretches(self, seed: int) -> np.ndarray:
        """Each row's stretch of time as uint8, where 0 is the latest. The first three are the longest."""
        if self._is_sampled:
            return self._by_sample(lambda sample: sample.stretches(seed))
        slices = self.folds(100, seed)
        sizes = np.bincount(slices)[::-1]
        numbers = STRETCH_EDGES.searchsorted((sizes.cumsum() - sizes / 2) / len(self))
        return np.unique(numbers, return_inverse=True)[1].astype(np.uint8)[::-1][slices]

    def holdout(self, share: float, seed: int) -> np.ndarray:
        """A mask of about `share` of the rows. With two units or more, neither side is empty."""
        if self._is_sampled:
            return self._by_sample(
                lambda sample: sample.holdout(share, seed),
                lambda groups: pd.util.hash_array(groups ^ seed) < share * 2**64,
            )
        units, order, places = self._arranged(seed)
        held = np.zeros(len(order), bool)
        if places is None:
            count = max(1, min(round(share * len(order)), len(order) - 1))
            offset = np.random.default_rng([seed, 1]).random()
            held[order[((np.arange(count) + offset) * (len(order) / count)).astype(np.int64)]] = True
            if units is not None:
                _release_large_groups(held, np.bincount(units), min(2 * share, (1 + share) / 2) * len(self))
        else:
            held[order] = places > 1 - share
            held[order[0]], held[order[-1]] = False, True
        return held if units is None else held[units]

    @property
    def _is_sampled(self) -> bool:
        """Whether the times or the groups are too many to sort, so that a sample of the rows is split."""
        return is_long(len(self)) and (self.groups is None) != (self.times is None)

    def _by_sample(
        self,
        split: Callable[["Splitter"], np.ndarray],
        of_other_groups: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Each row's part is that of its group in the sample, or that of the last time up to its own."""
        keys = self.groups if self.times is None else self.times
        assert keys is not None
        rows = spread_rows(len(self), rows_in_memory(len(self)) // 4, 0)
        # One key might fill the sample, and leave nothing to split.
        rows[[0, -1]] = [true_rows(keys == end)[0] for end in (keys.min(), keys.max())]
        distinct, firsts = np.unique(keys[rows], return_index=True)
        parts = split(self[rows])[firsts]
        if of_other_groups and self.times is None:
            known = pd.Index(distinct)
            return blockwise(
                lambda own: np.where((at := known.get_indexer(own)) < 0, of_other_groups(own), parts[at]),
                keys,
            )
        starts = np.flatnonzero(np.append(True, parts[1:] != parts[:-1]))
        return blockwise(lambda own: parts[starts][distinct[starts].searchsorted(own, "right") - 1], keys)

    def _arranged(self, seed: int) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        """Each row's unit (None if it is its own), the units in the order of dealing, and their places.

        Units have places only in time: the share of the rows that lies before the middle of each.
        """
        keys = self.times if self.groups is None else self.groups
        if keys is None:
            return None, stratified_order(self.y, seed), None
        _, units, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        if self.times is None:
            means = np.bincount(units, self.y) / sizes
            is_class = self.y.dtype.kind != "f" and not (means % 1).any()
            return units, stratified_order(means.astype(np.int64) if is_class else means, seed), None
        order = np.arange(len(sizes))
        if self.groups is not None:
            ranks = np.unique(self.times, return_inverse=True)[1]
            order = np.argsort(np.bincount(units, ranks) / sizes, kind="stable")
        return units, order, (np.cumsum(sizes[order]) - sizes[order] / 2) / len(self)


def recency(stretches: np.ndarray) -> np.ndarray:
    """For each stretch, the weight of its rows in a model that forgets."""
    sizes = class_totals(stretches, np.broadcast_to(1.0, len(stretches)), int(stretches.max()) + 1)
    return 0.5 ** ((sizes.cumsum() - sizes / 2) / len(stretches) / HALF_LIFE)


def wins(losses: np.ndarray, rival: np.ndarray, are_squares: bool, margin: float = CLEAR_MARGIN) -> bool:
    """Whether a bolder model earns its place: on every stretch, or by a clear margin on their sum."""
    return bool((losses < rival).all() or losses.sum() < (1 - margin) ** (1 + are_squares) * rival.sum())


def _release_large_groups(held: np.ndarray, sizes: np.ndarray, most: float) -> None:
    """Hold out at most `most` rows, or else the smallest group. One group may be most of the table."""
    chosen = np.flatnonzero(held)
    chosen = chosen[np.argsort(sizes[chosen], kind="stable")]
    held[chosen[np.cumsum(sizes[chosen]) > most]] = False
    if not held.any():
        fitting = np.flatnonzero(sizes <= most)
        held[fitting[sizes[fitting].argmax()] if len(fitting) else sizes.argmin()] = True


def stratified_order(y: np.ndarray, seed: int) -> np.ndarray:
    """The rows, one class after another and shuffled within each. Every k-th of them is a fair sample."""
    order = np.random.default_rng(seed).permutation(len(y))
    strata = y[order]
    if y.dtype.kind == "f":
        strata = np.searchsorted(np.sort(y)[::_STRATUM], strata, side="right")
    return order[np.argsort(strata, kind="stable")]


def one_for_each_row(values: Any, n_rows: int, name: str) -> pd.Series:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise BitstoreError(f"`{name}` takes a value for each row, such as frame[column], not {values!r}.")
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    elif not isinstance(values, pd.Series | pd.Index | list):
        values = np.asarray(values).ravel()
    if len(values) != n_rows:
        raise BitstoreError(f"There are {len(values):,} {name} for {n_rows:,} rows. Give one for each row.")
    return pd.Series(values, copy=False)


def _group_codes(groups: Any, n_rows: int) -> np.ndarray:
    """Whole numbers from 0. On disk they are hashes, since a table of the groups may not fit in memory."""
    if is_on_disk(groups):
        return (
            blockwise(_hashed_groups, groups, row_numbers(range(n_rows))) if groups.dtype != int else groups
        )
    codes, names = pd.factorize(one_for_each_row(groups, n_rows, "groups"))
    missing = np.flatnonzero(codes < 0)
    codes[missing] = len(names) + np.arange(len(missing))
    return codes


def _hashed_groups(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(groups), rows, (pd.util.hash_array(groups + 0.0) >> 1).astype(np.int64))


def _time_numbers(times: Any, n_rows: int) -> np.ndarray:
    """Numbers as they are, and other times as their ranks."""
    if not is_on_disk(times):
        times = one_for_each_row(times, n_rows, "times")
        times = times.to_numpy() if times.dtype in (np.float64, np.int64) else _time_ranks(times)
    if (is_missing := np.isnan(times)).any():
        raise BitstoreError(
            f"Row {true_rows(is_missing)[0] + 1:,} has no time, counting the rows that have a target. "
            "Fill it in, or leave such rows out."
        )
    return times


def _time_ranks(times: pd.Series) -> np.ndarray:
    """NaN where a time is missing."""
    if isinstance(times.dtype, pd.CategoricalDtype) and not times.cat.ordered:
        times = times.astype(object)
    if pd.api.types.infer_dtype(times) == "string":  # the order of texts is not that of their times
        try:
            times = pd.to_datetime(times, format="ISO8601", utc=True)
        except ValueError:
            raise BitstoreError(
                "The times are text, and not all of it is like 2024-12-31. Convert them with pd.to_datetime."
            ) from None
    ranks = pd.factorize(times, sort=True)[0]
    return np.where(ranks < 0, np.nan, ranks)
