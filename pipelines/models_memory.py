"""Peak memory of the adapters and of `export`: at the widest accepted, and on a store far above the budget.

    python -m pipelines.models_memory FOLDER [--memory 1GB] [--only tree mlp export]

The stores are built in FOLDER once, from the MAGIC data set. The widest is the `--nodes` that `train` names
when it refuses the whole store. Where more trees or epochs would not raise the peak, there are few; that
also leaves more of the budget to the rows, which makes the test harder.
"""

import argparse
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import bitstore
from pipelines.learners_memory import magic
from pipelines.measure import print_table, remembered, run_bitstore

STORES = {"wide": (8192, 2**18), "tall": (250_000, 8192)}
PREDICTED_ROWS = 500
CASES = [
    ("wide", "liblinear", "--param C=[1e-5,1e-4] --param cv=2"),
    ("wide", "xgboost", "--param n_estimators=3"),
    ("wide", "xgboost", "--param n_estimators=3 --encoding words64"),
    ("wide", "mlp", "--param max_epochs=1"),
    ("wide", "tree", ""),
    ("wide", "bagging", "--param n_estimators=2"),
    ("wide", "forest", ""),
    ("wide", "adaboost", "--param n_estimators=5"),
    ("wide", "logitboost", "--param n_estimators=5"),
    ("wide", "gbrt", "--param n_estimators=5"),
    ("wide", "lmnn", "--param max_iter=2"),
    ("tall", "xgboost", "--param n_estimators=3"),
    ("tall", "mlp", "--param max_epochs=1"),
]
EXPORTS = [("wide", "bits.parquet"), ("tall", "bits.parquet"), ("tall", "bits.npy")]


def built(folder: Path, store: str) -> Path:
    path, (n_rows, n_nodes) = folder / f"{store}.zarr", STORES[store]
    if not path.exists():
        bitstore.build(magic(n_rows), path, target="target", nodes=n_nodes)
    return path


def widest(command: list[Any]) -> list[str]:
    """The flag that a refusal of this command names."""
    attempt = subprocess.run(
        [sys.executable, "-m", "bitstore", *map(str, command)], capture_output=True, text=True
    )
    if not (named := re.search(r"--nodes (\d+)", attempt.stderr)):
        raise SystemExit(
            f"Expected a refusal that names --nodes, and got: {attempt.stderr or attempt.stdout}"
        )
    return ["--nodes", named[1]]


def measure(folder: Path, store: str, model: str, flags: str, memory: str) -> dict[str, int]:
    path, saved, rows = built(folder, store), folder / "measured.model", folder / "rows.csv"
    magic(PREDICTED_ROWS).to_csv(rows, index=False)
    command = [
        "train",
        path,
        "-o",
        saved,
        "--overwrite",
        "--model",
        model,
        "--memory",
        memory,
        *flags.split(),
    ]
    narrowed = widest(command) if store == "wide" else []
    return {
        "nodes": int(narrowed[1]) if narrowed else STORES[store][1],
        "train": run_bitstore(*command, *narrowed).peak_bytes,
        "predict": run_bitstore("predict", saved, rows, "--memory", memory).peak_bytes,
    }


def measure_export(folder: Path, store: str, name: str, memory: str) -> dict[str, int]:
    command = ["export", built(folder, store), "-o", folder / name, "--overwrite", "--memory", memory]
    narrowed = widest(command) if store == "wide" else []
    peak = run_bitstore(*command, *narrowed).peak_bytes
    size = (folder / name).stat().st_size
    (folder / name).unlink()
    return {"nodes": int(narrowed[1]) if narrowed else STORES[store][1], "peak": peak, "size": size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--only", nargs="+", metavar="MODEL")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)

    def row(number: int, store: str, model: str, flags: str) -> list[str]:
        name = f"models_memory/{given.memory}-{number}-{model}"
        result = remembered(name, partial(measure, given.folder, store, model, flags, given.memory))
        n_rows, settings = STORES[store][0], flags.replace("--param ", "")
        sizes = [f"{n_rows:,}", f"{result['nodes']:,}", f"{4 * n_rows * result['nodes'] / 1e9:.1f} GB"]
        peaks = [f"{result[step] / 1e6:,.0f} MB" for step in ("train", "predict")]
        return [f"`{model}`", settings and f"`{settings}`", *sizes, *peaks]

    print_table(
        ["model", "settings", "rows", "nodes", "bits as float32", "peak of `train`", "peak of `predict`"],
        (row(number, *case) for number, case in enumerate(CASES) if not given.only or case[1] in given.only),
    )

    def export_row(store: str, name: str) -> list[str]:
        key = f"models_memory/{given.memory}-{store}-{name}"
        result = remembered(key, partial(measure_export, given.folder, store, name, given.memory))
        sizes = [f"{result[what] / 1e6:,.0f} MB" for what in ("size", "peak")]
        return [f"`{name}`", f"{STORES[store][0]:,}", f"{result['nodes']:,}", *sizes]

    if not given.only or "export" in given.only:
        print_table(
            ["file", "rows", "nodes", "size", "peak of `export`"], (export_row(*case) for case in EXPORTS)
        )


if __name__ == "__main__":
    main()
