"""`boost` beside LightGBM and XGBoost: losses and times, from small tables to 20 million rows.

Each part prints a table.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import bitstore
from pipelines.accuracy import boosters, business
from pipelines.benchmark.__main__ import AVX2
from pipelines.cores import TICK, scheduled, ticks_of, traced
from pipelines.measure import SHARED_DATA, print_table, run_bitstore, run_python, timed
from pipelines.reliability.services import cluster
from pipelines.samples import write_in_parts

HASTY = {"max_iter": 96, "learning_rate": 0.125, "subsample": 0.25, "early_stopping": False}
"""One setting for every table, with which `boost` should reach the loss of LightGBM's defaults."""
PART_ROWS = 100_000

_PEER_COMMAND = """
import sys, joblib, pandas, {library}
table = pandas.read_parquet(sys.argv[1])
target = table.pop("target")
joblib.dump({library}.{model}.fit(table, target), sys.argv[2])
"""
PEER_COMMANDS = {
    "XGBoost's defaults": _PEER_COMMAND.format(library="xgboost", model="XGBClassifier()"),
    "LightGBM, 600 trees of 127 leaves": _PEER_COMMAND.format(
        library="lightgbm", model="LGBMClassifier(n_estimators=600, num_leaves=127, n_jobs=-1, verbose=-1)"
    ),
}


