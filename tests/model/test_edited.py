"""A file that was edited by hand is refused by `load`, or else its model works."""

import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import bitstore
from bitstore import BitMatrix, ModelError
from bitstore.learners.saving import restore_learner
from bitstore.model.file import DAMAGE, MANIFEST, SavedLearner, ValueReader, restore
from bitstore.model.migrations import Saved, objects_in
from tests.learners.registered import DISTINCT, TABLE, bits, fitted, outputs
from tests.model.test_migrations import MODELS
from tests.samples import signal

GONE = object()
RELEASED = ["kernel_blend_many", "kernel_blend_numbers"]


def edits_of(value):
    yield from (GONE, None, "word", [])
    match value:
        case np.ndarray():
            yield from (value[None], value.astype(str), value.ravel()[:0])
            yield from (value.take(range(size - 1), axis) for axis, size in enumerate(value.shape))
            if value.dtype.kind in "if":
                yield np.ones(value.shape, "f2" if value.dtype.kind == "i" else "i4")
                yield from (np.full_like(value, each) for each in (-7, 10**6))
        case BitMatrix():
            yield from (value[:1], value[:, :-1], value[:, :64])
        case range():
            yield from (value[1:], value[::2], range(-1, len(value) - 1), range(10**6, 10**6 + len(value)))
        case list() | tuple() if value:
            yield from (value[:-1], value[::-1])
        case int() | float():
            yield from (0, -1, value + 1, 10**6, 0.5)


def check_edits(path, X):
    """Try each edit of each field. Of many objects of one class, the first and the last stand for all."""
    with zipfile.ZipFile(path) as archive:
        manifest, read = json.loads(archive.read(MANIFEST)), ValueReader(archive)
        model, learner = read(manifest["model"]), Saved(*read(manifest["learner"]))

    def load():
        return restore_learner(restore(model), SavedLearner(learner.name, learner.fields))

    parts, n_refused = [*objects_in(model), learner], 0
    assert outputs(load(), X)
    chosen = [
        *{part.name: part for part in parts}.values(),
        *{part.name: part for part in parts[::-1]}.values(),
    ]
    for part in {id(part): part for part in chosen}.values():
        whole = part.fields
        for name, value in whole.items():
            for edit in edits_of(value):
                part.fields = {key: each for key, each in (whole | {name: edit}).items() if each is not GONE}
                try:
                    loaded = load()
                except DAMAGE:
                    n_refused += 1
                    continue
                try:
                    with (
                        suppress(bitstore.BudgetError, bitstore.LayerMismatchError),
                        np.errstate(all="ignore"),
                    ):
                        outputs(loaded, X)
                        if getattr(loaded, "intervals_", None):
                            loaded.predict_interval(X)
                except Exception as error:
                    pytest.fail(f"{part.name}.{name} = {edit!r:.200} loads, and then raises {error!r}")
        part.fields = whole
    assert n_refused > 30


@pytest.mark.parametrize("path", DISTINCT)
def test_edits_of_each_learner(path, tmp_path):
    bitstore.save(fitted(path), tmp_path / "model")
    check_edits(tmp_path / "model", BitMatrix.from_bits(bits()[:10].bits()))


@pytest.mark.parametrize("name", RELEASED)
def test_edits_of_a_released_blend(name, tmp_path):
    bitstore.save(bitstore.load(MODELS / "format1" / f"{name}.model"), tmp_path / "model")
    check_edits(tmp_path / "model", BitMatrix.from_bits(bits()[:10, :130].bits()))


def test_edits_of_a_default_model_with_trees_on_two_scales(tmp_path):
    bitstore.save(bitstore.KernelRegressor().fit(bits(), np.exp(signal(TABLE))), tmp_path / "model")
    check_edits(tmp_path / "model", BitMatrix.from_bits(bits()[:10].bits()))


def test_edits_of_an_index(tmp_path):
    X = BitMatrix.from_bits(np.random.default_rng(0).random((1600, 1)) > np.linspace(0, 1, 200))
    bitstore.save(bitstore.NearestNeighbors(approximate=True).fit(X), tmp_path / "model")
    check_edits(tmp_path / "model", X[:10])


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, change(name, data))
    return path


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"intercepts"', b'"biases"', "unknown fields"),
        (b'"alpha_"', b'"beta_"', "unknown fields"),
        (b'"Ridge"', b'"Network"', "no learner"),
        (b'"format_version": 3', b'"format_version": 0', "no number"),
    ],
)
def test_load_names_what_is_wrong(tmp_path, old, new, message):
    bitstore.save(fitted("learners.linear.Ridge"), tmp_path / "model")
    with pytest.raises(ModelError, match=message):
        bitstore.load(rewritten(tmp_path / "model", lambda _, data: data.replace(old, new)))


def test_an_array_that_claims_more_than_the_file_holds_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**50,)})
    bitstore.save(fitted("learners.linear.Ridge"), tmp_path / "model")
    with pytest.raises(ModelError, match="damaged"):
        bitstore.load(
            rewritten(tmp_path / "model", lambda name, data: header.getvalue() if "npy" in name else data)
        )


def test_a_fitted_attribute_that_is_not_declared_is_not_dropped_in_silence(tmp_path):
    model = fitted("learners.linear.Ridge")
    model.notes_ = "mine"
    with pytest.raises(ModelError, match="notes_"):
        bitstore.save(model, tmp_path / "model")
