"""Training and test rows for cross-validation."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bitstore.errors import BitstoreError

Split = tuple[np.ndarray, np.ndarray]
"""Masks of the training rows and of the test rows."""


def shuffled_folds(
    strata: np.ndarray, usable: np.ndarray, groups: np.ndarray | None, n_folds: int, seed: int
) -> Iterator[Split]:
    """Deal the rows, or whole groups of them, into folds: shuffled, and one stratum after another."""
    strata, units = strata[usable], None
    if groups is not None:
        _, firsts, units = np.unique(groups[usable], return_index=True, return_inverse=True)
        strata = strata[firsts]
    if not 2 <= n_folds <= len(strata):
        things = "rows with a target" if groups is None else "groups"
        raise BitstoreError(
            f"--folds must be from 2 to the number of {things}, {len(strata):,}; not {n_folds}."
        )
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    dealt = np.empty(len(order), np.int32)
    dealt[order] = np.resize(np.arange(n_folds, dtype=np.int32), len(order))
    folds = np.full(len(usable), -1, np.int32)
    folds[usable] = dealt if units is None else dealt[units]
    return ((usable & (folds != fold), folds == fold) for fold in range(n_folds))


def forward_folds(times: np.ndarray, usable: np.ndarray, n_folds: int) -> Iterator[Split]:
    """Cut time into stretches, and test each on all that came before. Equal times stay together."""
    if np.isnan(times[usable]).any():
        raise BitstoreError(f"Row {(np.isnan(times) & usable).argmax() + 1:,} has no time. Fill it in.")
    ordered = np.sort(times[usable])
    cuts = np.append(ordered[np.arange(n_folds + 1) * len(ordered) // (n_folds + 1)], np.inf)
    if n_folds < 1 or (np.diff(cuts) <= 0).any():
        raise BitstoreError(f"The rows have too few different times for {n_folds} folds. Lower --folds.")
    return (
        (usable & (times < start), usable & (times >= start) & (times < stop))
        for start, stop in pairwise(cuts[1:])
    )