def generated(n_rows: int, seed: int) -> pd.DataFrame:
    """Twenty numbers, of which five are noise. The class is noisy, with curves, steps and interactions."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((20, n_rows), np.float32)
    logits = (
        2 * np.sin(2 * x[0] + x[1])
        + 1.5 * x[2] * x[3]
        + 2 * (x[4] > 0.5) * np.sign(x[5])
        + np.abs(x[6]) * np.cos(x[7])
        + x[8] * x[9] * x[10]
        + x[11:15].sum(axis=0) / 2
    )
    target = (logits + rng.logistic(size=n_rows) > 0).astype(np.int8)
    return pd.DataFrame({f"x{at}": column for at, column in enumerate(x)} | {"target": target})


@contextmanager
def generated_store(n_rows: int) -> Iterator[tuple[Path, Path]]:
    """A Parquet file of generated rows, and its store."""
    with TemporaryDirectory() as folder:
        table, store = Path(folder, "table.parquet"), Path(folder, "table.zarr")
        write_in_parts(table, generated, n_rows, PART_ROWS)
        run_bitstore("build", table, "-o", store, "--target", "target", "--memory", "1GB")
        yield table, store


def _fit_store(location: Path, task: str = "classification", **settings: Any) -> Any:
    store = bitstore.open(location)
    return bitstore.make_model("boost", task).set_params(**settings).fit(store.bits, store.target)


def _on_table(name: str, task: str, threads: int) -> dict[tuple[str, str], float]:
    X, y = business.read(SHARED_DATA / "business", name)
    y = y if task == "regression" else pd.factorize(y, sort=True)[0]
    tested, prepared, figures = next(business.folds(len(X))), boosters.prepared(X), {}
    peer = boosters.PEERS["lightgbm"](task, prepared).set_params(n_jobs=threads)
    with TemporaryDirectory() as folder, dask.config.set(num_workers=threads):
        store = Path(folder, "store")
        bitstore.build(X.assign(target=y)[~tested], store, target="target", task=task)
        sides = {
            "LightGBM": (partial(peer.fit, prepared[~tested], y[~tested]), prepared),
            "boost": (partial(_fit_store, store, task), X),
            "hasty": (partial(_fit_store, store, task, **HASTY), X),
        }
        for side, (fit, table) in sides.items():
            models, seconds = zip(*(timed(fit) for _ in range(2)), strict=True)
            loss = business.row_losses(models[0], table[tested], y[tested], task).mean()
            figures |= {
                ("loss", side): loss ** (0.5 if task == "regression" else 1),
                ("s", side): min(seconds),
            }
    return figures


def tables(options: argparse.Namespace) -> None:
    """The business tables past 3,000 rows: we start from a store, and LightGBM from a frame in memory."""
    index, published = (
        pd.read_csv(SHARED_DATA / "business" / f"{name}.tsv", sep="\t", index_col="name")
        for name in ("INDEX", "PEERS")
    )
    tasks = index["task"][index["rows"] > business.SMALL_ROWS]
    tasks = tasks[1:3] if options.quick else tasks
    figures = pd.DataFrame({name: _on_table(name, task, options.threads) for name, task in tasks.items()}).T
    losses, seconds = figures["loss"].div(published["catboost"][tasks.index], axis=0), figures["s"]
    losses.loc["all"], seconds.loc["all"] = np.exp(np.log(losses).mean()), seconds.sum()
    print_table(
        ["table", *(f"{side}: loss ÷ CatBoost's" for side in losses), *(f"{side}: s" for side in seconds)],
        (
            [name, *losses.loc[name].map("{:.3f}".format), *seconds.loc[name].map("{:.2f}".format)]
            for name in losses.index
        ),
    )


def avx2(options: argparse.Namespace) -> None:
    """`tables` again, with our kernels and NumPy held to AVX2."""
    command = [sys.executable, "-m", __spec__.name, "tables", "--threads", str(options.threads)]
    subprocess.run(command + ["--quick"] * options.quick, env=os.environ | AVX2, check=True)


def large(options: argparse.Namespace) -> None:
    """Whole commands on all cores: `train` on a store under 1 GB, and the peers on a Parquet file."""
    import joblib

    new = generated(PART_ROWS, seed=0)
    target = new.pop("target")

    def measured(n_rows: int) -> Iterator[list[str]]:
        with generated_store(n_rows) as (table, store):
            path = table.with_name("model")
            train = "train", store, "-o", path, "--model", "boost", "--memory", "1GB", "--overwrite"
            sides = {"`boost`": (partial(run_bitstore, *train), bitstore.load)}
            for name, command in list(PEER_COMMANDS.items())[: 2 if n_rows <= 2_000_000 else 1]:
                sides[name] = partial(run_python, "-c", command, table, path), joblib.load
            for name, (command, load) in sides.items():
                run = command()
                loss = log_loss(target, load(path).predict_proba(new))
                yield [
                    f"{n_rows:,}",
                    name,
                    f"{loss:.4f}",
                    f"{run.seconds:.1f}",
                    f"{run.peak_bytes / 1e6:,.0f}",
                ]

    bitstore.BoostClassifier(max_iter=32).fit(new[:1000], target[:1000])  # This compiles the kernels.
    sizes = [5000] if options.quick else options.rows
    print_table(
        ["rows", "by", "log loss", "seconds", "peak MB"], (row for size in sizes for row in measured(size))
    )


def parallel(options: argparse.Namespace) -> None:
    """A fit on eight cores, from its trace, and the same fit on a cluster of two worker processes."""
    from distributed import Client

    with generated_store(5000 if options.quick else 1_000_000) as (_, store):
        models = [_fit_store(store, max_iter=32)]
        trace = traced(lambda: models.append(_fit_store(store)))
        with cluster() as address, Client(address) as client:
            _fit_store(store, max_iter=32)
            began = [time.process_time(), *client.run(time.process_time).values()]
            remote, seconds = timed(partial(_fit_store, store))
            own, *theirs = np.subtract([time.process_time(), *client.run(time.process_time).values()], began)
    work = len(ticks_of(trace))
    figures = [f"{work * TICK:.1f}", f"{work / scheduled(trace, 8):.1f}×", f"{seconds:.1f}"]
    for name in ("splits", "leaves"):
        np.testing.assert_array_equal(getattr(remote.trees_, name), getattr(models[-1].trees_, name))
    print_table(
        [
            "CPU s on one thread",
            "8 cores, traced",
            "seconds on the cluster",
            "the client's and scheduler's share of its CPU",
        ],
        [[*figures, f"{own / (own + sum(theirs)):.1%}"]],
    )


def classes(options: argparse.Namespace) -> None:
    """Fits from raw rows that lie around one centre for each class."""

    def measured(n_rows: int, n_classes: int) -> list[str]:
        rng = np.random.default_rng(0)
        y = np.arange(n_rows + 2000) % n_classes
        X = 1.5 * rng.standard_normal((n_classes, 20))[y] + rng.standard_normal((len(y), 20))
        with dask.config.set(num_workers=options.threads):
            model, seconds = timed(partial(bitstore.BoostClassifier().fit, X[:n_rows], y[:n_rows]))
        return [
            f"{n_rows:,}",
            f"{n_classes:,}",
            model.n_iter_,
            f"{seconds:.2f}",
            f"{1 - model.score(X[n_rows:], y[n_rows:]):.1%}",
        ]

    measured(100, 3)
    shapes = [(3000, 10), (3000, 100), (3001, 100), (12_000, 100), (4000, 1000)][
        : 1 if options.quick else None
    ]
    print_table(["rows", "classes", "trees", "seconds", "error"], (measured(*shape) for shape in shapes))


def wide(options: argparse.Namespace) -> None:
    """3,000 columns of which three matter, with the default width and with a million nodes."""
    from lightgbm import LGBMClassifier

    rng, n_columns = np.random.default_rng(0), 30 if options.quick else 3000
    X = rng.standard_normal((8000, n_columns), np.float32)
    y, rows = X[:, 1] * X[:, n_columns // 2] + X[:, -1] + X[:, 1] > 0, []
    with dask.config.set(num_workers=options.threads):
        for n_nodes in (None, 2**14 if options.quick else 2**20):
            bits = bitstore.RandomLayer(n_nodes).fit(X[:6000]).transform(X)
            bits = bitstore.BitMatrix.from_words(bits.words(), bits.n_nodes, bits.layer)
            model, seconds = timed(partial(bitstore.BoostClassifier().fit, bits[:6000], y[:6000]))
            rows.append([f"`boost`, {bits.n_nodes:,} nodes", seconds, model.score(bits[6000:], y[6000:])])
    model, seconds = timed(
        partial(LGBMClassifier(n_jobs=options.threads, verbose=-1).fit, X[:6000], y[:6000])
    )
    rows.append(["LightGBM", seconds, model.score(X[6000:], y[6000:])])
    print_table(
        ["by", "seconds", "error"],
        ([by, f"{seconds:.1f}", f"{1 - score:.1%}"] for by, seconds, score in rows),
    )


PARTS = {part.__name__: part for part in (tables, avx2, large, parallel, classes, wide)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument(
        "--threads", type=int, default=1, help="for each side of the parts that run in Python"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000], help="for `large`")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}: choose from {', '.join(PARTS)}")
    for name in options.parts or PARTS:
        print(f"\n### {name}\n", flush=True)
        PARTS[name](options)


if __name__ == "__main__":
    main()
