"""The parts of the default model together, on tables that are large for them."""

from contextlib import nullcontext

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

import bitstore
from bitstore import BitMatrix, KernelClassifier, KernelRegressor, ModelError, RandomLayer
from bitstore.runtime import listening
from bitstore.runtime.progress import Listener
from tests import sizes
from tests.samples import mixed_table, signal

TABLE = mixed_table(1500)
X = RandomLayer(700).fit_transform(TABLE)
Y = signal(TABLE).to_numpy() + np.random.default_rng(8).normal(0, 0.5, 1500)
CLASSES = np.digitize(Y, [-1, 0, 1, 2])


class Watcher(Listener):
    """Counts the rounds of boosting, and interrupts after `most` of them."""

    def __init__(self, most=None):
        self.most, self.notes, self.told = most, [], []

    def track(self, label, total):
        return nullcontext(self.advance)

    def advance(self, amount=1, note=""):
        self.notes += [note] * bool(note)
        if len(self.notes) == self.most:
            raise KeyboardInterrupt

    def tell(self, message):
        self.told.append(message)


@pytest.fixture
def as_if_large(shrink):
    shrink(sizes.EXACT_TO_100_ROWS)


def fit(watcher=None, y=CLASSES, **parameters):
    with listening(watcher or Watcher()):
        return KernelClassifier(**parameters).fit(X[:600], y[:600])


def test_there_is_no_step_where_the_solver_changes(shrink):
    order = np.argsort(Y[:1000])

    def error():
        return root_mean_squared_error(KernelRegressor().fit(X[order], Y[order]).predict(X[1000:]), Y[1000:])

    exact = error()
    shrink(sizes.EXACT_TO_999_ROWS)
    assert error() == pytest.approx(exact, rel=0.02)
    assert exact < 0.56


def test_a_few_hundred_rows_find_the_one_column_that_matters():
    table = np.random.default_rng(0).normal(size=(900, 40))
    y = np.sin(3 * table[:, 11]) + (table[:, 11] > 0)
    model = KernelRegressor().fit(table[:400], y[:400])
    assert root_mean_squared_error(model.predict(table[400:]), y[400:]) < 0.25 * y.std()
    assert model.node_importances_[model.layer_.node_columns()[:, 0] == 11].sum() > 0.5


@pytest.mark.parametrize(("noise", "is_thinned"), [(1, True), (0, False)])
def test_a_kernel_keeps_fewer_centres_only_where_that_costs_nothing(noise, is_thinned, as_if_large, shrink):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1600, 4))[:, :1]
    bits, y = RandomLayer(700).fit_transform(table), np.sin(2 * table[:, 0]) + noise * rng.normal(size=1600)
    whole = KernelRegressor(solver="blend").fit(bits[:600], y[:600])
    shrink({"learners.default.kernel.FEWEST_CENTRES": 50})
    thin = KernelRegressor(solver="blend").fit(bits[:600], y[:600])
    assert len(whole.predictor_.kernel.centres) == 600
    assert (len(thin.predictor_.kernel.centres) <= 300) == is_thinned
    before, after = (root_mean_squared_error(each.predict(bits[600:]), y[600:]) for each in (whole, thin))
    assert after < 1.01 * before


def test_a_kernel_of_no_weight_is_left_out_unless_it_was_asked_for(shrink):
    shrink({"learners.default.trees.LEAST_SHARE": 1})  # the better part takes all
    y = np.sign(TABLE["size"].fillna(5) - 5) * TABLE["flag"]
    usual, asked = (KernelRegressor(solver=solver).fit(X[:300], y[:300]) for solver in ("auto", "blend"))
    assert asked.predictor_.kernel and not usual.predictor_.kernel
    np.testing.assert_array_equal(usual.predict(X), asked.predict(X))


def test_held_out_rows_are_not_learned_from(as_if_large):
    model = fit(y=np.random.default_rng(7).integers(2, size=1500))
    assert model.validation_error_ > 0.4
    assert np.abs(model.predict_proba(X[600:]) - 0.5).mean() < 0.1


def test_grouped_rows_are_held_out_together():
    """Each group has one label and nearly one row, so any other split would find no error."""
    rng, groups = np.random.default_rng(0), np.arange(600) // 6
    table = rng.normal(size=(100, 5))[groups] + rng.normal(0, 0.01, (600, 5))
    model = KernelClassifier().fit(table, rng.integers(2, size=100)[groups], groups=groups)
    assert model.validation_error_ > 0.3
    assert np.abs(model.predict_proba(rng.normal(size=(300, 5))) - 0.5).mean() < 0.15


def test_the_latest_rows_are_held_out_and_then_learned_from():
    times = np.arange(1000)
    table, y = np.column_stack([times, times % 7]), 5.0 * (times >= 940) + times % 7
    model = KernelRegressor().fit(table, y, times=times)
    assert model.validation_error_ > 0.99 * 5 * (60 / 450) ** 0.5  # the jump, among three stretches
    assert np.abs(model.predict(table[960:]) - y[960:]).mean() < 2.5


