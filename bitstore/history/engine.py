"""The history of any number of rows, in any order, inside the budget.

Events and rows are shuffled into partitions of their keys. Each partition is one task, which goes through
its events in time. The answers are shuffled back into blocks of rows. Sizes follow from the table alone, so
the state's pages, like the values, are the same for any budget and workers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bitstore.history.buckets import Buckets, Grouped, in_time_order, time_order
from bitstore.history.cells import Rows
from bitstore.history.description import History
from bitstore.history.program import Answers, Program, Slots, key_column
from bitstore.history.state import (
    PAGE_BYTES,
    Kept,
    Pages,
    RunWriter,
    Shelf,
    State,
    by_key,
    check_not_before,
    compacted,
)
from bitstore.io.scratch import check_room
from bitstore.kernels.history import COUNT, ROW, TIME, VALUES, spread
from bitstore.runtime import Plan, map_tasks, track
from bitstore.runtime.parallel import locally

TASK_BYTES = 2**24
"""What a task holds, unless the table is so large that it would then be shuffled in tiny pieces."""
_PIECE_BYTES = 2**14
_CACHE_BYTES = 32 * PAGE_BYTES


class Summaries:
    """The history of some rows, in temporary files."""

    state: State

    def __init__(self, programs: list[Program], n_rows: int, task_bytes: int) -> None:
        self.n_rows, self.n_columns = n_rows, sum(program.n_columns for program in programs)
        # A row's place in its block is kept as a float32.
        self.block_rows = size = max(1, min(2**24, task_bytes // (4 * max(1, self.n_columns))))
        self.unmatched = n_rows
        """How many rows have no earlier event with their first key."""
        answers = {p: Buckets(-(-n_rows // size), 1 + p.n_columns, np.float32) for p in programs}

        @lru_cache(2)
        def block(index: int) -> list[tuple[slice, np.ndarray, np.ndarray]]:
            """For each program its columns, its answers, and which of them is each row's."""
            found = []
            for program, buckets in answers.items():
                values, sources = buckets.read(index), np.full(min(size, n_rows - index * size), -1, np.int32)
                sources[values[:, 0].astype(np.intp)] = np.arange(len(values), dtype=np.int32)
                found.append((program.place, values, sources))
            return found

        self._answers, self._block = answers, block

    def add(self, program: Program, rows: np.ndarray, answers: Answers) -> None:
        blocks, answers.values[:, 0] = np.divmod(rows, self.block_rows)
        buckets = self._answers[program]
        buckets.add(Grouped.of(answers.values, blocks, len(buckets.sizes)))
        if program.place.start == 0:
            self.unmatched -= len(rows) - answers.unmatched

    def read(self, start: int, stop: int) -> np.ndarray:
        """float32, with a row for each row and NaN for missing. Each column is contiguous."""
        size, stop = self.block_rows, min(stop, self.n_rows)
        columns = np.empty((self.n_columns, max(0, stop - start)), np.float32)
        for first in range(start - start % size, stop, size) if start < stop else ():
            low, high = max(start, first), min(stop, first + size)
            for place, values, sources in self._block(first // size):
                spread(values, sources[low - first : high - first], columns[place], low - start)
        return columns.T

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for buckets in self._answers.values():
            buckets.close()
        self._block.cache_clear()


def summarise(
    history: History,
    rows: Rows,
    plan: Plan,
    events: Rows | None = None,
    state: State | None = None,
    shelf: Shelf | None = None,
) -> Summaries:
    """The history of `rows`, from the `events` and from those that an earlier `state` holds.

    With no `events`, a table's own history takes the rows themselves. The new state's pages go on the
    `shelf`, if there is one. Raises LateRows, before any is written, if the state cannot go on.
    """
    programs = [Program(history, key) for key in history.keys]
    old = state or State(-math.inf, (Kept(),) * len(programs))
    if events is None and history.table is not None:
        events = Rows(0, lambda _: ())
    passes = [_Pass(program, rows, events, kept) for program, kept in zip(programs, old.kept, strict=True)]
    largest = max((each.n_bytes for each in passes), default=0)
    task_bytes = max(TASK_BYTES, math.isqrt(largest * _PIECE_BYTES))
    held = min(task_bytes, largest)
    plan = plan.reserve(4 * held + _CACHE_BYTES * bool(state), "computing the history")
    plan = plan.reserve_tasks(4 * held, "computing the history")
    spilled = max((each.n_records * each.program.event_width for each in passes), default=0)
    check_room(4 * rows.n_rows * (len(history.columns) + len(passes)) + 16 * spilled, "the history")

    summaries, last, kept = Summaries(programs, rows.n_rows, task_bytes), old.last, []
    pages = None if shelf is None else Pages(shelf, _CACHE_BYTES)
    with track("History", rows.n_rows * len(passes)) as advance:
        for each in passes:
            last = each.shuffle(task_bytes, old.last, pages, plan.workers)
            states, tail = (RunWriter(pages), RunWriter(pages)) if pages else (None, None)
            for result in each.results(last - history.gap, pages, plan.workers):
                summaries.add(each.program, result.rows, result.answers)
                advance(len(result.rows))
                if states and tail:
                    states.add(result.states)
                    tail.add(result.tail)
            if pages and states and tail:
                runs = compacted(each.kept.runs, each.program.width, pages)
                kept.append(Kept(tuple(filter(None, (*runs, states.finish()))), tail.finish()))
    summaries.state = State(last, tuple(kept))
    return summaries


class _Partition(NamedTuple):
    events: np.ndarray
    queries: np.ndarray
    known: np.ndarray
    """The earlier states of its keys."""


class _Result(NamedTuple):
    rows: np.ndarray
    answers: Answers
    states: np.ndarray
    """Those that changed."""
    tail: np.ndarray


def _by_partition(records: np.ndarray, count: int) -> Grouped:
    """By the keys' leading bits, so that partitions follow one another as pages do. NO_KEY is left out."""
    return Grouped.of(records, (key_column(records) >> 31) * count >> 32, count)


def _shuffled(
    batch: tuple[int, pa.Table], program: Program, as_events: bool, earliest: float, count: int
) -> tuple[Grouped, float]:
    """A batch's records by partition, and their latest time."""
    start, table = batch
    check_not_before(records := program.records(table, start, as_events), earliest)
    return _by_partition(records, count), float(np.fmax.reduce(records[:, TIME], initial=-np.inf))


def _compute(partition: _Partition | None, program: Program, horizon: float) -> _Result | None:
    if partition is None:
        return None
    events, queries, known = partition
    slots = Slots.of(events, queries)
    states = program.new_states(slots.keys, known)
    before = states[:, COUNT].copy()
    answers = program.run(states, slots, events, queries, horizon)
    changed, tail = states[states[:, COUNT] > before], _tail(events, horizon)
    return _Result(queries[:, ROW].astype(np.int64), answers, changed, tail)


def _tail(events: np.ndarray, horizon: float) -> np.ndarray:
    tail = events[events[:, TIME] >= horizon]
    return by_key(tail.take(time_order(tail), axis=0))


@dataclass
class _Pass:
    """The work for one of a history's keys."""

    program: Program
    rows: Rows
    events: Rows | None
    """None if they are the rows."""
    kept: Kept

    def __post_init__(self) -> None:
        program, waiting = self.program, sum(page.n_records for page in self.kept.tail)
        self.n_records = self.rows.n_rows + (self.events.n_rows if self.events else 0) + waiting
        self.record_bytes = 8 * program.event_width + 4 * program.n_columns + 64
        # Every record may have a key of its own.
        self.n_bytes = self.n_records * (self.record_bytes + 8 * program.width * bool(program.key))

    def shuffle(self, task_bytes: int, last: float, pages: Pages | None, workers: int) -> float:
        """Put the records into their partitions, and return the latest time of a row."""
        program, own = self.program, self.events is None
        count = max(1, -(-self.n_bytes // task_bytes)) if program.key else 1
        self.slice_rows = max(1, task_bytes // self.record_bytes)
        batch_rows = max(1, task_bytes // (16 * program.event_width + 64))
        self._events = Buckets(count, program.event_width)
        self._queries = Buckets(count, program.event_width if own or program.present else VALUES)

        def add(buckets: Buckets, rows: Rows, as_events: bool, earliest: float) -> float:
            batches, latest = rows.batches(program.reads(as_events), batch_rows), last
            with locally():
                shuffled = map_tasks(
                    _shuffled, batches, program, as_events, earliest, count, workers=workers, ahead=2
                )
            for grouped, time in shuffled:
                buckets.add(grouped)
                latest = max(latest, time)
            return latest

        for page in self.kept.tail:
            assert pages, "A state needs its shelf."
            self._events.add(_by_partition(pages.read(page, program.event_width)[1], count))
        if self.events:
            add(self._events, self.events, True, last - program.history.gap)
        return add(self._queries, self.rows, own, last)

    def results(self, horizon: float, pages: Pages | None, workers: int) -> Iterator[_Result]:
        sizes = self._events.sizes + self._queries.sizes
        filled = np.flatnonzero(sizes).tolist()
        # The slices of a large partition depend on one another, so they are no tasks.
        small = (self._load(at, pages) if sizes[at] <= 2 * self.slice_rows else None for at in filled)
        computed = map_tasks(_compute, small, self.program, horizon, workers=workers, ahead=2)
        for result, at in zip(computed, filled, strict=True):
            yield from self._in_slices(at, horizon, pages) if result is None else [result]
        self._events.close()
        self._queries.close()

    def _load(self, at: int, pages: Pages | None) -> _Partition:
        events, queries = self._events.read(at), self._queries.read(at)
        if self.events is None:
            events = np.concatenate([events, queries]) if len(events) else queries
        keys = Slots.of(events, queries).keys if self.kept.runs else np.empty(0, np.int64)
        return _Partition(events, queries, self._known(keys, pages))

    def _known(self, keys: np.ndarray, pages: Pages | None) -> np.ndarray:
        width = self.program.width
        return pages.states(self.kept.runs, width, keys) if pages else np.empty((0, width))

    def _in_slices(self, at: int, horizon: float, pages: Pages | None) -> Iterator[_Result]:
        """A partition with keys of many events, one stretch of time after another."""
        program = self.program

        def all_events() -> Iterator[np.ndarray]:
            return chain(self._events.pieces(at), self._queries.pieces(at) if self.events is None else ())

        states = np.empty((0, program.width))
        for events, queries in _in_step(
            in_time_order(all_events, self.slice_rows),
            in_time_order(lambda: self._queries.pieces(at), self.slice_rows),
            np.empty((0, program.event_width)),
            np.empty((0, self._queries.width)),
            program.history.gap,
        ):
            slots, held = Slots.of(events, queries), key_column(states)
            new = np.setdiff1d(slots.keys, held, assume_unique=True)
            keys = np.union1d(held, new)
            states = program.new_states(keys, np.concatenate([states, self._known(new, pages)]))
            places = keys.searchsorted(slots.keys)
            slots = Slots(keys, places[slots.of_events], places[slots.of_queries])
            answers = program.run(states, slots, events, queries, horizon)
            tail = _tail(events, horizon)
            yield _Result(queries[:, ROW].astype(np.int64), answers, states[:0], tail)
        nothing = Answers(np.empty((0, 1 + program.n_columns), np.float32), 0)
        yield _Result(np.empty(0, np.int64), nothing, states[states[:, COUNT] > 0], tail[:0])


def _in_step(
    all_events: Iterator[np.ndarray],
    all_queries: Iterator[np.ndarray],
    no_events: np.ndarray,
    no_queries: np.ndarray,
    gap: float,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Cut two streams in time order so that a query sees all earlier slices' events, and no later one's."""
    events = next(all_events, no_events)
    for queries in all_queries:
        while len(events) and events[-1, TIME] < queries[-1, TIME] - gap:
            done = np.searchsorted(queries[:, TIME] - gap, events[-1, TIME], "right")
            yield events, queries[:done]
            events, queries = next(all_events, no_events), queries[done:]
        seen = np.searchsorted(events[:, TIME], queries[-1, TIME] - gap)
        yield events[:seen], queries
        events = events[seen:]
    for rest in chain([events], all_events):
        yield rest, no_queries
