import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, ensemble, linear_model, semi_supervised, svm, tree
from sklearn.base import clone, is_classifier, is_clusterer
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from bitstore import BitMatrix, BitstoreError, ModelError, RandomLayer, Unpacked
from bitstore.adapters.logitboost import LogitBoost
from bitstore.learners.registry import make_model
from tests import sizes

TREE_MODELS = ["tree", "bagging", "forest", "adaboost", "logitboost", "gbrt"]
METHODS = ["predict", "predict_proba", "decision_function"]


def named(name, kind, **parameters):
    if name not in ("tree", "mlp"):
        parameters.setdefault("n_estimators", 6)
    return make_model(name, "regression" if kind == "number" else "classification", **parameters)


def assert_same_as_direct(model, problem, kind, loaded):
    train, test = (part.astype(np.float32) for part in problem.features(model.encoding))
    direct = clone(model.estimator).fit(train, problem.y(kind))
    for method in METHODS:
        assert hasattr(model, method) == hasattr(loaded, method) == hasattr(direct, method)
        if hasattr(direct, method):
            expected = getattr(direct, method)(test)
            for result in (getattr(one, method)(problem.test) for one in (model, loaded)):
                if expected.dtype.kind == "f":
                    assert np.allclose(
                        result, expected, rtol=0, atol=1e-5 if expected.dtype == "f4" else 1e-9
                    )
                else:
                    assert np.array_equal(result, expected)


@pytest.mark.parametrize(("kind", "encoding"), [("two", "bits"), ("three", "words16"), ("number", "bits")])
@pytest.mark.parametrize("name", TREE_MODELS)
def test_named_models_predict_as_the_library_does(problem, reloaded, name, kind, encoding):
    if (name, kind) == ("logitboost", "number"):
        with pytest.raises(BitstoreError, match="does not do regression"):
            named(name, kind)
        return
    model = named(name, kind, encoding=encoding).fit(problem.train, problem.y(kind))
    loaded = reloaded(reloaded(model))
    assert_same_as_direct(model, problem, kind, loaded)
    assert repr(loaded) == repr(model)


POISSON = {"loss": "poisson"} if "loss" in MLPRegressor().get_params() else {}  # since scikit-learn 1.7


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (ensemble.BaggingClassifier(max_features=0.3, bootstrap_features=True, max_samples=4), "three"),
        (ensemble.ExtraTreesClassifier(5, max_leaf_nodes=9), "three"),
        (ensemble.AdaBoostClassifier(n_estimators=9), "three"),
        (ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5), "two"),
        (ensemble.GradientBoostingRegressor(loss="huber", n_estimators=5, init="zero"), "number"),
        (ensemble.GradientBoostingClassifier(n_estimators=30, n_iter_no_change=1, tol=0.1), "three"),
        (MLPClassifier((6, 4), activation="tanh", solver="lbfgs", tol=0.1), "three"),
        (MLPClassifier(6, solver="lbfgs", tol=0.1), "two"),
        (MLPRegressor(hidden_layer_sizes=3, solver="lbfgs", tol=10, **POISSON), "number"),
    ],
)
def test_other_settings_survive_saving(problem, reloaded, estimator, kind):
    model = Unpacked(estimator.set_params(random_state=0)).fit(problem.train, problem.y(kind))
    assert_same_as_direct(model, problem, kind, reloaded(model))


def test_a_tied_score_is_read_as_the_library_reads_it(reloaded):
    X = BitMatrix.from_bits([[1], [1]])
    model = named("gbrt", "two").fit(X, ["a", "b"])
    assert reloaded(model).predict(X).tolist() == model.predict(X).tolist() == ["b", "b"]


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), svm.SVC(), BernoulliNB()])
def test_any_estimator_works_but_only_known_ones_are_saved(problem, reloaded, estimator):
    model = Unpacked(estimator).fit(problem.train, problem.y("three"))
    train, test = problem.features("bits")
    direct = clone(estimator).fit(train.astype(model.predictor_.features.dtype), problem.y("three"))
    assert np.array_equal(
        model.predict(problem.test), direct.predict(test.astype(model.predictor_.features.dtype))
    )
    with pytest.raises(ModelError, match="cannot be saved without running code"):
        reloaded(model)


def test_naive_bayes_sees_each_row_once(problem):
    rows = np.arange(9000) % problem.n_train  # several blocks
    model = Unpacked(BernoulliNB()).fit(problem.train[rows], problem.y("two")[rows])
    assert model.estimator_.class_count_.sum() == len(rows)


@pytest.mark.parametrize("kind", ["three", "number"])
def test_the_mlp_learns_from_rows_sorted_by_target(problem, reloaded, kind, shrink):
    shrink(sizes.SMALL_UNPACKED_BLOCKS)
    order = np.argsort(problem.y(kind))
    model = named("mlp", kind, max_epochs=12).fit(problem.train[order], problem.y(kind)[order])
    assert model.score(problem.test, problem.truth(kind)) > 0.7
    assert np.array_equal(reloaded(model).predict(problem.test), model.predict(problem.test))


