import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError
from tests import sizes
from tests.workflows.customers import customers

NEW = customers(200, seed=1)


def test_intervals_and_reasons_are_the_same_from_a_table_and_a_store(store, tmp_path, shrink):
    shrink(sizes.BATCHES_OF_16)
    model, new = bitstore.train(store, target="spend", time_limit=1e-9), NEW[:20]
    out = bitstore.predict(model, new, interval=0.8, reasons=2)
    assert list(out) == [
        "key",
        "prediction",
        "lower",
        "upper",
        "reason_1",
        "effect_1",
        "reason_2",
        "effect_2",
    ]
    np.testing.assert_allclose(out[["lower", "upper"]], model.predict_interval(new, 0.8))
    effects = bitstore.reasons(model, new)
    assert out["reason_1"].tolist() == effects.abs().idxmax(axis=1).tolist()
    np.testing.assert_allclose(
        out["effect_2"], [effects.loc[row, name] for row, name in out["reason_2"].items()], atol=1e-4
    )
    stored = bitstore.build(new, tmp_path / "new.zarr", like=store)
    pd.testing.assert_frame_equal(bitstore.predict(model, stored, interval=0.8, reasons=2), out, atol=1e-4)


def test_a_changed_column_is_named_if_the_model_reads_it(store, tmp_path, caplog):
    model = bitstore.train(store, model="knn", without="noise")
    bitstore.predict(model, NEW.assign(noise=1e9))
    assert not caplog.text
    changed = NEW.assign(spend=NEW["spend"] * 1000, age=np.nan)
    for source in (changed, bitstore.build(changed, tmp_path / "changed.zarr", like=store)):
        for job in (bitstore.predict, bitstore.score):
            caplog.clear()
            job(model, source)
            assert "spend" in caplog.text and "age" in caplog.text and "calls" not in caplog.text


@pytest.mark.parametrize(
    "options, message",
    [
        ({"interval": 0.9}, "model of numbers"),
        ({"interval": 90}, "such as 0.9"),
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": 0.2}, "two classes"),
        ({"where": "age > 3"}, "Give a store"),
    ],
)
def test_refusals(store, options, message):
    with pytest.raises(BitstoreError, match=message):
        bitstore.predict(bitstore.train(store, model="knn", target="plan"), NEW, **options)
