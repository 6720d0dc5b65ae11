import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client
from xxhash import xxh3_64_hexdigest

from bitstore.history import (
    Derived,
    History,
    LateRows,
    Lookup,
    Rows,
    State,
    engine,
    lookup,
    state as states,
    summarise,
)
from bitstore.history.description import DAY
from bitstore.runtime import Plan
from pipelines.reliability.services import cluster
from tests.history.oracle import brute_force

PLAN = Plan.of("1GB")


class Shelf(dict):
    def put(self, data):
        self[name := xxh3_64_hexdigest(data)] = data
        return name

    get = dict.__getitem__


def rows_of(frame, batch=37):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return Rows(
        len(frame), lambda names: (table.select(names)[at : at + batch] for at in range(0, len(frame), batch))
    )


def random_table(seed, n=120, dated=True):
    """With ties, one busy shop, and missing keys, times and values."""
    rng = np.random.default_rng(seed)
    days = rng.integers(-200, 200, n) // rng.choice([1, 7, 40]) * 3
    frame = pd.DataFrame(
        {
            "when": pd.Timestamp(0) + pd.to_timedelta(days, "D") if dated else days / 2,
            "shop": rng.choice(list("aaaaaabcdefg"), n),
            "item": rng.choice(list("xy"), n),
            "sales": rng.normal(100, 30, n),
            "state": rng.choice(["open", "shut", "Open"], n),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.06)


def everything(seed, dated=True, table=None):
    """Every statistic, for three keys."""
    day, columns = DAY if dated else 0.5, []
    for key in (("shop",), ("shop", "item"), ()):
        made = [Derived("", kind, key) for kind in ("count", "times", "since last", "since first")]
        made += [Derived("", kind, key, half_life=20 * day) for kind in ("count", "times")]
        made += [Derived("", kind, key, "sales") for kind in ("last", "mean", "deviation", "sum")]
        made += [Derived("", kind, key, "sales", half_life=9 * day) for kind in ("mean", "sum", "trend")]
        made += [
            Derived("", "mean", key, "state", "open", 50 * day),
            Derived("", "last", key, "state", "shut"),
        ]
        for period, lag in ((21 * day, 3), (-1 if dated else 6.0, 2)):
            made += [
                Derived("", kind, key, "sales", None, life, period, lag)
                for kind, life in (("season", 0), ("seasonal", 9 * day))
            ]
        made += [Derived("", "last", key, "sales", present=True)] * (table is None)
        columns += made
    named = tuple(replace(column, name=str(at), table=table) for at, column in enumerate(columns))
    return History("when", "when", dated, [0, 3, 45][seed % 3] * day, named, table)


def computed(history, frame, events=None, plan=PLAN, **more):
    with summarise(
        history, rows_of(frame), plan, None if events is None else rows_of(events), **more
    ) as result:
        return result.read(0, len(frame)), result.state


@pytest.fixture(params=["one task", "tiny tasks"])
def tasks(request, monkeypatch):
    """Tiny tasks and pages take a small table down the paths of a huge one."""
    if request.param == "tiny tasks":
        monkeypatch.setattr(engine, "TASK_BYTES", 3000)
        monkeypatch.setattr(engine, "_PIECE_BYTES", 1)
        monkeypatch.setattr(states, "PAGE_BYTES", 700)
        monkeypatch.setattr(lookup, "_LONG_TAIL", 2)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_history_equals_brute_force(seed, tasks):
    frame, history = random_table(seed, dated=seed != 1), everything(seed, seed != 1)
    assert_close(computed(history, frame)[0], brute_force(history, frame))


@pytest.mark.parametrize("seed", range(3))
def test_related_events_equal_brute_force(seed, tasks):
    frame, events, history = (
        random_table(seed, 60),
        random_table(seed + 9, 200),
        everything(seed, table="log"),
    )
    expected = brute_force(history, frame, events)
    with summarise(history, rows_of(frame), PLAN, rows_of(events)) as result:
        assert_close(np.vstack([result.read(at, at + 7) for at in range(0, 60, 7)]), expected)
        assert result.unmatched == np.count_nonzero(~(expected[:, 0] > 0))


@pytest.mark.parametrize("seed", range(6))
def test_no_later_or_simultaneous_row_changes_a_rows_history(seed):
    frame, history, other = random_table(seed), everything(seed), random_table(seed + 50)
    before = computed(history, frame)[0]
    past_only = [not column.present for column in history.columns]
    for row in frame.dropna().index[:4]:
        hidden = frame["when"] >= frame["when"][row] - pd.Timedelta(history.gap, "us")
        changed = frame.copy()
        changed.loc[hidden, ["sales", "state"]] = other.loc[hidden, ["sales", "state"]]
        changed.loc[hidden & (frame.index != row), "shop"] = frame["shop"][row]
        np.testing.assert_array_equal(computed(history, changed)[0][row, past_only], before[row, past_only])


@pytest.mark.parametrize("seed", range(3))
def test_appends_and_lookups_give_the_bits_of_one_pass(seed, tasks):
    frame, history = random_table(seed, 200).sort_values("when", ignore_index=True), everything(seed)
    whole, shelf, state = computed(history, frame)[0], Shelf(), None
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(1, 200, 11)), 200]
    for start, stop in itertools.pairwise(cuts):
        if state:
            row = pa.Table.from_pandas(frame[start : start + 1][history.row_columns])
            np.testing.assert_array_equal(Lookup(history, state, shelf)(row), whole[start : start + 1])
        values, state = computed(history, frame[start:stop], state=state, shelf=shelf)
        np.testing.assert_array_equal(values, whole[start:stop])
        state = State.from_json(json.loads(json.dumps(state.to_json())))
        shelf = Shelf({name: shelf[name] for name in state.pages})
    assert all(len(kept.runs) <= 5 for kept in state.kept)


