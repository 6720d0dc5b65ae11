"""Files that format version 1 wrote must keep giving what they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import StoreError
from tests.store import kit

FOLDER = Path(__file__).parents[1] / "fixtures" / "format1"
SOURCES = [FOLDER / "first.csv", FOLDER / "more.csv"]
STORES = {"pairs": FOLDER / "pairs", "dense": FOLDER / "dense.zip"}
RECORDED = json.loads((FOLDER / "recorded.json").read_text())


def spelled(X):
    return [row.tobytes().hex() for row in X.words()]


@pytest.mark.parametrize("kind", STORES)
def test_a_store_opens_and_its_layer_gives_the_recorded_bits(kind):
    store = bitstore.open(STORES[kind])
    assert bitstore.verify(store).ok
    assert spelled(store.bits) == spelled(store.layer.transform(SOURCES)) == RECORDED["words"][kind]
    assert store.target.tolist() == RECORDED["target"]
    assert store.ids[-1] == "row-1-7"


def unpacked(kind, path):
    """A writable copy that is still in format 1."""
    shutil.copytree(STORES[kind], path) if STORES[kind].is_dir() else shutil.unpack_archive(
        STORES[kind], path
    )


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("lost", ["bits", "layer", "ledger/checksums"])
def test_a_store_can_still_be_repaired_and_widened_from_its_sources(path, kind, lost):
    unpacked(kind, path)
    shutil.rmtree(path / lost)
    assert bitstore.verify(path, SOURCES).ok
    assert spelled(bitstore.widen(path, SOURCES, 300).bits[:, :130]) == RECORDED["words"][kind]


def test_a_store_of_parquet_in_keyed_folders_with_an_index_and_periods_is_read_as_it_was(tmp_path):
    shutil.unpack_archive(FOLDER / "parquet.zip", tmp_path)
    path, files, wide = (
        tmp_path / "store",
        str(tmp_path / "region=*/*.parquet"),
        np.load(tmp_path / "wide.npy"),
    )
    np.testing.assert_array_equal(bitstore.open(path).layer.transform(files).words(), wide[:, :1])
    with pytest.raises(StoreError, match="in the store already"):
        bitstore.append(path, files)
    np.testing.assert_array_equal(bitstore.widen(path, files, 128).bits.words(), wide)


def test_a_store_does_all_that_needs_no_stored_column_and_says_how_to_gain_the_rest(path):
    store = bitstore.open(STORES["pairs"])
    view = store.select(without="size", where="label == 'low'")
    assert 0 < view.n_nodes < 130 and view.n_rows == RECORDED["target"].count("low")
    assert store.info()["format"] == 1 and store.to_zarr()["bits"].shape == (48, 3)
    assert spelled(bitstore.copy(store, path).bits) == RECORDED["words"]["pairs"]
    for job in (
        store.table,
        lambda: store.select(target="size"),
        lambda: store.select(where="size > 0"),
        lambda: bitstore.add(path, pd.DataFrame({"new": np.arange(48) % 5})),
    ):
        with pytest.raises(StoreError, match=r"bitstore add STORE FILE\.\.\."):
            job()


@pytest.mark.parametrize("kind", STORES)
def test_a_store_gains_its_columns_from_its_sources(path, kind):
    unpacked(kind, path)
    old, table = bitstore.open(path), pd.concat(map(pd.read_csv, SOURCES), ignore_index=True)
    more = table[:5].assign(size=0.5, name=list("vwxyz"))
    assert not bitstore.append(path, more).has_columns
    assert bitstore.verify(path, [more, *SOURCES]).ok and bitstore.open(path, at=1).info()["format"] == 1
    bitstore.add(path, [more, *SOURCES])
    store = bitstore.open(path)
    pd.testing.assert_frame_equal(
        store.table()[:48].drop(columns="label"), table.drop(columns="label"), check_dtype=False
    )
    assert spelled(store.bits[:48]) == spelled(old.bits) == RECORDED["words"][kind]
    assert old.layer.identity == store.layer.identity and bitstore.verify(path).ok
    assert not list(path.glob("layer/*/*"))


def test_columns_that_would_give_other_bits_are_not_stored(path, invert_bits):
    unpacked("pairs", path)
    invert_bits()
    with pytest.raises(StoreError, match="came out differently"):
        bitstore.add(path, SOURCES)
    assert not bitstore.open(path).has_columns


def test_a_store_is_up_to_date_only_for_the_settings_that_it_has(path):
    shutil.unpack_archive(FOLDER / "defaults.zip", path)
    before = kit.snapshot(path)
    assert bitstore.build(SOURCES[0], path, "label", id="name", kind="pairs", nodes=8192).n_nodes == 8192
    assert kit.snapshot(path) == before
    with pytest.raises(StoreError, match="overwrite"):
        bitstore.build(SOURCES[0], path, "label", id="name")


def test_added_and_appended_percentages_are_on_one_scale(path):
    unpacked("pairs", path)
    table = bitstore.add(path, SOURCES).table()
    shares = [f"{10 + row % 7}%" for row in range(48)]
    bitstore.add(path, pd.DataFrame({"share": shares}))
    store = bitstore.append(path, table.assign(share=shares, name=table.name + " again"))
    assert store.table().share[:48].tolist() == store.table().share[48:].tolist()
    assert spelled(store.bits[:48]) == spelled(store.bits[48:])


@pytest.mark.parametrize("name", RECORDED["predictions"])
def test_a_model_loads_and_gives_the_recorded_predictions(name):
    model = bitstore.load(FOLDER / f"{name}.model")
    for X in (bitstore.open(STORES["pairs"]).bits, model.layer_.transform(SOURCES)):
        assert model.predict(X).tolist() == RECORDED["predictions"][name]
        assert np.allclose(model.predict_proba(X), RECORDED["probabilities"][name], atol=1e-4)
