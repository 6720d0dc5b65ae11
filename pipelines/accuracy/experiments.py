"""One store of flights against a store built for each experiment alone: the loss, and the time to train.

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


def training_times(model: str) -> Iterator[list[Any]]:
    """A column of little use is left out, so that the three fits have much the same to learn."""
    selections: list[dict[str, Any]] = [
        {},
        {"without": "tailnum"},
        {"where": JFK},
        {"where": "distance > 100"},
    ]
    bitstore.train("honest.zarr", model=model, where="distance < 100")  # loads the kernels
    for selection in selections:
        start = time.process_time()
        bitstore.train("honest.zarr", model=model, **selection)
        yield [
            ", ".join(f"--{flag} {value}" for flag, value in selection.items()) or "all",
            f"{time.process_time() - start:.1f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pipelines.accuracy.experiments", description=__doc__)
    parser.add_argument("--rows", type=int, default=327_346)
    parser.add_argument("--model", default="kernel")
    parser.add_argument("--folds", type=int, default=3)
    options = parser.parse_args()
    table = flights(options.rows)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        table.drop(columns="traffic").to_parquet("flights.parquet")
        run_bitstore(
            *shlex.split("build flights.parquet --target delay --id key --carry late -o flights.zarr")
        )
        Path("flights.parquet").unlink()
        print_table(
            ["experiment", "flags", "one store", "its own store", "difference"], compare(table, options)
        )
        bitstore.build(table.drop(columns=["arrival", "late", "traffic"]), "honest.zarr", "delay", id="key")
        print()
        print_table(["training on", "CPU seconds"], training_times(options.model))


if __name__ == "__main__":
    main()
