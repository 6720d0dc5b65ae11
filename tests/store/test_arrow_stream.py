"""A store read as a table: `head`, the Arrow stream, and `show`."""

from decimal import Decimal
from pathlib import Path
from unittest import mock

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import bitstore
from bitstore import BitstoreError, StoreError
from tests import sizes
from tests.cli.runner import run
from tests.store import kit
from tests.tables.every_type import every_type

N = 120
SHORT_RUNS = {"store.table.FRAME_ROWS": 32, "store.table.FIRST_ROWS": 8}


@pytest.fixture(autouse=True)
def short_runs():
    with kit.small_chunks(), sizes.shrunk(SHORT_RUNS):
        yield


def typed():
    rows = np.arange(N)
    return pd.DataFrame(
        {
            "key": rows * 7,
            "small": rows.astype(np.int8),
            "single": (rows / 8).astype(np.float32),
            "long": pd.array([None if row == 99 else 2**60 + row % 5 for row in rows], "Int64"),
            "price": [Decimal(int(row)) / (4 if row > 100 else 1) for row in rows],
            "size": pd.Categorical.from_codes(rows % 3, ["S", "M", "L"], ordered=True),
            "city": pd.Categorical(np.where(rows < 60, "Lima", "Oslo")),
            "late": [None] * 100 + ["x", "y"] * 10,
            "sure": pd.array([True, False, None] * 40, "boolean"),
            "seen": pd.date_range("2024-03-01", periods=N, freq="7h", tz="Europe/Oslo", unit="us"),
            "y": rows % 2 == 0,
        }
    )


def test_pandas_polars_and_duckdb_get_the_frame_that_went_in(tmp_path):
    frame = typed()
    store = bitstore.build(frame, tmp_path / "store", "y", id="key", nodes=64, drop_identifiers=False)
    assert len(list(store.to_arrow())) > 2
    pd.testing.assert_frame_equal(pa.table(store).to_pandas(), frame)
    expected = pa.Table.from_pandas(frame).to_pylist()
    assert pl.DataFrame(store).to_dicts() == expected
    assert pa.table(duckdb.sql("select * from store")).to_pylist() == expected
    assert duckdb.sql("select small from store limit 2").fetchall() == [(0,), (1,)]
    bitstore.show(store, tmp_path / "rows.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "rows.parquet"), frame)


def test_a_type_holds_the_values_of_every_row(tmp_path):
    whole = [str(row % 9) for row in range(N)]
    first = pd.DataFrame({"count": whole, "amount": whole, "code": whole, "long": whole, "flag": "true"})
    more = first[:2].assign(amount="2.5", code="007", long=str(2**70), flag="perhaps")
    options = {"nodes": 64, "categorical": "code", "carry": "flag"}
    bitstore.build(kit.csv(tmp_path / "first.csv", first), tmp_path / "store", **options)
    store = bitstore.append(tmp_path / "store", kit.csv(tmp_path / "more.csv", more))
    table = pa.table(store)
    assert table.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.decimal128(22), pa.string()]
    assert table.to_pylist()[-3:-1] == [
        {"count": 2, "amount": 2.0, "code": "2", "long": 2, "flag": "true"},
        {"count": 0, "amount": 2.5, "code": "007", "long": 2**70, "flag": "perhaps"},
    ]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_what_show_writes_gives_the_stored_bits_again(tmp_path, seed, name):
    store = bitstore.build(every_type(seed + 1), tmp_path / "store", "label", nodes=128)
    run("show", tmp_path / "store", "-o", tmp_path / name)
    for table in (tmp_path / name, store):
        np.testing.assert_array_equal(store.layer.transform(table).words(), store.bits.words())
    assert len(pl.DataFrame(store)) == duckdb.sql("select count(*) from store").fetchall()[0][0] == N


