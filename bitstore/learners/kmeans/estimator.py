"""`KMeans`: restarts on a sample, then the best of them on every row."""

import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, in_order_of_rows
from bitstore.learners.kmeans import lloyd
from bitstore.learners.kmeans.restarts import best_restarts, distinct_rows, weighted_sample
from bitstore.learners.passes import reserve_pass
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_count, check_positive
from bitstore.learners.targets import row_weights
from bitstore.matrix import BitMatrix, cached
from bitstore.model.fields import Array
from bitstore.model.linear import Centres
from bitstore.model.predictor import in_source_order
from bitstore.runtime import Memory, Plan

FINALISTS = 8
FINAL_ROWS = 65_536  # past twice this, the finalists meet on a sample and the winner alone sees every row
_FINAL_CELLS = 2**21  # nodes × clusters, over all finalists


@dataclass(eq=False, repr=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BitLearner):
    """k-means with the squared Euclidean distance between the bits and real-valued centres.

    `init` is "k-means++" or a (clusters, nodes) array, and `n_init` is the number of random starts. Fitting
    stops after `max_iter` passes over the rows, or once a pass lowers the inertia by less than the fraction
    `tol`.
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int = 10
    max_iter: int = 300
    tol: float = 1e-5
    random_state: Any = 0
    memory: Memory = None

    predictor_: Centres = field(init=False)
    labels_: Annotated[np.ndarray, Array("i4", "rows")] = field(init=False)
    inertia_: float = field(init=False)
    n_iter_: int = field(init=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "KMeans":
        for name in ("n_clusters", "n_init", "max_iter"):
            check_count(name, getattr(self, name))
        check_positive("tol", self.tol, zero=True)
        (sample_weight,) = in_order_of_rows(X, sample_weight=sample_weight)
        X, order = in_source_order(self._training_bits(X))
        k, weights = self.n_clusters, row_weights(sample_weight, len(X))[order]
        if k > len(X):
            raise BitstoreError(
                f"Cannot make {k:,} clusters of {len(X):,} rows (n_samples={len(X)}). Ask for fewer."
            )
        n_runs = max(1, min(self.n_init, FINALISTS, _FINAL_CELLS // (k * X.n_nodes)))
        purpose, way_out = f"{k:,} clusters of {len(X):,} rows × {X.n_nodes:,} nodes", "use fewer --nodes"
        per_row = 32 * len(X) + 4 * n_runs * min(len(X), 2 * FINAL_ROWS)
        plan = Plan.of(self.memory).reserve(per_row, purpose)
        passes = plan.reserve((14 * X.n_nodes + 10 * max(4096, 2 * k)) * k * n_runs, purpose, way_out)
        passes = reserve_pass(passes, X, k * n_runs, purpose, way_out)
        centres = self._start(X, weights, n_runs, plan, passes)
        best = lloyd.refine(cached(X, passes), weights, centres, self.tol, self.max_iter, passes)
        self.predictor_, self.inertia_, self.n_iter_ = Centres(best.centres), float(best.inertia), best.n_iter
        self.labels_ = np.empty_like(best.labels)
        self.labels_[order] = best.labels
        if not best.converged:
            message = f"KMeans has not converged after {best.n_iter:,} passes. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _start(self, X: BitMatrix, weights: np.ndarray, n_runs: int, plan: Plan, passes: Plan) -> np.ndarray:
        k, seed = self.n_clusters, seed_from(self.random_state)
        if not (isinstance(self.init, str) and self.init == "k-means++"):
            given = np.asarray(self.init)
            if (
                given.shape != (k, X.n_nodes)
                or given.dtype.kind not in "biuf"
                or not np.isfinite(given).all()
            ):
                raise BitstoreError(f'init must be "k-means++" or finite centres of shape {(k, X.n_nodes)}.')
            distinct_rows(X, weights, k, plan)
            return given.T.astype(np.float32, order="C")[:, None]
        rows, sample, shares, labels = best_restarts(
            X, weights, k, self.n_init, n_runs, self.max_iter, seed, plan, passes.spare
        )
        if len(rows) == np.count_nonzero(weights):
            labels = labels[:, :1]  # the sample was everything, so the best is known
        centres = lloyd.means_of(sample, shares, labels, k, passes)
        del sample
        if len(X) <= 2 * FINAL_ROWS or 16 * k > FINAL_ROWS:
            return centres
        more, shares = weighted_sample(weights, FINAL_ROWS, np.random.default_rng([seed, 0, 1]))
        # Add the first sample with a tiny weight, because it is known to hold enough distinct rows.
        shares = np.concatenate([shares, np.full(len(rows), shares.min() / 1024)])
        order = np.argsort(rows := np.concatenate([more, rows]), kind="stable")
        sample = cached(X[rows[order]], passes)
        return lloyd.refine(sample, shares[order], centres, self.tol, self.max_iter, passes).centres[:, None]

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self.predictor_.centres.T

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def predict(self, X: Any) -> np.ndarray:
        return self.to_model().predict(*self._input(X))

    def transform(self, X: Any) -> np.ndarray:
        """The Euclidean distance from each row to each centre."""
        return self.to_model().outputs(*self._input(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        X, plan = self._input(X)
        squares = self.predictor_.inertias(X, plan)
        return -float((squares * row_weights(sample_weight, len(squares))).sum())
