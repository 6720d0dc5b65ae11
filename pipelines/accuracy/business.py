"""The default model beside four boosting libraries, on tables from business and science.

Row i of the first 80,000 is tested in fold `i % 4`. Tables of up to 3,000 rows use all four folds, and
larger ones the first. A time is the CPU time of a whole fit from the raw table, on one thread.
The peers' losses are read from PEERS.tsv, so they are only timed here, on one fold. A stopped run goes on.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bitstore
from pipelines.accuracy import boosters
from pipelines.measure import SHARED_DATA, print_table, remembered

MOST_ROWS, SMALL_ROWS = 80_000, 3000
CURVE_ROWS = (500, 1000, 2000, 2800, 3000, 3001, 3200, 4000, 8000, 16_000, 25_000, 50_000)
CURVE_TABLES = ("diamonds", "flight_delay", "give_me_some_credit")
OURS = {"bitstore": "kernel", "bitstore boost": "boost"}
TITLES = {
    "catboost": "CatBoost",
    "chimeraboost": "ChimeraBoost",
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
}


def read(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_parquet(folder / f"{name}.parquet").head(MOST_ROWS)
    return table.drop(columns="target"), table["target"].to_numpy()


def folds(n_rows: int) -> Iterator[np.ndarray]:
    """The tested rows of each fold, as a mask."""
    return (np.arange(n_rows) % 4 == fold for fold in range(4 if n_rows <= SMALL_ROWS else 1))


def row_losses(model: Any, X: pd.DataFrame, y: np.ndarray, task: str) -> np.ndarray:
    if task == "regression":
        return np.square(model.predict(X) - y)
    columns = pd.Index(np.ravel(model.classes_)).get_indexer(y)
    shares = np.where(columns < 0, 0, model.predict_proba(X)[np.arange(len(y)), columns])
    return -np.log(shares.clip(1e-6))


def measure(
    name: str, X: pd.DataFrame, y: np.ndarray, task: str, tested: list[np.ndarray]
) -> dict[str, float]:
    """The loss over all tested rows, and the mean CPU seconds of a fit."""
    make: Callable[[], Any] = partial(bitstore.make_model, OURS.get(name), task)
    if name not in OURS:
        X = boosters.prepared(X)
        make = partial(boosters.PEERS[name], task, X)
    if task != "regression":
        y = pd.factorize(y, sort=True)[0]
    seconds, losses = [], []
    with dask.config.set(num_workers=1), threadpool_limits(1):
        for rows in tested:
            began = time.process_time()
            model = make().fit(X[~rows], y[~rows])
            seconds.append(time.process_time() - began)
            losses.append(row_losses(model, X[rows], y[rows], task))
    loss = float(np.concatenate(losses).mean())
    return {"loss": loss**0.5 if task == "regression" else loss, "seconds": float(np.mean(seconds))}


@cache
def warm_up(name: str) -> None:
    """Keep imports and compilation out of the times."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=4400), "level": rng.integers(50, size=4400).astype(str)})
    X["level"] = "level " + X["level"]
    y = X["x"].to_numpy() ** 2 + rng.normal(size=4400)
    for target, task in (
        (y, "regression"),
        (y > 1, "classification"),
        (np.digitize(y, [0, 1]), "classification"),
    ):
        measure(name, X, target, task, [*folds(4400)])


def run(name: str, tables: list[str], folder: Path, tasks: pd.Series) -> pd.DataFrame:
    def on(table: str) -> dict[str, float]:
        warm_up(name)
        X, y = read(folder, table)
        return measure(name, X, y, tasks[table], [*folds(len(X))][: None if name in OURS else 1])

    return pd.DataFrame(
        {table: remembered(f"business/{table}/{name}", partial(on, table)) for table in tables}
    ).T


