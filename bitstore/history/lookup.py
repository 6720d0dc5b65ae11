"""The history of new rows, from a state."""

import math
from bisect import bisect_left

import numpy as np
import pyarrow as pa

from bitstore.history.description import History
from bitstore.history.program import Program, Slots, key_column
from bitstore.history.state import Kept, Pages, Shelf, State, check_not_before
from bitstore.kernels.history import NO_KEY, TIME

_LONG_TAIL = 256
"""After folding so many of a key's events for one row, its state is worth remembering."""
_MOST_KEYS, _MOST_CHECKPOINTS = 32, 64


class Lookup:
    """New rows are no events for one another, and change nothing on the shelf."""

    def __init__(self, history: History, state: State, shelf: Shelf, cache_bytes: int = 2**26) -> None:
        self.history, self.state = history, state
        self._programs = [Program(history, key) for key in history.keys]
        self._pages = Pages(shelf, cache_bytes)
        self._checkpoints: dict[tuple[Program, int], list[tuple[float, np.ndarray]]] = {}
        """For busy keys: the states that hold the tail's events before some cutoffs, the latest last."""

    def __call__(self, rows: pa.Table) -> np.ndarray:
        values = np.full((len(self.history.columns), len(rows)), np.nan, np.float32).T
        for program, kept in zip(self._programs, self.state.kept, strict=True):
            queries = program.records(rows, 0, as_events=False)
            check_not_before(queries, self.state.last)
            known = np.flatnonzero(key_column(queries) != NO_KEY)
            if len(known):
                answer = self._one if len(known) == 1 else self._many
                values[known, program.place] = answer(program, kept, queries[known])
        return values

    def _states(self, program: Program, kept: Kept, keys: np.ndarray) -> np.ndarray:
        return program.new_states(keys, self._pages.states(kept.runs, program.width, keys))

    def _many(self, program: Program, kept: Kept, queries: np.ndarray) -> np.ndarray:
        """A query is answered with the first page of the tail that has an event which it may not see."""
        keys, slots = np.unique(key_column(queries), return_inverse=True)
        states, cutoffs = self._states(program, kept, keys), queries[:, TIME] - self.history.gap
        values, waiting = np.empty((len(queries), program.n_columns), np.float32), np.arange(len(queries))

        def answer(due: np.ndarray, events: np.ndarray, places: np.ndarray) -> None:
            found = program.run(states, Slots(keys, places, slots[due]), events, queries[due], cutoffs.max())
            values[due] = found.values[:, 1:]

        for events in self._pages.select(kept.tail, program.event_width, keys):
            places, latest = keys.searchsorted(key_column(events)), np.full(len(keys), -np.inf)
            np.maximum.at(latest, places, events[:, TIME])
            is_due = cutoffs[waiting] <= latest[slots[waiting]]
            answer(waiting[is_due], events, places)
            waiting = waiting[~is_due]
        answer(waiting, np.empty((0, program.event_width)), slots[:0])
        return values

    def _one(self, program: Program, kept: Kept, query: np.ndarray) -> np.ndarray:
        keys, cutoff, folded = key_column(query).copy(), query[0, TIME] - self.history.gap, 0
        checkpoints = self._checkpoints.get(name := (program, int(keys[0])), [])
        start, states = next((each for each in reversed(checkpoints) if each[0] <= cutoff), (-math.inf, None))
        states = self._states(program, kept, keys) if states is None else states.copy()

        def run(events: np.ndarray, queries: np.ndarray) -> np.ndarray:
            slots = Slots(keys, np.zeros(len(events), np.int64), np.zeros(len(queries), np.int64))
            return program.run(states, slots, events, queries, cutoff).values[:, 1:]

        for events in self._pages.select(kept.tail, program.event_width, keys):
            first, stop = (bisect_left(events[:, TIME], time) for time in (start, cutoff))
            if first < stop:
                run(events[first:stop], query[:0])
                folded += stop - first
            if stop < len(events):
                break
        if folded >= _LONG_TAIL:
            if len(self._checkpoints) > _MOST_KEYS:
                self._checkpoints.clear()
            newest = [*checkpoints[-_MOST_CHECKPOINTS:], (cutoff, states)]
            self._checkpoints[name] = sorted(newest, key=lambda each: each[0])
        return run(np.empty((0, program.event_width)), query)
