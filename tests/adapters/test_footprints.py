import re
import tracemalloc

import numpy as np
import pytest

import bitstore
from bitstore import BitMatrix, BudgetError
from bitstore.learners.registry import MODELS, make_model, parameter_paths
from bitstore.runtime import Plan
from tests import sizes

NAMES = [name for name, model in MODELS.items() if model.classifier.startswith("adapters.")] + ["lmnn"]


@pytest.fixture(params=NAMES)
def name(request):
    if library := MODELS[request.param].requires:
        pytest.importorskip(library)
    return request.param


class Accepted(Exception):
    pass


@pytest.fixture(scope="module")
def wide():
    words = np.random.default_rng(0).integers(2**64, size=(400, 8192), dtype=np.uint64)
    return BitMatrix.from_words(words, 64 * 8192), np.arange(400) % 2


def test_a_refusal_names_the_widest_prefix_that_is_accepted(wide, name, hook):
    X, y = wide
    model = make_model(name, "classification", memory="640MB")
    tracemalloc.start()
    with pytest.raises(BudgetError, match="Use memory=") as refusal:
        model.fit(X, y)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated < 2 * X.nbytes
    widest = int(re.search(r"nodes=(\d+)", str(refusal.value))[1])

    reserve = Plan.reserve

    def stop_once_granted(plan, size, purpose, way_out=""):
        granted = reserve(plan, size, purpose, way_out)
        if "rows and" in purpose:
            raise Accepted
        return granted

    hook(Plan, "reserve", stop_once_granted)
    with pytest.raises(Accepted):
        model.fit(X[:, :widest], y)
    with pytest.raises(BudgetError):
        model.fit(X[:, : widest + 64], y)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    path = tmp_path_factory.mktemp("budgets") / "store.zarr"
    return bitstore.build(rows, path, target=np.digitize(rows[:, 0] * rows[:, 1], [-0.2, 0.2]), nodes=300)


def test_a_store_with_no_memory_to_spare_gives_the_same_model(store, name, shrink, crowd_memory):
    model = make_model(name, "classification")
    quick = {"n_estimators": 3, "max_epochs": 2, "C": [0.01, 0.1]}
    model = make_model(
        name, "classification", **{k: v for k, v in quick.items() if k in parameter_paths(model)}
    )
    rows, method = np.random.default_rng(0).permutation(300)[:250], "decision_function"
    method = "predict_proba" if hasattr(model, "predict_proba") else method
    shrink(sizes.SMALL_SLABS)
    held = BitMatrix.from_words(store.bits[:, 5:].words(), 295)
    expected = getattr(model.fit(held[rows], store.target[rows]), method)(held)
    crowd_memory()
    model.set_params(memory="4GB").fit(store.bits[rows, 5:], store.target[rows])
    assert np.array_equal(getattr(model, method)(store.bits), expected)


def test_when_no_width_fits_the_advice_is_a_smaller_model(wide):
    with pytest.raises(BudgetError, match="max_depth"):
        make_model("forest", "classification", memory="700MB", n_estimators=10**6).fit(*wide)
