"""What every learner in the registry promises."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import has_fit_parameter

import bitstore
from bitstore import BitMatrix, BitstoreError, LayerMismatchError
from bitstore.learners import random_layer
from bitstore.ranges import ranges_of
from tests.learners.registered import LEARNERS, SUPERVISED, TABLE, bits, fitted, make, outputs, target_for

MASK = np.random.default_rng(0).random(200) < 0.7


@pytest.mark.parametrize("path", LEARNERS)
def test_chosen_nodes_give_the_model_of_those_bits_from_any_input_and_from_its_file(path, tmp_path):
    X = bits()
    model = fitted(path, X[:, MASK])
    expected = outputs(model, X[:, MASK])
    if ".default." not in path:  # it also learns from which columns each node reads
        plain = BitMatrix.from_bits(X.bits()[:, MASK])
        np.testing.assert_equal(outputs(fitted(path, plain), plain), expected)
    bitstore.save(model, tmp_path / "model")
    loaded = bitstore.load(tmp_path / "model")
    for given in (X, X[:, ::-1], TABLE):
        for name, result in outputs(loaded, given).items():
            if np.asarray(result).dtype.kind == "f":
                np.testing.assert_allclose(result, expected[name], rtol=1e-5, atol=1e-6)
            else:
                np.testing.assert_array_equal(result, expected[name])
    with pytest.raises(LayerMismatchError, match="lack some"):
        outputs(model, X[:, ~MASK])
    for name, result in outputs(model, X[:0]).items():
        assert name == "kneighbors" or result.shape == (0, *expected[name].shape[1:])


@pytest.mark.parametrize("path", SUPERVISED)
def test_groups_and_times_are_taken_and_checked(path):
    rows = np.arange(len(TABLE))
    for order in ({"groups": rows // 4}, {"times": rows // 4}, {"groups": rows * 0, "times": rows * 0}):
        assert len(fitted(path, **order).predict(bits())) == len(TABLE)
    with pytest.raises(BitstoreError, match="3 groups for 120 rows"):
        fitted(path, groups=[1, 2, 3])


@pytest.mark.parametrize("path", [case for case in LEARNERS if "Regressor" not in case.id])
def test_predict_obeys_saved_thresholds_until_the_next_fit(path, tmp_path):
    if not is_classifier(model := make(path)) or not hasattr(model, "predict_proba"):
        assert not is_classifier(model) or hasattr(model, "decision_function")
        return
    model, thresholds = fitted(path), np.array([1.0, 1.0, 1e-9])
    before, probabilities = model.predict(bits()), model.predict_proba(bits())
    model.thresholds_ = [0.5]
    with pytest.raises(BitstoreError, match="each of 3 classes"):
        bitstore.save(model, tmp_path / "model")
    model.thresholds_ = thresholds.tolist()
    bitstore.save(model, tmp_path / "model")
    after = bitstore.load(tmp_path / "model").predict(bits())
    assert after.tolist() == model.classes_[(probabilities / thresholds).argmax(axis=1)].tolist()
    assert after.tolist() != before.tolist() or np.isin(probabilities, [0, 1]).all()
    assert model.fit(bits(), target_for(model)).predict(bits()).tolist() == before.tolist()


def test_the_registry_imports_no_heavy_library():
    code = "import sys, bitstore.learners.registry; sys.exit(bool({'numba', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def scikit_learns_checks():
    """The named scikit-learn models share one class, so one of them stands for all."""
    for case in LEARNERS:
        (path,) = case.values
        if ".named." not in path or path.endswith("forest_classifier"):
            for _, check in estimator_checks_generator(make(path)):
                name = check.func.__name__
                repeats = "sample_weight_equivalence" in name and has_fit_parameter(
                    make(path), "sample_weight"
                )
                reason = "repeating a row changes the layer and the folds, and weighting it does not"
                failing = pytest.mark.xfail(repeats, reason=reason, strict=True)
                yield pytest.param(path, check, id=f"{case.id}-{name}", marks=[*case.marks, failing])


@pytest.mark.parametrize(("path", "check"), list(scikit_learns_checks()))
def test_scikit_learns_checks(path, check, monkeypatch):
    narrow = partial(random_layer.fit_and_encode, kind="pairs", n_nodes=256)  # the default only takes longer
    monkeypatch.setattr(random_layer, "fit_and_encode", narrow)
    check(make(path))


@pytest.mark.parametrize("path", LEARNERS)
def test_a_parameter_that_is_out_of_range_is_named_before_any_work(path):
    for name in ranges_of(type(make(path))):
        for value in (-1, "many", np.nan, np.ones((2, 2))):
            with pytest.raises(BitstoreError, match=f"^{name} must be"):
                (model := make(path).set_params(**{name: value})).fit(bits(), target_for(model))
