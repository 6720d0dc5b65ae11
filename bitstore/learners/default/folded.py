"""The training rows as all parts of the default model see them, and how held-out rows weigh those parts."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bitstore.learners.boosting.grower import features_if_wide
from bitstore.learners.boosting.losses import LogLoss, Loss, PoissonLoss, SquaredError
from bitstore.learners.start import DatedNodes, Sample
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix
from bitstore.model.blend import BlendLinks, Terms, weighted_sum

SHARE_SD, TOTAL_SD = 0.15, 0.15
"""How far a weight, and the sum of the weights, is expected to lie from its prior."""
PRIOR_ROWS = 5

N_FOLDS = 10
SAMPLE_ROWS, SAMPLE_CELLS = 2**17, 2**21
NEW_CLASS = 0.1
"""A class is new in a stretch if the earlier rows have less than this share of its rows there."""
STRETCH_ROWS = 2**20
"""In time, up to three stretches are held out in turn, while their number times the rows is below this."""


@dataclass(frozen=True)
class HeldOut:
    """Rows on which the parts are judged. `baseline` holds the raw scores of the best constant."""

    loss: Loss
    y: np.ndarray
    weights: np.ndarray
    baseline: np.ndarray
    offsets: np.ndarray | None = None
    """What is added to any raw scores of these rows, as a column."""

    def with_offsets(self, raw: np.ndarray) -> np.ndarray:
        return raw if self.offsets is None else raw + self.offsets

    def losses(self, raw: np.ndarray) -> np.ndarray:
        raw = np.broadcast_to(self.with_offsets(raw), (len(self.y), self.loss.n_outputs))
        return self.loss.pointwise(raw, self.loss.targets(self.y))

    def mean_loss(self, raw: np.ndarray) -> float:
        return float(np.average(self.losses(raw), weights=self.weights))

    def _smoothed_targets(self) -> np.ndarray:
        if not isinstance(self.loss, LogLoss):
            return self.loss.targets(self.y)[:, None]
        # As in Platt scaling, a little doubt keeps the weights finite when no row is misclassified.
        doubt, classes = 1 / (len(self.y) + 2), np.arange(self.loss.n_classes)[-self.loss.n_outputs :]
        return (1 - doubt) * (self.y[:, None] == classes) + doubt / self.loss.n_classes

    def _likelihood(self, raw: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's negative log-likelihood, and its slope in the raw scores."""
        if isinstance(self.loss, SquaredError):
            return np.square(raw - expected)[:, 0] / 2, raw - expected
        if isinstance(self.loss, PoissonLoss):
            raw, power = raw.clip(-self.loss.link.bound, self.loss.link.bound), self.loss.power
            return self.loss.pointwise(raw, expected[:, 0]), (np.exp(raw) - expected) * np.exp(
                (1 - power) * raw
            )
        raw = self.with_offsets(raw)
        if self.loss.n_outputs == 1:
            return (np.logaddexp(0, raw) - raw * expected)[:, 0], expit(raw) - expected
        tops = raw.max(axis=1, keepdims=True)
        odds = np.exp(raw - tops)
        totals = odds.sum(axis=1, keepdims=True)
        values = (np.log(totals) + tops)[:, 0] - np.vecdot(raw, expected)
        return values, odds / totals - expected

    def _evidence(self, raw: np.ndarray) -> float:
        """The factor from the mean loss to a log-likelihood. It uses the effective number of rows."""
        shares = self.weights / self.weights.sum()
        if isinstance(self.loss, LogLoss):
            return float(1 / (shares @ shares))
        # The Tweedie losses are half deviances, and a deviance is their squared error.
        squares = shares * self.losses(raw) * (1 + isinstance(self.loss, PoissonLoss)) + 1e-20
        return float(min(3 * squares.sum() / (squares @ squares), len(shares) / squares.sum()))

    def class_shifts(self, raw: np.ndarray) -> np.ndarray:
        """What to add to the raw scores so that each class is expected about as often as it is seen."""
        probabilities, weights = self.loss.predict(self.with_offsets(raw)), self.weights / self.weights.mean()
        seen = np.bincount(self.y, weights, probabilities.shape[1])
        shifts = np.log((seen + PRIOR_ROWS) / (weights @ probabilities + PRIOR_ROWS))
        return np.diff(shifts) if self.loss.n_outputs == 1 else shifts

    def fit_weights(
        self, terms: Terms, prior: np.ndarray, share_sd: float = SHARE_SD, total_sd: float = TOTAL_SD
    ) -> np.ndarray:
        """The most probable weights, none negative, of the terms' departures from the baseline."""
        terms = [term - self.baseline for term in terms]
        shares, expected = self.weights / self.weights.sum(), self._smoothed_targets()
        evidence = self._evidence(weighted_sum(terms, prior) + self.baseline)

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            values, slopes = self._likelihood(weighted_sum(terms, weights) + self.baseline, expected)
            slopes *= shares[:, None]
            apart, excess = (weights - prior) / share_sd, (weights - prior).sum() / total_sd
            value = evidence * (values @ shares) + (apart @ apart + excess**2) / 2
            slope = evidence * np.array([np.vdot(term, slopes) for term in terms])
            return value, slope + apart / share_sd + excess / total_sd

        while True:  # Where one term is far better, the prior's errors understate how much the rows say.
            weights = minimize(objective, prior, jac=True, bounds=[(0, None)] * len(terms)).x
            before, evidence = evidence, self._evidence(weighted_sum(terms, weights) + self.baseline)
            if not evidence > 2 * before:
                return weights


