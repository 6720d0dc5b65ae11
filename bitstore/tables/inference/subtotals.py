"""Whether rows inside a table sum up their neighbours. Read as data, they would count those rows twice."""

import numpy as np

from bitstore.tables.inference.totals import last_digit

_MOST_GROUPS = 12
"""This many in a row are proof enough."""
_CERTAIN = 5
"""Sums that chance would give less than once in ten to this power are taken for subtotals."""


def find_subtotals(columns: np.ndarray) -> list[int]:
    """The first rows that hold the sum of the rows above or below them, up to the next such row.

    `columns` has the numbers of a table's first rows, as (columns, rows), with 0 for an empty cell.
    """
    evidence: dict[tuple[int, ...], float] = {}
    for column in columns:
        rows = np.flatnonzero(column)
        if len(values := column[rows]) < 8:
            continue
        step = float(last_digit(values[:64]))
        # A grand total may stand above the first subtotal.
        for start, leading in ((0, False), (0, True), (1, True)):
            places, weight = _follow_sums(values[start:], step, leading)
            key = tuple(rows[start:][places][:3].tolist())
            evidence[key] = evidence.get(key, 0) + weight
    return list(next((rows for rows, weight in evidence.items() if weight >= _CERTAIN), ()))


def _follow_sums(values: np.ndarray, step: float, leading: bool) -> tuple[list[int], float]:
    """The places of sums that part the values into groups, and the log10 of the odds against chance."""
    places: list[int] = []
    weights: dict[float, float] = {}  # By total, since a pattern that repeats is one coincidence.
    start, longest, stands_out = 0, 0, False
    while (
        len(places) < _MOST_GROUPS and len(rest := values[start : start + (50 * longest or len(values))]) > 1
    ):
        # Entry i stands for a group of i + 1 terms.
        totals, terms = (
            (np.broadcast_to(rest[0], len(rest) - 1), rest[1:]) if leading else (rest[1:], rest[:-1])
        )
        # A spreadsheet adds up the true values and exports rounded ones.
        rounding = 1e-6 * np.abs(totals) + (step * np.sqrt(np.arange(len(terms))) / 2 if step < 1 else 0)
        if not (equal := np.abs(np.cumsum(terms) - totals) <= rounding).any():
            break
        last = int(equal.argmax())
        total, size = abs(totals[last]), last + 1
        if size > 1:
            is_large = size >= 8 and total > 2.1 * np.abs(terms[:size]).max()
            odds = total / max(last_digit(np.array([total])), 2 * rounding[last], step) / size
            weights[total], stands_out = np.log10(odds) + 3 * is_large, stands_out or is_large
        places.append(start if leading else start + size)
        start, longest = start + size + 1, max(longest, size)
    goes_on = len(places) == _MOST_GROUPS or len(values) - start <= 3 * longest
    # Even steps and doublings give one sum by their nature, but it is no larger than its neighbours.
    return (places, sum(weights.values())) if goes_on and (len(weights) > 1 or stands_out) else ([], 0.0)
