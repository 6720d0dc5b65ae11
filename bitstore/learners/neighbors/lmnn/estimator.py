"""`LMNN`, the estimator."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from bitstore.learners.folds import stratified_order
from bitstore.learners.neighbors import KNeighborsClassifier
from bitstore.learners.neighbors.lmnn import learning
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_count, check_positive
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, load
from bitstore.matrix.encodings import count_features
from bitstore.matrix.slabs import plan_width
from bitstore.model.fields import Array
from bitstore.model.neighbors import READING_BYTES, NodeWeights, thermometer_code
from bitstore.runtime import Memory, Plan
from bitstore.runtime.parallel import locally


class LMNN(KNeighborsClassifier):
    """k-NN under node weights that pull a row's `n_targets` same-class neighbours in, and push rows of other
    classes past a `margin`, which is in units of the mean distance to those neighbours.

    The weights are learned in `max_iter` steps on at most `max_rows` rows; the search is exact, over all
    rows. `weights_` are whole numbers, and a distance is their sum over the nodes that differ. With words
    as numbers there is a weight for each word, and it multiplies the absolute difference. Sample
    weights count in the vote alone.
    """

    loss_curve_: Annotated[np.ndarray, Array("f8", "steps")]
    n_iter_: int

    def __init__(
        self,
        n_neighbors: int = 5,
        weights: str = "uniform",
        n_targets: int = 3,
        margin: float = 2.0,
        max_iter: int = 40,
        max_rows: int = 8192,
        encoding: str = "bits",
        random_state: Any = 0,
        memory: Memory = None,
    ) -> None:
        super().__init__(n_neighbors, weights, memory)
        self.n_targets = n_targets
        self.margin = margin
        self.max_iter = max_iter
        self.max_rows = max_rows
        self.encoding = encoding
        self.random_state = random_state

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        check_count("n_targets", self.n_targets)
        check_count("max_iter", self.max_iter)
        check_count("max_rows", self.max_rows, least=2)
        check_positive("margin", self.margin)
        super()._fit(data, plan)
        X, n_rows = self.predictor_.bits, min(len(data), self.max_rows)
        plan = plan_width(plan, X, partial(self._need, n_rows), "LMNN", "lower --param max_rows=N")
        workers = min(plan.workers, 1 + plan.spare // (X.scratch + self._task_bytes(n_rows)))
        plan = Plan(plan.budget, workers)

        order = stratified_order(data.y, seed_from(self.random_state))
        sample = np.sort(order[np.arange(n_rows) * len(X) // n_rows])
        n_features = count_features(X.n_nodes, self.encoding)
        held = BitMatrix.from_words(load(X[sample], plan), X.n_nodes)
        with locally():
            weights, self.loss_curve_ = learning.learn_weights(
                held,
                data.y[sample],
                np.ones(n_features),
                encoding=self.encoding,
                n_targets=self.n_targets,
                margin=self.margin,
                steps=self.max_iter,
                plan=plan,
            )
        metric = NodeWeights(
            self.encoding, learning.whole_weights(weights, learning.search_width(n_features, self.encoding))
        )
        bits = thermometer_code(X, self.encoding, metric.weights)
        self.predictor_, self.n_iter_ = replace(self.predictor_, bits=bits, metric=metric), self.max_iter

    @property
    def weights_(self) -> np.ndarray:
        assert self.predictor_.metric
        return self.predictor_.metric.weights

    def _task_bytes(self, n_rows: int) -> int:
        return max(READING_BYTES, 32 * learning.SEARCH_ROWS * n_rows)

    def _need(self, n_rows: int, n_nodes: int) -> float:
        width = learning.search_width(count_features(n_nodes, self.encoding), self.encoding)
        levels = width * (1 if self.encoding == "bits" else 1.5)
        triples = 16 * learning.IMPOSTORS * (min(self.n_targets, n_rows) + 4)
        return n_rows * ((n_nodes + levels) / 8 + triples) + 48 * width + self._task_bytes(n_rows)
