"""A store gives back the values that it was given."""

import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bitstore

N = 60
STEPS = np.random.default_rng(0).permutation(N) * 7919 * 10**6
GRADES = pd.CategoricalDtype(["low", "mid", "high", "top"], ordered=True)


def cycle(values, dtype=None):
    return pd.Series([values[row % len(values)] for row in range(N)], dtype=dtype)


COLUMNS = {
    "post": pd.Series(1500000000000000001 + STEPS),
    "hash": pd.Series(np.uint64(2**64 - 1) - STEPS.astype(np.uint64)),
    "account": cycle([2**62 + 1, 2**62 + 2, -(2**62) - 3]),
    "reply": pd.Series(1500000000000000001 + STEPS, dtype="Int64").mask(np.arange(N) % 7 == 0),
    "huge": pd.Series([10**25 + 7 * row for row in range(N)], dtype=object),
    "whole": cycle([Decimal(10**20 + 1), Decimal(5)]),
    "small": cycle([-3, 5, 100], "int8"),
    "count": cycle([1, None, 3, 4], "Int32"),
    "dose": cycle([0.1, 0.2, np.nan, 0.7], "float32"),
    "share": cycle([0.1, None, 0.3], "Float64"),
    "amount": pd.Series([Decimal(f"12345678901234567.{row:02}") for row in range(N - 1)] + [None]),
    "price": cycle([Decimal("19.99"), Decimal("0.10"), Decimal("5.00")]),
    "grade": cycle(["mid", "low", None, "high"], GRADES),
    "stars": cycle([5, 3, 1], pd.CategoricalDtype([5, 3, 1], ordered=True)),
    "shop": cycle(["north", "south", None], "category"),
    "ok": cycle([True, False, None], "boolean"),
    "seen": cycle([True, False, None], object),
    "flag": cycle([True, False]),
    "answer": cycle(["true", "FALSE", "True"]),
    "plan": cycle(["Pro", "pro", " Pro ", "basic", "?", "", None]),
    "code": cycle(["10001", "02134", "7", "3.10"]),
    "note": cycle(["a", None, "b"], "string"),
}
TABLE = pd.DataFrame({"x": np.random.default_rng(1).normal(size=N)} | COLUMNS)


def assert_bits_come_again(store):
    words = store.bits.words()
    shutil.rmtree(f"{store.location}/bits")
    assert bitstore.verify(store, repair=True).ok
    assert np.array_equal(bitstore.open(store).bits.words(), words)
    assert np.array_equal(store.layer.transform(store.table()).words(), words)


@pytest.mark.parametrize("role", ["keep", "carry"])
def test_a_frame_comes_back_from_a_build_and_its_copy(path, tmp_path, role):
    store = bitstore.build(TABLE, path, nodes=256, **{role: list(COLUMNS)})
    pd.testing.assert_frame_equal(store.table(), TABLE, check_exact=True)
    pd.testing.assert_frame_equal(
        bitstore.copy(store, tmp_path / "copy.zip").table(), TABLE, check_exact=True
    )
    assert_bits_come_again(store)


def test_added_columns_come_back(path):
    bitstore.build(TABLE[["x"]], path, nodes=64)
    store = bitstore.add(path, TABLE[list(COLUMNS)], keep=list(COLUMNS))
    pd.testing.assert_frame_equal(store.table(), TABLE, check_exact=True)


def test_a_matrix_of_long_integers_comes_back(path):
    matrix = np.column_stack([np.arange(N) % 9, COLUMNS["post"]])
    assert bitstore.build(matrix, path, nodes=64).table().to_numpy().tolist() == matrix.tolist()


