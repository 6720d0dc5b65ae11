"""An offset is added to the raw score and feeds no node. Also the losses for claims, which it goes with."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import bitstore
from bitstore import BitstoreError, BoostClassifier, BoostRegressor, KernelRegressor
from bitstore.learners.boosting.losses import half_deviance

MODELS = ["boost", "kernel"]


def policies(n_rows, seed=0):
    """The offset goes with `age`, so a model that ignored it would learn another effect of that."""
    rng = np.random.default_rng(seed)
    age, town = rng.uniform(-1, 1, n_rows), rng.choice(["Lima", "Oslo", "Pune"], n_rows)
    table = pd.DataFrame({"age": age, "town": town, "base": 1 + age + rng.normal(0, 1, n_rows)})
    return table, 0.6 * (town == "Oslo") - 0.8 * age


def draw(loss, raw, seed=0):
    """Targets with this raw score."""
    rng, means = np.random.default_rng(seed), np.exp(raw)
    if loss == "tweedie":
        return rng.gamma(rng.poisson(2 * means**0.5), means**0.5 / 2)
    return {
        "squared_error": raw + rng.normal(0, 0.5, len(raw)),
        "poisson": rng.poisson(means).astype(float),
        "gamma": rng.gamma(3, means / 3),
    }[loss]


@pytest.mark.parametrize("power", [1, 1.2, 1.5, 1.9, 2])
def test_the_deviance_is_that_of_scikit_learn(power):
    y, means = np.random.default_rng(0).gamma(1, size=(2, 50))
    y[:9] *= power == 2
    expected = mean_tweedie_deviance(y, means, power=power)
    assert 2 * half_deviance(y, np.log(means), power).mean() == pytest.approx(expected)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("loss, power", [("gamma", 2), ("tweedie", 1.5)])
def test_the_losses_come_near_the_true_linear_model(name, loss, power):
    (table, raw), (new, new_raw) = policies(3000), policies(3000, 1)
    y, truth = 1e6 * draw(loss, raw), 1e6 * draw(loss, new_raw, 1)
    ours = bitstore.make_model(name, "regression", loss=loss).fit(table, y).predict(new)
    linear = TweedieRegressor(power=power, alpha=0).fit(pd.get_dummies(table), y).predict(pd.get_dummies(new))
    ours, linear = (mean_tweedie_deviance(truth, each, power=power) for each in (ours, linear))
    assert ours < 1.05 * linear


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie"])
def test_numbers_learn_what_the_offset_leaves(name, loss):
    (table, raw), (new, new_raw) = policies(3000), policies(3000, 1)
    y, truth = draw(loss, raw + table["base"].to_numpy()), draw(loss, new_raw + new["base"].to_numpy(), 1)
    model = bitstore.make_model(name, "regression", loss=loss, offset="base").fit(table, y)
    link = (lambda values: values) if loss == "squared_error" else np.log
    learned = link(model.predict(new)) - new["base"]
    assert np.sqrt(np.mean((learned - new_raw) ** 2)) < 0.16
    np.testing.assert_allclose(link(model.predict(new.assign(base=-7.5))) + 7.5, learned, atol=1e-9)
    assert model.validation_error_ == pytest.approx(np.std(model.predict(table) - y), rel=0.6)
    lower, upper = model.predict_interval(new).T
    covered = pd.Series((lower <= truth) & (truth <= upper)).groupby(pd.qcut(new["base"], 3)).mean()
    assert covered.between(0.82, 0.98).all()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("in_time", [False, True])
def test_two_classes_learn_what_the_offset_leaves(name, in_time):
    (table, raw), (new, new_raw) = policies(6000), policies(500, 1)
    y = np.where(np.random.default_rng(2).random(6000) < expit(raw + table["base"] - 2), "yes", "no")
    model = bitstore.make_model(name, "classification", offset="base", monotonic_cst={"age": -1})
    model.fit(table.assign(base=table["base"] + 900), y, times=np.arange(6000) if in_time else None)
    rows = new.assign(base=new["base"] + 900)
    shares = model.predict_proba(rows)
    assert np.sqrt(np.mean((logit(shares[:, 1]) - new["base"] + 2 - new_raw) ** 2)) < 0.25
    assert np.array_equal(model.predict(rows), model.classes_[shares.argmax(axis=1)])
    assert np.array_equal(model.predict_proba(rows[:2].assign(base=[-1e9, 1e9])).round(9), np.eye(2))


@pytest.mark.parametrize("carry", [None, "base"])
def test_through_every_command(carry, tmp_path):
    (table, raw), (new, new_raw) = policies(1500), policies(200, 1)
    table["claims"], new["claims"] = (
        draw("poisson", raw + table["base"]),
        draw("poisson", new_raw + new["base"]),
    )
    store = bitstore.build(table, tmp_path / "s", "claims", task="regression", carry=carry)
    test, path = bitstore.build(new, tmp_path / "t", like=store), tmp_path / "m"
    settings = {"offset": "Base", "parameters": {"loss": "poisson"}}
    model = bitstore.train(store, path, model="boost", where="age > -0.9", **settings)
    assert not store.layer.nodes_reading(["base"])[model.nodes_].any() and "base" in model.columns_
    assert bitstore.model_info(path)["offset"] == {"column": "base", "link": "log"}

    expected = model.predict(new.assign(base=0)) * np.exp(new["base"])
    new.to_csv(tmp_path / "new.csv", index=False)
    for rows in (tmp_path / "new.csv", test):
        found = bitstore.predict(path, rows, interval=0.8, reasons=1)
        np.testing.assert_allclose(found["prediction"], expected)
        np.testing.assert_allclose(found[["lower", "upper"]], model.predict_interval(new, 0.8))
        assert found["reason_1"].mode()[0] == "base"
        assert bitstore.score(path, rows)["mae"] == pytest.approx((expected - new["claims"]).abs().mean())
    assert bitstore.load(path).predict(new.iloc[0].to_dict()) == pytest.approx(expected[0])
    effects = bitstore.reasons(path, new[:20])
    np.testing.assert_allclose(effects.sum(axis=1) + effects.attrs["baseline"], expected[:20])
    points = pd.DataFrame(bitstore.explain(path, effect="base")["effect"]["points"])
    assert len(points) == 20 and np.ptp(np.log(points["prediction"]) - points["value"]) < 1e-9

    [tested] = bitstore.evaluate(store, "boost", test=test, **settings)
    [folded] = bitstore.evaluate(store, "boost", folds=2, **settings)
    assert min(tested["r2"], folded["r2"]) > 0.7
    with pytest.raises(BitstoreError, match="'ridge' cannot take `offset`"):
        bitstore.train(store, model="ridge", offset="base")
    with pytest.raises(BitstoreError, match="'base' is empty"):
        bitstore.predict(path, new.assign(base=new["base"].mask(new.index == 7)))
    with pytest.raises(BitstoreError, match="base"):
        bitstore.predict(path, new.drop(columns="base"))
    with pytest.raises(BitstoreError, match="these bits come without it"):
        model.predict(bitstore.BitMatrix.from_words(model.encode(new).words(), len(model.nodes_)))


def test_a_wide_frame_keeps_its_offset():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 600))).add_prefix("x")
    model = BoostRegressor(offset="x7", max_iter=8).fit(table, table["x7"].to_numpy() + 3)
    np.testing.assert_allclose(model.predict(table), table["x7"] + 3, atol=1e-6)


@pytest.mark.parametrize(
    "model, message",
    [
        (BoostRegressor(offset="town"), "no column of numbers 'town'.*'age', 'base'"),
        (BoostRegressor(offset=np.zeros(300)), "name of a column"),
        (BoostRegressor(offset="days", loss="poisson"), "logarithms, such as that of the exposure"),
        (BoostRegressor(offset="base", monotonic_cst={"base": -1}), "one of the two"),
        (BoostClassifier(offset="base"), "two classes"),
        (BoostRegressor(loss="gamma"), "above zero.*tweedie"),
        (BoostRegressor(loss="tweedie", power=2), "power 2 needs targets above zero"),
        (BoostRegressor(loss="tweedie", power=0.5), "at least 1 and at most 2"),
        (KernelRegressor(power=1.5), "takes no power"),
        (KernelRegressor(loss="tweedie", solver="blend"), "kernel cannot"),
    ],
)
def test_bad_input_is_refused(model, message):
    with pytest.raises(BitstoreError, match=message):
        model.fit(policies(300)[0].assign(days=np.linspace(0.5, 365, 300)), np.arange(300) % 3)
