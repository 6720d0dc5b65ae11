"""XGBoost from a Parquet file to predictions, with native categories: the peer that `large` runs."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost


def main(train: str, test: str, target: str, task: str, out: str, stopping: str) -> None:
    X = pd.read_parquet(train)
    y = X.pop(target).to_numpy()
    types = {
        name: pd.CategoricalDtype(X[name].dropna().unique()) for name in X.select_dtypes(exclude="number")
    }
    X, settings, classes = X.astype(types), {}, None
    if task == "classification":
        classes, y = np.unique(y, return_inverse=True)
        many = {"objective": "multi:softprob", "num_class": len(classes)}
        settings = many if len(classes) > 2 else {"objective": "binary:logistic"}

    def matrix(rows: np.ndarray | slice, like: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
        return xgboost.QuantileDMatrix(X[rows], y[rows], ref=like, enable_categorical=True)

    if int(stopping):  # a tenth is held out, as for bitstore
        held_out = np.random.default_rng(0).permutation(len(X)) < len(X) // 10
        rows = matrix(~held_out)
        watch = {
            "evals": [(matrix(held_out, rows), "held_out")],
            "early_stopping_rounds": 20,
            "verbose_eval": False,
        }
        model = xgboost.train(settings, rows, 5000, **watch)
        model = model[: model.best_iteration + 1]
    else:
        model = xgboost.train(settings, matrix(slice(None)), 100)
    model.save_model(Path(out).with_suffix(".ubj"))

    began = time.perf_counter()
    new = pd.read_parquet(test)
    for name, dtype in types.items():
        new[name] = new[name].where(new[name].isin(dtype.categories)).astype(dtype)
    predicted = model.inplace_predict(new)
    columns = {"prediction": predicted}
    if classes is not None:
        shares = predicted if len(classes) > 2 else np.column_stack([1 - predicted, predicted])
        columns = {"prediction": classes[shares.argmax(axis=1)]}
        columns |= {f"probability_{label}": column for label, column in zip(classes, shares.T, strict=True)}
    pd.DataFrame(columns).to_parquet(out)
    print(json.dumps({"predicting_seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
