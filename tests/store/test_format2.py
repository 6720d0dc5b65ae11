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
