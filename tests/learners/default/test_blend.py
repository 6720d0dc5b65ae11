"""The default model's solver for large tables."""

from contextlib import nullcontext

import dask
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

import bitstore
from bitstore import BitMatrix, KernelClassifier, KernelRegressor, ModelError, RandomLayer
from bitstore.learners.default import sweeps
from bitstore.learners.default.boosting import Problem
from bitstore.learners.default.layout import Layout
from bitstore.learners.default.objectives import Numbers
from bitstore.learners.default.pages import lone_nodes, paged, with_lone_group
from bitstore.runtime import Plan, listening
from bitstore.runtime.progress import Listener
from tests.samples import mixed_table, signal

TABLE = mixed_table(1500)
X = RandomLayer(2100).fit_transform(TABLE)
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
def several_pages(monkeypatch):
    monkeypatch.setattr(Layout, "n_pages", 3)
    monkeypatch.setattr(Layout, "n_members", 2)


def fit(watcher=None, y=CLASSES, **parameters):
    with listening(watcher or Watcher()):
        return KernelClassifier(solver="blend", **parameters).fit(X[:600], y[:600])


def test_sweeps_converge_to_each_members_exact_kernel_ridge(monkeypatch):
    monkeypatch.setattr(Layout, "max_sweeps", 25)
    monkeypatch.setattr(sweeps, "BLOCK", 150)
    monkeypatch.setattr(Layout, "n_members", 2)
    layout, weights = Layout(400, 32 + X.n_words, 1, 0), np.linspace(0.5, 1.5, 400)
    nodes = sweeps.nodes_by_gain(np.append(np.zeros(2048), np.arange(2100) % 3))
    with paged(X[:400], layout, Plan.of()) as pages:
        problem = Problem(layout, pages, Numbers(0.0, 1.0), Y[:400], weights, np.zeros(1))
        *_, (expansion, _, held_out) = sweeps.sweep(problem, nodes, 5.0, np.inf, Plan.of())
    bits = X[:500].bits()[:, nodes - 2048]
    kernel, members = np.exp(-expansion.decay * cdist(bits, bits[:400], "cityblock")), []
    for member in range(2):
        own = np.flatnonzero(layout.holders != member)
        members.append(
            KernelRidge(5.0, kernel="precomputed")
            .fit(kernel[own][:, own], Y[own], weights[own])
            .predict(kernel[:, own])
        )
    np.testing.assert_allclose(
        expansion.scores(with_lone_group(X[:500].words(), lone_nodes(X)))[0],
        np.mean(members, axis=0),
        atol=2e-3,
    )
    expected = np.concatenate([scores[rows] for scores, rows in zip(members, layout.held_out, strict=True)])
    np.testing.assert_allclose(held_out[0], expected, atol=2e-3)


def test_pages_hold_every_row_once(several_pages):
    layout = Layout(1500, 32 + X.n_words, 1, 0)
    with paged(X, layout, Plan.of()) as pages:
        for page in (*pages.training, *pages.held_out, pages.centres):
            np.testing.assert_array_equal(np.hstack([page.tile(1), page.tile(2)]), X[page.rows].words())
            lone = BitMatrix.from_words(page.tile(0), 2048)[:, :525]
            np.testing.assert_array_equal(lone.bits(), X[page.rows].bits()[:, 3::4])
    assert sorted(np.concatenate(layout.pages)) == list(range(1500))


def test_it_is_as_good_as_the_exact_solver_on_sorted_rows_in_pages(several_pages):
    order = np.argsort(Y[:1000])
    errors = [
        np.sqrt(
            np.mean(
                np.square(KernelRegressor(solver=solver).fit(X[order], Y[order]).predict(X[1000:]) - Y[1000:])
            )
        )
        for solver in ("exact", "blend")
    ]
    assert errors[1] < 1.03 * errors[0] < 0.6


def test_held_out_rows_are_not_learned_from():
    noise = np.random.default_rng(7).integers(2, size=1500)
    model = fit(y=noise)
    assert model.validation_error_ > 0.42
    assert np.abs(model.predict_proba(X[600:]) - 0.5).mean() < 0.1


def test_workers_budget_interruptions_and_saving_do_not_change_the_model(several_pages, tmp_path):
    whole, path = Watcher(), tmp_path / "checkpoint"
    expected = fit(whole).predict_proba(X)
    assert whole.notes[0].startswith("validation error")
    with pytest.raises(KeyboardInterrupt):
        fit(Watcher(most=5), checkpoint=path)
    path.write_bytes(path.read_bytes()[:-9])  # as if killed while writing the fifth round
    rest = Watcher()
    with dask.config.set(num_workers=1):
        model = fit(rest, checkpoint=path, memory="600MB")
    assert rest.notes == whole.notes[4:]
    assert not path.exists()
    bitstore.save(model, tmp_path / "model")
    np.testing.assert_array_equal(bitstore.load(tmp_path / "model").predict_proba(X), expected)
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("solver", ["exact", "blend"])
@pytest.mark.parametrize("n_classes", [2, 11])
def test_a_rows_probabilities_do_not_depend_on_the_rows_beside_it(solver, n_classes):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1700, 40))
    bits = RandomLayer(2100).fit_transform(table)
    y = (table @ rng.normal(size=(40, n_classes))).argmax(axis=1)  # oblique, so a blend needs its kernel
    model = KernelClassifier(solver=solver).fit(bits, y)
    assert solver == "exact" or model.readout_.expansion
    whole = model.predict_proba(bits)
    for rows in [*(slice(at, at + 1) for at in range(20)), slice(3, 10), slice(101, 900)]:
        np.testing.assert_array_equal(model.predict_proba(bits[rows]), whole[rows])


def test_a_checkpoint_of_other_data_is_not_used_and_another_file_is_kept(several_pages, tmp_path):
    path, watcher = tmp_path / "checkpoint", Watcher(most=1)
    with pytest.raises(KeyboardInterrupt):
        fit(Watcher(most=2), checkpoint=path)
    with pytest.raises(KeyboardInterrupt):
        fit(watcher, y=CLASSES[::-1], checkpoint=path)
    assert "starts afresh" in watcher.told[0]
    path.write_text("notes")
    with pytest.raises(ModelError, match="not a checkpoint"):
        fit(checkpoint=path)
    assert path.read_text() == "notes"


def test_a_time_limit_returns_the_best_model_so_far():
    watcher = Watcher()
    model = fit(watcher, time_limit=1e-9)
    assert len(watcher.notes) == 1
    assert model.score(X[600:], CLASSES[600:]) > np.bincount(CLASSES).max() / 1500 + 0.15


@pytest.mark.parametrize("n_outputs", [1, 10, 1000])
def test_the_model_stays_bounded_as_the_rows_grow(n_outputs):
    layout = Layout(10**8, 128, n_outputs, 0)
    assert 4 * layout.n_members * layout.max_trees * layout.n_leaves * n_outputs <= 2**26
    assert layout.n_centres * (512 + 4 * n_outputs) <= 2**26


def test_constant_bits_give_the_class_shares():
    model = KernelClassifier(solver="blend").fit(
        BitMatrix.from_bits(np.ones((400, 3))), np.arange(400) % 4 == 0
    )
    assert model.predict_proba(BitMatrix.from_bits(np.ones((1, 3))))[0, 1] == pytest.approx(0.25, abs=0.06)
