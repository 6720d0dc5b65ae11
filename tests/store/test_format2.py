"""Stores that format version 2 wrote must keep giving what they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bitstore
from tests.fixtures.make import recorded

FOLDER = Path(__file__).parents[1] / "fixtures" / "format2"
RECORDED = json.loads((FOLDER / "recorded.json").read_bytes())


@pytest.mark.parametrize("name", RECORDED)
def test_a_store_opens_with_its_recorded_contents(name):
    store = bitstore.open(FOLDER / f"{name}.zip")
    assert bitstore.verify(store).ok and store.info()["format"] == 2
    assert recorded(store) == RECORDED[name]


@pytest.mark.parametrize("name", ["mixed", "dense"])
def test_its_layer_still_gives_those_bits_from_its_columns(path, name):
    shutil.unpack_archive(FOLDER / f"{name}.zip", path)
    shutil.rmtree(path / "bits")
    assert bitstore.verify(path, repair=True).ok
    assert recorded(store := bitstore.open(path)) == RECORDED[name]
    assert np.array_equal(store.layer.transform(store.table()).words(), store.bits.words())


def test_an_append_keeps_its_values_and_gives_back_new_long_integers(path):
    shutil.unpack_archive(FOLDER / "mixed.zip", path)
    store = bitstore.open(path)
    old = store.table()
    name = next(column.name for column in store.layer.schema.columns if column.kind == "number")
    more = old[:2].assign(
        **{name: [2**62 + 1, 7]} | ({store.id_name: ["new", "newer"]} if store.id_name else {})
    )
    grown = bitstore.append(path, more)
    assert grown.info()["format"] == 3
    assert grown.table()[name].dropna().tolist() == [*old[name].dropna(), 2**62 + 1, 7]
    assert list(grown.select(where=f"`{name}` == {2**62 + 1}").rows) == [len(old)]
