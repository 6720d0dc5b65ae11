"""Stores that format version 3 wrote must keep giving what they gave then, in every version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bitstore
from tests.fixtures.make import recorded, served

FOLDER = Path(__file__).parents[1] / "fixtures" / "format3"
RECORDED = json.loads((FOLDER / "recorded.json").read_bytes())
STORES = RECORDED["stores"]
SOURCES = {"mixed": ["first.parquet", "count.csv", "more.parquet"], "dense": ["plain.csv"]}


def unpacked(name, path):
    shutil.unpack_archive(FOLDER / f"{name}.zip", path)
    return path


def newest(name):
    return [*STORES[name].values()][-1]


@pytest.mark.parametrize("name", STORES)
def test_every_version_opens_with_its_recorded_contents(name):
    store = bitstore.open(FOLDER / f"{name}.zip")
    assert bitstore.verify(store).ok and store.info()["format"] == 3
    numbers = [each["version"] for each in bitstore.versions(store)]
    assert {str(at): recorded(bitstore.open(store.location, at=at)) for at in numbers} == STORES[name]
    ids = newest(name)["ids"][::-7]
    assert store.get(ids, [store.id_name])[store.id_name].tolist() == ids


@pytest.mark.parametrize("name", [name for name in STORES if name != "bits-only"])
def test_its_layer_still_gives_those_bits_from_its_columns(path, name):
    shutil.rmtree(unpacked(name, path) / "bits")
    assert bitstore.verify(path, repair=True).ok
    assert recorded(store := bitstore.open(path)) == newest(name)
    assert np.array_equal(store.layer.transform(store.table()).words(), store.bits.words())


@pytest.mark.parametrize("name", SOURCES)
def test_its_source_files_still_give_all_of_it(path, name):
    for part in ("bits", "table", "target", "ids"):
        shutil.rmtree(unpacked(name, path) / part if part == "bits" else path / part)
    assert bitstore.verify(path, [FOLDER / "sources" / file for file in SOURCES[name]], repair=True).ok
    assert recorded(bitstore.open(path)) == newest(name)


def test_its_history_serves_new_rows_and_goes_on(path):
    np.testing.assert_allclose(served(FOLDER, FOLDER / "following.zip"), RECORDED["served"], atol=1e-6)
    store = bitstore.append(unpacked("following", path), FOLDER / "sources" / "later_orders.csv")
    assert recorded(store)["table"] == RECORDED["continued"]
    assert recorded(bitstore.compact(path, keep=1))["ids"] == store.ids.tolist()
