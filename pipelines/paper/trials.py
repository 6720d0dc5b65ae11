"""A trial is one learner on one view of a split. It gives scores by name, in per cent.

Where the paper picks k, a score is a list with a value for each k.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from pipelines.paper.views import Split, View

TrialScores = dict[str, Any]


def error(predicted: np.ndarray, true: np.ndarray) -> float:
    return 100 * float(np.mean(predicted != true))


@dataclass(frozen=True)
class Classify:
    view: View
    learner: Any
    training_error: bool = False

    def run(self, split: Split) -> TrialScores:
        train, test = self.view.of(split)
        classes, codes = np.unique(split.y_train, return_inverse=True)  # a rare class may be absent
        model = clone(self.learner).fit(train, codes)
        scores = {"error": error(classes[model.predict(test)], split.y_test)}
        if self.training_error:
            scores["training error"] = error(model.predict(train), codes)
        return scores


@dataclass(frozen=True)
class Cluster:
    """Clusters of the training part, against its classes. No `counts` means one cluster for each class."""

    view: View
    learner: Any
    counts: tuple[int, ...]

    def run(self, split: Split) -> TrialScores:
        X, y = self.view.of(split)[0], split.y_train
        counts, n_distinct = self.counts or [len(np.unique(y))], len(split.train.drop_duplicates())
        found = [clone(self.learner).set_params(n_clusters=min(k, n_distinct)).fit(X).labels_ for k in counts]
        return {
            "adjusted Rand index": [100 * adjusted_rand_score(y, labels) for labels in found],
            "purity": [100 * contingency_matrix(y, labels).max(axis=0).sum() / len(y) for labels in found],
        }


@dataclass(frozen=True)
class Propagate:
    """Hide a share of the training labels, spread the others, and let all rows vote on the test part."""

    view: View
    learner: Any
    voter: Any
    counts: tuple[int, ...]
    hidden: float

    def run(self, split: Split) -> TrialScores:
        train, test = self.view.of(split)
        given = hide_labels(split.y_train, self.hidden, split.seed)
        scores: TrialScores = {"error": [], "hidden error": []}
        for count in self.counts:
            k = min(count, len(given) - 1)
            spread = clone(self.learner).set_params(n_neighbors=k).fit(train, given).transduction_
            predicted = clone(self.voter).set_params(n_neighbors=k).fit(train, spread).predict(test)
            scores["error"].append(error(predicted, split.y_test))
            scores["hidden error"].append(error(spread[given < 0], split.y_train[given < 0]))
        return scores


Trial = Classify | Cluster | Propagate


def hide_labels(y: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The labels, with -1 in place of that share of each class. Every class keeps at least one label."""
    rng, given = np.random.default_rng(seed), y.copy()
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        given[rows[max(1, round((1 - share) * len(rows))) :]] = -1
    return given