def draw(losses: pd.Series, seconds: pd.Series, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, time_taken in seconds.dropna().items():
        colour = "#2a6fb0" if name in OURS else "#666666"
        axes.plot(time_taken, losses[name], "o", color=colour, markersize=8)
        axes.annotate(
            TITLES.get(name, name),
            (time_taken, losses[name]),
            (8, -3),
            textcoords="offset points",
            color=colour,
        )
    axes.set(xscale="log", xlim=(seconds.min() / 1.5, seconds.max() * 3))
    axes.set(
        xlabel="CPU seconds to train on all the larger tables", ylabel="loss ÷ CatBoost's (lower is better)"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def report(
    results: dict[str, pd.DataFrame], published: pd.DataFrame, small: pd.Series, plot: Path | None
) -> None:
    """Our losses against the peers' published ones, and the times that were measured here."""
    ours = results["bitstore"]
    peers = published.loc[ours.index, list(boosters.PEERS)]
    ratios = peers.assign(**{name: results[name]["loss"] for name in OURS if name in results})
    ratios = ratios.div(peers["catboost"], axis=0)
    seconds = pd.DataFrame({name: result["seconds"] for name, result in results.items()}).reindex(ours.index)
    best = ours["loss"] / peers.min(axis=1)

    def shown(values: pd.Series, style: str) -> list[str]:
        return ["" if pd.isna(value) else format(value, style) for value in values]

    against = pd.DataFrame({"÷ CatBoost": ratios["bitstore"], "÷ best peer": best})
    print_table(
        ["table", "loss", *against, *(f"{name}, s" for name in seconds)],
        (
            [table, f"{loss:.6g}", *shown(against.loc[table], ".3f"), *shown(seconds.loc[table], ".2f")]
            for table, loss in ours["loss"].items()
        ),
    )
    print(f"\nLower than the best peer on {(best < 1).sum()} of {len(best)} tables.\n")
    groups = small[ours.index].map({True: "small", False: "larger"})[peers["catboost"].notna()]
    losses = np.exp(np.log(ratios).groupby(groups).mean()).T
    totals = seconds.groupby(groups).sum(min_count=1).T.reindex(losses.index)
    print_table(
        ["model", *(f"{group}: loss" for group in losses), *(f"{group}: CPU s" for group in totals)],
        ([name, *shown(losses.loc[name], ".3f"), *shown(totals.loc[name], ".1f")] for name in losses.index),
    )
    if plot:
        draw(losses["larger"], totals["larger"], plot)


def curve(table: str, folder: Path, task: str) -> list[str]:
    """The loss on the same 3,900 rows, after training on more and more of the others."""
    X, y = read(folder, table)

    def on(n_rows: int) -> dict[str, float]:
        rows = np.r_[:n_rows, len(X) - 3900 : len(X)]
        return measure("bitstore", X.iloc[rows], y[rows], task, [rows >= n_rows])

    return [f"{remembered(f'curve/{table}/{n}', partial(on, n))['loss']:.4g}" for n in CURVE_ROWS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="names in the folder's INDEX.tsv; all by default")
    parser.add_argument("--folder", type=Path, default=SHARED_DATA / "business")
    parser.add_argument("--time", action="append", choices=[*OURS, *boosters.PEERS], help="all by default")
    parser.add_argument("--curve", action="store_true", help="the loss against the number of rows instead")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the loss against the training time")
    options = parser.parse_args()
    index, published = (
        pd.read_csv(options.folder / f"{name}.tsv", sep="\t", index_col="name") for name in ("INDEX", "PEERS")
    )
    if options.curve:
        tables = options.tables or CURVE_TABLES
        rows = ([table, *curve(table, options.folder, index["task"][table])] for table in tables)
        return print_table(["rows", *(f"{n:,}" for n in CURVE_ROWS)], rows)
    tables, results = options.tables or list(index.index), {}
    for name in ["bitstore", *(options.time or [*OURS, *boosters.PEERS])]:
        # A peer with no published loss on a table takes too long on it.
        finished = [table for table in tables if name in OURS or pd.notna(published[name][table])]
        results[name] = run(name, finished, options.folder, index["task"])
    report(results, published, index["rows"] <= SMALL_ROWS, options.plot)


if __name__ == "__main__":
    main()
