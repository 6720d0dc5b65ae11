"""Check what a user decides by: the coverage of intervals, the remarks on changed input, and the reasons."""

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bitstore
from pipelines.measure import SHARED_DATA, print_table

FOLDER = SHARED_DATA / "business"
COVERAGE = 0.9
Row = list[Any]


def splits(
    names: list[str], most_rows: int, task: str | None = None
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each table's name, its training rows, and every fourth row for testing."""
    index = pd.read_csv(FOLDER / "INDEX.tsv", sep="\t")
    for name in index["name"][index["task"] == task] if task else index["name"]:
        if not names or name in names:
            table = pd.read_parquet(FOLDER / f"{name}.parquet")[:most_rows]
            is_test = np.arange(len(table)) % 4 == 0
            yield name, table[~is_test], table[is_test]


def intervals(options: argparse.Namespace) -> None:
    """Constant bounds are the narrowest that cover as many test rows, which no real method could know."""

    def rows() -> Iterator[Row]:
        for name, train, test in splits(options.tables, options.rows, "regression"):
            model = bitstore.make_model(options.model, "regression").fit(
                train.drop(columns="target"), train["target"]
            )
            out, truth = bitstore.predict(model, test, interval=COVERAGE), test["target"].to_numpy()
            covered = (out["lower"] <= truth) & (truth <= out["upper"])
            quarters = pd.qcut(out["prediction"].rank(method="first"), 4)
            errors = np.abs(truth - out["prediction"])
            constant = np.quantile(errors, covered.mean())
            worst = [
                inside.groupby(quarters, observed=True).mean().min()
                for inside in (covered, errors <= constant)
            ]
            width = (out["upper"] - out["lower"]).mean() / (2 * constant)
            yield [
                name,
                f"{len(test):,}",
                *(f"{share:.1%}" for share in (covered.mean(), *worst)),
                f"{width:.2f}",
            ]

    print_table(
        ["table", "test rows", "covered", "worst quarter", "with a constant width", "width / constant"],
        rows(),
    )


@contextmanager
def remarks() -> Iterator[list[str]]:
    said: list[str] = []
    logger = logging.getLogger("bitstore")
    logger.addFilter(keep := lambda record: said.append(record.getMessage()))
    try:
        yield said
    finally:
        logger.removeFilter(keep)


def drift(options: argparse.Namespace) -> None:
    """Up to five columns of each table are emptied in turn, and up to five multiplied by 1,000."""

    def rows() -> Iterator[Row]:
        for name, train, test in splits(options.tables, options.rows):
            with remarks():  # any model will do, and this one needs no training
                model = bitstore.KNeighborsRegressor(1).fit(
                    bitstore.RandomLayer().fit_transform(train.drop(columns="target"))[:2], [0, 1]
                )
            columns = train[model.columns_].sample(frac=1, axis=1, random_state=0)
            filled = columns.columns[columns.notna().mean() > 0.5][:5]
            numbers = columns.select_dtypes("number").fillna(0)
            scaled = numbers.columns[((numbers != 0).mean() > 0.5) & (numbers.nunique() > 2)][:5]
            planted = [{column: None} for column in filled]
            planted += [{column: test[column] * 1000.0} for column in scaled]
            said = []
            for change in [{}, *planted]:
                with remarks() as found:
                    bitstore.predict(model, test.assign(**change))
                said.append(found)
            named = [
                len(found) == 1 and next(iter(change)) in found[0]
                for change, found in zip(planted, said[1:], strict=True)
            ]
            counts = (named[: len(filled)], named[len(filled) :])
            yield [name, len(said[0]), *(f"{sum(each)} of {len(each)}" for each in counts)]

    print_table(
        ["table", "remarks on the test rows", "empty columns named", "rescaled columns named"], rows()
    )


def exact_shapley_values(predict: Any, row: np.ndarray, background: np.ndarray) -> np.ndarray:
    sets = np.array(list(product([False, True], repeat=len(row))))
    worth = np.mean([predict(np.where(sets, row, other)) for other in background], axis=0)
    weights = np.array([1 / (len(row) * comb(len(row) - 1, size)) for size in range(len(row))])
    steps, values = 2 ** np.arange(len(row))[::-1], []
    for column, step in enumerate(steps):
        without = np.flatnonzero(~sets[:, column])
        values.append(weights[sets[without].sum(axis=1)] @ (worth[without + step] - worth[without]))
    return np.array(values)


def reasons(options: argparse.Namespace) -> None:
    """Both sides explain one model against one background, on one thread. Errors are against exact values."""
    import dask
    import shap

    table = pd.read_parquet(FOLDER / "card_default.parquet")
    X = table.drop(columns="target").select_dtypes("number").iloc[:, -options.columns :].to_numpy(float)
    model = bitstore.make_model(options.model, "classification").fit(X[:18_000], table["target"][:18_000])
    rare, background = model.class_counts_.argmin(), X[: options.background]
    explained = X[18_000:][: options.explained]

    def predict(rows: np.ndarray) -> np.ndarray:
        return model.predict_proba(rows)[:, rare]

    def ours(rows: np.ndarray, samples: int) -> np.ndarray:
        return bitstore.reasons(model, rows, background=background, samples=samples).to_numpy()

    def theirs(rows: np.ndarray, permutations: int) -> np.ndarray:
        explainer = shap.PermutationExplainer(
            predict, shap.maskers.Independent(background, len(background)), seed=0
        )
        return explainer(rows, max_evals=permutations * (2 * X.shape[1] + 1), silent=True).values

    checked = explained[: options.checked]
    if X.shape[1] <= 12:
        truth = np.array([exact_shapley_values(predict, row, background) for row in checked])
    else:  # a million subsets for each background row are too many, so the truth is a much longer run
        truth = bitstore.reasons(
            model, checked, background=background, samples=64 * len(background), seed=1
        ).to_numpy()
    sides = [(f"bitstore, samples={n}", ours, n) for n in options.samples]
    sides += [(f"SHAP, permutations={n}", theirs, n) for n in options.permutations]

    def rows() -> Iterator[Row]:
        for name, explain, effort in sides:
            error = np.linalg.norm(explain(checked, effort) - truth) / np.linalg.norm(truth)
            start = time.process_time()
            explain(explained, effort)
            yield [name, f"{error:.2%}", f"{time.process_time() - start:.2f}"]

    with threadpool_limits(1), dask.config.set(num_workers=1):
        print_table(
            ["by", "error", f"CPU seconds for {len(explained):,} rows of {X.shape[1]} columns"], rows()
        )


def main() -> None:
    checks = {check.__name__: check for check in (intervals, drift, reasons)}
    parser = argparse.ArgumentParser(prog="python -m pipelines.accuracy.decisions", description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("tables", nargs="*", help="by default all")
    parser.add_argument("--model", default="kernel")
    parser.add_argument("--rows", type=int, default=80_000, help="the most that are taken from a table")
    parser.add_argument("--columns", type=int, default=20, help="for reasons; up to 12 are checked exactly")
    parser.add_argument("--explained", type=int, default=1000, help="rows whose reasons are timed")
    parser.add_argument(
        "--checked", type=int, default=20, help="rows whose reasons are compared with the truth"
    )
    parser.add_argument("--background", type=int, default=32, help="rows that both sides compare with")
    parser.add_argument("--samples", type=int, nargs="+", default=[32, 64], help="our default is 32")
    parser.add_argument("--permutations", type=int, nargs="+", default=[6, 12], help="SHAP's default is 12")
    options = parser.parse_args()
    checks[options.check](options)


if __name__ == "__main__":
    main()
