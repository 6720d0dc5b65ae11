from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss

import bitstore
from bitstore import BitstoreError, RandomLayer, column_importance, make_model, plot_importance
from tests.workflows.customers import customers

NEW = customers(300, seed=1)


@pytest.mark.parametrize("name, target", [("ridge", "spend"), ("logistic", "churned")])
def test_it_equals_shuffling_the_raw_frame(store, tmp_path, name, target):
    model = bitstore.train(store, model=name, target=target)
    ranking = column_importance(model, NEW, repeats=2, seed=4)

    def loss(rows):
        if target == "churned":
            return log_loss(NEW[target], model.predict_proba(rows))
        return np.sqrt(np.mean((model.predict(rows) - NEW[target]) ** 2))

    generator = np.random.default_rng(4)
    generator.choice(np.arange(300), 300, replace=False)
    orders = [generator.permutation(300) for _ in range(2)]
    for column, importance, spread in ranking.itertuples(index=False):
        rises = [loss(NEW.assign(**{column: NEW[column].to_numpy()[order]})) - loss(NEW) for order in orders]
        assert (importance, spread) == pytest.approx((np.mean(rises), np.std(rises)), abs=1e-5)
    assert ranking.attrs["baseline"] == pytest.approx(loss(NEW)) and ranking.attrs["rows"] == 300
    stored = bitstore.build(NEW, tmp_path / "new.zarr", like=store)
    pd.testing.assert_frame_equal(column_importance(model, stored, repeats=2, seed=4), ranking)


@pytest.mark.parametrize("name", ["knn", "ridge"])
def test_the_deciding_column_leads_though_the_rare_class_is_never_predicted(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["a", "b", "c"])
    y = (table["b"] > 0.5) & (rng.random(3000) < 0.2)
    model = make_model(name, "classification", **({"n_neighbors": 150} if name == "knn" else {}))
    model.fit(RandomLayer(128).fit_transform(table[:1500]), y[:1500])
    assert not model.predict(table).any()
    for ranking in (
        column_importance(model, table[1500:], y[1500:].to_numpy(), repeats=1),
        column_importance(model),
    ):
        assert ranking["column"][0] == "b" and ranking["importance"][0] > 2 * ranking["importance"][1]


def test_rows_are_drawn_from_the_labelled_ones(store):
    model = bitstore.train(store, model="knn")
    ranking = column_importance(model, NEW.assign(churned=NEW["churned"].where(NEW.index >= 200)), repeats=1)
    assert ranking.attrs["rows"] == 100 and ranking.attrs["measure"] == "rise in log loss"
    with pytest.raises(BitstoreError, match="match no training label"):
        column_importance(model, NEW.replace({"churned": {"yes": "gone", "no": "here"}}))


def test_sparse_rows_without_a_target():
    rows = scipy.sparse.random_array((120, 4), density=0.5, rng=0, format="csr")
    model = make_model("tree", "classification").fit(
        RandomLayer(128).fit_transform(rows), rows.toarray()[:, 2] > 0
    )
    ranking = column_importance(model, rows, repeats=1)
    assert ranking.attrs["measure"] == "change in probability"
    assert ranking["column"][0] == model.layer_.schema.columns[2].name


def test_a_released_model_is_ranked_by_the_weights_of_its_nodes():
    model = Path(__file__).parents[1] / "fixtures" / "format1" / "blend.model"
    ranking = column_importance(model)
    assert ranking["importance"].sum() == pytest.approx(1) and "weights" in ranking.attrs["measure"]


def test_the_plot_keeps_names_as_text_and_files_safe(store, tmp_path):
    model = bitstore.train(store, model="knn")
    ranking, path = column_importance(model, NEW, repeats=1), tmp_path / "columns.svg"
    plot_importance(ranking.replace({"column": {"noise": r"$\broken{$"}}), path)
    assert r"$\broken{$" in path.read_text()
    with pytest.raises(BitstoreError, match="overwrite=True"):
        plot_importance(ranking, path)
    with pytest.raises(BitstoreError, match=r"\.png"):
        plot_importance(ranking, tmp_path / "columns.csv")
    with pytest.raises(BitstoreError, match="two rows"):
        column_importance(model, NEW[:1])
