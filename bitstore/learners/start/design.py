"""The terms of a linear start, and their values: dense for numbers, sparse for levels and words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its parts load on first use, and most fits have no start.

from bitstore.layer.encoders.text import frequent_terms
from bitstore.learners.start.sample import Sample, correlations
from bitstore.learners.start.seasons import periods_of
from bitstore.matrix import spans
from bitstore.model.linear_part import (
    COSINE,
    EMPTY,
    LOG,
    SINE,
    VALUE,
    LevelWeights,
    LinearPart,
    NumberTerms,
    WordWeights,
    split_cells,
)

MOST_TERMS, MOST_WORDS = 256, 2**16
TRIMMED = 0.001
"""The share of a column at each end that does not count as its range, so that a far cell has no leverage."""
REACH, TREND_REACH = 0.6, 1.0
"""How far a number is followed past its range, in widths of that range."""
LEAST_SKEW = {"identity": 3, "logit": 3, "log": 1.5}
"""An amount whose upper tail is this many times as long as its lower one is read by its logarithm."""
LOG_REACH = float(np.log(6))
FEWEST_VALUES, MOST_CODED = 20, 16
"""A column of so many whole numbers may hold codes, and this many such columns are also read as levels."""
_PROBED_ROWS = 4096
NUMBER, FORECAST, TREND, SEASON = range(4)
"""The roles of terms. A forecast is a column that is close to the target as it is, such as its last value."""


class _Term(NamedTuple):
    column: str
    fill: str
    form: int
    constant: float
    role: int


@dataclass(frozen=True, eq=False)
class Design:
    """`dense` has a column of ones, and then the `numbers` over their `scales`.

    `sparse` has a run of columns for each of the `parts`, which stand for the rows `slots` of its weights.
    """

    numbers: NumberTerms
    roles: np.ndarray
    scales: np.ndarray
    dense: np.ndarray
    parts: list[LevelWeights | WordWeights]
    slots: list[np.ndarray]
    sparse: "scipy.sparse.csc_array"

    @classmethod
    def of(cls, sample: Sample, link: str, expected: np.ndarray, is_cheap: bool) -> "Design":
        """`expected` has the targets as the link's means. A cheap design has only time and history."""
        terms = [*_number_terms(sample, link, is_cheap), *_season_terms(sample, link, expected)]
        numbers, roles, scales, dense = _dense(sample, terms, link, expected)
        found = [] if is_cheap else [*_levels(sample), *_words(sample)]
        matrices = [scipy.sparse.csc_array((len(sample), 0), dtype=np.float32), *(each[2] for each in found)]
        parts, slots = [each[0] for each in found], [each[1] for each in found]
        return cls(numbers, roles, scales, dense, parts, slots, scipy.sparse.hstack(matrices, "csc"))

    @property
    def edges(self) -> np.ndarray:
        """The first sparse column of each part, and then their number."""
        return np.cumsum([0, *map(len, self.slots)])

    @property
    def trends(self) -> np.ndarray:
        return np.flatnonzero(self.roles == TREND)

    def trend_range(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self.dense[:, 1 + self.trends][rows]
        return values.min(axis=0), values.max(axis=0)

    def linear_part(
        self, dense: np.ndarray, sparse: np.ndarray, seen: np.ndarray, followed: float
    ) -> LinearPart:
        """The model with these weights, which follows a share of the trend past the `seen` rows."""
        weights, trends, own = dense[1:] / self.scales[:, None], self.trends, self.numbers
        inside = (own.centres[trends] + self.scales[trends] * ends for ends in self.trend_range(seen))
        low, high = (np.append(*pair) for pair in zip((own.low, own.high), inside, strict=True))
        chosen = np.append(np.arange(len(weights)), trends)
        weights = np.vstack([weights, (1 - followed) * weights[trends]])
        weights[trends] *= followed
        is_used = weights.any(axis=1)
        numbers = replace(_some(own, chosen[is_used]), low=low[is_used], high=high[is_used])
        linear = LinearPart(dense[0].astype(np.float64), replace(numbers, weights=weights[is_used]), [], [])
        for part, slots, first in zip(self.parts, self.slots, self.edges, strict=False):
            table = np.zeros((len(part.weights), sparse.shape[1]), np.float32)
            table[slots] = sparse[first : first + len(slots)]
            if not table.any():
                continue
            if isinstance(part, LevelWeights):
                linear.levels.append(replace(part, weights=table))
            else:
                linear.words.append(replace(part, weights=table))
        return linear


def _some(terms: NumberTerms, chosen: np.ndarray) -> NumberTerms:
    lists = ([names[at] for at in chosen.tolist()] for names in (terms.columns, terms.fills))
    arrays = (terms.forms, terms.constants, terms.low, terms.high, terms.centres, terms.weights)
    return NumberTerms(*lists, *(array[chosen] for array in arrays))  # type: ignore[arg-type]


def _probe(sample: Sample) -> slice:
    return slice(None, None, len(sample) // _PROBED_ROWS + 1)


@np.errstate(over="ignore", invalid="ignore")
def _forecasts(sample: Sample) -> dict[str, str]:
    """The columns that foretell the target, each with the best one that stands in where it is missing."""
    some, data = _probe(sample), sample.data
    derived = sample.schema.derived.items()
    history = [name for name, d in derived if d.table is None and d.column == data.name]
    if data.classes is not None:
        return {name: name for name in history if name in sample.schema.number_index}
    y, errors, known = data.y[sample.rows[some]] / 2, dict[str, float](), {}
    spread = np.abs(y - np.median(y))
    for name in sample.schema.number_index:
        x = sample.numbers(name)[some] / 2
        known[name] = here = ~np.isnan(x)
        if name not in sample.moments and here.sum() >= 10 and (total := spread[here].sum()):
            error = np.abs(x - y)[here].sum() / total
            errors |= {name: error} if error < (1.5 if name in history else 0.9) else {}
    ranked = sorted(errors, key=errors.__getitem__)

    def fill(name: str) -> str:
        absent = ~known[name]
        return next((other for other in ranked if 2 * known[other][absent].sum() > absent.sum()), name)

    return {name: fill(name) for name in ranked}


def _number_terms(sample: Sample, link: str, is_cheap: bool) -> Iterator[_Term]:
    forecasts = _forecasts(sample)
    for name in sample.schema.number_index:
        role = TREND if name in sample.moments[:1] else FORECAST if name in forecasts else NUMBER
        if (is_cheap and role == NUMBER) or name in sample.moments[1:]:
            continue
        x, fill = sample.numbers(name)[_probe(sample)], forecasts.get(name, name)
        if not len(filled := np.sort(x[~np.isnan(x)])):
            continue
        low, middle, high = (filled[int(share * (len(filled) - 1))] / 2 for share in (0.01, 0.5, 0.99))
        is_amount = filled[0] >= 0 < high and role != TREND and sample.schema.column(name).kind != "date"
        is_skewed = (
            is_amount and high - middle > LEAST_SKEW[link] * (middle - low) and len(np.unique(filled)) > 5
        )
        has_log = is_amount and link == "log" if role == FORECAST else is_skewed
        if has_log:
            shift = 0.0 if filled[0] > 0 else float(np.quantile(filled[filled > 0], 0.1))
            yield _Term(name, fill, LOG, shift, role)
        if not has_log or link == "identity":
            yield _Term(name, fill, VALUE, 0.0, role)
        if len(filled) < len(x):
            yield _Term(name, name, EMPTY, 0.0, FORECAST if role == FORECAST else NUMBER)


def _season_terms(sample: Sample, link: str, expected: np.ndarray) -> Iterator[_Term]:
    for name in sample.moments[:1]:
        column, y = sample.schema.column(name), expected[:, 0].astype(np.float64)
        values = None if link == "logit" else np.log(y + (y.min() <= 0) * 0.1) if link == "log" else y
        for period in periods_of(sample.numbers(name), values, column.kind == "date"):
            yield from (_Term(name, name, form, period, SEASON) for form in (SINE, COSINE))


def _dense(
    sample: Sample, terms: list[_Term], link: str, expected: np.ndarray
) -> tuple[NumberTerms, np.ndarray, np.ndarray, np.ndarray]:
    """The terms that vary, with their ranges and centres; their roles; their scales; and their values."""
    forms, roles = np.array([t.form for t in terms], np.uint8), np.array([t.role for t in terms], int)
    names, zeros = ([t.column for t in terms], [t.fill for t in terms]), np.zeros(len(terms))
    numbers = NumberTerms(
        *names, forms, np.array([t.constant for t in terms]), zeros, zeros, zeros, zeros[:, None]
    )
    probed = numbers.unclipped(sample.cells.take(_probe(sample)), sample.schema)
    ordered, counts = np.sort(probed, axis=0), np.count_nonzero(~np.isnan(probed), axis=0)
    trimmed = np.maximum(TRIMMED * counts, np.minimum(2, counts // 25)).astype(np.int64) * (forms != EMPTY)
    low, high = (ordered[at, np.arange(len(terms))] for at in (trimmed, counts - 1 - trimmed))
    with np.errstate(over="ignore", invalid="ignore"):
        widths = high - low
        reach = np.where(roles == TREND, TREND_REACH, REACH / 4 if link == "log" else REACH) * widths
        reach = np.where((forms == LOG) & (roles == FORECAST), np.minimum(REACH * widths, LOG_REACH), reach)
        numbers = replace(numbers, low=low - reach, high=high + reach, centres=low + widths / 2)
        is_kept = (widths > 1e-200) & np.isfinite(4 * (numbers.high - numbers.low))
    kept = np.flatnonzero(is_kept)
    numbers, probed = _some(numbers, kept), probed[:, kept]
    shares = np.where(np.isnan(probed), np.nan, numbers.centred(probed) / widths[kept])
    numbers.centres, scales = numbers.centres + widths[kept] * np.nanmean(shares, 0), np.nanstd(shares, 0)
    scales = np.where(np.isin(numbers.forms, (SINE, COSINE, EMPTY)), 0.5, scales * widths[kept])
    values = numbers.centred(probed) / scales
    # Equal terms are common, since columns are often missing together.
    chosen = np.sort(np.unique(np.cos(np.arange(len(values))) @ values.round(6), return_index=True)[1])
    if len(chosen) > MOST_TERMS:
        targets = expected[_probe(sample)].T
        merits = np.max([np.abs(correlations(values[:, chosen], own)) for own in targets], axis=0)
        chosen = np.sort(chosen[np.argsort(-merits - (roles[kept][chosen] != NUMBER))[:MOST_TERMS]])
    numbers, scales = _some(numbers, chosen), scales[chosen]
    dense = np.ones((len(sample), 1 + len(chosen)), np.float32)
    for rows in spans(len(sample), _PROBED_ROWS):
        cells = sample.cells.rows(rows.start, rows.stop)
        dense[rows, 1:] = numbers.centred(numbers.unclipped(cells, sample.schema)) / scales
    return numbers, roles[kept][chosen], scales, dense


Found = tuple[LevelWeights | WordWeights, np.ndarray, "scipy.sparse.csc_array"]


def _blank(n_rows: int) -> np.ndarray:
    return np.empty((n_rows, 0), np.float32)


def _levels(sample: Sample) -> Iterator[Found]:
    """Categories, and the whole numbers that have most values. Ids that never repeat say nothing."""
    schema, coded = sample.schema, []
    parts = [LevelWeights(c.name, None, _blank(len(c.levels) + 2)) for c in schema.columns if c.has_codes]
    for column in schema.columns:
        if column.kind == "number" and not (column.derived and column.derived.is_summary):
            x = sample.numbers(column.name)
            if column.name not in sample.moments and not np.nansum(x[_probe(sample)] % 1):
                values = np.unique(x[~np.isnan(x)])
                if FEWEST_VALUES <= len(values) <= len(x) / 4:
                    coded.append(LevelWeights(column.name, values, _blank(len(values) + 2)))
    for part in parts + sorted(coded, key=lambda part: -len(part.weights))[:MOST_CODED]:
        codes, slots = pd.factorize(part.codes(sample.cells, schema), sort=True)
        if 1 < len(slots) < 0.95 * len(codes) and part.column not in sample.moments:
            entries = (
                np.ones(len(codes), np.float32),
                codes.astype(np.int32),
                np.arange(len(codes) + 1, dtype=np.int32),
            )
            yield part, slots, scipy.sparse.csr_array(entries, (len(codes), len(slots))).tocsc()


def _words(sample: Sample) -> Iterator[Found]:
    for column in sample.schema.columns:
        if not (column.has_text or column.kind == "set"):
            continue
        split = split_cells(sample.cells.arrays[column.name])
        firsts = frequent_terms(split, None)[0][:MOST_WORDS]
        if texts := [text for first in firsts if (text := split.text(first))]:
            part = WordWeights(column.name, texts, _blank(len(texts)))
            rows, places, values = part.entries(sample.cells)
            entries = values.astype(np.float32), (rows.astype(np.int32), places.astype(np.int32))
            yield part, np.arange(len(texts)), scipy.sparse.csc_array(entries, (len(sample), len(texts)))
