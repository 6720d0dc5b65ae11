"""An effect is the mean prediction for the rows with one column set to a value."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError, BoostClassifier, BoostRegressor

rng = np.random.default_rng(0)
WHEN = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(24 * 500, size=600), "h")
ROWS = pd.DataFrame(
    {
        "pay": np.where(rng.random(600) < 0.1, np.nan, rng.lognormal(10, 0.5, 600)),
        "children": rng.integers(4, size=600),
        "job": rng.choice(["head of sales", "sales clerk", "night nurse", None], 600),
        "when": WHEN,
        "local": WHEN[::-1].tz_localize("UTC").tz_convert("America/Lima"),
        "owner": rng.random(600) < 0.3,
        "term": np.where(rng.random(600) < 0.2, "open", rng.random(600).round(4).astype(str)),
        "tags": [list(rng.choice([*"abcdef"], 2)) for _ in range(600)],
    }
)
Y = (
    np.log(ROWS["pay"].fillna(1e4))
    + ROWS["children"] * ROWS["owner"]
    + (ROWS["job"] == "sales clerk")
    + (ROWS["term"] == "open")
    + (ROWS["local"].dt.hour + ROWS["local"].dt.month - ROWS["when"].dt.month) / 10
).to_numpy()


@pytest.fixture(scope="module")
def model():
    return BoostRegressor().fit(ROWS, Y)


@pytest.mark.parametrize("name", ROWS.columns[:-1])
def test_each_point_is_the_mean_prediction_with_that_value(model, name, tmp_path):
    effect = json.loads(json.dumps(bitstore.explain(model, ROWS, effect=name.upper(), top=6)))["effect"]
    assert (effect["column"], effect["rows"]) == (name, 600)
    for point in effect["points"]:
        value = point["value"]
        if effect["kind"] == "date":
            value = pd.Timestamp(value) if name == "when" else pd.Timestamp(value).tz_convert("America/Lima")
        assert point["prediction"] == pytest.approx(model.predict(ROWS.assign(**{name: value})).mean())
    assert np.ptp([point["prediction"] for point in effect["points"]]) > 0.3


def test_the_values_are_in_the_columns_own_units(model):
    def values(name):
        return [point["value"] for point in bitstore.explain(model, effect=name, top=5)["effect"]["points"]]

    assert values("children") == [0, 1, 2, 3]
    assert values("term")[5:] == ["open"] and values("job")[-1] is None
    *pays, empty = values("pay")
    assert empty is None and all(pay % 100 == 0 for pay in pays)
    np.testing.assert_allclose(pays, ROWS["pay"].quantile(np.linspace(0.01, 0.99, 5)), rtol=0.25)
    dates = pd.to_datetime(values("when"))
    assert len(dates) == 5 and len({(date.day_of_week, date.hour) for date in dates}) == 1


@pytest.mark.parametrize("name", ["pay", "job", "local"])
def test_classes_and_plots(name, tmp_path):
    pytest.importorskip("matplotlib")
    classes = np.array(["low", "$mid$", "high"])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]
    model = BoostClassifier(max_iter=32).fit(ROWS, classes)
    effect = bitstore.explain(model, effect=name, top=4, plot=tmp_path / "effect.svg")["effect"]
    assert effect["explains"] == "the probability of each class"
    assert all(sum(point["predictions"].values()) == pytest.approx(1) for point in effect["points"])
    assert "$mid$" in (tmp_path / "effect.svg").read_text()


def test_other_columns_are_refused(model):
    with pytest.raises(BitstoreError, match="reads no column 'age'"):
        bitstore.explain(model, effect="age")
    with pytest.raises(BitstoreError, match="'tags' is a set"):
        bitstore.explain(model, effect="tags")


@pytest.mark.parametrize("path", ["format1/svm_many", "format2/kernel_blend_numbers", "format2/kmeans"])
def test_older_models(path):
    path = Path(__file__).parents[1] / f"fixtures/models/{path}.model"
    effect = bitstore.explain(path, path.with_name("rows.csv"), effect="count", top=3)["effect"]
    assert len({json.dumps({**point, "value": 0}) for point in effect["points"]}) > 1
