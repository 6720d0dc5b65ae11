"""Every type of column gives the same bits from the store as from its source, through every operation."""

import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bitstore
from bitstore.store.operations.chunk_shapes import CHUNKS
from tests.tables.every_type import KINDS, every_type

FIRST, MORE = every_type(0), every_type(4, 50)
WHOLE = pd.concat([FIRST, MORE], ignore_index=True)
LATER = ["term", "seen", "job", "review", "tags", "embedding"]


def assert_bits_follow_from(store, table):
    words = store.layer.transform(table).words()
    assert np.array_equal(store.bits.words(), words)
    shutil.rmtree(f"{store.location}/bits")
    assert bitstore.verify(store, repair=True).ok
    assert np.array_equal(bitstore.open(store).bits.words(), words)


@pytest.fixture
def store(path, monkeypatch):
    monkeypatch.setitem(CHUNKS, "bits", (64, 48))
    bitstore.build(FIRST.drop(columns=LATER), path, "label", nodes=128)
    bitstore.add(path, FIRST[LATER])
    return bitstore.append(path, MORE)


def test_bits_come_again_from_columns_that_were_built_added_and_appended(store):
    assert store.columns == KINDS | {"label": "category"}
    assert_bits_follow_from(bitstore.widen(store, nodes=store.n_nodes + 100), WHOLE)
    assert np.array_equal(store.layer.transform(store.table()).words(), store.bits.words())


def test_conditions_on_every_type(store):
    terms = pd.to_numeric(WHOLE.term, errors="coerce")
    for where, mask in {
        "term > 100 or term == 'Indefinite'": (terms > 100) | (WHOLE.term == "Indefinite"),
        "term.isna()": WHOLE.term.isna(),
        "seen >= '2023-07-01' and seen.dt.hour < 12": (WHOLE.seen >= "2023-07-01")
        & (WHOLE.seen.dt.hour < 12),
        "month < '2020-01'": WHOLE.month.dt.year < 2020,
        "clock < '12:00'": np.array([time.hour < 12 for time in WHOLE.clock]),
        "wait > '3 days'": WHOLE.wait > pd.Timedelta(days=3),
        "member == False": ~WHOLE.member,
        "doors == 2 or doors == '5more'": WHOLE.doors.isin(["2", "5more"]),
        "review.str.contains('refund')": WHOLE.review.str.contains("refund").fillna(False),
        "tags.str.len() > 1": WHOLE.tags.str.len() > 1,
    }.items():
        assert list(store.select(where=where).rows) == list(np.flatnonzero(mask)), where


def test_a_sparse_store_gains_a_column_and_rows(path):
    X = scipy.sparse.random_array((70, 30), density=0.2, format="csr", rng=0)
    table = pd.DataFrame(X.toarray(), columns=[f"column{j + 1}" for j in range(30)]).assign(
        extra=np.arange(70) % 9
    )
    bitstore.build(X[:50], path, nodes=100)
    bitstore.add(path, table[["extra"]][:50])
    store = bitstore.append(path, table[50:])
    assert store.table().to_numpy().tolist() == table.to_numpy().tolist()
    assert_bits_follow_from(store, table)


def test_names_that_parquet_could_misread_come_back_as_they_were(path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        random.normal(size=(40, 4)).round(2), columns=["t.number", "a.b", "index", "__index_level_0__"]
    )
    table["t"] = ["unknown", 1.5, 2.5, 3.5] * 10
    store = bitstore.build(table, path, nodes=64)
    for name in table:
        assert store.table(name)[name].tolist() == table[name].tolist()
    assert len(store.select(where="index > 0")) == (table["index"] > 0).sum()