def test_streaming_stops_when_the_loss_settles(problem):
    assert (
        named("mlp", "two", tol=10.0, n_iter_no_change=2).fit(problem.train, problem.y("two")).n_epochs_ == 3
    )


def test_an_interrupt_ends_the_mlps_training(problem, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        named("mlp", "two").fit(problem.train, problem.y("two"))


def test_class_weights_go_by_the_users_labels(problem):
    weights = {"no": 1, "yes": 30}
    model = named("tree", "two", class_weight=weights, max_depth=2).fit(problem.train, problem.y("two"))
    assert_same_as_direct(model, problem, "two", model)
    streamed = Unpacked(linear_model.SGDClassifier(class_weight="balanced", random_state=0), max_epochs=5)
    assert streamed.fit(problem.train, problem.y("two")).score(problem.test, problem.truth("two")) > 0.8


def test_clusterers_and_transformers(problem):
    train, test = (part.astype(np.float32) for part in problem.features("words8"))
    model = Unpacked(cluster.KMeans(3, random_state=0), encoding="words8")
    direct = cluster.KMeans(3, random_state=0).fit(train)
    assert is_clusterer(model) and np.array_equal(model.fit_predict(problem.train), direct.labels_)
    assert np.array_equal(model.predict(problem.test), direct.predict(test))
    streamed = Unpacked(cluster.MiniBatchKMeans(3, random_state=0), max_epochs=2).fit(problem.train)
    assert np.array_equal(streamed.labels_, streamed.predict(problem.train))
    reduced = Unpacked(PCA(2, svd_solver="full"), encoding="words8").fit_transform(problem.train)
    assert np.allclose(reduced, PCA(2, svd_solver="full").fit_transform(train), atol=1e-4)


@pytest.mark.parametrize("as_text", [False, True])
def test_label_propagation_keeps_the_unlabelled_rows(problem, as_text):
    classes, codes = np.unique(problem.y("three"), return_inverse=True)
    codes[np.arange(len(codes)) % 4 > 0] = -1
    estimator = semi_supervised.LabelSpreading(kernel="knn")
    labels = np.append(classes.astype(object), None)[codes] if as_text else codes
    model = Unpacked(estimator, encoding="words16").fit(problem.train, labels)
    train, test = (part.astype(np.float32) for part in problem.features("words16"))
    direct = clone(estimator).fit(train, codes)
    names = classes if as_text else np.arange(3)
    assert np.array_equal(model.transduction_, names[direct.transduction_])
    assert np.array_equal(model.predict(problem.test), names[direct.predict(test)])


def test_in_a_pipeline_under_a_search():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["a", "b"])
    pipeline = make_pipeline(RandomLayer(64), Unpacked(tree.DecisionTreeClassifier(random_state=0)))
    search = GridSearchCV(pipeline, {"unpacked__estimator__max_depth": [1, 4]}, cv=2)
    search.fit(frame, frame.a * frame.b > 0)
    assert is_classifier(search) and search.best_params_ == {"unpacked__estimator__max_depth": 4}


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logitboost_takes_the_papers_newton_steps(n_classes):
    """With one bit, a tree's fit is each side's weighted mean, so the rounds can be written out."""
    rng = np.random.default_rng(0)
    bit = rng.integers(2, size=200)
    y = (rng.integers(n_classes, size=200) + bit * (rng.random(200) < 0.8) * 9).clip(max=n_classes - 1)
    F = np.zeros((200, n_classes))
    for _ in range(4):
        p = np.exp(F) / np.exp(F).sum(1, keepdims=True)
        w = p * (1 - p)
        z = ((np.eye(n_classes)[y] - p) / w).clip(-4, 4)
        f = np.array([np.average(z[bit == side], 0, w[bit == side]) for side in (0, 1)])[bit]
        F += (n_classes - 1) / n_classes * (f - f.mean(1, keepdims=True))
    model = LogitBoost(n_estimators=4, learning_rate=1.0).fit(bit[:, None], y)
    assert np.allclose(model.predict_proba(bit[:, None]), np.exp(F) / np.exp(F).sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("tree", {"max_depth": "deep"}),
        ("adaboost", {"min_samples_leaf": 0}),
        ("logitboost", {"max_depth": "deep"}),
        ("logitboost", {"n_estimators": "many"}),
        ("mlp", {"hidden_layer_sizes": -3}),
        ("mlp", {"early_stopping": True}),
        ("mlp", {"max_epochs": 0}),
        ("forest", {"encoding": "words7"}),
        ("forest", {"depth": 3}),
    ],
)
def test_bad_parameters_are_named(problem, name, bad):
    with pytest.raises(BitstoreError, match=next(iter(bad))):
        named(name, "two", **bad).fit(problem.train, problem.y("two"))
