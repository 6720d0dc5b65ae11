"""Stores and models of each release must go on reading raw files as that release read them."""

import json
import shutil

import numpy as np
import pytest

import bitstore
from tests.fixtures.corpus.make import FOLDER, LAYOUT, READING, digest, source

RECORDED = {
    f"{path.stem}/{key}": results
    for path in sorted(FOLDER.glob("format*.json"))
    for key, results in json.loads(path.read_bytes()).items()
}


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for archive in FOLDER.glob("format*.tar.xz"):
        shutil.unpack_archive(archive, folder / archive.name.split(".")[0], filter="data")
    return folder


def file_of(key):
    """The file's name, and the options that any file like it needs."""
    name = key.split("/")[1].rsplit(".", 1)[0]
    if key == "format1/totals.csv.pairs":  # That release stored the totals as a row.
        return name, {"skip_footer": 0}
    return name, {option: value for option, value in READING.get(name, {}).items() if option in LAYOUT}


@pytest.mark.parametrize("key", RECORDED)
def test_a_released_model_predicts_the_file_as_it_did(released, key):
    name, reading = file_of(key)
    predicted = bitstore.predict(released / f"{key}.model", source(name), **reading).prediction
    expected = RECORDED[key]["predictions"]
    # A row of totals is left out of a store, but every row gets a prediction.
    assert len(predicted) == len(expected) or name == "totals.csv"
    np.testing.assert_allclose(predicted[: len(expected)], expected, atol=2e-5)


@pytest.mark.parametrize("key", RECORDED)
def test_a_released_layer_gives_the_file_the_bits_that_it_did(released, key, tmp_path):
    (name, reading), old = file_of(key), released / f"{key}.zarr"
    assert digest(bitstore.open(old).bits) == RECORDED[key]["bits"]
    new = bitstore.build(source(name), tmp_path / "new.zarr", like=old, **reading)
    assert digest(new.bits) == RECORDED[key]["bits"]
    np.testing.assert_array_equal(new.target, bitstore.open(old).target)


@pytest.mark.parametrize("key", [key for key in RECORDED if key.startswith("format1") or "mixed" in key])
def test_a_released_store_is_repaired_to_the_same_bits(released, key, tmp_path):
    store = shutil.copytree(released / f"{key}.zarr", tmp_path / "old.zarr")
    for part in ("bits", "table"):
        shutil.rmtree(store / part, ignore_errors=True)
    assert bitstore.verify(store, source(file_of(key)[0]), repair=True).ok
    assert digest(bitstore.open(store).bits) == RECORDED[key]["bits"]
