"""Peak memory of the adapters and of `export`, with the most nodes that they accept and on a tall store.

    python -m pipelines.reliability.adapters_memory FOLDER [--memory 1GB] [--only tree mlp export]

The stores are built in FOLDER once, from the MAGIC data set. The most is the `--nodes` that `train` names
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

from pipelines.measure import print_table, remembered, run_bitstore
from pipelines.samples import magic, magic_store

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


def run_at_most_nodes(command: str, folder: Path, store: str, *flags: Any) -> dict[str, int]:
    """The nodes and the peak of a command: on the wide store, with the `--nodes` that its refusal names."""
    line, nodes = [command, magic_store(folder, *STORES[store]), "--overwrite", *flags], STORES[store][1]
    if store == "wide":
        attempt = subprocess.run([sys.executable, "-m", "bitstore", *line], capture_output=True, text=True)
        if not (named := re.search(r"--nodes (\d+)", attempt.stderr)):
            raise SystemExit(f"Expected a refusal that names --nodes, and got: {attempt.stderr}")
        nodes = int(named[1])
    return {"nodes": nodes, command: run_bitstore(*line, "--nodes", nodes).peak_bytes}


def measure(folder: Path, store: str, model: str, flags: str, memory: str) -> dict[str, int]:
    saved, rows, budget = folder / "measured.model", folder / "rows.csv", ("--memory", memory)
    magic(PREDICTED_ROWS).to_csv(rows, index=False)
    result = run_at_most_nodes("train", folder, store, "-o", saved, "--model", model, *flags.split(), *budget)
    return result | {"predict": run_bitstore("predict", saved, rows, *budget).peak_bytes}


def measure_export(folder: Path, store: str, name: str, memory: str) -> dict[str, int]:
    result = run_at_most_nodes("export", folder, store, "-o", folder / name, "--memory", memory)
    size = (folder / name).stat().st_size
    (folder / name).unlink()
    return result | {"size": size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--only", nargs="+", metavar="MODEL")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)

    def row(number: int, store: str, model: str, flags: str) -> list[str]:
        name = f"adapters_memory/{given.memory}-{number}-{model}"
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
        key = f"adapters_memory/{given.memory}-{store}-{name}"
        result = remembered(key, partial(measure_export, given.folder, store, name, given.memory))
        sizes = [f"{result[what] / 1e6:,.0f} MB" for what in ("size", "export")]
        return [f"`{name}`", f"{STORES[store][0]:,}", f"{result['nodes']:,}", *sizes]

    if not given.only or "export" in given.only:
        print_table(
            ["file", "rows", "nodes", "size", "peak of `export`"], (export_row(*case) for case in EXPORTS)
        )


if __name__ == "__main__":
    main()