def test_a_frame_comes_back_through_parquet(path, tmp_path):
    table = TABLE.drop(columns=["stars", "huge"])  # Parquet holds neither an order of numbers nor 80 bits.
    table.to_parquet(file := tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(
        bitstore.build(file, path, nodes=64, keep=list(table)).table(), table, check_exact=True
    )


def test_arrows_integers_and_decimals_come_back_from_parquet(path, tmp_path):
    names = ["x", "post", "hash", "reply", "amount", "dose", "grade"]
    pq.write_table(pa.table(TABLE[names]).replace_schema_metadata(), file := tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(
        bitstore.build(file, path, nodes=64).table(), TABLE[names], check_exact=True
    )


@pytest.mark.parametrize("role", ["keep", "carry"])
@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
def test_long_numbers_come_back_from_text(path, tmp_path, role, dialect):
    table = TABLE[["x", "post", "hash", "account", "reply", "amount"]]
    digits = table.amount.map(str, na_action="ignore").str.replace(".", dialect.get("decimal", "."))
    table.assign(amount=digits).to_csv(file := tmp_path / "table.csv", index=False, **dialect)
    store = bitstore.build(file, path, nodes=256, **{role: list(table)[1:]})
    pd.testing.assert_frame_equal(store.table(), table, check_exact=True)
    assert_bits_come_again(store)


@pytest.mark.parametrize("spelling", ["%.18e", "%.17g", "%.25f"])
def test_floats_that_are_printed_with_spare_digits_stay_floats(path, tmp_path, spelling):
    TABLE[["x"]].to_csv(file := tmp_path / "table.csv", index=False, float_format=spelling)
    pd.testing.assert_frame_equal(
        bitstore.build(file, path, nodes=64).table(), TABLE[["x"]], check_exact=True
    )


@pytest.mark.parametrize("role", ["keep", "carry"])
@pytest.mark.parametrize(
    ("first", "later", "dtype"),
    [
        (COLUMNS["post"], cycle([0.1, 2.0]), object),
        (cycle([0.1, 2.0]), COLUMNS["post"], object),
        (COLUMNS["post"], cycle([np.nan]), "Int64"),
        (COLUMNS["hash"], COLUMNS["small"], object),
        (COLUMNS["small"], COLUMNS["post"], "int64"),
        (COLUMNS["small"], COLUMNS["count"], "Int32"),
        (COLUMNS["dose"], COLUMNS["dose"], "float32"),
        (cycle([0.1, 0.3]), COLUMNS["dose"], "float64"),
        (COLUMNS["amount"], cycle([1, 2]), object),
        (COLUMNS["grade"], cycle(["top", "low"]), GRADES),
        (COLUMNS["grade"], cycle(["none", "low"]), "category"),
        (COLUMNS["ok"], COLUMNS["flag"], "boolean"),
        (cycle([None]), COLUMNS["hash"], "UInt64"),
    ],
)
def test_an_append_of_another_type_loses_nothing(path, role, first, later, dtype):
    bitstore.build(TABLE[["x"]].assign(v=first), path, nodes=64, **{role: "v"})
    store = bitstore.append(path, TABLE[["x"]].add(1).assign(v=later))
    given, back = pd.concat([first.astype(object), later.astype(object)]), store.table().v
    assert back.dtype == dtype and back.isna().tolist() == given.isna().tolist()
    assert back.dropna().tolist() == given.dropna().tolist()
    assert_bits_come_again(store)


@pytest.mark.parametrize("role", ["keep", "carry", "categorical"])
def test_appended_codes_keep_their_leading_zeros(path, tmp_path, role):
    (first := tmp_path / "west.csv").write_text("x,zip\n1,60601\n2,60602\n")
    (later := tmp_path / "east.csv").write_text("x,zip\n3,02134\n4,00501\n")
    bitstore.build(first, path, nodes=64, **{role: "zip"})
    store = bitstore.append(path, later)
    assert store.table().zip.tolist() == ["60601", "60602", "02134", "00501"]
    assert list(store.select(where="zip == '02134' or zip > 60601").rows) == [1, 2]


def test_a_store_like_another_has_the_types_of_its_own_table(path, tmp_path):
    lender = bitstore.build(TABLE[["x", "dose"]].astype(float), tmp_path / "lender", nodes=64)
    pd.testing.assert_frame_equal(
        bitstore.build(TABLE[["x", "dose"]], path, like=lender).table(), TABLE[["x", "dose"]]
    )


def test_a_damaged_file_of_an_earlier_batch_is_written_again_with_all_its_digits(path):
    first = TABLE[["x", "post", "amount"]]
    bitstore.build(first, path, nodes=64)
    table = bitstore.append(path, first.assign(post=0.5, amount=1)).table()
    (path / "table/0/0.parquet").unlink()
    assert bitstore.verify(path, first).ok
    pd.testing.assert_frame_equal(bitstore.open(path).table(), table, check_exact=True)


TICKS = pd.Series(pd.to_datetime(1_700_000_000_000_000_001 + STEPS * 1001, unit="ns")).mask(np.arange(N) == 7)
FINE = pd.DataFrame(
    {
        "x": TABLE.x,
        "tick": TICKS,
        "before_1970": TICKS - pd.Timedelta(days=30_000),
        "paris": TICKS.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        "delhi": TICKS.dt.tz_localize("UTC").dt.tz_convert("+05:30"),
        "wait": TICKS - TICKS[0],
    }
)


def assert_same_times(got, wanted):
    assert got.isna().equals(wanted.isna()) and (got.dropna() == wanted.dropna()).all(axis=None)


@pytest.mark.parametrize("role", ["keep", "carry"])
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_nanoseconds_come_back(path, tmp_path, role, form):
    table = FINE if form == "frame" else FINE.drop(columns="paris")  # Text does not name its zone.
    table.to_csv(file := tmp_path / "ticks.csv", index=False)
    store = bitstore.build(table if form == "frame" else file, path, nodes=256, **{role: list(table)[1:]})
    assert_same_times(store.table(), table)
    assert_same_times(pa.table(store).to_pandas(), table)
    assert list(store.select(where=f"tick == '{TICKS[3]}'").rows) == [3]
    assert len(store.select(where=f"tick > '{TICKS[3] - pd.Timedelta(1)}'")) == (TICKS[3] <= TICKS).sum()
    assert_bits_come_again(store)


def test_nanoseconds_change_no_bit(path, tmp_path):
    coarse = FINE[["x"]].assign(tick=TICKS.dt.floor("us"))
    words = bitstore.build(coarse, tmp_path / "coarse", nodes=256).bits.words()
    assert np.array_equal(bitstore.build(FINE[["x", "tick"]], path, nodes=256).bits.words(), words)


def test_nanoseconds_outlast_every_change(path):
    table = FINE[["x", "tick"]].assign(key=[f"k{row}" for row in range(N)])
    table.loc[:29, "tick"] = TICKS[:30].dt.floor("s")
    bitstore.build(table[:30], path, nodes=64, id="key")
    bitstore.append(path, table[30:])
    table.loc[2, "tick"] = TICKS[2]
    bitstore.update(path, table.loc[[2], ["key", "tick"]])
    bitstore.delete(path, ids=["k0"], erase=True)
    assert_same_times(bitstore.open(path).table().tick, table.tick[1:].reset_index(drop=True))


def test_an_open_end_beside_nanoseconds_gives_microseconds(path, tmp_path):
    bitstore.build(FINE[["x", "tick"]], path, nodes=64)
    (file := tmp_path / "open.csv").write_text("x,tick\n1,9999-12-31 23:59:59.9999999\n")
    store = bitstore.append(path, file)
    wanted = np.append(TICKS.to_numpy("M8[us]"), np.datetime64("9999-12-31T23:59:59.999999"))
    for got in (store.table(), pa.table(store).to_pandas()):
        np.testing.assert_array_equal(got.tick.to_numpy(), wanted)


def test_times_with_nanoseconds_have_a_history(path, tmp_path):
    table = FINE[["x", "tick"]].assign(shop=cycle(["north", "south"])).dropna()
    stores = [
        bitstore.build(each, place, "x", nodes=64, time="tick", entity="shop").table().drop(columns="tick")
        for each, place in (
            (table, path),
            (table.assign(tick=table.tick.dt.floor("us")), tmp_path / "coarse"),
        )
    ]
    pd.testing.assert_frame_equal(*stores)
