import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix, BitstoreError, Ridge
from bitstore.learners.folds import Splitter

labels = st.lists(st.integers(0, 3), min_size=2, max_size=80).map(np.array)
keys = st.lists(st.integers(0, 9), min_size=2, max_size=80).map(np.array).filter(np.ptp)
seeds, n_folds, shares = st.integers(0, 99), st.integers(2, 6), st.floats(0.001, 0.999)


@given(labels, n_folds, seeds)
def test_every_fold_has_its_share_of_each_class(y, n, seed):
    folds = Splitter(y).folds(n, seed)
    assert set(folds) == set(range(min(n, len(y))))
    for rows in (folds, *(folds[y == label] for label in set(y))):
        assert np.ptp(np.bincount(rows, minlength=n)) <= 1


@given(labels, shares, seeds)
def test_held_out_rows_have_their_share_of_each_class(y, share, seed):
    held = Splitter(y).holdout(share, seed)
    assert 0 < held.sum() < len(y) and abs(held.sum() - share * len(y)) <= 1
    assert all(abs(held[y == label].sum() - held.mean() * (y == label).sum()) <= 1 for label in set(y))


def test_numbers_are_stratified_and_the_seed_changes_the_folds():
    y = np.random.default_rng(0).lognormal(size=1000)
    one, other = (Splitter(y).folds(5, seed) for seed in (0, 1))
    assert np.bincount(one[np.argsort(y)[-20:]]).tolist() == [4] * 5
    assert 0.1 < (one == other).mean() < 0.3


@given(keys, n_folds, shares, seeds, st.booleans())
def test_a_group_stays_on_one_side(groups, n, share, seed, timed):
    splitter = Splitter(groups % 2, groups, np.arange(len(groups)) if timed else None)
    held = splitter.holdout(share, seed)
    splits = [*splitter.splits(n, seed), (~held, held)]
    assert len(splits) >= 2
    for train, test in splits:
        assert train.any() and test.any() and not set(groups[train]) & set(groups[test])


@given(seeds)
def test_a_group_that_is_most_of_the_table_is_left_for_training(seed):
    groups = np.append(np.zeros(900, int), np.arange(100) // 25 + 1)
    assert Splitter(groups=groups).holdout(0.2, seed).sum() == 25


@given(keys, n_folds, shares)
def test_later_rows_are_tested_on_all_earlier_ones(times, n, share):
    splitter = Splitter(times=times)
    held = splitter.holdout(share, 0)
    splits = [*splitter.splits(n, 0), (~held, held)]
    assert len(splits) >= 2
    for train, test in splits:
        assert train.any() and train.tolist() == (times < times[test].min()).tolist()


DAYS = pd.Series(pd.to_datetime(["2024-10-02", "2023-01-05", "2024-09-30"]))


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.to_numpy(),
        DAYS.dt.tz_localize("UTC"),
        DAYS.dt.date,
        DAYS.astype(str),
        DAYS.dt.to_period("D"),
    ],
)
def test_times_come_in_any_type(times):
    assert Splitter(times=times).folds(3, 0).tolist() == [2, 0, 1]


def test_a_row_with_no_group_is_its_own_and_one_with_no_time_is_refused():
    assert Splitter(groups=["a", None, "a", np.nan]).n_units == 3
    with pytest.raises(BitstoreError, match="Row 2 has no time"):
        Splitter(times=[1.0, np.nan])
    with pytest.raises(BitstoreError, match="to_datetime"):
        Splitter(times=["3/4/2024", "10/1/2023"])
    with pytest.raises(BitstoreError, match="a value for each row"):
        Splitter(np.zeros(3), groups="shop")


@pytest.mark.parametrize("order", ["groups", "times"])
@pytest.mark.parametrize("cv_rows", [4096, 400])
def test_a_ridge_on_repeated_rows_of_noise_is_no_worse_than_the_mean(order, cv_rows):
    def loss(seed, **arguments):
        rng = np.random.default_rng(seed)
        X = BitMatrix.from_bits((rng.random((200, 256)) < 0.5)[units] ^ (rng.random((1600, 256)) < 0.02))
        y = rng.normal(size=200)[units]
        model = Ridge(cv_rows=cv_rows).fit(X[:800], y[:800], **arguments)
        return np.mean((model.predict(X[800:]) - y[800:]) ** 2) / np.mean((y[:800].mean() - y[800:]) ** 2)

    units = np.repeat(np.arange(200), 8)
    assert np.mean([loss(seed, **{order: units[:800]}) for seed in range(4)]) < 1.03 < 1.2 < loss(0)
