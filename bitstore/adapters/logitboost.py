"""LogitBoost, which scikit-learn lacks, on scikit-learn's regression trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bitstore.adapters.base import check_parameters
from bitstore.model.libraries import Forest, Tree
from bitstore.model.links import Link

# Friedman, Hastie and Tibshirani bound the working response, which explodes on a confident mistake.
LARGEST_RESPONSE = 4.0
SMALLEST_WEIGHT = 1e-12


@dataclass(eq=False, repr=False)
class LogitBoost(ClassifierMixin, BaseEstimator):
    """Additive logistic regression by Newton steps, on arrays. Wrap it in `Unpacked` for bits.

    Each round fits a weighted least-squares tree to each class's working response; two classes share one.
    """

    n_estimators: int = 100
    learning_rate: float = 0.1
    max_depth: int | None = 3
    min_samples_leaf: int = 1
    max_features: Any = None
    random_state: Any = None

    def as_gradient_boosting(self) -> GradientBoostingClassifier:
        """scikit-learn's booster with these parameters, whose rules for them hold here too."""
        return GradientBoostingClassifier(**self.get_params())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogitBoost":
        check_parameters(self.as_gradient_boosting())
        X, y = validate_data(self, X, y, dtype=np.float32)
        self.classes_, codes = np.unique(y, return_inverse=True)
        n_classes = len(self.classes_)
        modelled = [1] if n_classes == 2 else range(n_classes)
        # With more classes, the step that keeps the scores' sum at 0 differs from this by a constant a row,
        # which softmax ignores.
        step = self.learning_rate * (1 if n_classes == 2 else (n_classes - 1) / n_classes)
        settings = {name: getattr(self, name) for name in ("max_depth", "min_samples_leaf", "max_features")}
        generator = check_random_state(self.random_state)
        scores, trees = np.zeros((len(X), n_classes)), []
        for _ in range(self.n_estimators):
            probabilities = softmax(scores, axis=1)
            for position, code in enumerate(modelled):
                p = probabilities[:, code]
                weights = np.maximum(p * (1 - p), SMALLEST_WEIGHT)
                response = np.clip(((codes == code) - p) / weights, -LARGEST_RESPONSE, LARGEST_RESPONSE)
                weights *= 1 if sample_weight is None else sample_weight
                fitted = DecisionTreeRegressor(**settings, random_state=generator)
                fitted.fit(X, response, weights, check_input=False)
                scores[:, code] += step * fitted.predict(X, check_input=False)
                trees.append(plain_tree(fitted, step * fitted.tree_.value[:, 0], position))
        self.trees_ = Forest.of(trees, np.zeros(len(modelled)), link=Link("logit"), n_features=X.shape[1])
        return self

    def _features(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float32, reset=False)

    def decision_function(self, X: Any) -> np.ndarray:
        return self.trees_.decision_function(self._features(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.trees_.predict_proba(self._features(X))

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.trees_.predict(self._features(X))]


def plain_tree(fitted: Any, values: np.ndarray, first_score: int = 0) -> Tree:
    """One of scikit-learn's fitted trees, with these values for its forks and leaves."""
    tree = fitted.tree_
    children = tree.children_left, tree.children_right
    return Tree(tree.feature, tree.threshold, children, values, tree.weighted_n_node_samples, first_score)
