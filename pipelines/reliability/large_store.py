"""The peak memory of each command on a store four times the budget. It takes about 12 GB of disk."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.growing import customers, new_column
from pipelines.measure import print_table, run_bitstore
from pipelines.samples import write_in_parts

Row = tuple[Any, ...]


def budget(folder: Path, n_rows: int) -> Iterator[Row]:
    """Whole commands under --memory 640MB, on a store whose bits take four times that."""
    narrow = partial(customers, n_numbers=8, n_categories=2)
    source, store = write_in_parts(folder / "table.parquet", narrow, n_rows, 50_000), folder / "store"
    more = narrow(n_rows // 100, n_rows + 1).eval("x0 = x0 + 6").assign(extra=0.5)
    more.to_parquet(folder / "more.parquet")
    new_column(np.random.default_rng(0).permutation(n_rows) + 1).to_parquet(folder / "extra.parquet")
    train = [
        "train",
        store,
        "-o",
        folder / "model",
        "--overwrite",
        "--model",
        "boost",
        "--param",
        "max_iter=20",
    ]

    def run(name: str, *command: Any) -> Row:
        result = run_bitstore(*command, "--memory", "640MB")
        return name, f"{result.seconds:.1f}", f"{result.peak_bytes / 1e6:.0f}"

    yield "command", "seconds", "peak MB"
    yield run("build", "build", source, "--target", "target", "--id", "id", "--nodes", 8192, "-o", store)
    yield run("add, with shuffled ids", "add", store, folder / "extra.parquet")
    yield run("append, which adds nodes", "append", store, folder / "more.parquet")
    yield run("widen by 512 nodes", "widen", store, "--nodes", bitstore.open(store).n_nodes + 512)
    for chunk in list(store.glob("bits/c/*/0"))[::100]:
        chunk.unlink()
    yield run("verify --repair", "verify", store, "--repair")
    yield run("train --without --where", *train, "--without", "x3", "--where", "c0 != 'level 0' and x4 > -2")
    yield run("train --target --groups", *train, "--target", "x2", "--groups", "c1")
    yield run("copy --bits-only", "copy", store, folder / "copy", "--bits-only")
    shutil.rmtree(folder / "copy")
    for name, *options in (("--at", 1), ("--where", "x4 > -2", "--without", "x3")):
        yield run(f"copy {name}", "copy", store, folder / "copy", name, *options)
        shutil.rmtree(folder / "copy")
    narrow(n_rows // 50, n_rows + n_rows // 200).to_parquet(file := folder / "change.parquet")
    yield run("update --insert", "update", store, file, "--insert")
    ids = np.random.default_rng(1).permutation(n_rows + n_rows // 40 - 1) + 1
    pd.DataFrame({"id": ids[::100]}).to_parquet(file)
    yield run("delete --ids", "delete", store, "--ids", file)
    ids = np.delete(ids, np.s_[::100])
    for name, change in (
        ("half of the labels", {"id": ids[::2], "target": "yes"}),
        ("a whole column", {"id": ids, "x6": np.sin(ids).round(3)}),
        ("a column of another type", {"id": ids, "x7": np.where(ids % 3, "some", "many")}),
    ):
        pd.DataFrame(change).to_parquet(file)
        yield run(f"update, {name}", "update", store, file)
    yield run("drop", "drop", store, "x5")
    yield run("compact", "compact", store)
    yield run("delete --erase", "delete", store, "--where", "x4 < -2.33", "--erase")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pipelines.reliability.large_store", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_500_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = budget(Path(name), options.rows)
        print_table(next(rows), rows)


if __name__ == "__main__":
    main()
