"""The default model against XGBoost and a random forest on small tables: five folds, at most 2,000 rows."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import bitstore
from pipelines.measure import SHARED_DATA, print_table, remembered


def cohort_sets(folder: Path, max_rows: int) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """Each table's name, a seeded sample of its rows, and their classes as codes."""
    for path in sorted(folder.glob("*.csv*")):
        frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
        frame = frame.sample(min(len(frame), max_rows), random_state=0).reset_index(drop=True)
        y = pd.factorize(frame.pop("target"), sort=True)[0]
        yield path.name.split(".")[0], frame, y


def folds(y: np.ndarray, n_folds: int = 5) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Stratified training and test rows, for rows that are already shuffled."""
    fold_of = np.argsort(np.argsort(y, kind="stable")) % n_folds
    return ((np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(n_folds))


def with_categories(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.set_axis(
        [f"x{index}" for index in range(frame.shape[1])], axis=1
    )  # XGBoost bans some names
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]).columns, "category"))


MODELS: dict[str, tuple[Callable[[], Any], Callable[[pd.DataFrame], pd.DataFrame]]] = {
    "bitstore": (lambda: make_pipeline(bitstore.RandomLayer(), bitstore.KernelClassifier()), pd.DataFrame),
    "XGBoost": (partial(xgboost.XGBClassifier, enable_categorical=True, n_jobs=1), with_categories),
    "random forest": (
        partial(RandomForestClassifier, random_state=0),
        partial(pd.get_dummies, dummy_na=True),
    ),
}


def error(model: str, frame: pd.DataFrame, y: np.ndarray) -> float:
    make, prepare = MODELS[model]
    X, wrong = prepare(frame), 0
    for train, test in folds(y):
        classes, codes = np.unique(y[train], return_inverse=True)
        wrong += (classes[make().fit(X.iloc[train], codes).predict(X.iloc[test])] != y[test]).sum()
    return 100 * wrong / len(y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SHARED_DATA / "cohort")
    errors = pd.DataFrame(
        {
            name: {
                model: remembered(f"cohort/{name}/{model}", partial(error, model, frame, y))
                for model in MODELS
            }
            for name, frame, y in cohort_sets(parser.parse_args().folder, 2000)
        }
    ).T
    rows = [*errors.iterrows(), ("mean", errors.mean())]
    print_table(["error, %", *MODELS], ([name, *(f"{value:.2f}" for value in row)] for name, row in rows))
    for peer in list(MODELS)[1:]:
        lead = errors[peer] - errors["bitstore"]
        print(f"\nAgainst {peer}: {(lead > 0).sum()} wins, {(lead < 0).sum()} losses.")


if __name__ == "__main__":
    main()
