"""The peers that need more than a constructor."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC

from pipelines.paper.datasets import folds
from pipelines.paper.views import text_columns, with_text_filled

POWERS_OF_TEN = [10.0**power for power in range(-6, 3)]


class _GridSearched(BaseEstimator):
    search_: GridSearchCV

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.search_.predict(X)


class TunedLinearSVM(_GridSearched):
    """liblinear's primal solver as scikit-learn ships it, with the paper's search for C."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "TunedLinearSVM":
        self.search_ = GridSearchCV(LinearSVC(dual=False), {"C": POWERS_OF_TEN}, cv=list(folds(y))).fit(X, y)
        return self


class TunedRbfSVM(_GridSearched):
    """`widths` multiply the gamma that suits the table's spread."""

    def __init__(
        self,
        Cs: tuple[float, ...] = (0.3, 1, 3, 10, 100, 1000),
        widths: tuple[float, ...] = (1 / 16, 1 / 4, 1, 4),
        n_folds: int = 3,
    ) -> None:
        self.Cs = Cs
        self.widths = widths
        self.n_folds = n_folds

    def fit(self, X: np.ndarray, y: np.ndarray) -> "TunedRbfSVM":
        grid = {"C": self.Cs, "gamma": np.array(self.widths) / X.var(axis=0).sum()}
        self.search_ = GridSearchCV(SVC(), grid, cv=list(folds(y, self.n_folds))).fit(X, y)
        return self


class CatBoost(BaseEstimator):
    """CatBoost's defaults, but for one-hot categories where there are more than two classes.

    There its target statistics, one for each class, can take minutes a fit.
    """

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> "CatBoost":
        from catboost import CatBoostClassifier  # only in the dependency group `bench`

        self.model_: Any = CatBoostClassifier(
            cat_features=text_columns(X),
            one_hot_max_size=255 if y.max() > 1 else None,
            random_seed=self.random_state,
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        ).fit(with_text_filled(X), y)
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(with_text_filled(X), thread_count=1).ravel()
