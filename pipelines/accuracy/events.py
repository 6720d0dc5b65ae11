"""Tables of entities in time, with and without history, beside CatBoost and LightGBM.

A store is built on the first three quarters of the rows and a model is trained. Then the rest is appended,
and predicted with that model. The peers' losses are read from PEERS.tsv. With --holdout the test rows are
never read: the last quarter of the training rows takes their place, which is how settings are chosen.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

import bitstore
from bitstore.runtime import listening
from bitstore.runtime.progress import Listener
from pipelines.accuracy import boosters
from pipelines.measure import SHARED_DATA, print_table

MODELS = {"default": "kernel", "boost": "boost"}
COVERAGE = 0.9


def split(table: pd.DataFrame, time: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """At the change of time that is nearest to three quarters of the rows."""
    times = table[time].to_numpy()
    changes = np.flatnonzero(times[1:] != times[:-1]) + 1
    cut = changes[np.abs(changes - 0.75 * len(table)).argmin()]
    return table[:cut], table[cut:]


def listed(folder: Path, spec: Any, field: str) -> Iterator[tuple[Any, ...]]:
    """The path, name, key and any time of each related table."""
    for name, *columns in (each.split(":") for each in getattr(spec, field).split()):
        yield folder / f"{spec.name}.{name}.parquet", name, *columns


def build(folder: Path, spec: Any, training: pd.DataFrame, path: Path, history: bool) -> None:
    bitstore.build(training, path, "target", task=spec.task)
    for file, name, key in listed(folder, spec, "lookups"):
        bitstore.add(path, file, on=key, name=name)
    if history:
        entities = [entity.split(",") for entity in spec.entities.split()]
        bitstore.add(path, time=spec.time, entity=entities, gap=None if spec.gap == "0" else spec.gap)
        for file, name, key, event_time in listed(folder, spec, "events"):
            bitstore.add(path, file, on=key, time=event_time, name=name)


def scores(model: Any, rows: Any, truth: np.ndarray, task: str) -> dict[str, float]:
    if task == "regression":
        found = bitstore.predict(model, rows, interval=COVERAGE)
        return {
            "loss": float(np.sqrt(np.mean((found["prediction"] - truth) ** 2))),
            "coverage": float(np.mean((found["lower"] <= truth) & (truth <= found["upper"]))),
        }
    shares = bitstore.predict(model, rows, probabilities=True).to_numpy()[:, -len(model.classes_) :]
    columns = pd.Index(model.classes_).get_indexer(truth)
    given = np.where(columns < 0, 0, shares[np.arange(len(truth)), columns].astype(float))
    return {"loss": float(-np.log(given.clip(1e-6)).mean()), "coverage": np.nan}


def lightgbm_seconds(path: Path, task: str) -> float:
    """The CPU time of LightGBM's defaults on one thread, given the store's columns as a frame."""
    table = bitstore.open(path).table()
    X, y = boosters.prepared(table.drop(columns="target")), table["target"]
    model, began = boosters.PEERS["lightgbm"](task, X), time.process_time()
    model.fit(X, y)
    return time.process_time() - began


def measure(
    folder: Path, spec: Any, history: bool, models: list[str], holdout: bool
) -> Iterator[dict[str, Any]]:
    table = pd.read_parquet(folder / f"{spec.name}.parquet")
    training, test = split(table, spec.time)
    if holdout:
        training, test = split(training, spec.time)
    with tempfile.TemporaryDirectory() as scratch, listening(Listener()):
        build(folder, spec, training, path := Path(scratch, "store"), history)
        fitted, seconds = {}, {}
        for name in models:
            began = time.process_time()
            fitted[name] = bitstore.train(path, model=MODELS[name], times=None if history else spec.time)
            seconds[name] = time.process_time() - began
        peer = {"lightgbm": lightgbm_seconds(path, spec.task) if "boost" in models else np.nan}
        bitstore.append(path, test)
        rows = bitstore.open(path).take(len(training) + np.arange(len(test)))
        for name, model in fitted.items():
            found = scores(model, rows, test["target"].to_numpy(), spec.task) | peer
            yield {"table": spec.name, "history": history, "model": name, "seconds": seconds[name]} | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="all by default")
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "events")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--history", nargs="+", choices=["no", "yes"], default=["no", "yes"])
    parser.add_argument("--holdout", action="store_true", help="test on the last of the training rows")
    arguments = parser.parse_args()
    index = pd.read_csv(arguments.data / "INDEX.tsv", sep="\t", dtype=str, keep_default_na=False)
    peers = pd.read_csv(arguments.data / "PEERS.tsv", sep="\t", index_col="name")
    peers = peers * np.nan if arguments.holdout else peers
    results = []

    def lines() -> Iterator[list[str]]:
        for spec in index.itertuples():
            for history in arguments.history if spec.name in (arguments.tables or [spec.name]) else ():
                for result in measure(
                    arguments.data, spec, history == "yes", arguments.models, arguments.holdout
                ):
                    for peer, suffix in (("plain", ""), ("by_hand", "_history")):
                        better = peers.loc[spec.name, [f"catboost{suffix}", f"lightgbm{suffix}"]].min()
                        result[peer] = result["loss"] / better
                    results.append(result)
                    yield line(result)
        for (history, model), group in pd.DataFrame(results).groupby(["history", "model"]):
            means = {name: gmean(group[name]) for name in ("loss", "plain", "by_hand", "seconds", "lightgbm")}
            yield line(
                means
                | {"table": "mean", "history": history, "model": model, "coverage": group["coverage"].mean()}
            )

    ratios = ["against the better peer", "against it with hand-made history"]
    print_table(
        [
            "table",
            "history",
            "model",
            "loss",
            *ratios,
            f"{COVERAGE:.0%} interval covers",
            "CPU s",
            "LightGBM's",
        ],
        lines(),
    )


def line(result: dict[str, Any]) -> list[str]:
    styles = {"loss": ".5g", "plain": ".3f", "by_hand": ".3f", "coverage": ".1%", "seconds": ".2f"}
    styles["lightgbm"] = styles["seconds"]
    figures = [
        "" if np.isnan(result[name]) else format(result[name], style) for name, style in styles.items()
    ]
    return [result["table"], "yes" if result["history"] else "no", result["model"], *figures]


if __name__ == "__main__":
    main()
