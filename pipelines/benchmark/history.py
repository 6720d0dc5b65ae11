"""The history of a log of events under a small budget, beside Polars and DuckDB with none.

Every side reads the same Parquet file and gives each row's summaries in the file's order. No two events of
an entity are simultaneous, which spares the peers the work of leaving those out. DuckDB has no decayed mean,
so it has a contest of the other summaries.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.benchmark.contest import Contest, Job

DAY = 86_400_000_000
HALF_LIVES = (21, 84, 336)
"""In days."""
EVERY = 1009
"""The sides' answers are compared on one row in so many."""


def write_events(n_rows: int, in_order: bool, folder: Path) -> None:
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.integers(1, 2 * 365 * DAY // n_rows, n_rows))
    events = {
        "time": pa.array(times if in_order else rng.permutation(times), pa.timestamp("us")),
        "customer": pa.array([f"c{number}" for number in range(n_rows // 20)]).take(
            rng.integers(n_rows // 20, size=n_rows)
        ),
        "amount": rng.gamma(2, 20, n_rows).round(2),
    }
    pq.write_table(pa.table(events), folder / "events.parquet")


def ours(decayed: bool, folder: Path) -> Job:
    from bitstore.history import Derived, History, Rows, summarise
    from bitstore.runtime import Plan

    of_rows = partial(Derived, "", key=("customer",))
    of_amount = partial(of_rows, source="amount")
    columns = [
        *map(of_rows, ("count", "since last", "since first")),
        *map(of_amount, ("last", "mean", "sum", "deviation")),
    ]
    if decayed:
        columns += [of_amount("mean", half_life=float(days * DAY)) for days in HALF_LIVES]
    history = History("time", "time", True, 0.0, (*columns, replace(columns[3], present=True)))
    file = pq.ParquetFile(folder / "events.parquet", pre_buffer=False)
    rows = Rows(file.metadata.num_rows, lambda names: map(pa.table, file.iter_batches(columns=names)))

    def job() -> np.ndarray:
        with summarise(history, rows, Plan.of("1GB")) as summaries:
            starts = range(0, rows.n_rows, size := 64 * EVERY)
            return np.vstack([summaries.read(start, start + size)[::EVERY].copy() for start in starts])

    return job


def polars(decayed: bool, folder: Path) -> Job:
    """Sorted by entity, each entity's rows are one slice, which is the quickest way for Polars."""
    import polars as pl

    time, amount = pl.col("time"), pl.col("amount")
    count, total = pl.int_range(pl.len()), amount.cum_sum().shift()
    columns: list[Any] = [
        count,
        time.diff().dt.total_microseconds() / DAY,
        pl.when(count > 0).then((time - time.first()).dt.total_microseconds() / DAY),
        amount.shift(),
        total / count,
        total.fill_null(0),
        pl.when(count > 1).then(
            ((amount**2).cum_sum().shift() / count - (total / count) ** 2).clip(0).sqrt()
        ),
    ]
    for days in HALF_LIVES if decayed else ():
        weight = 2.0 ** (time.dt.epoch("us") / (days * DAY))
        columns.append(((weight * amount).cum_sum() / weight.cum_sum()).shift())
    columns.append(amount.diff())

    def job() -> np.ndarray:
        events = pl.scan_parquet(folder / "events.parquet").with_row_index().sort("customer", "time")
        named = [column.over("customer").cast(pl.Float32).alias(str(at)) for at, column in enumerate(columns)]
        return events.select("index", *named).sort("index").drop("index").collect()[::EVERY].to_numpy()

    return job


def duckdb(folder: Path) -> Job:
    import os

    import duckdb

    connection = duckdb.connect(config={"threads": os.environ["OMP_NUM_THREADS"]})
    connection.execute("SET enable_progress_bar = false")
    query = f"""
        SELECT count(*) OVER past,
            (epoch_us(time) - lag(epoch_us(time)) OVER past) / {DAY},
            (epoch_us(time) - first(epoch_us(time)) OVER past) / {DAY},
            lag(amount) OVER past, avg(amount) OVER past, coalesce(sum(amount) OVER past, 0),
            CASE WHEN count(*) OVER past > 1 THEN stddev_pop(amount) OVER past END,
            amount - lag(amount) OVER past
        FROM read_parquet(?, file_row_number = true)
        WINDOW past AS (PARTITION BY customer ORDER BY time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ORDER BY file_row_number
    """

    def job() -> np.ndarray:
        table = connection.sql(query, params=[str(folder / "events.parquet")]).to_arrow_table()
        return table.take(np.arange(0, len(table), EVERY)).to_pandas().to_numpy(float)

    return job


def contests(quick: bool) -> Iterator[Contest]:
    n_rows = 20_000 if quick else 20_000_000
    for in_order, decayed in ((True, True), (True, False), (False, True)):
        sides = {"bitstore": partial(ours, decayed), "Polars": partial(polars, decayed)}
        yield Contest(
            f"{11 if decayed else 8} summaries of {n_rows:,} events of {n_rows // 20:,} entities, "
            f"{'in time order' if in_order else 'shuffled'}",
            partial(write_events, n_rows, in_order),
            sides | ({} if decayed else {"DuckDB": duckdb}),
            partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4),
            work=(n_rows, "events"),
            threads=2,
            rounds=1,
        )
