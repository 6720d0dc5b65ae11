"""What the rows that a group was fitted on were like, column by column. No node depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.layer.encoders.text import Terms
from bitstore.layer.features import Feature
from bitstore.layer.survey import Survey
from bitstore.schema import MISSING, UNSEEN, Column, Schema
from bitstore.tables import Block
from bitstore.tables.cells.dates import Moments

# The usual magnitudes of a column leave out this share of its values at each end.
UNUSUAL_SHARE = 0.05
# They are known only from this many values that are not zero.
LEAST_VALUES = 20


@dataclass(frozen=True, eq=False)
class Summary:
    schema: Schema
    """The columns that were surveyed, which may be fewer than the group reads."""
    sizes: np.ndarray
    """The number of rows, and of those that were sampled."""
    empty: np.ndarray
    """For each column, the number of sampled rows where it is empty."""
    ranges: np.ndarray
    """For each slot of the numbers: its range, that of the usual magnitudes, and the least above 0."""
    lone: np.ndarray
    """For each slot of the codes, the number of rows whose level no other row has."""
    numbers: np.ndarray
    """(depth, slots): evenly spaced quantiles, with empty cells last."""
    codes: np.ndarray
    vectors: np.ndarray
    """The mean and the spread of each component of each column of vectors."""

    @property
    def n_rows(self) -> int:
        return int(self.sizes[0])

    @classmethod
    def of(cls, survey: Survey) -> "Summary":
        schema, rows = survey.schema, survey.rows
        picks = _evenly(_n_quantiles(schema), len(rows))
        numbers, ranges = _describe_numbers(rows.numbers, picks)
        if len(survey.distinct.values):
            starts = survey.distinct.offsets[:-1]
            ranges[:, 0] = np.fmin(ranges[:, 0], np.fmin.reduceat(survey.distinct.values, starts))
            ranges[:, 1] = np.fmax(ranges[:, 1], np.fmax.reduceat(survey.distinct.values, starts))
            sizes = np.where(survey.distinct.values == 0, np.nan, np.abs(survey.distinct.values))
            ranges[:, 4] = np.fmin(ranges[:, 4], np.fmin.reduceat(sizes, starts))
        vectors = [np.nan_to_num(rows.arrays[c.name]) for c in schema.columns if c.kind == "vector"]
        moments = [np.column_stack([cells.mean(0, float), cells.std(0, float)]) for cells in vectors]
        return cls(
            schema,
            np.array([survey.n_rows, len(rows)], np.int64),
            count_empty(rows, schema),
            _canonical(ranges, schema),
            np.array([np.count_nonzero(counts[:-2] == 1) for counts in survey.counts], np.int64),
            _canonical(numbers, schema),
            np.sort(rows.codes, axis=0)[picks],
            np.concatenate([np.empty((0, 2)), *moments]),
        )

    def select(self, schema: Schema) -> "Summary | None":
        """The summary of those columns of the schema that it describes, or None if there are none."""
        places = {(column.name, column.kind): place for place, column in enumerate(self.schema.columns)}
        columns = [column for column in schema.columns if (column.name, column.kind) in places]
        if not columns:
            return None
        schema, chosen = schema.select(c.name for c in columns), [places[c.name, c.kind] for c in columns]
        numbers = [self.schema.number_index[name] for name in schema.number_index]
        codes = [self.schema.code_index[name] for name in schema.code_index]
        owners = np.repeat(np.arange(len(places)), [column.size for column in self.schema.columns])
        picks = _evenly(_n_quantiles(schema), len(self.numbers))
        return Summary(
            schema,
            self.sizes,
            self.empty[chosen],
            self.ranges[numbers],
            self.lone[codes],
            self.numbers[picks][:, numbers],
            self.codes[picks][:, codes],
            self.vectors[np.isin(owners, chosen)],
        )

    def to_arrays(self, schema: Schema) -> dict[str, np.ndarray]:
        """Flat arrays, for a group of this schema."""
        names = {column.name for column in self.schema.columns}
        arrays = {field.name: getattr(self, field.name).ravel() for field in fields(self)[1:]}
        return arrays | {"columns": np.array([column.name in names for column in schema.columns], np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], schema: Schema) -> "Summary":
        """Raises KeyError, TypeError or ValueError if the arrays do not fit the schema."""
        names = [
            column.name for column, known in zip(schema.columns, arrays["columns"], strict=True) if known
        ]
        if not names:
            raise ValueError("the summary of its rows has no columns")
        schema = schema if len(names) == len(schema.columns) else schema.select(names)
        n_numbers, n_codes, depth = len(schema.number_index), len(schema.code_index), _n_quantiles(schema)
        forms: dict[str, tuple[Any, ...]] = {
            "sizes": ("i8", 2),
            "empty": ("i8", len(schema.columns)),
            "ranges": ("f8", n_numbers, 5),
            "lone": ("i8", n_codes),
            "numbers": ("f8", depth, n_numbers),
            "codes": ("i4", depth, n_codes),
            "vectors": ("f8", sum(column.size for column in schema.columns), 2),
        }
        summary = cls(
            schema,
            *(arrays[name].astype(t, casting="equiv").reshape(shape) for name, (t, *shape) in forms.items()),
        )
        n_levels = [len(column.levels) for column in schema.columns if column.has_codes]
        if (
            summary.sizes.min() < 1
            or (summary.codes < UNSEEN).any()
            or (summary.codes >= np.array(n_levels)).any()
        ):
            raise ValueError("the summary of its rows is out of range")
        return summary


def _canonical(values: np.ndarray, schema: Schema) -> np.ndarray:
    """One NaN and one zero. Sorting leaves other bits in them on x86 than on ARM."""
    return np.where(np.isnan(values), np.nan, values + 0.0 if schema.rules.one_zero else values)


def _evenly(count: int, size: int) -> np.ndarray:
    return ((np.arange(count) + 0.5) / count * size).astype(int)


def _n_quantiles(schema: Schema) -> int:
    return min(max(1, 2**17 // len(schema.columns)), 64)


def _describe_numbers(numbers: Any, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_rows, n_slots = numbers.shape
    quantiles, ranges = np.zeros((len(picks), n_slots)), np.tile([0, 0, np.nan, np.nan, np.nan], (n_slots, 1))
    is_dense = isinstance(numbers, np.ndarray)
    slots = np.arange(n_slots) if is_dense else np.unique(numbers.indices)
    numbers = numbers if is_dense else numbers.tocsc()
    for some in np.array_split(slots, 1 + len(slots) * n_rows // 2**19):
        cells = np.sort(
            np.ascontiguousarray((numbers[:, some] if is_dense else numbers[:, some].toarray()).T)
        )
        quantiles[:, some] = cells[:, picks].T
        ranges[some, 0], ranges[some, 1] = cells[:, 0], np.fmax.reduce(cells, axis=1)
        cells = np.sort(np.where(cells == 0, np.nan, np.abs(cells)))
        counts, each = np.count_nonzero(~np.isnan(cells), axis=1), np.arange(len(some))
        skipped = (counts * UNUSUAL_SHARE).astype(int)
        usual = np.column_stack([cells[each, skipped], cells[each, counts - 1 - skipped]])
        ranges[some, 4] = cells[:, 0]
        ranges[some, 2:4] = np.where(counts[:, None] >= LEAST_VALUES, usual, np.nan)
    return quantiles, ranges


def count_empty(block: Block, schema: Schema) -> np.ndarray:
    """The number of empty cells in each column."""
    if isinstance(block.numbers, np.ndarray):
        no_number = np.isnan(block.numbers).sum(axis=0)
    else:
        no_number = np.bincount(
            block.numbers.indices[np.isnan(block.numbers.data)], minlength=block.numbers.shape[1]
        )
    if len(no_number) == len(schema.columns) and not schema.code_index:
        return no_number.astype(np.int64)
    no_code, counts = (block.codes == MISSING).sum(axis=0), []
    for column in schema.columns:
        if column.is_numeric:
            words = len(block) - no_code[schema.code_index[column.name]] if column.has_codes else 0
            counts.append(no_number[schema.number_index[column.name]] - words)
        elif column.has_codes:
            counts.append(no_code[schema.code_index[column.name]])
        else:
            cells = block.arrays[column.name]
            counts.append(cells.null_count if isinstance(cells, pa.Array) else np.isnan(cells[:, 0]).sum())
    return np.array(counts, np.int64)


# Made-up rows that are like the training rows in each column, as a background for explanations.


def typical_rows(
    schema: Schema, known: Sequence[tuple[Sequence[Feature], Summary]], n_rows: int, seed: int
) -> Block:
    """Each column is drawn by itself, so no row is real. `known` has the groups' features and summaries."""
    numbers = np.full((n_rows, len(schema.number_index)), np.nan)
    codes = np.full((n_rows, len(schema.code_index)), MISSING, np.int32)
    generator, arrays = np.random.default_rng(seed), {}
    first_group = {(c.name, c.kind): group for group in reversed(known) for c in group[1].schema.columns}
    for column in schema.columns:
        features, summary = first_group.get((column.name, column.kind), known[0])
        name, own = column.name, summary.schema
        picks = ((generator.permutation(n_rows) + 0.5) / n_rows * len(summary.numbers)).astype(int)
        if column.has_numbers and name in own.number_index:
            numbers[:, schema.number_index[name]] = summary.numbers[picks, own.number_index[name]]
        if column.has_codes and name in own.code_index:
            codes[:, schema.code_index[name]] = summary.codes[picks, own.code_index[name]]
        if column.with_text:
            levels = [
                column.levels[code] if code >= 0 else None for code in codes[:, schema.code_index[name]]
            ]
            arrays[name] = pa.array(levels, pa.string())
        elif column.kind in ("text", "set"):
            arrays[name] = _terms(column, features, n_rows, generator)
        elif column.kind == "vector":
            arrays[name] = _vectors(column, summary, n_rows, generator)
        elif column.zone:
            arrays[name] = local_seconds(numbers[:, schema.number_index[name]], column.zone)
    return Block(0, numbers, codes, arrays=arrays)