def deal_folds(data: TrainingData, seed: int) -> np.ndarray:
    """Each row's fold. In time, fold 0 is the latest stretch."""
    splitter = data.splitter
    if splitter.chance_suffices:
        return np.random.default_rng(seed).integers(N_FOLDS, size=len(data), dtype=np.uint8)
    return (
        splitter.folds(N_FOLDS, seed).astype(np.uint8) if splitter.times is None else splitter.stretches(seed)
    )


def most_stretches(data: TrainingData) -> int:
    return 0 if data.splitter.times is None else int(np.clip(STRETCH_ROWS // len(data), 1, 3))


def with_every_fold(rows: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """These rows in order, and one from each fold that they miss. Groups or times can make a fold tiny."""
    missed = np.setdiff1d(np.arange(folds.max() + 1), folds[rows])
    return np.sort(np.concatenate([rows, *(np.argmax(folds == fold, keepdims=True) for fold in missed)]))


def sample_size(n_rows: int, n_outputs: int) -> int:
    return min(n_rows, SAMPLE_ROWS, max(4096, SAMPLE_CELLS // n_outputs))


@dataclass(frozen=True, eq=False)
class KernelBase:
    """The raw scores of a linear start for the sample's rows. The kernel fits what they leave."""

    trained: np.ndarray
    held_out: np.ndarray
    """In time, these come from a start that has not seen the latest stretch."""


@dataclass(frozen=True, eq=False)
class FoldedData:
    """Trees learn from all of `data`. All else works on the `sample`, whose `bits` may be cached."""

    data: TrainingData
    loss: Loss
    """The loss in whose raw scores all parts are blended."""
    poisson: PoissonLoss | None
    """For a skewed target, the loss of the parts that learn its logarithm."""
    folds: np.ndarray
    sample: np.ndarray
    bits: BitMatrix
    seed: int
    checkpoint: str | os.PathLike[str] | None
    cells: Sample | None
    """Raw cells of some rows, if the bits have them."""
    kernel_base: KernelBase | None = None
    kernel_nodes: np.ndarray | None = None
    """The nodes that the kernel may read, if not all."""

    @property
    def X(self) -> BitMatrix:
        return self.data.X

    @property
    def links(self) -> BlendLinks:
        return BlendLinks(self.loss.link, self.poisson.link if self.poisson else None)

    @cached_property
    def y(self) -> np.ndarray:
        return self.data.y[self.sample]

    @cached_property
    def weights(self) -> np.ndarray:
        """Scaled to a mean of 1, since only their ratios count."""
        weights = self.data.weights[self.sample]
        weights = weights / weights.max()
        return np.maximum(weights / weights.mean(), 1e-12)

    @cached_property
    def n_folds(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def in_time(self) -> bool:
        return self.data.splitter.times is not None

    @property
    def n_held_out(self) -> int:
        """How many of the first folds a fit on all the others may hold out. In time, only the latest."""
        return 1 if self.in_time else self.n_folds

    @cached_property
    def stretches(self) -> range:
        """The folds that trees foretell from the rows before them. Those must be a third of all or more."""
        earlier = 1 - np.bincount(self.folds).cumsum() / len(self.folds)
        return range(min(most_stretches(self.data), max(1, int((earlier > 1 / 3).sum()))))

    @cached_property
    def foreseen(self) -> np.ndarray | None:
        """By fold and class, the weight of a held-out row: next to none if its class is new there.

        No model could have foretold such rows, so they would only favour the vaguest. None if there are none.
        """
        if not self.in_time or (classes := self.data.classes) is None:
            return None
        cells = self.folds[self.sample].astype(np.int64) * len(classes) + self.y
        counts = np.bincount(cells, minlength=self.n_folds * len(classes)).reshape(self.n_folds, -1)
        is_new = counts.sum(axis=0) - counts.cumsum(axis=0) < NEW_CLASS * counts
        return np.where(is_new, 1e-6, 1.0) if is_new[self.stretches].any() else None

    @cached_property
    def dated(self) -> DatedNodes:
        return DatedNodes.of(self.data, self.cells)

    @cached_property
    def features(self) -> np.ndarray:
        """The (nodes, 2) features that each node reads, with -1 for none or where that is not known."""
        if self.X.layer and self.X.layer.has_rules:
            return self.X.layer.node_features(self.X.nodes)
        return np.full((self.X.n_nodes, 2), -1)

    @cached_property
    def wide_features(self) -> np.ndarray | None:
        return features_if_wide(self.X)

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def rows_of(self, fold: int) -> np.ndarray:
        """The sample's rows in a fold."""
        return np.flatnonzero(self.folds[self.sample] == fold)

    @cached_property
    def baseline(self) -> np.ndarray:
        return self.loss.baseline(self.loss.targets(self.y), self.weights)

    def held_out(self, rows: np.ndarray) -> HeldOut:
        offsets = None if self.data.offsets is None else self.data.offsets[self.sample[rows], None]
        weights = self.weights[rows]
        if self.foreseen is not None:
            weights = weights * self.foreseen[self.folds[self.sample[rows]], self.y[rows]]
        return HeldOut(self.loss, self.y[rows], weights, self.baseline, offsets)

    def explained(self, rows: np.ndarray, raw: np.ndarray) -> float:
        """The share of the best constant's loss that these scores of held-out rows remove."""
        held_out = self.held_out(rows)
        return 1 - held_out.mean_loss(raw) / (held_out.mean_loss(self.baseline) or 1)

    def frequent_outputs(self, most: int) -> np.ndarray:
        n_outputs = self.loss.n_outputs
        counts = np.bincount(self.y, minlength=n_outputs) if n_outputs > 1 else np.zeros(1)
        return np.sort(np.argsort(-counts, kind="stable")[:most])

    def expected(
        self, rows: np.ndarray | slice = slice(None), outputs: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """What a regression should give for the sample's rows: one-hot classes, or the scaled number."""
        loss, y = self.loss, self.y[rows]
        if isinstance(loss, LogLoss):
            return (y[:, None] == np.arange(loss.n_classes)[-loss.n_outputs :][outputs]).astype(np.float64)
        return loss.targets(y)[:, None].astype(np.float64)

    def estimates(self, raw: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The raw scores of these rows of the sample, in the units of `expected`."""
        loss, raw = self.loss, self.held_out(rows).with_offsets(raw)
        if isinstance(loss, PoissonLoss):
            return loss.predict(raw)[:, None] / loss.scale
        return loss.predict(raw)[:, -loss.n_outputs :] if isinstance(loss, LogLoss) else raw
