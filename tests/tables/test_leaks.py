"""Columns that give the target away, in whatever terms."""

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError


def pets(n=120):
    random = np.random.default_rng(0)
    kind = np.sort(random.choice(["cat", "dog", "eel"], n))
    frame = pd.DataFrame({"size": random.normal(size=n), "coat": random.choice(["a", "b", "c"], n)})
    return frame.assign(price=random.gamma(3, 100, n).round(2), kind=kind)


@pytest.mark.parametrize(
    "terms", [(0, 1, 2), (7.5, -1, 3), ("Katze", "Hund", "Aal"), (True, False, None), ("C", "D", None)]
)
def test_the_classes_in_other_terms_are_left_out(terms, read, file, small_batches):
    frame = pets()
    frame["kind_code"] = frame["kind"].map(dict(zip(["cat", "dog", "eel"], terms, strict=True)))
    for source in (frame, file(frame.to_csv(index=False))):
        kinds = read(source, "kind").kinds
        assert [name for name in kinds if kinds[name] == "left out"] == ["kind_code"]
    apart = frame.drop(columns="kind").rename(columns={"kind_code": "ClassId"})
    assert read(apart, frame["kind"].to_numpy()).kinds["ClassId"] == "left out"


def test_a_column_that_decides_the_classes_under_a_name_of_its_own_is_used_and_named(read, caplog):
    frame = pets().assign(home=lambda f: f["kind"].map({"cat": 0, "dog": 1, "eel": 2}))
    got = read(frame, "kind")
    assert got.kinds["home"] == "number" and "'home' alone decides" in got.notes
    caplog.clear()
    assert "home" in bitstore.RidgeClassifier().fit(frame.drop(columns="kind"), frame["kind"]).columns_
    assert "'home' alone decides" in caplog.text


def test_columns_that_only_predict_the_classes_well_stay(read):
    frame = pets().assign(barks=lambda f: f["kind"] == "dog", nearly=lambda f: f["kind"].str[0])
    frame.loc[119, "nearly"] = "c"
    assert "left out" not in read(frame, "kind").kinds.values()
    rare = frame.index < 3
    assert read(frame.assign(kind=np.where(rare, "a", "b"), flag=rare), "kind").kinds["flag"] == "boolean"


def test_a_rescaled_target_is_left_out_if_its_name_says_so(read, file):
    frame = pets()
    price = frame["price"]
    frame = frame.assign(log_price=np.log(price), PriceEur=(0.9 * price).round(), price_rank=-price.rank())
    frame = frame.assign(list_price=price + 50 * frame["size"], area=price / 3)
    for source in (frame, file(frame.to_csv(index=False, sep=";", decimal=","))):
        kinds = read(source, "price").kinds
        assert [name for name in kinds if kinds[name] == "left out"] == [
            "log_price",
            "PriceEur",
            "price_rank",
        ]


def test_learners_refuse_a_target_that_their_bits_hold_in_other_terms(tmp_path):
    frame = pets().assign(
        kind_id=lambda f: pd.factorize(f["kind"])[0] + 5, log_price=lambda f: np.log(f["price"])
    )
    with pytest.raises(BitstoreError, match=r"'kind_id'.* is the target in other terms"):
        bitstore.RidgeClassifier().fit(frame.drop(columns="kind"), frame["kind"])
    store = bitstore.build(frame, tmp_path / "all", nodes=256)
    for target, copy in (("kind", "kind_id"), ("kind_id", "kind"), ("price", "log_price")):
        with pytest.raises(BitstoreError, match=f"is the target in other terms.*without='{copy}'"):
            bitstore.train(store, target=target, model="ridge")
        assert copy not in bitstore.train(store, target=target, without=copy, model="ridge").columns_
    kept = bitstore.build(frame, tmp_path / "kept", "kind", keep="kind_id", nodes=256)
    assert "kind_id" in bitstore.train(kept, model="ridge").columns_
    bitstore.add(kept.location, pd.DataFrame({"kind_name": frame["kind"].str[::-1]}))
    with pytest.raises(BitstoreError, match=r"'kind_name'.* is the target in other terms"):
        bitstore.train(kept.location, model="ridge")