def local_seconds(seconds: np.ndarray, zone: str) -> np.ndarray:
    microseconds = pa.array(np.round(1e6 * seconds), pa.int64(), from_pandas=True)
    return Moments.of(microseconds.view(pa.timestamp("us", zone))).local().seconds


def _terms(column: Column, features: Sequence[Feature], n_rows: int, generator: np.random.Generator) -> Any:
    own = (f for f in features if f.column.name == column.name and f.kind in ("words", "items"))
    feature = next(own, None)
    rows = [feature.draw(generator) if isinstance(feature, Terms) else [] for _ in range(n_rows)]
    if column.kind == "set":
        return pa.array(rows, pa.list_(pa.string()))
    texts = (" ".join(term for term in terms if " " not in term) for terms in rows)
    return pa.array([text or None for text in texts], pa.string())


def _vectors(column: Column, summary: Summary, n_rows: int, generator: np.random.Generator) -> Any:
    sizes = {other.name: other.size for other in summary.schema.columns}
    start = sum([*sizes.values()][: [*sizes].index(column.name)]) if column.name in sizes else 0
    if sizes.get(column.name) != column.size:
        return np.full((n_rows, column.size), np.nan, np.float32)
    means, spreads = summary.vectors[start : start + column.size].T
    return (means + spreads * generator.normal(size=(n_rows, column.size))).astype(np.float32)
