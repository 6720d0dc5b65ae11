"""What is kept of the past, by key, so that later rows need no earlier ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from bitstore.errors import StoreError, TableError
from bitstore.history.program import key_column
from bitstore.kernels.history import TIME

PAGE_BYTES = 2**19


class LateRows(TableError):
    """The state has moved past these rows or events, so their history needs all the events again."""


class Shelf(Protocol):
    """Where pages are kept. A page never changes."""

    def put(self, data: bytes) -> str:
        """Keep a page, and return its name."""

    def get(self, name: str) -> bytes: ...


class Page(NamedTuple):
    """States or events in the order of their keys, which go from `low` to `high`."""

    name: str
    low: int
    high: int
    n_records: int


Run = tuple[Page, ...]


class Kept(NamedTuple):
    """What is kept for one of a history's keys."""

    runs: tuple[Run, ...] = ()
    """States, the oldest run first. A key's state is that in the newest run that has it."""
    tail: Run = ()
    """The events that some later row may not see yet, so no state holds them.

    Each key's are in time order.
    """


@dataclass(frozen=True)
class State:
    last: float
    """The latest time of a row. The states hold the events that a row of this time sees."""
    kept: tuple[Kept, ...]
    """In the order of `History.keys`."""

    @property
    def pages(self) -> list[str]:
        names = (page.name for kept in self.kept for run in (*kept.runs, kept.tail) for page in run)
        return list(dict.fromkeys(names))

    def to_json(self) -> dict[str, Any]:
        kept = [[list(map(list, run)) for run in (*each.runs, each.tail)] for each in self.kept]
        return {"last": self.last if math.isfinite(self.last) else None, "kept": kept}

    @classmethod
    def from_json(cls, record: Any) -> "State":
        def run(pages: Any) -> Run:
            return tuple(Page(str(name), int(low), int(high), int(n)) for name, low, high, n in pages)

        try:
            kept = tuple(Kept(tuple(map(run, runs)), run(tail)) for *runs, tail in record["kept"])
            return cls(-math.inf if record["last"] is None else float(record["last"]), kept)
        except (KeyError, TypeError, ValueError):
            raise StoreError("The record of the history's state is damaged.") from None


class Pages:
    """Reads the pages on a shelf, and remembers the latest."""

    def __init__(self, shelf: Shelf, cache_bytes: int) -> None:
        @lru_cache(max(2, cache_bytes // PAGE_BYTES))
        def read(page: Page, width: int) -> tuple[np.ndarray, np.ndarray]:
            if len(data := shelf.get(page.name)) != 8 * width * page.n_records:
                raise StoreError("A page of the history's state is damaged.")
            records = np.frombuffer(data, "<f8").reshape(-1, width)
            return key_column(records).copy(), records

        self.read, self.shelf = read, shelf

    def select(self, run: Run, width: int, keys: np.ndarray) -> Iterator[np.ndarray]:
        """The records that have one of these ascending keys, page by page."""
        for page in _between(run, int(keys[0]), int(keys[-1])) if len(keys) else ():
            if len(wanted := keys[keys.searchsorted(page.low) : keys.searchsorted(page.high, "right")]):
                theirs, records = self.read(page, width)
                starts, stops = theirs.searchsorted(wanted), theirs.searchsorted(wanted, "right")
                if len(wanted) == 1:
                    yield records[starts[0] : stops[0]]
                else:
                    ends = (counts := stops - starts).cumsum()
                    yield records.take(np.arange(ends[-1]) + (stops - ends).repeat(counts), axis=0)

    def states(self, runs: Sequence[Run], width: int, keys: np.ndarray) -> np.ndarray:
        """The newest state of each of these ascending keys that has one."""
        found = [np.empty((0, width))]
        for age, run in enumerate(reversed(runs)):
            if age and len(found[-1]):
                keys = np.delete(keys, keys.searchsorted(key_column(found[-1])))
            found.append(np.concatenate([found[0], *self.select(run, width, keys)]))
        return np.concatenate(found)

    def merged(self, runs: Sequence[Run], width: int) -> Iterator[np.ndarray]:
        """The newest state of every key, in order."""
        low = 0
        for high in sorted({page.high for run in runs for page in run}):
            keys = np.concatenate([self.read(p, width)[0] for run in runs for p in _between(run, low, high)])
            states = self.states(runs, width, np.unique(keys[(low <= keys) & (keys <= high)]))
            yield by_key(states)
            low = high + 1


def _between(run: Run, low: int, high: int) -> list[Page]:
    return [page for page in run if page.low <= high and low <= page.high]


def by_key(records: np.ndarray) -> np.ndarray:
    return records.take(np.argsort(key_column(records), kind="stable"), axis=0)


class RunWriter:
    """Cuts records into pages. Those of one key keep their order."""

    def __init__(self, pages: Pages) -> None:
        self._shelf = pages.shelf
        self._held: list[np.ndarray] = []
        self._pages: list[Page] = []

    def add(self, records: np.ndarray) -> None:
        self._held.append(records)
        size = max(1, PAGE_BYTES // (8 * records.shape[1]))
        if sum(map(len, self._held)) >= size:
            held = np.concatenate(self._held)
            for start in range(0, len(held) - size + 1, size):
                self._put(held[start : start + size])
            self._held = [held[len(held) - len(held) % size :].copy()]

    def _put(self, records: np.ndarray) -> None:
        keys = key_column(records := by_key(records))
        self._pages.append(Page(self._shelf.put(records.tobytes()), int(keys[0]), int(keys[-1]), len(keys)))

    def finish(self, rest: Iterable[np.ndarray] = ()) -> Run:
        for records in rest:
            self.add(records)
        if sum(map(len, self._held)):
            self._put(np.concatenate(self._held))
        return tuple(self._pages)


def compacted(runs: tuple[Run, ...], width: int, pages: Pages) -> tuple[Run, ...]:
    """Merge the newest runs until each is over twice the size of all after it, so that there are few."""
    sizes = [sum(page.n_records for page in run) for run in runs]
    first = next((at for at in range(len(runs) - 1) if sizes[at] <= 2 * sum(sizes[at + 1 :])), None)
    if first is None:
        return runs
    return (*runs[:first], RunWriter(pages).finish(pages.merged(runs[first:], width)))


def check_not_before(records: np.ndarray, earliest: float) -> None:
    if (records[:, TIME] < earliest).any():
        raise LateRows("Some rows are earlier than the last that the history has seen.")