def test_a_view_gives_its_rows_and_columns_with_the_id_and_the_target(tmp_path):
    store = kit.build(frame := kit.frame(N), tmp_path / "store")
    for view, rows, columns in (
        (store, frame, list(frame)),
        (store.select(where="a > 0", without="b"), frame[frame.a > 0], ["a", "colour", "name", "y"]),
        (store.select(only="b").take([3, 70]), frame.iloc[[3, 70]], ["b", "name", "y"]),
        (store.select("colour", only="a"), frame, ["a", "colour", "name"]),
        (store.where("a > 9"), frame[:0], list(frame)),
    ):
        assert pa.table(view).to_pydict() == rows[columns].to_dict("list")
        assert view.head().to_dict("split") == rows[columns].head().to_dict("split")


def test_a_sparse_store_is_given_dense(tmp_path):
    matrix = scipy.sparse.random_array((N, 30), density=0.1, rng=0, format="csr")
    store = bitstore.build(matrix, tmp_path / "store", nodes=64)
    np.testing.assert_array_equal(pa.table(store).to_pandas(), matrix.toarray())


def test_rows_are_read_on_demand_and_damage_is_an_error(tmp_path):
    store = kit.build(frame := kit.frame(400), tmp_path / "store")
    max((tmp_path / "store/table/0").glob("*.parquet"), key=lambda file: int(file.stem)).write_bytes(b"lost")
    assert store.head(2)["name"].tolist() == frame["name"][:2].tolist()
    assert next(pa.RecordBatchReader.from_stream(store))["a"].to_pylist() == frame["a"][:32].tolist()
    with pytest.raises(StoreError):
        bitstore.show(store, tmp_path / "rows.csv")
    assert not (tmp_path / "rows.csv").exists()
    with pytest.raises(duckdb.Error, match="verify"):
        duckdb.sql("select sum(a) from store").fetchall()


def test_show_chooses_rows_columns_and_versions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kit.build(frame := kit.frame(N), "store")
    bitstore.append("store", kit.frame(9, 1))
    assert run("show store --at 1").frame().equals(frame)
    red = frame[frame.colour == "red"][["name", "y", "a"]]
    assert run("show store --at 1 --only Y --only a --where \"colour == 'red'\"").out == red.to_csv(
        index=False, lineterminator="\n"
    )
    assert bitstore.show("store", where="colour == 'red'", only=["y", "a"], at=1).equals(red)
    assert run("show store --only a --where 'a > 9'")[:2] == ("name,a\n", "No row meets --where.\n")
    run("show store --where 'a > 9' -o none.parquet")
    assert pq.read_table("none.parquet").shape == (0, 5)
    assert "not a column" in run("show store --only c", code=1).err
    assert "would destroy" in run("show store -o store/zarr.json --overwrite", code=1).err


def test_a_terminal_gets_the_first_rows(tmp_path):
    kit.build(kit.frame(N).assign(colour=["\x1b[2J" + "long" * 20, None] * 60), tmp_path / "store")
    with mock.patch("bitstore.cli.showing.sys") as system:
        system.stdout.isatty.return_value = True
        shown = run("show", tmp_path / "store")
    lines = shown.out.splitlines()
    assert len(lines) == 21 and "20 of 120 rows" in shown.err and "\x1b" not in shown.out
    assert lines[1].split()[2].endswith("…") and lines[2].split()[2:] == ["é0-1", "yes"]


def test_a_store_without_its_columns_gives_its_id_and_target_on_request(tmp_path):
    kit.build(frame := kit.frame(), tmp_path / "store")
    bits = bitstore.copy(tmp_path / "store", tmp_path / "bits", bits_only=True)
    with pytest.raises(BitstoreError, match="bits only"):
        bits.head()
    assert run("show --only y", tmp_path / "bits").frame().equals(frame[["name", "y"]])


@pytest.mark.parametrize("name", ["dense", "mixed"])
def test_a_store_of_format_2_is_a_table_too(name):
    store = bitstore.open(Path(__file__).parents[1] / f"fixtures/format2/{name}.zip")
    assert pa.table(store).shape == store.table().shape
    np.testing.assert_array_equal(store.layer.transform(store).words(), store.bits.words())
