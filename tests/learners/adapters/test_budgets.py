import re
import tracemalloc

import numpy as np
import pytest

from bitstore import BitMatrix, BudgetError
from bitstore.learners.adapters import base
from bitstore.workflows.catalogue import make_model

NAMES = ["liblinear", "xgboost", "mlp", "tree", "bagging", "forest", "adaboost", "logitboost", "gbrt", "lmnn"]


class Accepted(Exception):
    pass


@pytest.fixture(scope="module")
def wide():
    words = np.random.default_rng(0).integers(2**64, size=(400, 8192), dtype=np.uint64)
    return BitMatrix.from_words(words, 64 * 8192), np.arange(400) % 2


@pytest.mark.parametrize("name", NAMES)
def test_a_refusal_names_the_widest_prefix_that_is_accepted(wide, monkeypatch, name):
    X, y = wide
    model = make_model(name, "classification", memory="520MB")
    tracemalloc.start()
    with pytest.raises(BudgetError, match="--memory") as refusal:
        model.fit(X, y)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated < 2 * X.nbytes
    widest = int(re.search(r"--nodes (\d+)", str(refusal.value))[1])

    reserve = base.Plan.reserve

    def stop_once_granted(plan, size, purpose, way_out=""):
        granted = reserve(plan, size, purpose, way_out)
        if "rows and" in purpose:
            raise Accepted
        return granted

    monkeypatch.setattr(base.Plan, "reserve", stop_once_granted)
    with pytest.raises(Accepted):
        model.fit(X[:, :widest], y)
    with pytest.raises(BudgetError):
        model.fit(X[:, : widest + 64], y)


def test_when_no_width_fits_the_advice_is_a_smaller_model(wide):
    with pytest.raises(BudgetError, match="max_depth"):
        make_model("forest", "classification", memory="700MB", n_estimators=10**6).fit(*wide)
