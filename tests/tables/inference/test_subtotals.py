"""Totals and subtotals are no data, in whatever form a table comes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

import bitstore
from bitstore import BitstoreError, TableError
from bitstore.tables.inference.subtotals import find_subtotals


def sales(n_rows=120):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": np.repeat(["east", "north", "south", "west"], n_rows // 4),
            "units": random.integers(1, 30, n_rows),
            "margin": random.normal(0, 50, n_rows).round(2),
            "revenue": random.gamma(3, 100, n_rows).round(2),
        }
    )


def sums_of(rows, label):
    return pd.DataFrame([{"region": label, **rows.sum(numeric_only=True)}])


def with_total(frame, label="Total"):
    return pd.concat([frame, sums_of(frame, label)], ignore_index=True)


def saved(frame, path):
    writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet}
    if path.suffix in writers:
        writers[path.suffix](path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    return path


FORMS = {
    "frame": lambda frame, _: frame,
    "arrow": lambda frame, _: pa.table(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, 3),
    "parquet": lambda frame, folder: saved(frame, folder / "sales.parquet"),
    "json": lambda frame, folder: saved(frame, folder / "sales.jsonl"),
    "csv": lambda frame, folder: saved(frame, folder / "sales.csv"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n_rows", "label"), [(12, "Total"), (120, None), (3000, "all regions")])
def test_a_last_row_of_sums_is_left_out(form, n_rows, label, read, tmp_path):
    source = FORMS[form](with_total(frame := sales(n_rows), label), tmp_path)
    got = read(source, "revenue")
    got.assert_same(read(frame, "revenue"))
    assert "sums" in got.notes
    assert len(read(source, "revenue", skip_footer=0).block) == n_rows + 1
    assert len(read(source, "revenue", skip_footer=3).block) == n_rows - 2


def test_a_frames_totals_are_left_out_of_stores_and_scores_but_every_row_is_predicted(tmp_path):
    frame = sales().drop(columns="region")
    frame.loc["Total"] = frame.sum()
    X, y = frame.drop(columns="revenue"), frame["revenue"]
    store = bitstore.build(X, tmp_path / "store", y, nodes=64)
    assert store.target.tolist() == y.tolist()[:-1]
    model = bitstore.train(store, model="ridge")
    assert len(model.predict(X)) == len(bitstore.predict(model, X)) == 121
    assert bitstore.score(model, frame) == bitstore.score(model, frame[:-1])
    assert bitstore.append(store.location, frame * 2).n_rows == 240
    with pytest.raises(BitstoreError, match="Fit on the first 120 rows"):
        bitstore.Ridge().fit(X, y)


@pytest.mark.parametrize("form", ["frame", "sales.parquet", "sales.csv", "sales.jsonl"])
@pytest.mark.parametrize("n_rows", [12, 2000])
@pytest.mark.parametrize("above", [False, True])
def test_subtotals_are_refused_with_their_rows(form, n_rows, above, read, tmp_path):
    groups = ([rows, sums_of(rows, region)] for region, rows in sales(n_rows).groupby("region"))
    frame = pd.concat([part for group in groups for part in group[:: -1 if above else 1]], ignore_index=True)
    source = frame if form == "frame" else saved(frame, tmp_path / form)
    with pytest.raises(TableError, match=f"subtotals, first in rows {1 if above else n_rows // 4 + 1}, "):
        read(source, "revenue")
    assert len(read(source, "revenue", skip_footer=0).block) == n_rows + 4


def test_a_total_above_the_table_is_refused(read):
    with pytest.raises(TableError, match="first in row 1, "):
        read(pd.concat([sums_of(sales(), "All"), sales()]))


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(4, 300))
def test_ordinary_numbers_have_no_subtotals(seed, n):
    random = np.random.default_rng(seed)
    columns = [
        random.integers(-3, 4, n),
        random.poisson(1, n),
        random.integers(1, 10, n) * 100,
        random.normal(size=n).round(1),
        random.lognormal(3, 2, n).round(2),
        random.exponential(size=n).cumsum(),
        np.arange(n),
        np.full(n, 12345.67),
        np.resize([105, 250, 355], n),
        2.0 ** (np.arange(n) % 30),
        *[np.linspace(0, 1, n)] * 3,
    ]
    assert find_subtotals(np.array(columns, float)) == []
