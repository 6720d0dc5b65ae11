"""A model with a linear part takes every kind of bits, and keeps no value of the rows that it did not see."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import bitstore
from bitstore import BitMatrix, KernelRegressor, RandomLayer

N = 1200


def sales(n_rows=N + 300):
    rng = np.random.default_rng(0)
    shop, words = rng.integers(150, size=n_rows), rng.integers(120, size=(n_rows, 4))
    table = pd.DataFrame(
        {
            "price": np.where(rng.random(n_rows) < 0.05, np.nan, rng.uniform(0, 10, n_rows)),
            "shop": [f"shop-{n}" for n in shop],
            "note": [" ".join(f"w{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in row) for row in words],
        }
    )
    effects = rng.normal(size=150)[shop] + rng.normal(size=120)[words].sum(axis=1)
    return table, 2 * table["price"].fillna(1).to_numpy() + effects + rng.normal(0, 0.5, n_rows)


TABLE, Y = sales()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    store = bitstore.build(TABLE[:N].assign(sold=Y[:N]), folder / "store", "sold")
    model = KernelRegressor().fit(store.bits, store.target)
    linear = model.predictor_.start.linear
    assert linear.levels and linear.words and linear.numbers.columns
    return store, model, model.predict(TABLE[N:])


def test_every_way_to_give_the_rows_gives_the_same_predictions(trained, tmp_path):
    store, model, expected = trained
    assert np.std(expected - Y[N:]) < 0.9
    bitstore.save(model, tmp_path / "model")
    like = bitstore.build(TABLE[N:], tmp_path / "test", like=store)
    bits, rows = store.layer.transform(TABLE[N:]), [7, 3, 7, 299, 0]
    for given in (like.bits, bits, pickle.loads(pickle.dumps(bits)), model.encode(TABLE[N:])):
        np.testing.assert_array_equal(bitstore.load(tmp_path / "model").predict(given), expected)
        np.testing.assert_array_equal(model.predict(given[rows]), expected[rows])
        np.testing.assert_array_equal(model.predict(given[100:140]), expected[100:140])
    np.testing.assert_array_equal(model.predict(pickle.loads(pickle.dumps(bits[rows]))), expected[rows])
    for given in (like, TABLE[N:], TABLE[N:].iloc[0].to_dict()):
        found = bitstore.predict(tmp_path / "model", given)["prediction"]
        np.testing.assert_array_equal(found, expected[: len(found)])


def test_a_frame_gives_the_model_that_its_store_gives(trained):
    pipeline = make_pipeline(RandomLayer(), KernelRegressor(memory="700MB")).fit(TABLE[:N], Y[:N])
    np.testing.assert_array_equal(pipeline.predict(TABLE[N:]), trained[2])


def test_bits_without_their_columns_get_an_estimate_and_one_remark(trained, tmp_path, caplog):
    store, model, _ = trained
    bare = bitstore.copy(store, tmp_path / "bare", bits_only=True)
    estimated = model.predict(bare.bits)
    np.testing.assert_array_equal(
        model.predict(BitMatrix.from_words(store.bits.words(), store.n_nodes)), estimated
    )
    assert np.std(estimated - model.predict(store.bits)) < 0.15 * Y.std()
    assert caplog.text.count("without their columns") == 1
    assert np.isfinite(model.predict_interval(bare.bits)).all()


def test_reasons_add_up_to_predictions_with_their_linear_part(trained):
    _, model, expected = trained
    effects = bitstore.reasons(model, TABLE[N : N + 20], samples=4)
    np.testing.assert_allclose(effects.sum(axis=1) + effects.attrs["baseline"], expected[:20], atol=1e-4)
    assert bitstore.explain(model)["columns"][0]["column"] == "price"


def test_the_model_holds_no_level_word_or_column_that_was_left_out(tmp_path):
    table = TABLE[:700].assign(sold=Y[:700], private=np.arange(700) >= 600)
    table.loc[600:, ["shop", "note"]] = "secretshop", "secretword waa wba"
    store = bitstore.build(table, tmp_path / "store", "sold", carry="private")
    model = bitstore.train(store, tmp_path / "model", where="not private", without="price")
    assert model.predictor_.start.linear.columns == {"shop", "note"}
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