def test_workers_budget_interruptions_and_saving_do_not_change_the_model(as_if_large, tmp_path):
    whole, path = Watcher(), tmp_path / "checkpoint"
    with dask.config.set(num_workers=5):
        expected = fit().predict_proba(X)
    np.testing.assert_array_equal(fit(whole, checkpoint=path).predict_proba(X), expected)
    with pytest.raises(KeyboardInterrupt):
        fit(Watcher(most=15), checkpoint=path)
    path.write_bytes(path.read_bytes()[:-9])  # as if killed while writing the last round
    rest = Watcher()
    with dask.config.set(num_workers=1):
        model = fit(rest, checkpoint=path, memory="750MB")
    assert rest.notes == whole.notes[14:]
    assert not path.exists()
    bitstore.save(model, tmp_path / "model")
    np.testing.assert_array_equal(bitstore.load(tmp_path / "model").predict_proba(X), expected)
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("n_classes", [2, 11])
def test_a_rows_probabilities_do_not_depend_on_the_rows_beside_it(n_classes, as_if_large):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(900, 10))
    bits = RandomLayer(600).fit_transform(table)
    model = KernelClassifier().fit(
        bits[:400], (table @ rng.normal(size=(10, n_classes))).argmax(axis=1)[:400]
    )
    assert model.predictor_.kernel and model.predictor_.trees
    whole = model.predict_proba(bits)
    for rows in [*(slice(at, at + 1) for at in range(20)), slice(3, 10), slice(101, 900)]:
        np.testing.assert_array_equal(model.predict_proba(bits[rows]), whole[rows])


def test_a_file_that_is_no_checkpoint_is_kept(tmp_path):
    (path := tmp_path / "checkpoint").write_text("notes")
    with pytest.raises(ModelError, match="not a checkpoint"):
        fit(checkpoint=path)
    assert path.read_text() == "notes"


def test_a_time_limit_returns_the_best_model_so_far(as_if_large):
    model = fit(watcher := Watcher(), time_limit=1e-9)
    assert len(watcher.notes) == 1
    assert model.score(X[600:], CLASSES[600:]) > np.bincount(CLASSES).max() / 1500 + 0.15


def test_a_time_limit_cuts_the_exact_kernel_short_and_a_long_one_changes_nothing():
    short, long, none = (
        KernelClassifier(solver="exact", time_limit=limit).fit(X[:900], CLASSES[:900])
        for limit in (1e-9, 1e9, None)
    )
    assert len(short.predictor_.kernel.centres) < len(none.predictor_.kernel.centres) == 900
    assert short.score(X[900:], CLASSES[900:]) > np.bincount(CLASSES).max() / 1500 + 0.1
    np.testing.assert_array_equal(long.predict_proba(X[900:]), none.predict_proba(X[900:]))


def test_constant_bits_give_the_class_shares():
    model = KernelClassifier().fit(BitMatrix.from_bits(np.ones((400, 3))), np.arange(400) % 4 == 0)
    assert model.predict_proba(BitMatrix.from_bits(np.ones((1, 3))))[0, 1] == pytest.approx(0.25, abs=0.02)


def test_target_means_learn_thousands_of_levels_without_leaking(tmp_path, shrink):
    shrink(sizes.NO_FREE_ROWS)
    rng = np.random.default_rng(0)
    shops = rng.integers(1200, size=12_000)
    chances = rng.choice([0.15, 0.85], 1200)[shops]
    table = pd.DataFrame({"shop": np.char.add("s", shops.astype(str)), "x": rng.random(12_000)})
    y = rng.random(12_000) < chances
    model = KernelClassifier().fit(table[:9000], y[:9000])
    assert model.predictor_.means
    shares = model.predict_proba(table[9000:])
    assert log_loss(y[9000:], shares) < log_loss(y[9000:], chances[9000:]) + 0.09
    assert model.validation_error_ == pytest.approx(1 - model.score(table[9000:], y[9000:]), abs=0.03)
    bitstore.save(model, tmp_path / "model")
    np.testing.assert_array_equal(bitstore.load(tmp_path / "model").predict_proba(table[9000:]), shares)
    unseen = model.predict_proba(pd.DataFrame({"shop": [f"new {n}" for n in range(50)], "x": 0.5}))
    assert np.abs(unseen - 0.5).mean() < 0.15


@pytest.mark.parametrize("solver", ["auto", "blend"])
@pytest.mark.parametrize("split", ["groups", "times"])
def test_a_fold_too_small_for_the_sample_is_still_judged(as_if_large, split, solver, shrink):
    shrink(sizes.SMALL_BLEND_SAMPLES)
    keys = np.maximum(np.arange(1000) - 996, 0)  # one huge group, and three of one row
    model = KernelRegressor(solver=solver).fit(X[:1000], Y[:1000], **{split: keys})
    assert np.isfinite(model.validation_error_)
    assert np.corrcoef(model.predict(X[:1000]), Y[:1000])[0, 1] > 0.5
