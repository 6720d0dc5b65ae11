"""Four boosting libraries with their defaults, on one thread, and a table as they read it best."""

from collections.abc import Callable
from typing import Any

import pandas as pd


def prepared(table: pd.DataFrame) -> pd.DataFrame:
    """Text as native categories, and each date as seconds, month, day, weekday and hour."""
    columns = []
    for _, column in table.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            parts = [getattr(column.dt, part) for part in ("month", "day", "weekday", "hour")]
            columns += [(column - column.min()).dt.total_seconds(), *parts]
        elif pd.api.types.is_numeric_dtype(column):
            columns.append(column.astype(float))
        else:
            columns.append(
                pd.Series(pd.factorize(column, use_na_sentinel=False)[0], column.index, "category")
            )
    return pd.concat(columns, axis=1, keys=[f"c{at}" for at in range(len(columns))])


def _categories(X: pd.DataFrame) -> list[int]:
    return [at for at, dtype in enumerate(X.dtypes) if dtype == "category"]


def _catboost(task: str, X: pd.DataFrame) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = CatBoostRegressor if task == "regression" else CatBoostClassifier
    return model(cat_features=_categories(X), thread_count=1, verbose=False, allow_writing_files=False)


def _chimeraboost(task: str, X: pd.DataFrame) -> Any:
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    model = ChimeraBoostRegressor if task == "regression" else ChimeraBoostClassifier
    return model(cat_features=_categories(X), thread_count=1, random_state=0)


def _lightgbm(task: str, X: pd.DataFrame) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return (LGBMRegressor if task == "regression" else LGBMClassifier)(n_jobs=1, verbose=-1)


def _xgboost(task: str, X: pd.DataFrame) -> Any:
    from xgboost import XGBClassifier, XGBRegressor

    return (XGBRegressor if task == "regression" else XGBClassifier)(n_jobs=1, enable_categorical=True)


PEERS: dict[str, Callable[[str, pd.DataFrame], Any]] = {
    "catboost": _catboost,
    "chimeraboost": _chimeraboost,
    "lightgbm": _lightgbm,
    "xgboost": _xgboost,
}
