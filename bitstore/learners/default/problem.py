"""The training rows as all parts of the default model see them: their folds, and a sample to judge on."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitstore.learners.boosting.losses import LogLoss, PoissonLoss, SquaredError
from bitstore.learners.boosting.sampling import features_if_wide
from bitstore.learners.default.stacking import HeldOut
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix
from bitstore.model.blend import BlendLinks

N_FOLDS = 10
SAMPLE_ROWS, SAMPLE_CELLS = 2**17, 2**21


def deal_folds(data: TrainingData, seed: int) -> np.ndarray:
    """Each row's fold. In time, fold 0 is the latest stretch."""
    splitter = data.splitter
    if splitter.chance_suffices:
        return np.random.default_rng(seed).integers(N_FOLDS, size=len(data), dtype=np.uint8)
    folds = splitter.folds(N_FOLDS, seed).astype(np.uint8)
    return folds if splitter.times is None else folds.max() - folds


def with_every_fold(rows: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """These rows in order, and one from each fold that they miss. Groups or times can make a fold tiny."""
    missed = np.setdiff1d(np.arange(folds.max() + 1), folds[rows])
    return np.sort(np.concatenate([rows, *(np.argmax(folds == fold, keepdims=True) for fold in missed)]))


def sample_size(n_rows: int, n_outputs: int) -> int:
    return min(n_rows, SAMPLE_ROWS, max(4096, SAMPLE_CELLS // n_outputs))


@dataclass(frozen=True)
class Scale:
    """The loss in whose raw scores all parts are blended. Parts of a skewed target may also use `log`."""

    loss: LogLoss | SquaredError
    log: PoissonLoss | None = None

    @property
    def links(self) -> BlendLinks:
        return BlendLinks(self.loss.link, self.log.link if self.log else None)


@dataclass(frozen=True, eq=False)
class Problem:
    """Trees learn from all of `data`. All else works on the `sample`, whose `bits` may be cached."""

    data: TrainingData
    scale: Scale
    folds: np.ndarray
    sample: np.ndarray
    bits: BitMatrix
    seed: int
    checkpoint: str | os.PathLike[str] | None

    @property
    def X(self) -> BitMatrix:
        return self.data.X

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
        """If so only the latest fold may be held out, since a model is to predict rows later than its own."""
        return self.data.splitter.times is not None

    @cached_property
    def features(self) -> np.ndarray:
        """The (nodes, 2) features that each node reads, with -1 for none or where that is not known."""
        layer = self.X.layer
        return (
            layer.node_features(self.X.nodes)
            if layer and layer.has_rules
            else np.full((self.X.n_nodes, 2), -1)
        )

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
        return self.scale.loss.baseline(self.scale.loss.targets(self.y), self.weights)

    def held_out(self, rows: np.ndarray) -> HeldOut:
        return HeldOut(self.scale.loss, self.y[rows], self.weights[rows], self.baseline)

    def frequent_outputs(self, most: int) -> np.ndarray:
        n_outputs = self.scale.loss.n_outputs
        counts = np.bincount(self.y, minlength=n_outputs) if n_outputs > 1 else np.zeros(1)
        return np.sort(np.argsort(-counts, kind="stable")[:most])

    def expected(
        self, rows: np.ndarray | slice = slice(None), outputs: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """What a regression should give for the sample's rows: one-hot classes, or the scaled number."""
        loss, y = self.scale.loss, self.y[rows]
        if isinstance(loss, LogLoss):
            return (y[:, None] == np.arange(loss.n_classes)[-loss.n_outputs :][outputs]).astype(np.float64)
        return loss.targets(y)[:, None].astype(np.float64)

    def estimates(self, raw: np.ndarray) -> np.ndarray:
        """Raw scores in the units of `expected`."""
        loss = self.scale.loss
        return loss.predict(raw)[:, -loss.n_outputs :] if isinstance(loss, LogLoss) else raw
