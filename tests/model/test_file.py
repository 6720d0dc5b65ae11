import errno
import io
import json
import os
import zipfile

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import bitstore
from bitstore import KernelClassifier, KernelRegressor, KNeighborsRegressor, ModelError, RandomLayer
from tests import sizes
from tests.samples import classes_of, mixed_table, signal

TABLE = mixed_table()
MANIFEST = "bitstore-model.json"


@pytest.fixture
def path(tmp_path):
    bitstore.save(KernelClassifier(solver="exact").fit(TABLE, classes_of(TABLE)), tmp_path / "a.model")
    return tmp_path / "a.model"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for entry, data in entries.items():
            archive.writestr(entry, change(data) if entry == name else data)


@pytest.mark.parametrize("kind", ["pairs", "dense"])
@pytest.mark.parametrize("y", [classes_of(TABLE), signal(TABLE) > 0, TABLE["count"] * 10 + 1, signal(TABLE)])
def test_a_loaded_model_predicts_raw_rows_in_the_users_labels(tmp_path, kind, y):
    learner = (KernelRegressor if y.dtype == float else KernelClassifier)(time_limit=1e-9)
    pipeline = make_pipeline(RandomLayer(200, kind), learner).fit(TABLE, y)
    bitstore.save(pipeline, tmp_path / "m")
    new = mixed_table(20, seed=1)
    predicted, expected = bitstore.load(tmp_path / "m").predict(new), pipeline.predict(new)
    np.testing.assert_array_equal(predicted, expected)
    assert predicted.dtype == y.dtype


def test_large_bits_stay_in_the_file_and_a_replaced_file_is_noticed(tmp_path, shrink):
    shrink(sizes.LAZY_MODEL_BITS)
    X = RandomLayer(20_000, "pairs").fit_transform(TABLE)
    bitstore.save(KNeighborsRegressor().fit(X, signal(TABLE)), tmp_path / "m")
    bits = bitstore.load(tmp_path / "m").predictor_.bits
    assert not bits.in_memory
    np.testing.assert_array_equal(bits[[99, 3, 3], 8000:17000].words(), X[[99, 3, 3], 8000:17000].words())
    bitstore.save(KNeighborsRegressor().fit(X[::-1], signal(TABLE)[::-1]), tmp_path / "m", overwrite=True)
    with pytest.raises(ModelError, match="replaced"):
        bits.words()


def test_a_flipped_bit_or_a_cut_never_gives_other_predictions(path):
    whole, expected, refused = path.read_bytes(), bitstore.load(path).predict_proba(TABLE), 0
    places = np.concatenate([np.arange(0, len(whole), len(whole) // 60), len(whole) - np.arange(1, 600, 7)])
    for place in places:
        for data in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            path.write_bytes(data)
            try:
                np.testing.assert_array_equal(bitstore.load(path).predict_proba(TABLE), expected)
            except ModelError:
                refused += 1
    assert refused > len(places) + 50


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_in_a_file_runs(path, tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([Trap(tmp_path / "ran")]), allow_pickle=True)
    rewrite(path, "arrays/0.npy", lambda _: pickled.getvalue())
    with pytest.raises(ModelError):
        bitstore.load(path)
    rewrite(
        path, MANIFEST, lambda _: json.dumps({"format_version": 1, "model": {"object": ["os.mkdir", "ran"]}})
    )
    with pytest.raises(ModelError):
        bitstore.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(path):
    rewrite(path, MANIFEST, lambda data: json.dumps({**json.loads(data), "format_version": 4}))
    with pytest.raises(ModelError, match="Upgrade bitstore"):
        bitstore.load(path)


def test_trees_that_lead_nowhere_are_refused(tmp_path):
    model = KernelRegressor(solver="blend", time_limit=1e-9).fit(TABLE, signal(TABLE))
    model.predictor_.trees.splits[0, 1] = 0
    bitstore.save(model, tmp_path / "m")
    with pytest.raises(ModelError, match="trees are malformed"):
        bitstore.load(tmp_path / "m")


def test_nothing_is_replaced_unasked_or_by_half_a_file(path, tmp_path, hook):
    model, before = bitstore.load(path), path.read_bytes()
    with pytest.raises(ModelError, match="overwrite=True"):
        bitstore.save(model, path)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ModelError, match="not a bitstore model"):
        bitstore.save(model, tmp_path / "notes", overwrite=True)
    with pytest.raises(NotFittedError):
        bitstore.save(KernelClassifier(), path, overwrite=True)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    hook(os, "fsync", full)
    with pytest.raises(ModelError, match="No space left"):
        bitstore.save(model, path, overwrite=True)
    assert path.read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.model", "notes"]


@pytest.mark.parametrize("damage", ["cut", "start", "end", "directory", "empty"])
def test_a_damaged_model_is_replaced_on_request(path, damage):
    model, whole, path = bitstore.load(path), path.read_bytes(), path.with_suffix("")
    damaged = {
        "cut": whole[: len(whole) // 2],
        "start": bytes(500) + whole[500:],
        "end": whole[:-500] + bytes(500),
        "directory": whole.replace(b"PK\1\2", b"PK\0\0"),
        "empty": b"",
    }
    path.write_bytes(damaged[damage])
    with pytest.raises(ModelError, match="overwrite=True"):
        bitstore.save(model, path)
    bitstore.save(model, path, overwrite=True)
    np.testing.assert_array_equal(bitstore.load(path).predict(TABLE), model.predict(TABLE))


def test_a_model_loads_from_a_url(path):
    np.testing.assert_array_equal(
        bitstore.load(path.as_uri()).predict(TABLE), bitstore.load(path).predict(TABLE)
    )
    with pytest.raises(ModelError, match="no model file"):
        bitstore.load(path.with_name("absent").as_uri())
