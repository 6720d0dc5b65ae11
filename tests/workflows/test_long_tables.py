"""Training with the arrays of a long table on disk. Here a table is long from 1,001 rows on."""

import os

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore.io.arrays import collect, is_on_disk
from bitstore.learners.boosting.pages import PageLayout
from bitstore.learners.folds import Splitter

N_ROWS = 4000
QUICK = {"max_iter": 32, "max_leaf_nodes": 6}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=["a", "b", "c"]).astype({"c": np.float32})
    table["when"] = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(
        rng.integers(900, size=N_ROWS), "D"
    )
    days = (table["when"] - table["when"].min()).dt.days
    table["amount"] = (table["a"] + days / 50 + rng.normal(size=N_ROWS)).mask(rng.random(N_ROWS) < 0.05)
    table["kind"] = pd.Series(np.array(["low", "mid", "high"])[np.digitize(table["a"] + table["b"], [-1, 2])])
    table["kind"] = table["kind"].mask(rng.random(N_ROWS) < 0.05)
    table["grade"] = pd.Series(rng.integers(4, size=N_ROWS), dtype="Int64").mask(rng.random(N_ROWS) < 0.1)
    return table.assign(
        mass=rng.integers(3, size=N_ROWS) / 2, shop=rng.integers(700, size=N_ROWS), flag=table["b"] > 1
    )


@pytest.fixture(scope="module")
def store(table, tmp_path_factory):
    doubled = pd.concat([table, table[: N_ROWS // 4]], ignore_index=True)
    return bitstore.build(doubled, tmp_path_factory.mktemp("long") / "store", target="amount", nodes=512)


@pytest.fixture
def long(monkeypatch):
    monkeypatch.setattr("bitstore.io.arrays.MEMORY_ROWS", 1000)
    monkeypatch.setattr("bitstore.io.arrays.BLOCK_ROWS", 300)
    monkeypatch.setattr("bitstore.learners.folds.STRATIFIED_ROWS", 500)


@pytest.fixture
def unmapped(long, monkeypatch):
    """Whatever reads an array whole, through its memory map, finds nonsense there."""
    nonsense = lambda file, _: bytearray(b"\x7f" * os.fstat(file).st_size)  # noqa: E731
    monkeypatch.setattr("bitstore.io.arrays.mmap", type("Module", (), {"mmap": nonsense}))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight": "mass", "times": "when", "where": "b < 1"},
        {"offset": "c", "times": True, "parameters": {"loss": "huber", "validation_fraction": 0.2}},
        {"target": "kind", "weight": "mass", "where": "c > -1", "parameters": {"class_weight": "balanced"}},
        {"target": "flag", "without": "b", "times": "when", "offset": "c"},
    ],
)
def test_boost_learns_from_disk_what_it_learns_from_memory(store, table, options, long, monkeypatch, request):
    options = options | {"model": "boost", "parameters": QUICK | options.get("parameters", {})}
    with monkeypatch.context() as patch:
        patch.setattr("bitstore.learners.boosting.estimators.on_cluster", lambda: True)
        expected = bitstore.train(store, **options)
    request.getfixturevalue("unmapped")
    model = bitstore.train(store, **options)
    assert len(model.trees_.splits) > 32 and model.training_["rows"] == expected.training_["rows"]
    np.testing.assert_array_equal(model.trees_.splits, expected.trees_.splits)
    np.testing.assert_array_equal(model.predict(table[:200]), expected.predict(table[:200]))
    assert model.validation_error_ == expected.validation_error_
    assert model.training_["trivial_error"] == pytest.approx(expected.training_["trivial_error"])
    if hasattr(model, "predict_interval"):
        np.testing.assert_array_equal(*(each.predict_interval(table[:200]) for each in (model, expected)))


@pytest.mark.parametrize("name", ["a", "c", "when", "amount", "kind", "grade", "mass", "shop", "flag"])
def test_a_long_column_is_read_as_a_short_one(store, name, request):
    tasks = [None] + ["regression"] * (name not in ("kind", "flag"))
    tasks += ["classification"] * (name not in ("a", "c", "when", "amount"))
    view = store.select(where="b < 1")
    expected = [view.column(name, task) for task in tasks]
    request.getfixturevalue("unmapped")
    for task, (target, values) in zip(tasks, expected, strict=True):
        found, own = store.select(where="b < 1").column(name, task)
        assert found == target and is_on_disk(own) and own.dtype == values.dtype
        np.testing.assert_array_equal([*own[:1000], *own[-1000:]], [*values[:1000], *values[-1000:]])


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_sample_splits_long_groups_and_times(on_disk, unmapped):
    keys = np.random.default_rng(0).integers(1500, size=10 * N_ROWS) + 0.5
    given = collect(np.array_split(keys, 5)) if on_disk else keys

    def whole(values):
        return np.concatenate([values[at : at + 1000] for at in range(0, len(keys), 1000)])

    held = whole(Splitter(groups=given).holdout(0.2, 0))
    assert held.mean() == pytest.approx(0.2, abs=0.04) and not set(keys[held]) & set(keys[~held])
    held = whole(Splitter(times=given).holdout(0.2, 0))
    assert held.mean() == pytest.approx(0.2, abs=0.06) and keys[held].min() > keys[~held].max()
    ranges = pd.Series(keys).groupby(whole(Splitter(times=given).stretches(0))).agg(["min", "max"]).to_numpy()
    assert len(ranges) == 10 and (np.diff(ranges[::-1].ravel()) > 0).all()


@pytest.mark.parametrize("shape", [(20_000,), (25_601, 2)])
def test_each_page_is_dealt_its_own_rows(shape, unmapped, monkeypatch):
    monkeypatch.setattr("bitstore.learners.boosting.pages.PAGE_ROWS", 1100)
    layout, values = PageLayout(shape[0], 64, 1), np.random.default_rng(0).normal(size=shape)
    of_page = layout.deal(collect(np.array_split(values, 9)))
    assert layout.n_pages == 16 and layout.page_rows > 1024
    for page in range(layout.n_pages):
        np.testing.assert_array_equal(of_page(page), values[layout.rows(page).clip(max=len(values) - 1)])


def test_other_jobs_take_a_long_table_too(store, long):
    options = {"where": "b < 1", "weight": "mass"}
    assert (
        bitstore.train(store, model="boost", groups="shop", parameters=QUICK, **options).validation_error_ < 2
    )
    assert bitstore.train(store, model="ridge", times="when", **options).training_["rows"] > 2000
    result = bitstore.evaluate(store, "boost", folds=2, parameters=QUICK, **options)[-1]
    assert result["rmse"] < 2
    target = store.target
    assert type(target) is np.ndarray and len(target) == len(store)
