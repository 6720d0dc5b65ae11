"""Monotone effects, and the gamma and Tweedie losses, beside LightGBM with the same constraints and losses.

Every fourth of a table's first 80,000 rows is tested. A time is the least CPU time of three fits from the raw
table, on one thread. LightGBM runs with its defaults, and also stopped early on a tenth of the training rows.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from sklearn.metrics import mean_tweedie_deviance
from threadpoolctl import threadpool_limits

import bitstore
from pipelines.accuracy import boosters
from pipelines.accuracy.business import OURS, folds, read, row_losses
from pipelines.measure import SHARED_DATA, print_table, timed

MONOTONE = {
    "card_default": {"LIMIT_BAL": -1, "PAY_1": 1, "PAY_AMT1": -1},
    "give_me_some_credit": {"MonthlyIncome": -1, "age": -1, "RevolvingUtilizationOfUnsecuredLines": 1},
    "king_county": {"sqft_living": 1, "grade": 1, "condition": 1},
    "diamonds": {"carat": 1, "x": 1, "y": 1},
}
POWERS = {"tweedie": 1.5, "gamma": 2}
PEERS = ("LightGBM", "LightGBM, stopped early")
VARIED_ROWS, VALUES = 500, 60

Fit = Callable[[pd.DataFrame, np.ndarray], Any]


def lightgbm(task: str, is_stopped: bool, settings: dict[str, Any], X: pd.DataFrame, y: np.ndarray) -> Any:
    from lightgbm import early_stopping

    model = boosters.PEERS["lightgbm"](task, X).set_params(**settings)
    if not is_stopped:
        return model.fit(X, y)
    model.set_params(n_estimators=2000, learning_rate=0.05)
    if "monotone_constraints" in settings:  # without any, this method can crash LightGBM 4.7
        model.set_params(monotone_constraints_method="advanced")
    held, stop = np.arange(len(y)) % 10 == 0, early_stopping(30, verbose=False)
    return model.fit(X[~held], y[~held], eval_X=X[held], eval_y=y[held], callbacks=[stop])


def fitted_models(
    X: pd.DataFrame, y: np.ndarray, task: str, ours: dict[str, Any], theirs: dict[str, Any]
) -> Iterator[tuple[str, Any, pd.DataFrame, np.ndarray, float]]:
    """Each model's name, the model, the test rows as it reads them, their targets, and its seconds."""
    tested, prepared = next(folds(len(X))), boosters.prepared(X)
    sides: dict[str, tuple[Fit, pd.DataFrame]] = {
        **{name: (bitstore.make_model(model, task, **ours).fit, X) for name, model in OURS.items()},
        **{name: (partial(lightgbm, task, name != PEERS[0], theirs), prepared) for name in PEERS},
    }
    for name, (fit, table) in sides.items():
        runs = [timed(partial(fit, table[~tested], y[~tested]), time.process_time) for _ in range(3)]
        yield name, runs[0][0], table[tested], y[tested], min(seconds for _, seconds in runs)


def violations(model: Any, X: pd.DataFrame, signs: dict[str, int]) -> int:
    """Of the steps from one value of a constrained column to the next, those that go the wrong way."""
    count = 0
    for name, sign in signs.items():
        values = np.r_[-1e12, X[name].quantile(np.linspace(0, 1, VALUES - 2)), 1e12]
        rows = X.iloc[np.arange(VARIED_ROWS).repeat(VALUES)].assign(**{name: np.tile(values, VARIED_ROWS)})
        outputs = model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)
        count += np.count_nonzero(sign * np.diff(outputs.reshape(VARIED_ROWS, VALUES)) < 0)
    return count


def monotone() -> Iterator[list[Any]]:
    for table, signs in MONOTONE.items():
        X, y = read(SHARED_DATA / "business", table)
        task = "regression" if y.dtype.kind == "f" else "classification"
        y = y if task == "regression" else pd.factorize(y, sort=True)[0]
        listed = [signs.get(name, 0) for name in X for _ in boosters.prepared(X[[name]][:1])]
        settings = {"monotonic_cst": signs}, {"monotone_constraints": listed}
        for name, model, rows, truth, seconds in fitted_models(X, y, task, *settings):
            loss = row_losses(model, rows, truth, task).mean() ** (0.5 if task == "regression" else 1)
            yield [
                table,
                name,
                f"{loss:.6g}",
                f"{seconds:.2f}",
                violations(model, rows, signs) if name in OURS else "",
            ]


def claims() -> Iterator[list[Any]]:
    for table in ("health_visits_cost", "injury_claims"):
        for loss, power in POWERS.items():
            X, y = read(SHARED_DATA / "business", table)
            X, y = (X[y > 0], y[y > 0]) if loss == "gamma" else (X, y)
            settings = {"loss": loss}, {"objective": loss}
            for name, model, rows, truth, seconds in fitted_models(X, y, "regression", *settings):
                deviance = mean_tweedie_deviance(truth, model.predict(rows), power=power)
                yield [table, loss, name, f"{deviance:.5g}", f"{seconds:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["monotone", "claims"])
    with dask.config.set(num_workers=1), threadpool_limits(1):
        if parser.parse_args().check == "monotone":
            print_table(["table", "model", "loss", "seconds", "violations"], monotone())
        else:
            print_table(["table", "loss", "model", "deviance", "seconds"], claims())


if __name__ == "__main__":
    main()
