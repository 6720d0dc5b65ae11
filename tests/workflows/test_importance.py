import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bitstore
from bitstore import BitstoreError, RandomLayer, column_importance, plot_importance
from bitstore.workflows.catalogue import make_model


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    colour, size = rng.choice(["red", "green"], 300), rng.normal(size=300)
    return pd.DataFrame({"colour": colour, "noise": rng.normal(size=300), "$size^": size, "same": 1.0})


@pytest.fixture(scope="module")
def bits(frame):
    return RandomLayer(256).fit_transform(frame)


def test_it_equals_shuffling_the_raw_frame(frame, bits):
    y = 3 * (frame.colour == "red") + frame["$size^"]
    model = make_model("tree", "regression").fit(bits, y)
    ranking = column_importance(model, frame, y.to_numpy(), repeats=2, seed=4)
    assert ranking["column"].tolist() == ["colour", "$size^", "noise", "same"]

    def rmse(rows):
        return np.sqrt(np.mean((model.predict(rows) - y) ** 2))

    generator = np.random.default_rng(4)
    generator.choice(np.arange(300), 300, replace=False)
    orders = [generator.permutation(300) for _ in range(2)]
    for name, importance, spread in ranking.itertuples(index=False):
        rises = [
            rmse(frame.assign(**{name: frame[name].to_numpy()[order]})) - rmse(frame) for order in orders
        ]
        assert (importance, spread) == pytest.approx((np.mean(rises), np.std(rises)))
    assert ranking.attrs == {"measure": "rise in RMSE", "baseline": pytest.approx(rmse(frame)), "rows": 300}


def test_rows_are_drawn_from_the_labelled_ones(frame, bits):
    labelled = frame.assign(label=np.where(frame["$size^"] > 0, "big", "small"))
    model = make_model("tree", "classification").fit(bits, labelled.label)
    labelled.loc[:199, "label"] = None
    ranking = column_importance(model, labelled, "label", max_rows=80)
    assert ranking["column"][0] == "$size^" and ranking["importance"][0] == pytest.approx(0.5, abs=0.12)
    assert ranking.attrs == {"measure": "rise in error", "baseline": 0.0, "rows": 80}
    with pytest.raises(BitstoreError, match="match no training label"):
        column_importance(model, labelled.replace({"label": {"big": "Big.", "small": "Small."}}), "label")


def test_without_a_target_the_predictions_are_the_truth():
    rows = scipy.sparse.random_array((120, 4), density=0.5, rng=0, format="csr")
    model = make_model("tree", "classification").fit(
        RandomLayer(128).fit_transform(rows), rows.toarray()[:, 2] > 0
    )
    ranking = column_importance(model, rows, repeats=1)
    assert ranking.attrs["measure"] == "share of predictions changed"
    assert ranking["column"][0] == model.layer_.schema.columns[2].name


def test_the_plot_keeps_names_as_text_and_files_safe(frame, bits, tmp_path):
    model = bitstore.KNeighborsClassifier().fit(bits, frame.colour)
    ranking, path = column_importance(model, frame, repeats=1), tmp_path / "columns.svg"
    plot_importance(ranking.replace({"column": {"noise": r"$\broken{$"}}), path)
    assert r"$\broken{$" in path.read_text()
    with pytest.raises(BitstoreError, match="--overwrite"):
        plot_importance(ranking, path)
    with pytest.raises(BitstoreError, match=r"\.png"):
        plot_importance(ranking, tmp_path / "columns.csv")
    with pytest.raises(BitstoreError, match="two rows"):
        column_importance(model, frame[:1])
