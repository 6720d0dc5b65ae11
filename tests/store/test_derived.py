"""History and related tables through the store's commands, against pandas."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bitstore
from bitstore.errors import BitstoreError
from bitstore.store.derived import deriving, serving
from bitstore.store.derived.relations import relations_of
from bitstore.store.operations import chunk_shapes
from tests.history.oracle import brute_force
from tests.store import kit

START = pd.Timestamp("2024-01-01")
SHOPS = pd.DataFrame(
    {"shop": ["a", "b", "c", "z"], "area": [10.0, 20.0, None, 5.0], "town": ["Lima", "Oslo", "Lima", "Bern"]}
)


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(deriving, "MOST_PART_ROWS", 32)
    monkeypatch.setitem(chunk_shapes.CHUNKS, "bits", (16, 64))


def days(numbers):
    return START + pd.to_timedelta(np.asarray(numbers, float), unit="D")


def sales(first_id, n_rows, span, seed=0, missing=0.1):
    """With tied times, missing keys and missing labels, in no order."""
    random = np.random.default_rng([seed, first_id])
    table = pd.DataFrame(
        {
            "id": [f"r{number}" for number in range(first_id, first_id + n_rows)],
            "day": days(random.integers(*span, n_rows)),
            "shop": random.choice(list("abcd"), n_rows),
            "price": random.normal(5, 1, n_rows).round(2),
            "sold": random.normal(50, 10, n_rows).round(1),
        }
    )
    for name in ("shop", "sold"):
        table[name] = table[name].mask(random.random(n_rows) < missing)
    return table


def visits(n_rows, span, seed=0):
    random = np.random.default_rng([seed, n_rows, *span])
    return pd.DataFrame(
        {
            "shop": random.choice(list("abcz"), n_rows),
            "at": days(random.integers(*span, n_rows) + 0.5),
            "spent": random.gamma(2, 10, n_rows).round(2),
            "paid": random.choice(["card", "cash", "bill"], n_rows),
        }
    )


def build(table, path, **options):
    return bitstore.build(
        table, path, "sold", id="id", nodes=256, **{"time": "day", "entity": "shop"} | options
    )


def with_relations(table, path, events, **options):
    build(table, path, **options)
    bitstore.add(path, SHOPS[:3], on="shop", name="shops")
    return bitstore.add(path, events, on="shop", time="at", name="visits")


def check(store, table, events=None, shops=None):
    """The derived columns are those of the oracle, and the bits those of the layer on the stored table."""
    stored = store.table()
    assert stored["id"].tolist() == table["id"].tolist()
    for relation in relations_of(store.snapshot.record):
        if history := relation.history:
            expected = brute_force(history, table, events if relation.table else None)
            names = [column.name for column in history.columns]
            np.testing.assert_allclose(stored[names].to_numpy(float), expected, rtol=1e-4, atol=1e-4)
        else:
            names = [column.name for column in relation.columns(store.layer.schema)]
            expected = table[["shop"]].merge(shops, how="left", on="shop")
            pd.testing.assert_frame_equal(stored[names], expected[names], check_dtype=False)
    assert np.array_equal(store.bits.words(), store.layer.transform(stored).words())


@pytest.mark.parametrize(("seed", "gap"), [(0, None), (1, "36h")])
def test_any_changes_leave_the_history_of_the_final_table(path, seed, gap):
    random, table, events, shops = (
        np.random.default_rng(seed),
        sales(0, 70, (0, 20), seed),
        visits(40, (0, 20)),
        SHOPS[:3],
    )
    check(with_relations(table, path, events, gap=gap), table, events, shops)
    steps = ["next", "late", "label", "move", "insert", "delete", "events", "late events", "shop", "next"]
    for number, step in enumerate(random.permutation(steps), 1):
        today, some = (table["day"].max() - START).days, table.sample(5, random_state=number)
        if step in ("next", "late", "insert"):
            new = sales(100 * number, 15, (today, today + 3) if step == "next" else (0, today), seed)
            bitstore.update(path, new, insert=True) if step == "insert" else bitstore.append(path, new)
            table = pd.concat([table, new], ignore_index=True)
        elif step in ("label", "move"):
            moved = {"shop": "b", "day": days(random.integers(0, today, 5))}
            new = some[["id"]].assign(
                **({"sold": random.normal(80, 5, 5).round(1)} if step == "label" else moved)
            )
            bitstore.update(path, new)
            table.loc[new.index, new.columns] = new
        elif step == "delete":
            bitstore.delete(path, ids=some["id"].tolist())
            table = table.drop(some.index).reset_index(drop=True)
        elif step == "shop":
            bitstore.append(
                path, new := pd.DataFrame({"shop": ["d"], "area": [7.0], "town": ["Rome"]}), to="shops"
            )
            shops = pd.concat([shops, new])
        else:
            new = visits(10, (today, today + 5) if step == "events" else (0, today), seed)
            bitstore.append(path, new, to="visits")
            events = pd.concat([events, new], ignore_index=True)
        check(bitstore.open(path), table, events, shops)
    assert bitstore.verify(path).ok


def test_no_later_or_simultaneous_row_changes_a_rows_history(path):
    table, cut = sales(0, 80, (0, 20)), days(12)
    names = list((store := build(table, path)).layer.schema.derived)
    before, later = store.table(), table[table["day"] >= cut]
    after = bitstore.update(path, later[["id"]].assign(sold=999.0)).table()
    unaffected = table["day"] <= cut
    pd.testing.assert_frame_equal(after.loc[unaffected, names], before.loc[unaffected, names])
    assert not after.loc[~unaffected, names].equals(before.loc[~unaffected, names])


def test_an_append_in_time_order_summarises_only_its_own_rows(path, hook):
    with_relations(sales(0, 200, (0, 20)), path, visits(40, (0, 30)), gap="1d")
    counted, summarise = [], deriving.summarise
    hook(
        deriving,
        "summarise",
        lambda history, rows, *rest: counted.append(rows.n_rows) or summarise(history, rows, *rest),
    )
    bitstore.append(path, sales(500, 9, (19, 22)))
    assert counted == [9, 9]


def test_add_gives_a_store_the_history_that_a_build_would(path, tmp_path):
    table = sales(0, 90, (0, 30)).assign(brand=np.resize([1, 2], 90))
    options = {"time": "day", "entity": ["shop,brand", ["brand"]], "gap": "1d"}
    built = build(table, tmp_path / "built.zarr", **options)
    bitstore.build(table, path, "sold", id="id", nodes=128)
    added = bitstore.add(path, **options)
    pd.testing.assert_frame_equal(added.table(), built.table())
    check(added, table)
    assert bitstore.add(path, **options).version == added.version
    assert build(table, tmp_path / "built.zarr", **options).version == built.version
    with pytest.raises(BitstoreError, match="exists"):
        build(table, tmp_path / "built.zarr", **options | {"gap": "2d"})


def test_a_looked_up_column_can_be_an_entity_and_keys_may_have_other_names(path):
    table = sales(0, 90, (0, 30))
    bitstore.build(table, path, "sold", id="id", nodes=128)
    bitstore.add(path, SHOPS.rename(columns={"shop": "code"}).assign(price=1.5), on="shop=code")
    store = bitstore.add(path, time="day", entity="town")
    assert "lookup.price" in store.columns
    joined = table.merge(SHOPS, how="left", on="shop")
    history = relations_of(store.snapshot.record)[1].history
    names = [column.name for column in history.columns]
    np.testing.assert_allclose(store.table(names), brute_force(history, joined), rtol=1e-4, atol=1e-4)
    model = bitstore.train(store, model="ridge", only="history")
    pd.testing.assert_frame_equal(bitstore.predict(model, table, store=path), bitstore.predict(model, store))


def test_a_time_and_an_entity_that_look_like_identifiers_are_kept(path):
    table = pd.DataFrame(
        {"row_id": range(300), "user_id": np.arange(300) % 290 * 7919, "x": np.arange(300) % 7}
    )
    store = bitstore.build(
        table.assign(y=table["x"] ** 2 % 5 + 0.5), path, "y", time="row_id", entity="user_id"
    )
    assert store.table()["number of rows by user_id"].tolist() == [0] * 290 + [1] * 10


def test_a_lookup_larger_than_the_budget_gives_the_same_values(path, hook, caplog):
    table, init = sales(0, 90, (0, 30)), deriving.LookupTable.__init__
    build(table, path)
    hook(
        deriving.LookupTable,
        "__init__",
        lambda self, rows, keys, columns, room: init(self, rows, keys, columns, 0),
    )
    check(bitstore.add(path, SHOPS, on="shop"), table, shops=SHOPS)
    assert (
        f"{(~table['shop'].isin(SHOPS['shop'])).sum()} of 90 rows found no match in 'lookup'."
        in caplog.messages
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.concat([SHOPS, SHOPS[1:2]]), {"on": "shop"}, "'shop' 'b' is repeated"),
        (SHOPS.assign(shop=[1, 2, 3, 4]), {"on": "shop"}, "different types.*text.*numbers"),
        (SHOPS.assign(day=list("wxyz")), {"on": "day"}, "different types.*dates.*text"),
        (SHOPS, {"on": "price"}, "on='price' is not a column"),
        (SHOPS.assign(sold=range(4)), {"on": "sold"}, "the target"),
        (SHOPS[["shop"]], {"on": "shop"}, "no column to look up"),
        (SHOPS, {"on": "shop", "gap": "1d"}, "table of events"),
        (SHOPS, {"time": "day"}, "joined by `on`"),
        (visits(9, (0, 9)).assign(at=range(9)), {"on": "shop", "time": "at"}, "cannot be compared"),
        (
            visits(9, (0, 9)).assign(at=days(range(9)).tz_localize("UTC")),
            {"on": "shop", "time": "at"},
            "time zone",
        ),
        (visits(9, (0, 9)), {"on": "shop", "time": "paid"}, "no dates or numbers"),
        (visits(9, (0, 9)), {"on": "shop", "time": "at", "name": "history"}, "already"),
        (None, {"time": "day", "entity": "price"}, "has a history already"),
        (None, {}, "Give a table"),
    ],
)
def test_bad_tables_are_refused_and_change_nothing(path, table, options, message):
    before = build(sales(0, 40, (0, 9)), path)
    with pytest.raises(BitstoreError, match=message):
        bitstore.add(path, table, **options)
    assert bitstore.open(path).version == before.version


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "needs the column that orders"),
        ({"time": "shop", "entity": None}, "no dates or numbers"),
        ({"time": "sold"}, "the target"),
        ({"entity": "shpo"}, "entity='shpo' is not a column"),
        ({"kind": "dense"}, "dense"),
        ({"gap": 7}, "not a gap between dates"),
        ({"drop": "shop"}, "carry='shop'"),
    ],
)
def test_a_bad_timeline_is_refused_before_anything_is_written(path, options, message):
    with pytest.raises(BitstoreError, match=message):
        build(sales(0, 40, (0, 9)), path, **options)
    assert not list(path.rglob("*.parquet"))


def test_bad_rows_for_a_related_table_are_refused(path):
    with_relations(sales(0, 40, (0, 9)), path, events := visits(20, (0, 9)))
    for table, name, message in [
        (SHOPS[1:], "shops", "'b' is repeated"),
        (events, "visits", "already"),
        (events.drop(columns="at"), "visits", "lack 'at'"),
        (events, "vists", "It has 'shops', 'visits'"),
    ]:
        with pytest.raises(BitstoreError, match=message):
            bitstore.append(path, table, to=name)


# Choosing columns


def read_by(view):
    return {column.name for column in view.layer.schema_for(view.nodes).columns}


def test_a_targets_past_is_read_and_its_present_is_not(path):
    store = with_relations(sales(0, 150, (0, 30)), path, visits(60, (0, 30)))
    as_target, without = (read_by(store.select(**{keyword: "price"})) for keyword in ("target", "without"))
    assert "price less last price by shop" in read_by(store)
    assert {"last price by shop", "last sold by shop"} <= as_target
    assert not any(name.startswith("price") for name in as_target)
    assert not any("price" in name for name in without)
    assert not any("shop" in name or name in SHOPS for name in read_by(store.select(target="shop")))
    assert not any("visits" in name for name in read_by(store.select(without="visits")))
    assert read_by(store.select(only="shops")) == {"area", "town"}
    assert read_by(store.select(without=["history", "visits", "shops"])) == {"day", "shop", "price"}
    assert {"last price by shop", "shop"} <= read_by(store.select(only=["price", "shop"])) - {"day"}
    with pytest.raises(BitstoreError, match=r"select\(target='price'\)"):
        bitstore.BoostRegressor().fit(store.bits, store.table()["price"])


def test_a_carried_columns_past_is_read_only_to_predict_it(path):
    table = sales(0, 150, (0, 30)).assign(state=lambda rows: np.where(rows["price"] > 5.5, "late", "early"))
    store = build(table.assign(price=np.arange(150) % 11), path, carry="state")
    check(store, table.assign(price=np.arange(150) % 11))
    assert "last state=late by shop" in bitstore.train(store, model="logistic", target="state").columns_
    for model in (
        bitstore.train(store, model="ridge"),
        bitstore.BoostRegressor().fit(store.bits, store.target),
    ):
        assert not any("state" in name for name in model.columns_)


def test_a_target_that_equals_its_history_is_no_leak(path):
    table = sales(0, 300, (0, 100), missing=0)
    table["sold"] = table["shop"].map({"a": 1.5, "b": 2.25, "c": 3.5, "d": 9.75})
    assert bitstore.train(build(table, path, carry="shop"), model="ridge").target_.name == "sold"


def test_folds_follow_the_stores_time_and_leave_its_gap(path, tmp_path):
    store = build(table := sales(0, 200, (0, 60), missing=0), path, gap="5d")
    [scores] = bitstore.evaluate(store, "ridge", folds=1, output=tmp_path / "tested.csv")
    is_tested = table["id"].isin(pd.read_csv(tmp_path / "tested.csv")["id"])
    first = table["day"][is_tested].min()
    assert first > table["day"][~is_tested].max()
    guess = table["sold"][table["day"] < first - pd.Timedelta(days=5)].mean()
    assert scores["trivial"]["mae"] == pytest.approx((table["sold"][is_tested] - guess).abs().mean())
    by_default = bitstore.BoostRegressor().fit(store.bits, store.target)
    by_hand = bitstore.BoostRegressor().fit(store.bits, store.target, times=table["day"])
    assert by_default.validation_error_ == by_hand.validation_error_


# Serving


@pytest.fixture
def served(path):
    table = sales(0, 200, (0, 40))
    store = with_relations(table, path, visits(150, (0, 44)), gap="2d")
    return table, bitstore.train(store, model="ridge")


def test_new_rows_are_served_as_they_will_be_stored(served, path, tmp_path, monkeypatch):
    table, model = served
    new = sales(900, 30, (40, 42)).assign(shop=np.resize(["a", "d", "new", None, "z"], 30))
    bitstore.save(model, tmp_path / "sold.model")
    file = kit.csv(tmp_path / "new.csv", new.drop(columns="sold"))
    predicted = bitstore.predict(tmp_path / "sold.model", file, store=path)
    mixed = bitstore.predict(model, pd.concat([table[:20], new]), store=path)
    one = bitstore.predict(model, new.iloc[0].to_dict(), store=path)
    scores, ranks = (
        bitstore.score(model, new, store=path),
        bitstore.explain(model, new, store=path, repeats=1),
    )
    stored = bitstore.append(path, new)
    expected = bitstore.predict(model, stored)["prediction"].to_numpy()
    assert np.array_equal(predicted["prediction"], expected[200:])
    assert np.array_equal(mixed["prediction"], expected[np.r_[:20, 200:230]])
    assert one["prediction"][0] == pytest.approx(expected[200])
    assert scores["rmse"] == pytest.approx(bitstore.score(model, stored.take(np.r_[200:230]))["rmse"])
    assert "last sold by shop" in [column["column"] for column in ranks["columns"]]
    # Rows that carry the derived columns need no store, and an earlier version has no state to help it.
    assert np.array_equal(bitstore.predict(model, stored.table())["prediction"], expected)
    earlier = bitstore.open(path, at=stored.version - 1)
    assert np.array_equal(bitstore.predict(model, new, store=earlier)["prediction"], expected[200:])


def test_serving_refuses_what_training_never_saw(served, path, tmp_path):
    table, model = served
    with pytest.raises(BitstoreError, match="with `store`"):
        model.predict(table)
    with pytest.raises(BitstoreError, match=r"past the last time of the store.*`append`.*`gap`"):
        bitstore.predict(model, sales(900, 3, (90, 91)), store=path)
    with pytest.raises(BitstoreError, match="needs 'shop'"):
        bitstore.predict(model, table.drop(columns="shop"), store=path)
    with pytest.raises(BitstoreError, match="does not derive"):
        bitstore.predict(model, table, store=build(table, tmp_path / "other.zarr", gap="3d"))
    for day in range(40, 90, 10):
        bitstore.append(path, sales(1000 + day * 9, 30, (day, day + 10)))
    with pytest.raises(BitstoreError, match=r"last time of 'visits'.*to='visits'"):
        bitstore.predict(model, sales(900, 3, (90, 91)), store=path)


def test_an_open_store_reads_its_state_once(served, path, hook):
    store, row, read = bitstore.open(path), sales(900, 1, (40, 41)).assign(shop="a"), []
    get = serving.StoreShelf.get
    hook(serving.StoreShelf, "get", lambda shelf, name: read.append(name) or get(shelf, name))
    first, n_read = bitstore.predict(served[1], row, store=store), len(read)
    assert bitstore.predict(served[1], row, store=store).equals(first)
    assert len(read) == n_read


# Dropping, erasing, copying and repairing


def test_drop_takes_along_what_is_derived_from_a_column(path):
    table, events = sales(0, 90, (0, 30)), visits(60, (0, 30))
    with_relations(table, path, events)
    store = bitstore.drop(path, ["price", "town", "visits.paid"])
    assert not any(word in name for word in ("price", "town", "paid") for name in store.columns)
    new = sales(500, 10, (30, 32)).drop(columns="price")
    bitstore.append(path, more := visits(9, (29, 33)).drop(columns="paid"), to="visits")
    table, events = pd.concat([table, new], ignore_index=True), pd.concat([events, more])
    check(bitstore.append(path, new), table, events, SHOPS[:3])
    check(bitstore.drop(path, ["history", "shops"]), table, events)
    check(bitstore.add(path, time="day", entity="shop"), table, events)
    assert list(bitstore.drop(path, "day").columns) == ["id", "shop", "sold"]
    assert bitstore.verify(path).ok
    assert bitstore.train(path, model="ridge").columns_ == ["shop"]


def test_repair_derives_lost_files_again(path):
    table, events = sales(0, 90, (0, 30)), visits(60, (0, 30))
    store = with_relations(table, path, events)
    pages = [page for relation in relations_of(store.snapshot.record) for page in relation.pages.values()]
    for file in [*path.glob("table/[123]/32.parquet"), *path.rglob(pages[0]), path / "bits/c/0/0"]:
        file.unlink()
    assert bitstore.verify(path, repair=True).ok
    new = sales(500, 10, (30, 32))
    check(bitstore.append(path, new), pd.concat([table, new], ignore_index=True), events, SHOPS[:3])


def holds(folder, needle):
    """Whether a file of the store has these bytes, or a Parquet file these cells."""
    for file in filter(Path.is_file, folder.rglob("*")):
        data = file.read_bytes()
        if data.startswith(b"PAR1"):
            table = pq.read_table(pa.BufferReader(data))
            data = b" ".join([str(table.to_pydict()).encode(), data])
        if needle in data:
            return True
    return False


@pytest.mark.parametrize("way", ["erase", "copy"])
def test_no_deleted_value_survives(path, tmp_path, way):
    table, events = sales(0, 120, (0, 30)).assign(kind=np.resize(["new", "old"], 120)), visits(60, (0, 30))
    is_secret = table.index % 7 == 0
    table.loc[is_secret, ["price", "kind"]] = 123456.75, "zyzzyva"
    with_relations(table, path, events)
    needles = [b"zyzzyva", b"123456.75", np.float64(123456.75).tobytes()]
    assert all(holds(path, needle) for needle in needles)
    if way == "erase":
        bitstore.delete(path, "price > 100", erase=True)
    else:
        bitstore.copy(path, path := tmp_path / "copy.zarr", where="price < 100")
    assert not any(holds(path, needle) for needle in needles)
    table, new = table[~is_secret], sales(500, 10, (30, 32)).assign(kind="old")
    check(bitstore.append(path, new), pd.concat([table, new], ignore_index=True), events, SHOPS[:3])
    assert bitstore.verify(path).ok


@pytest.mark.parametrize("way", ["erase", "compact", "copy", "where"])
def test_erasure_takes_the_related_rows_that_only_deleted_rows_had(path, tmp_path, way):
    table, events = sales(0, 120, (0, 30)).replace({"b": "zyzzyva"}), visits(90, (0, 30))
    events.loc[events.shop == "b", ["shop", "spent", "paid"]] = "zyzzyva", 123456.75, "cheque"
    shops = SHOPS.replace({"b": "zyzzyva"}).astype(
        {"town": pd.CategoricalDtype(["Oslo", "Lima", "Bern"], True)}
    )
    build(table, path)
    bitstore.add(path, shops, on="shop", name="shops")
    bitstore.add(path, events, on="shop", time="at", name="visits")
    needles = [b"zyzzyva", b"Oslo", b"cheque", b"123456.75"]
    assert all(holds(path, needle) for needle in needles)
    if way != "where":
        bitstore.delete(path, "shop == 'zyzzyva'", erase=way == "erase")
    if way == "compact":
        bitstore.delete(path, ids=[table.id[table.shop == "a"].iloc[0]])
        table = table.drop(table.index[table.shop == "a"][0])
        bitstore.compact(path, keep=1)
    elif way != "erase":
        bitstore.copy(
            path, path := tmp_path / "copy.zarr", where="shop != 'zyzzyva'" if way == "where" else None
        )
    assert [needle for needle in needles if holds(path, needle)] == []
    # No row has had the shop z, so it stays for those to come.
    new = sales(500, 6, (30, 32)).assign(shop=["z", "a"] * 3)
    table = pd.concat([table[table.shop != "zyzzyva"], new], ignore_index=True)
    store = bitstore.append(path, new)
    assert store.table()["town"][-6:].tolist() == ["Bern", "Lima"] * 3
    check(store, table, events, shops.assign(town=shops.town.cat.remove_categories("Oslo")))
    assert bitstore.verify(path).ok


def test_a_plain_deletion_keeps_related_rows_and_erasure_may_empty_a_table(path):
    table = sales(0, 60, (0, 30), missing=0)
    build(table, path)
    bitstore.add(path, SHOPS[:1], on="shop", name="shops")
    bitstore.add(path, visits(40, (0, 30)).assign(shop="a"), on="shop", time="at", name="visits")
    bitstore.delete(path, "shop == 'a'")
    new = sales(500, 2, (30, 31)).assign(shop="a")
    assert bitstore.append(path, new).table()["area"][-2:].tolist() == [10, 10]
    assert bitstore.compact(path, keep=1).table()["area"][-2:].tolist() == [10, 10]
    bitstore.delete(path, "shop == 'a'", erase=True)
    assert not holds(path, b"Lima") and bitstore.append(path, new).table()["area"].isna().all()


@pytest.mark.parametrize("way", ["erase", "copy"])
def test_no_dropped_column_survives_in_a_related_table(path, tmp_path, way):
    table, events = sales(0, 60, (0, 30)), visits(60, (0, 30))
    with_relations(table, path, events)
    if way == "erase":
        store = bitstore.drop(path, ["town", "visits.paid"], erase=True)
    else:
        store = bitstore.copy(path, path := tmp_path / "copy.zarr", without=["town", "visits.paid"])
    assert not any(holds(path, word) for word in (b"Oslo", b"cash"))
    check(store, table, events, SHOPS[:3])


def test_compact_and_copies_keep_the_history(path, tmp_path):
    table, events = sales(0, 60, (0, 30)), visits(60, (0, 30))
    with_relations(table, path, events)
    for day in (30, 31):
        bitstore.append(path, new := sales(10 * day, 5, (day, day + 1)))
        table = pd.concat([table, new], ignore_index=True)
    check(store := bitstore.compact(path), table, events, SHOPS[:3])
    model, new = bitstore.train(store, model="ridge"), sales(900, 5, (32, 33))
    zipped = bitstore.copy(path, tmp_path / "copy.zip")
    assert bitstore.predict(model, new, store=zipped).equals(bitstore.predict(model, new, store=store))
    assert bitstore.train(bitstore.copy(path, tmp_path / "bits.zarr", bits_only=True), model="ridge")
    bitstore.widen(path, nodes=store.n_nodes + 64)
    check(bitstore.append(path, new), pd.concat([table, new], ignore_index=True), events, SHOPS[:3])


@pytest.mark.parametrize("job", ["build", "late rows", "events"])
def test_an_interrupted_job_changes_nothing_and_goes_on(path, job):
    first, late, events, more = (
        sales(0, 40, (0, 20)),
        sales(99, 9, (5, 25)),
        visits(20, (0, 9)),
        visits(9, (0, 9)),
    )
    if job != "build":
        build(first, path)
        bitstore.add(path, events, on="shop", time="at", name="visits")
    run, table, after = {
        "build": (lambda: build(first, path), first, None),
        "late rows": (lambda: bitstore.append(path, late), pd.concat([first, late]), events),
        "events": (lambda: bitstore.append(path, more, to="visits"), first, pd.concat([events, more])),
    }[job]
    assert kit.dies(6, run)
    if job != "build":
        check(bitstore.open(path), first, events)
    steps = 9
    while kit.dies(steps := steps + 3, run):
        pass
    check(bitstore.open(path), table, after)
    assert bitstore.verify(path).ok


def test_a_store_of_format_2_gains_history_and_a_lookup_of_every_type(path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format2/mixed.zip", path)
    old = bitstore.open(path)
    table, words = old.table(), old.bits.words()
    bitstore.add(path, time="day", entity="member")
    store = bitstore.add(path, table.drop(columns="label")[5:], on="name", name="twin")
    assert np.array_equal(store.bits[:, : old.n_nodes].words(), words)
    for name in ("amount", "seen", "job", "review"):
        assert store.table()[f"twin.{name}"][5:].equals(table[name][5:])
    model = bitstore.train(store, model="logistic", only=["history", "twin"])
    stored, served = (
        bitstore.predict(model, rows, probabilities=True, store=given)
        for rows, given in ((store, None), (table, store))
    )
    assert np.array_equal(stored["probability_stay"], served["probability_stay"])
