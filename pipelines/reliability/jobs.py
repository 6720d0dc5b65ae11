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
        return store.bits.words().tobytes(), str((store.n_nodes, *columns)).encode()
    except StoreError:
        return None


class Jobs:
    """Each job takes the location of a store. All but `build` need one that is built."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.first, self.more, self.other = (folder / f"{name}.csv" for name in ("first", "more", "other"))
        generated(rows, 0).to_csv(self.first, index=False)
        generated(rows * 3 // 5, 1, "bc").to_csv(self.more, index=False)
        generated(rows // 2, 2).to_csv(self.other, index=False)

    def changes(self) -> dict[str, Job]:
        return {"append": self.append, "widen": self.widen, "overwrite": self.overwrite}

    def build(self, location: Path | str) -> None:
        bitstore.build(self.first, location, "y", nodes=NODES, id="name")

    def append(self, location: Path | str) -> None:
        bitstore.append(location, self.more)

    def widen(self, location: Path | str) -> None:
        bitstore.widen(location, [self.first], nodes=WIDER)

    def overwrite(self, location: Path | str) -> None:
        bitstore.build(self.more, location, "y", nodes=NODES, id="name", overwrite=True)

    def append_other(self, location: Path | str) -> None:
        bitstore.append(location, self.other)

    def overwrite_other(self, location: Path | str) -> None:
        bitstore.build(self.other, location, "y", nodes=NODES, id="name", overwrite=True)
