"""A row on its own takes short cuts, and must get the answer that it gets among many."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st
from sklearn.pipeline import make_pipeline

import bitstore
from bitstore.schema import Column
from bitstore.tables.cells.levels import Coder


def table(n_rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
            "count": random.integers(0, 9, n_rows),
            "colour": random.choice(["red", " Green", "blue", "?", f"only in {seed}"], n_rows),
            "grade": pd.Categorical(random.choice(["a", "b", None], n_rows)),
            "code": pd.Categorical(random.choice([10, 20, 30 + seed], n_rows)),
            "paid": random.random(n_rows) < 0.5,
        }
    )
    return frame, np.sin(frame["size"].fillna(0)) + (frame.grade == "a") + frame["count"] * frame.paid / 9


@pytest.mark.parametrize("solver", ["exact", "blend"])
@pytest.mark.parametrize("kind", ["mixed", "dense"])
def test_a_pipeline_and_its_loaded_model_predict_a_row_as_they_do_a_batch(tmp_path, solver, kind):
    (X, y), (new, _) = table(200, 0), table(40, 1)
    pipeline = make_pipeline(
        bitstore.RandomLayer(300, kind), bitstore.KernelRegressor(solver=solver, time_limit=1e-9)
    )
    together = pipeline.fit(X, y).predict(new)
    bitstore.save(pipeline, tmp_path / "model")
    loaded = bitstore.load(tmp_path / "model")
    frames = [new.iloc[[row]] for row in range(len(new))]
    for model, rows in ((pipeline, frames), (loaded, frames), (loaded, new.to_dict("records"))):
        np.testing.assert_allclose(np.concatenate([model.predict(row) for row in rows]), together, atol=1e-4)


WORDS = st.text(" \t\xa0\x1cab?Nan01.", max_size=4)


@given(st.lists(WORDS | st.none(), min_size=1) | st.lists(st.integers(-2, 12), min_size=1), st.booleans())
def test_a_cell_gets_the_same_code_alone_and_among_many(values, as_dictionary):
    coder = Coder.of(Column("c", "category", ("0", "1", "10", "a", "ab", "b")))
    cells = pa.array(values * 33).dictionary_encode() if as_dictionary else pa.array(values * 33)
    assert [coder(cells[at : at + 1])[0] for at in range(len(values))] == coder(cells)[: len(values)].tolist()
