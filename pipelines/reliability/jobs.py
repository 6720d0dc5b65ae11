"""The generated tables and the jobs that the checks of durability interrupt."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from bitstore import StoreError

NODES, WIDER = 9_000, 25_000
Job = Callable[[Path | str], object]


def generated(n_rows: int, seed: int, classes: str = "ab") -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 4)).round(4)).add_prefix("x")
    frame["colour"] = random.choice(["red", "green", "blue"], n_rows)
    frame["name"] = [f"row-{seed}-{row}" for row in range(n_rows)]
    frame["y"] = np.array(list(classes))[(frame.x0 * frame.x1 > 0).astype(int)]
    return frame


def contents(location: Path | str) -> tuple[bytes, ...] | None:
    """All that a store gives out, or None if it refuses."""
    try:
        store = bitstore.open(location)
        columns = (str(store.target.tolist()), str(store.ids.tolist()), store.layer.identity)
        table = store.table()
        cells = pd.util.hash_pandas_object(table).to_numpy().tobytes()
        return store.bits.words().tobytes(), cells, str((store.n_nodes, list(table), *columns)).encode()
    except StoreError:
        return None


class Jobs:
    """Each job takes the location of a store. All but `build` need one that is built."""

    def __init__(self, folder: Path, rows: int) -> None:
        first, more, other = generated(rows, 0), generated(rows * 3 // 5, 1, "bc"), generated(rows // 2, 2)
        tables = {
            "first": first,
            "more": more,
            "drifted": more.assign(x2=more.x2 + 10, colour=more.colour.replace("red", "black")),
            "column": first[["name"]].assign(extra=first.x0 * first.x1).iloc[::-1],
            "fixes": first[["name"]].assign(x3=first.x3 + 10, y="c").iloc[::-7],
            "other": other.assign(extra=other.x0 * other.x1),
        }
        self.files = {name: folder / f"{name}.csv" for name in tables}
        for name, table in tables.items():
            table.to_csv(self.files[name], index=False)

    def changes(self) -> dict[str, Job]:
        jobs = (
            self.append,
            self.growing_append,
            self.add,
            self.widen,
            self.update,
            self.delete,
            self.drop,
            self.overwrite,
        )
        return {job.__name__.replace("_", " "): job for job in jobs}

    def build(self, location: Path | str) -> None:
        bitstore.build(self.files["first"], location, "y", nodes=NODES, id="name")

    def append(self, location: Path | str) -> None:
        bitstore.append(location, self.files["more"])

    def growing_append(self, location: Path | str) -> None:
        """Its rows have a new level, and values past the old range."""
        if bitstore.append(location, self.files["drifted"]).n_nodes == NODES:
            raise AssertionError("The append added no nodes.")

    def add(self, location: Path | str) -> None:
        bitstore.add(location, self.files["column"])

    def widen(self, location: Path | str) -> None:
        bitstore.widen(location, nodes=WIDER)

    def update(self, location: Path | str) -> None:
        bitstore.update(location, self.files["fixes"])

    def delete(self, location: Path | str) -> None:
        bitstore.delete(location, "x0 > 1")

    def drop(self, location: Path | str) -> None:
        bitstore.drop(location, "x1")

    def overwrite(self, location: Path | str) -> None:
        bitstore.build(self.files["more"], location, "y", nodes=NODES, id="name", overwrite=True)

    def append_other(self, location: Path | str) -> None:
        bitstore.append(location, self.files["other"])

    def overwrite_other(self, location: Path | str) -> None:
        bitstore.build(self.files["other"], location, "y", nodes=NODES, id="name", overwrite=True)
