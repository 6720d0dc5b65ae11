"""The lists and counts against NumPy."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore.kernels.growing import PLANES, count, list_rows
from bitstore.matrix import BitMatrix


@given(st.sampled_from([0, 1, 15, 16, 17, 255, 256, 1000, 70_000]), st.integers(0, 40), st.integers(0, 99))
def test_counts_are_the_signed_sums_of_the_listed_rows(size, start, seed):
    rng = np.random.default_rng(seed)
    bits = (rng.random((50, 512)) < np.linspace(-0.1, 1.1, 512)).astype(np.int64)
    tile = BitMatrix.from_bits(np.vstack([bits, np.zeros(512)])).words()
    entries = rng.integers(100, size=start + size + 128, dtype=np.int32) & (-1 if seed % 2 else -2)
    listed = entries[start : start + size]
    times = np.bincount(listed // 2, 1 - 2 * (listed % 2), 50).astype(np.int64)
    histograms = np.full((2, 2, 512), 7, np.int32)
    count(
        tile, entries, start, start + size, int(times.sum()), np.ones(8 * PLANES, np.uint64), histograms, 512
    )
    assert (histograms[0, 1] == times @ bits).all() and (histograms[:, 0] == 7).all()


def listed(values, length, seed):
    entries = np.zeros(int(length) + len(values) + 16, np.int32)
    size, balance, unit = list_rows(values.astype(np.float32), length, seed, entries)
    times = np.bincount(entries[:size] // 2, 1 - 2 * (entries[:size] % 2), len(values))
    assert times.sum() == balance and np.abs(times).sum() == size
    return times, unit


def test_rounding_is_to_a_neighbouring_whole_number_and_has_no_bias():
    values = np.random.default_rng(0).standard_t(2, 512) * (np.arange(512) % 9 > 0)
    draws, units = zip(*(listed(values, 300.0, seed * 7919) for seed in range(2000)), strict=True)
    exact = values / units[0]
    assert np.abs(exact).sum() == pytest.approx(300, rel=1e-5) and np.abs(exact).max() > 4
    assert (np.abs(draws - exact) < 1.0001).all() and not np.array(draws)[:, values == 0].any()
    assert np.abs(np.mean(draws, axis=0) - exact).max() < 4.5 * 0.5 / 2000**0.5


@pytest.mark.parametrize("value", [0.0, 1e-40, np.inf, np.nan])
def test_values_that_cannot_be_scaled_give_an_empty_list(value):
    assert not listed(np.full(512, value), 100.0, 0)[0].any()
