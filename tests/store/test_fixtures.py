"""Files that format version 1 wrote must keep giving what they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bitstore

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


@pytest.mark.parametrize("kind", STORES)
def test_a_store_can_still_be_repaired_and_widened_from_its_sources(path, kind):
    bitstore.copy(STORES[kind], path)
    shutil.rmtree(path / "bits")
    assert bitstore.verify(path, SOURCES).ok
    assert spelled(bitstore.widen(path, SOURCES, 300).bits[:, :130]) == RECORDED["words"][kind]


@pytest.mark.parametrize("name", RECORDED["predictions"])
def test_a_model_loads_and_gives_the_recorded_predictions(name):
    model = bitstore.load(FOLDER / f"{name}.model")
    for X in (bitstore.open(STORES["pairs"]).bits, model.layer_.transform(SOURCES)):
        assert model.predict(X).tolist() == RECORDED["predictions"][name]
        assert np.allclose(model.predict_proba(X), RECORDED["probabilities"][name], atol=1e-4)
