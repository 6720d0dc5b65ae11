"""The peak memory of every command at the smallest budget that it accepts.

    python -m pipelines.reliability.budgets [--rows N] [--first-run] [--only build train]

Each command starts at 100 MB and moves to the least that each refusal asks for. The budget that its first
refusal names must be at least the one that is accepted in the end.
"""

import argparse
import io
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

from pipelines.measure import print_table, run_python

# Each works on a copy of the tables, of their store and of a model.
COMMANDS = {
    "build": "build table.csv -o other --target label --id key",
    "copy": "copy store other",
    "add": "add store columns.csv",
    "history": "build table.csv -o other --target label --id key --time day --entity shop --entity key",
    "lookup": "add store columns.csv --on key",
    "events": "add store table.csv --on shop --time day",
    "widen": "widen store --nodes 16384",
    "append": "append store more.csv",
    "update": "update store more.csv --insert",
    "delete": "delete store --where 'x0 > 2'",
    "drop": "drop store x3",
    "show": "show store -o rows.csv",
    "verify": "verify store",
    "train": "train store -o other.model",
    "predict": "predict model more.csv -o predictions.csv --probabilities",
    "reasons": "predict model more.csv -o predictions.csv --reasons 2",
    "score": "score model more.csv --plot score.png",
    "explain": "explain model more.csv --plot explain.png",
    "evaluate": "evaluate store --model ridge --nodes 1024 --plot evaluate.png",
    "cluster": "cluster store -k 8 -o clusters.csv",
    "propagate": "propagate store -o labels.csv",
    "neighbors": "neighbors store -o neighbors.csv",
    "export": "export store -o bits.npy",
}


class Measured(NamedTuple):
    """The budget that the first refusal named, the smallest one accepted, and the peak under it, in MB."""

    named: int
    smallest: int
    peak: int


def prepare(folder: Path, n_rows: int) -> None:
    import numpy as np
    import pandas as pd

    import bitstore

    random, n = np.random.default_rng(0), n_rows + n_rows // 10
    table = pd.DataFrame(random.normal(size=(n, 12)).round(4)).add_prefix("x")
    table = table.assign(
        key=np.arange(n),
        shop=random.choice([f"shop {number}" for number in range(40)], n),
        day=np.datetime64("2024-01-01") + random.integers(0, 700, n),
        label=np.where(table["x0"] * table["x1"] + random.normal(0, 0.3, n) > 0, "yes", "no"),
    )
    table.loc[(table.index % 5 == 0) & (table.index < n_rows), "label"] = None
    table[:n_rows].to_csv(folder / "table.csv", index=False)
    table[n_rows:].to_csv(folder / "more.csv", index=False)
    table[:n_rows][["key"]].assign(extra=random.random(n_rows)).to_csv(folder / "columns.csv", index=False)
    store = bitstore.build(folder / "table.csv", folder / "store", "label", id="key")
    bitstore.train(store, folder / "model", model="boost")


def find_smallest_budget(folder: str, line: str) -> None:
    """Runs in a process of its own, and prints the budget that was named first and the one that worked."""
    from bitstore.cli import main

    named, budget = None, 100
    while True:
        sys.argv, messages = ["bitstore", *shlex.split(line), "--memory", f"{budget}MB"], io.StringIO()
        with chdir(folder), redirect_stdout(io.StringIO()), redirect_stderr(messages), suppress(SystemExit):
            main()
        if "Error" not in messages.getvalue():
            return print(json.dumps([named, budget]))
        if not (refusal := re.search(r"at least (\d+) MB\. Use --memory (\d+)MB", messages.getvalue())):
            sys.exit(f"{line} --memory {budget}MB: {messages.getvalue()}")
        named, budget = named or int(refusal[2]), int(refusal[1])


def measure(folder: Path, line: str, first_run: bool = False) -> Measured:
    code = "import sys, pipelines.reliability.budgets as budgets; budgets.find_smallest_budget(*sys.argv[1:])"
    with (
        TemporaryDirectory() as empty,
        TemporaryDirectory() as work,
        mock.patch.dict(os.environ, {"NUMBA_CACHE_DIR": empty} if first_run else {}),
    ):
        run = run_python("-c", code, shutil.copytree(folder, Path(work, "copy")), line)
    return Measured(*json.loads(run.stdout), round(run.peak_bytes / 1e6))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--first-run", action="store_true", help="compile the kernels anew for each command")
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        prepare(Path(folder), given.rows)
        rows = ([f"`{name}`", *measure(Path(folder), COMMANDS[name], given.first_run)] for name in given.only)
        print_table(["command", "budget named, MB", "smallest accepted, MB", "peak there, MB"], rows)


if __name__ == "__main__":
    main()