def test_numbers_that_are_named_as_an_id_and_all_differ_are_left_out(read):
    numbers = np.sort(np.random.default_rng(0).choice(10**5, 120, replace=False))
    kinds = read(pets().assign(customer_id=numbers, mileage=numbers, price_index=numbers), "kind").kinds
    assert [name for name in kinds if kinds[name] == "left out"] == ["customer_id"]


def test_shortened_amounts_are_not_taken_for_identifiers(column):
    for tenths in (np.arange(100, 900, 7), np.random.default_rng(0).permutation(np.arange(100, 900, 7))):
        got = column([f"${amount / 10}M" for amount in tenths])
        assert got.numbers[:, 0].tolist() == (tenths * 100_000).tolist() and not got.notes


def test_columns_that_rise_with_a_target_by_chance_or_over_time_stay(read):
    frame = pets().assign(total=lambda f: f["price"].cumsum())
    frame = frame.assign(total_lag=frame["total"].shift(), total_size=frame["size"].abs().cumsum())
    assert "left out" not in read(frame, "total").kinds.values()
    assert read(frame.sample(90, random_state=0), "total").kinds["total_lag"] == "number"
    siblings = frame.rename(columns={"total": "total_price"}).sample(frac=1, random_state=0)
    assert read(siblings, "total_price").kinds["total_size"] == "number"
    frame["price_capped"] = (frame["price"] == frame["price"].max()) * 1.0
    assert read(frame, "price").kinds["price_capped"] == "number"


@pytest.mark.parametrize("target", ["price", "kind"])
@pytest.mark.parametrize(("every", "blank"), [(50, ""), (50, "N/A"), (3, "?"), (-3, "")])
def test_a_copy_with_gaps_is_found_by_build_and_by_train_alike(target, every, blank, tmp_path, file):
    frame = pets(600).sample(frac=1, random_state=0, ignore_index=True)
    gaps = (frame.index % every == 0) == (every > 0)
    source = file(frame.assign(other=frame[target].astype(str).mask(gaps, blank)).to_csv(index=False))
    assert "other" not in bitstore.build(source, tmp_path / "own", target, nodes=256).columns
    store = bitstore.build(source, tmp_path / "all", nodes=256)
    with pytest.raises(BitstoreError, match=r"'other'.* is a copy of the target"):
        bitstore.train(store, target=target, model="ridge")


@pytest.mark.parametrize("target", ["price", "kind"])
@pytest.mark.parametrize("reading", [{"keep": "other"}, {"drop_identifiers": False}])
def test_a_copy_that_the_build_was_told_to_keep_is_trained_on(target, reading, tmp_path):
    frame = pets().assign(other=lambda f: f[target])
    store = bitstore.build(frame, tmp_path / "store", target, nodes=256, **reading)
    assert "other" in bitstore.train(store, model="ridge").columns_
    with pytest.raises(BitstoreError, match="is a copy of the target"):
        bitstore.Ridge().fit(store.bits, store.table("size")["size"])


def test_a_copy_of_a_date_is_found(tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(900, size=120), "D")
    store = bitstore.build(pets().assign(due=days, paid=days), tmp_path / "store", nodes=256)
    with pytest.raises(BitstoreError, match=r"'paid'.* is a copy of the target"):
        bitstore.train(store, target="due", model="ridge")


@pytest.mark.parametrize(
    ("target", "earlier"),
    [("pop71", "pop66"), ("pop", "pop_1966"), ("pop", "last_pop"), ("pop_now", "pop_then")],
)
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_an_earlier_measurement_is_no_recoding(target, earlier, task, read):
    random = np.random.default_rng(0)
    before, towns = np.geomspace(1e4, 1e7, 25).round(), random.integers(25, size=240)
    frame = pets(240).assign(**{earlier: before[towns], target: (1.07 * before).round()[towns]})
    assert read(frame, target, task=task).kinds[earlier] == "number"