@pytest.mark.parametrize("seed", range(3))
def test_related_events_may_come_ahead_of_their_rows(seed, tasks):
    frame, events = (random_table(s).dropna(subset="when").sort_values("when") for s in (seed, seed + 9))
    history, shelf = everything(seed, table="log"), Shelf()
    events = events.sample(frac=1, random_state=seed)
    whole, early = computed(history, frame, events)[0], events["when"] <= frame["when"].iloc[70]
    _, state = computed(history, frame[:50], events[early], shelf=shelf)
    _, state = computed(history, frame[:0], events[~early], state=state, shelf=shelf)
    np.testing.assert_array_equal(Lookup(history, state, shelf)(pa.table(frame[50:][::-1])), whole[50:][::-1])
    served = Lookup(history, state, shelf)
    for row in np.random.default_rng(seed).integers(50, len(frame), 20):
        np.testing.assert_array_equal(served(pa.table(frame[row : row + 1]))[0], whole[row])
    np.testing.assert_array_equal(computed(history, frame[50:], state=state, shelf=shelf)[0], whole[50:])


def test_late_rows_and_events_are_refused_before_any_page_is_written():
    frame, shelf = random_table(0).dropna().sort_values("when"), Shelf()
    history, related = everything(1), everything(1, table="log")
    state, of_events = (
        computed(history, frame, shelf=shelf)[1],
        computed(related, frame, frame, shelf=shelf)[1],
    )
    pages = dict(shelf)
    with pytest.raises(LateRows):
        computed(history, frame[:1].assign(shop=None), state=state, shelf=shelf)
    with pytest.raises(LateRows):
        computed(related, frame[:0], frame[:1], state=of_events, shelf=shelf)
    with pytest.raises(LateRows):
        Lookup(history, state, shelf)(pa.table(frame[:1]))
    assert shelf == pages


def test_values_and_pages_are_the_same_for_any_budget_and_workers(tasks):
    frame, history = random_table(5, 400), everything(5)
    plans = [replace(Plan.of(memory), workers=workers) for memory, workers in (("500MB", 1), ("8GB", 3))]
    (first, state), (second, other) = (computed(history, frame, plan=plan, shelf=Shelf()) for plan in plans)
    np.testing.assert_array_equal(first, second)
    assert state == other


def test_a_cluster_computes_the_same_by_partitions(monkeypatch):
    monkeypatch.setattr(engine, "TASK_BYTES", 20_000)
    monkeypatch.setattr(engine, "_PIECE_BYTES", 1)
    frame, history = random_table(3, 200), everything(3)
    expected, state = computed(history, frame, shelf=Shelf())
    with cluster(1) as address, Client(address) as client:
        values, theirs = computed(history, frame, shelf=Shelf())
        tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    np.testing.assert_array_equal(values, expected)
    assert theirs == state
    assert tasks > 2 * len(history.keys)
