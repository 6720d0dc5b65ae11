"""One store of flights against a store built for each experiment alone: the loss, time and memory.

The shared store is built once, and its source is then deleted. Both sides are scored on the same folds.
"""

import argparse
import json
import shlex
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import pandas as pd

import bitstore
from pipelines.measure import SHARED_DATA, print_table, run_bitstore

HONEST = "--without arrival"
JFK = "origin == 'JFK'"
SELECTIONS = {
    "the whole store": {},
    "without one column": {"without": "tailnum"},
    "a third of the rows": {"where": JFK},
    "nearly all the rows": {"where": "distance > 100"},
}
FEW = f"{HONEST} --where 'distance < 190'"  # 4 % of the rows, from all over the store
LARGE_COMMANDS = [
    f"train flights.zarr {HONEST} --target late --time scheduled --weight distance --model boost -o late",
    f'evaluate flights.zarr {HONEST} --where "{JFK}" --groups dest --model boost --folds 2 -o folds.csv',
    "score late flights.zarr --plot late.png",
    "predict late flights.zarr -o late.csv",
    "explain late flights.zarr --repeats 1",
    "cluster flights.zarr --only distance --only scheduled -k 3 --restarts 1 -o clusters.csv",
    f"propagate flights.zarr {FEW} --target carrier -o carriers.csv",
    f"neighbors flights.zarr {FEW} -o near.csv",
    f"export flights.zarr {FEW} --encoding words64 -o words.npy",
]


def flights(n_rows: int) -> pd.DataFrame:
    """`arrival`, the real time of arrival in minutes, gives the delay away. `traffic` is added later."""
    table = pd.read_parquet(SHARED_DATA / "business" / "flight_delay.parquet").rename(
        columns={"target": "delay"}
    )
    planned = 60 * (table["sched_arr_time"] // 100) + table["sched_arr_time"] % 100
    hours = table.groupby(["origin", table["scheduled"].dt.floor("h")])
    return table.assign(
        key=[f"f{row}" for row in range(len(table))],
        arrival=planned + table["delay"],
        late=table["delay"] > 15,
        traffic=hours["delay"].transform("size"),
    )[:n_rows]


def compare(table: pd.DataFrame, options: argparse.Namespace) -> Iterator[list[Any]]:
    def loss(store: str, flags: str) -> float:
        arguments = ["evaluate", store, "--json", "--model", options.model, "--folds", options.folds]
        [result] = json.loads(run_bitstore(*arguments, *shlex.split(flags)).stdout)
        return result.get("rmse") or result["log_loss"]

    honest = table.drop(columns=["arrival", "late", "traffic"])
    experiments = [
        ("the delay, without the leak", HONEST, honest, "delay", ""),
        (
            "late or not",
            f"{HONEST} --target late",
            honest.drop(columns="delay").join(table["late"]),
            "late",
            "",
        ),
        ("one airport", f'{HONEST} --where "{JFK}"', honest.query(JFK), "delay", ""),
        (
            "later flights from earlier ones",
            f"{HONEST} --time scheduled",
            honest,
            "delay",
            "--time scheduled",
        ),
        ("with an added column", HONEST, honest.join(table["traffic"]), "delay", ""),
    ]
    for name, flags, own, target, own_flags in experiments:
        if "traffic" in own:
            table[["key", "traffic"]].to_parquet("traffic.parquet")
            run_bitstore("add", "flights.zarr", "traffic.parquet")
        bitstore.build(own, "own.zarr", target, id="key", overwrite=True)
        shared, alone = loss("flights.zarr", flags), loss("own.zarr", own_flags)
        yield [name, f"`{flags}`", f"{shared:.5g}", f"{alone:.5g}", f"{shared / alone - 1:+.2%}"]


def losses(table: pd.DataFrame, options: argparse.Namespace) -> None:
    table.drop(columns="traffic").to_parquet("flights.parquet")
    run_bitstore(*shlex.split("build flights.parquet --target delay --id key --carry late -o flights.zarr"))
    Path("flights.parquet").unlink()
    print_table(["experiment", "flags", "one store", "its own store", "difference"], compare(table, options))


def times(table: pd.DataFrame, _: argparse.Namespace) -> None:
    """Each selection stops boosting at another round, so it is also timed for a fixed number of trees."""
    store = bitstore.build(
        table.drop(columns=["arrival", "late", "traffic"]), "flights.zarr", "delay", id="key"
    )

    def timed(selection: dict[str, str], **parameters: Any) -> list[str]:
        start = time.process_time()
        model = bitstore.train(store, model="boost", parameters=parameters, **selection)
        return [f"{time.process_time() - start:.2f}", f"{model.n_iter_:,}"]

    timed({"where": "distance < 100"})  # loads the kernels
    rows = (
        [name, timed(selection, max_iter=300, early_stopping=False)[0], *timed(selection)]
        for name, selection in SELECTIONS.items()
    )
    print_table(["training on", "CPU seconds for 300 trees", "with early stopping", "trees then"], rows)


def memory(table: pd.DataFrame, options: argparse.Namespace) -> None:
    """The store is made wide enough to hold four budgets of bits."""
    nodes = 4 * options.budget * 10**6 * 8 // len(table)
    bitstore.build(
        table.drop(columns="traffic"), "flights.zarr", "delay", id="key", carry="late", nodes=nodes
    )

    def measured(line: str) -> list[str]:
        run = run_bitstore(*shlex.split(line), "--memory", f"{options.budget}MB")
        return [f"`{line}`", f"{run.peak_bytes / 1e6:.0f}"]

    print_table([f"on {len(table):,} rows × {nodes:,} nodes", "peak MB"], map(measured, LARGE_COMMANDS))


def main() -> None:
    checks = {check.__name__: check for check in (losses, times, memory)}
    parser = argparse.ArgumentParser(prog="python -m pipelines.accuracy.experiments", description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--rows", type=int, default=327_346)
    parser.add_argument("--model", default="kernel", help="for the losses")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=700, metavar="MB", help="for the memory")
    options = parser.parse_args()
    table = flights(options.rows)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        checks[options.check](table, options)


if __name__ == "__main__":
    main()
