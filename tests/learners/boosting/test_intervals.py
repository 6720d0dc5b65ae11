import numpy as np
import pytest

import bitstore
from bitstore import BitstoreError, BoostRegressor, KernelRegressor, RandomLayer

RNG = np.random.default_rng(0)
TABLE = RNG.random((6000, 3))
NOISE = np.where(TABLE[:, 1] > 0.5, 1.0, 0.1) * (0.3 + TABLE[:, 0])
Y = 10 * TABLE[:, 0] + NOISE * RNG.normal(size=6000) - 20
X = RandomLayer(512).fit_transform(TABLE)


@pytest.fixture(scope="module", params=[KernelRegressor(), BoostRegressor(validation_fraction=0.4)], ids=repr)
def model(request):
    """Coverage within a kind of row takes several hundred held-out rows."""
    return request.param.fit(X[:2000], Y[:2000])


@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_intervals_cover_every_kind_of_row_and_follow_its_noise(model, coverage):
    lower, upper = model.predict_interval(X[2000:], coverage).T
    inside, is_noisy = (lower <= Y[2000:]) & (Y[2000:] <= upper), TABLE[2000:, 1] > 0.5
    assert inside.mean() == pytest.approx(coverage, abs=0.06)
    for rows in (is_noisy, ~is_noisy, TABLE[2000:, 0] > 0.75, TABLE[2000:, 0] < 0.25):
        assert inside[rows].mean() == pytest.approx(coverage, abs=0.12)
    assert (upper - lower)[is_noisy].mean() > 2.5 * (upper - lower)[~is_noisy].mean()


def test_a_target_that_is_mostly_zero_is_covered_at_every_level_of_prediction():
    y = np.where(np.random.default_rng(1).random(6000) < TABLE[:, 0] ** 6, 1 + 50 * TABLE[:, 2], 0.0)
    model = BoostRegressor(validation_fraction=0.4).fit(X[:3000], y[:3000])
    lower, upper = model.predict_interval(X[3000:]).T
    inside = ((lower <= y[3000:]) & (y[3000:] <= upper))[np.argsort(model.predict(X[3000:]))]
    assert inside.reshape(4, -1).mean(axis=1).min() > 0.85


def test_intervals_are_saved(model, tmp_path):
    bitstore.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        bitstore.load(tmp_path / "model").predict_interval(TABLE[:9]), model.predict_interval(X[:9])
    )


@pytest.mark.parametrize("coverage, message", [(90, "between 0 and 1"), (0.9999, "takes .* held-out rows")])
def test_a_coverage_that_cannot_be_given_is_refused(model, coverage, message):
    with pytest.raises(BitstoreError, match=message):
        model.predict_interval(X[:1], coverage)
