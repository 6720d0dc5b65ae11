"""The default model under a 1 GB budget against XGBoost on large tables. A stopped run goes on.

Times run from the training file to a saved model, each in a process of its own on every core.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from pipelines.measure import SHARED_DATA, Run, print_table, remembered, run_bitstore, run_python


def split(path: Path, rule: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The official split, or a seeded fifth to test; where most rows repeat, equal rows stay together."""
    frame = pd.read_parquet(path)
    if rule.startswith("last"):
        tested = np.arange(len(frame)) >= len(frame) - int(rule.split()[1])
    else:
        units = np.arange(len(frame))
        if frame.duplicated().mean() > 0.5:
            units = frame.groupby(list(frame.columns), dropna=False, sort=False).ngroup().to_numpy()
        n_units = units.max() + 1
        tested = (np.random.default_rng(0).permutation(n_units) < round(n_units / 5))[units]
    return frame[~tested], frame[tested]


def scores(predicted: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    if predicted.shape[1] == 1:
        return {
            "error": float(np.sqrt(np.mean(np.square(predicted["prediction"].to_numpy() - truth.to_numpy()))))
        }
    columns = predicted.columns[1:].get_indexer("probability_" + truth.astype(str))
    shares = np.where(columns < 0, 0, predicted.iloc[:, 1:].to_numpy()[np.arange(len(truth)), columns])
    wrong = predicted["prediction"].to_numpy() != truth.to_numpy()
    return {"error": 100 * float(wrong.mean()), "log_loss": float(-np.log(shares.clip(1e-15)).mean())}


def main_job(train: Path, test: Path, target: str, task: str, out: Path) -> dict[str, Run]:
    """Build, train and predict. The store and the model lie beside `out`."""
    store, model = out.with_suffix(".zarr"), out.with_suffix(".model")
    commands = {
        "build": [train, "--target", target, "--task", task, "-o", store],
        "train": [store, "-o", model],
        "predict": [model, test, "-o", out, *["--probabilities"] * (task != "regression")],
    }
    return {name: run_bitstore(name, *arguments, "--memory", "1GB") for name, arguments in commands.items()}


def run_ours(*arguments: Any) -> tuple[float, int]:
    runs = main_job(*arguments)
    return runs["build"].seconds + runs["train"].seconds, max(run.peak_bytes for run in runs.values())


def run_xgboost(
    train: Path, test: Path, target: str, task: str, out: Path, stopping: bool
) -> tuple[float, int]:
    run = run_python("-m", "pipelines.accuracy.xgboost_peer", train, test, target, task, out, int(stopping))
    return run.seconds - json.loads(run.stdout)["predicting_seconds"], run.peak_bytes


RUNNERS = {
    "bitstore": run_ours,
    "XGBoost": partial(run_xgboost, stopping=False),
    "XGBoost, early stopping": partial(run_xgboost, stopping=True),
}


def measure(runner: Any, path: Path, rule: str, task: str) -> dict[str, float]:
    print(f"{path.stem} ...", file=sys.stderr)
    train, test = split(path, rule)
    target = "target" if "target" in train else train.columns[-1]
    with TemporaryDirectory() as name:
        files = [Path(name, f"{part}.parquet") for part in ("train", "test", "out")]
        train.to_parquet(files[0], index=False)
        test.drop(columns=target).to_parquet(files[1], index=False)
        seconds, peak = runner(*files[:2], target, task, files[2])
        return {**scores(pd.read_parquet(files[2]), test[target]), "seconds": seconds, "peak_bytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="names in the folder's INDEX.tsv; all by default")
    parser.add_argument("--folder", type=Path, default=SHARED_DATA / "large")
    parser.add_argument("--model", action="append", choices=RUNNERS, help="all by default")
    options = parser.parse_args()
    index = pd.read_csv(options.folder / "INDEX.tsv", sep="\t", index_col="name")

    def row(name: str, model: str) -> list[str]:
        job = partial(
            measure, RUNNERS[model], options.folder / f"{name}.parquet", *index.loc[name, ["split", "task"]]
        )
        result = remembered(f"large/{name}/{model}", job)
        error = f"{result['error']:.3f} %" if "log_loss" in result else f"RMSE {result['error']:,.0f}"
        loss = f"{result['log_loss']:.4f}" if "log_loss" in result else "-"
        return [name, model, error, loss, f"{result['seconds']:.0f}", f"{result['peak_bytes'] / 1e6:,.0f}"]

    rows = (row(name, model) for name in options.sets or index.index for model in options.model or RUNNERS)
    print_table(["set", "model", "error", "log loss", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    main()
