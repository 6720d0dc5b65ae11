"""History by brute force in pandas, straight from docs/spec/history.md."""

import numpy as np
import pandas as pd

from bitstore.history import Derived, History


def clock(times: pd.Series) -> pd.Series:
    return (
        (times - pd.Timestamp(0)) / pd.Timedelta(1, "us") if times.dtype.kind == "M" else times.astype(float)
    )


def period(times: np.ndarray, width: float) -> np.ndarray:
    if width > 0:
        return np.floor(times / width)
    dates = pd.to_datetime(times, unit="us")
    return ((12 * dates.year + dates.month - 1) // -width).to_numpy()


def mean(values: np.ndarray, ages: np.ndarray | None = None, half_life: float = 0) -> float:
    if not len(values):
        return np.nan
    return np.average(values, weights=0.5 ** ((ages - ages.min()) / half_life) if half_life else None)


def statistic(column: Derived, times: np.ndarray, values: np.ndarray, now: float, unit: float) -> float:
    times, values = times[~np.isnan(values)], values[~np.isnan(values)]
    ages, life = now - times, column.half_life
    match column.statistic:
        case "count" | "sum":
            return (values * (0.5 ** (ages / life) if life else 1)).sum()
        case "times":
            return (0.5 ** (np.unique(ages) / (life or np.inf))).sum()
        case _ if not len(times):
            return np.nan
        case "since last":
            return ages.min() / unit
        case "since first":
            return ages.max() / unit
        case "last":
            return mean(values[times == times.max()])
        case "mean":
            return mean(values, ages, life)
        case "deviation":
            return values.std() if len(values) > 1 else np.nan
        case "trend":
            return mean(values, ages, life) - mean(values, ages, 4 * life)
    periods = period(times, column.period)
    present = period(np.array([now]), column.period)[0]
    if column.statistic == "season":
        return mean(values[periods == present - column.lag])

    def usual(of: float, before: float) -> float:
        """The mean at the phase of a period, where each earlier season with values counts 0.8 of the next."""
        chosen = (periods < before) & ((periods - of) % column.lag == 0)
        seasons = np.unique(-periods[chosen], return_inverse=True)[1]
        return np.average(values[chosen], weights=0.8**seasons) if chosen.any() else np.nan

    by_period = {each: usual(each, each) for each in set(periods)}
    departures = values - [by_period[each] for each in periods]
    known = ~np.isnan(departures)
    return usual(present, np.inf) + mean(departures[known], ages[known], life)


def signal(table: pd.DataFrame, column: Derived) -> np.ndarray:
    if column.source is None:
        return np.ones(len(table))
    cells = table[column.source]
    if column.level is None:
        return cells.to_numpy(float, na_value=np.nan)
    return np.where(cells.isna(), np.nan, cells.astype(str).str.lower() == column.level.lower())


def brute_force(history: History, rows: pd.DataFrame, events: pd.DataFrame | None = None) -> np.ndarray:
    events = rows if events is None else events
    now, then = clock(rows[history.time]).to_numpy(), clock(events[history.event_time]).to_numpy()
    expected = np.full((len(rows), len(history.columns)), np.nan)
    for key in history.keys:
        visible = then[None, :] < now[:, None] - history.gap
        for name in key:
            visible &= rows[name].to_numpy(object, na_value="?")[:, None] == events[name].to_numpy(
                object, na_value="!"
            )
        known = np.flatnonzero(rows[[history.time, *key]].notna().all(axis=1))
        for at, column in enumerate(history.columns):
            if column.key == key:
                values, unit = signal(events, column), 86_400e6 if history.dated else 1
                for row in known:
                    expected[row, at] = statistic(
                        column, then[visible[row]], values[visible[row]], now[row], unit
                    )
                if column.present:
                    expected[:, at] = signal(rows, column) - expected[:, at]
    return expected
