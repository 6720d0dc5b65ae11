import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bitstore
from bitstore import BitstoreError, KMeans, KNeighborsClassifier, RandomLayer, Ridge, Unpacked

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), index=range(100, 160), columns=[*"abc"])
Y = TABLE["a"] * TABLE["b"]


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_names_the_columns_before_the_layer_and_leaves_its_bits(output, tmp_path):
    pipeline = make_pipeline(StandardScaler(), RandomLayer(64), Ridge(1.0)).set_output(transform=output)
    scaled = (TABLE - TABLE.mean()) / TABLE.std(ddof=0)
    expected = make_pipeline(RandomLayer(64), Ridge(1.0)).fit(scaled, Y).predict(scaled)
    np.testing.assert_allclose(pipeline.fit(TABLE, Y).predict(TABLE), expected)
    assert pipeline[-1].columns_ == ["a", "b", "c"]
    bitstore.save(pipeline[1:], tmp_path / "model")


def test_set_output_gives_the_distances_to_clusters_as_a_frame():
    pipeline = make_pipeline(RandomLayer(64), KMeans(2))
    expected = pipeline.fit_transform(TABLE)
    frame = pipeline.set_output(transform="pandas").transform(TABLE)
    assert list(frame) == ["kmeans0", "kmeans1"] and np.array_equal(frame, expected)
    with config_context(transform_output="pandas"):
        assert np.array_equal(make_pipeline(RandomLayer(64), KMeans(2)).fit_transform(TABLE), expected)


def test_an_unpacked_transformer_says_that_it_gives_arrays():
    with pytest.raises(BitstoreError, match="arrays only"):
        make_pipeline(RandomLayer(64), Unpacked(PCA(2))).set_output(transform="pandas")


def test_a_search_stands_for_its_best_learner():
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=2).fit(TABLE, Y > 0)
    assert bitstore.predict(search, TABLE)["prediction"].tolist() == search.predict(TABLE).tolist()


def test_a_learner_is_fitted_on_a_file(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    bitstore.save(model := Ridge(1.0).fit(tmp_path / "rows.csv", Y.to_numpy()), tmp_path / "model")
    assert model.n_features_in_ == 3
    np.testing.assert_allclose(bitstore.load(tmp_path / "model").predict(TABLE), model.predict(TABLE))
