"""The metrics are written in NumPy, and scikit-learn's are their oracle."""

import numpy as np
import pytest
from sklearn import metrics

from bitstore.workflows.metrics import Outcomes, agreement, scores_of, silhouette


@pytest.mark.parametrize("seed", range(12))
def test_the_scores_of_numbers(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.normal(size=(2, 50)) * 10.0 ** rng.integers(-6, 7)
    weights = rng.lognormal(size=50) if seed % 2 else None
    oracles = {
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
        "mae": metrics.mean_absolute_error,
    }
    expected = {name: oracle(truth, predicted, sample_weight=weights) for name, oracle in oracles.items()}
    assert scores_of(Outcomes(truth, predicted, weights), 0, None) == pytest.approx(expected, rel=1e-12)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(36))
def test_the_scores_of_classes_with_ties_zeros_and_absent_classes(seed):
    rng, n_classes = np.random.default_rng(seed), 2 + seed % 3
    truth = rng.permutation(np.arange(40) % min(n_classes, 3))
    shares = rng.multinomial(4, np.full(n_classes, 1 / n_classes), 40) / 4
    predicted, weights = shares.argmax(axis=1), rng.lognormal(size=40) if seed % 2 else None
    positive = int(rng.integers(2)) if n_classes == 2 else None
    ranked, given = np.unique(truth) if positive is None else [positive], {"sample_weight": weights}

    def mean_area(oracle):
        return np.mean([oracle(truth == code, shares[:, code], **given) for code in ranked])

    averaging = {"average": "macro"} if positive is None else {"pos_label": positive}
    expected = {
        "error": 1 - metrics.accuracy_score(truth, predicted, **given),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted, **given),
        "auc": mean_area(metrics.roc_auc_score),
        "log_loss": metrics.log_loss(truth, shares, labels=range(n_classes), **given),
        "f1": metrics.f1_score(truth, predicted, **averaging, **given),
        "pr_auc": mean_area(metrics.average_precision_score),
    }
    outcomes = Outcomes(truth, predicted, weights, shares, shares[np.arange(40), truth])
    assert scores_of(outcomes, n_classes, positive) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_the_scores_of_clusters_are_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(8, 60)
    points = rng.integers(3, size=(n_rows, 1 + seed % 3))  # Many rows are equal.
    distances = np.abs(points[:, None] - points).sum(axis=2).astype(np.float32)
    clusters, classes = rng.integers(5, size=n_rows) * 2, rng.integers(1 + seed % 4, size=n_rows)
    clusters[0] = 11  # A cluster of one row.
    expected = metrics.silhouette_score(distances, clusters, metric="precomputed")
    assert silhouette(distances, clusters) == pytest.approx(expected, abs=1e-6)
    for found in (clusters, classes):
        assert agreement(classes, found) == pytest.approx(
            {
                "adjusted_rand_index": metrics.adjusted_rand_score(classes, found),
                "purity": metrics.cluster.contingency_matrix(classes, found).max(axis=0).sum() / n_rows,
            }
        )
