"""A model file is untrusted: arrays that do not fit together never reach a kernel."""

import numpy as np
import pytest

import bitstore
from bitstore import ModelError
from bitstore.adapters.conversion import arrays_of
from bitstore.learners.registry import make_model
from bitstore.model.libraries import Forest
from bitstore.model.links import Link
from tests.model.test_edited import rewritten


@pytest.fixture(scope="module")
def trees(problem):
    model = make_model("gbrt", "classification", n_estimators=2).fit(problem.train, problem.y("three"))
    return arrays_of(model.estimator_)


def changed(array, index, value):
    array = array.copy()
    array.flat[index] = value
    return array


DAMAGES = {
    "a loop": lambda t: {"children": changed(t.children, 0, 0)},
    "a child past the end": lambda t: {"children": changed(t.children, 0, len(t.tests))},
    "a shared child": lambda t: {"children": changed(t.children, 0, t.children[0, 1])},
    "a feature past the end": lambda t: {"tests": changed(t.tests, 0, t.n_features)},
    "a root before the start": lambda t: {"roots": changed(t.roots, 0, -1)},
    "a score past the end": lambda t: {"first_scores": changed(t.first_scores, 0, 3)},
    "too few cuts": lambda t: {"cuts": t.cuts[:-1]},
    "another type": lambda t: {"tests": t.tests.astype(np.int64)},
    "a list": lambda t: {"roots": [0]},
    "another width": lambda t: {"n_features": t.n_features + 1},
    "a link with no scale": lambda t: {"link": Link("logit", scale=0)},
    "numbers for classes": lambda t: {"link": Link("identity")},
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_trees_are_refused(problem, reloaded, damage):
    model = reloaded(
        make_model("gbrt", "classification", n_estimators=2).fit(problem.train, problem.y("three"))
    )
    vars(model.estimator_).update(DAMAGES[damage](model.estimator_))
    with pytest.raises(ModelError, match="damaged"):
        reloaded(model)


def can_be_walked(trees):
    """Whether all walks end at a leaf inside the arrays, and no fork or leaf is reached twice."""
    seen, waiting = set(), trees["roots"].tolist()
    forks = [at for at, test in enumerate(trees["tests"]) if test >= 0]
    if any(trees["tests"][at] >= trees["n_features"] or trees["children"][at].min() <= at for at in forks):
        return False
    for at in waiting + trees["children"][forks].ravel().tolist():
        if at in seen or not 0 <= at < len(trees["tests"]):
            return False
        seen.add(at)
    return True


def test_trees_are_accepted_exactly_if_they_can_be_walked(trees):
    rng, verdicts = np.random.default_rng(0), []
    for name in ["roots", "tests", "children"] * 100:
        array = getattr(trees, name)
        state = vars(trees) | {name: changed(array, rng.integers(array.size), rng.integers(-3, 200))}
        try:
            Forest.from_fields(state)
        except ValueError:
            verdicts.append(False)
        else:
            verdicts.append(True)
        assert verdicts[-1] == can_be_walked(state)
    assert 30 < sum(verdicts) < 270


def test_a_network_of_the_wrong_shape_is_refused(problem, reloaded):
    model = reloaded(make_model("mlp", "regression", max_epochs=1).fit(problem.train, problem.y("number")))
    model.estimator_.weights[1] = model.estimator_.weights[1][1:]
    with pytest.raises(ModelError, match="damaged"):
        reloaded(model)


def test_a_file_can_name_no_other_class(problem, tmp_path):
    bitstore.save(make_model("tree", "classification").fit(problem.train, problem.y("two")), tmp_path / "m")
    rewritten(tmp_path / "m", lambda _, data: data.replace(b"DecisionTreeClassifier", b"subprocess.Popen"))
    with pytest.raises(ModelError, match="damaged"):
        bitstore.load(tmp_path / "m")
