"""Numbers: their scale, a ladder of cuts between the values, and a hash of those that are codes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np

from bitstore.kernels.draws import draws
from bitstore.layer.features import (
    NOVEL_SHARE,
    BitFeature,
    Budget,
    CellFeature,
    Encode,
    Fitted,
    coarse_to_fine,
    diversity,
    spell_name,
    spell_number,
)
from bitstore.layer.survey import Survey
from bitstore.schema import Column, Schema
from bitstore.tables import Block

# The centre and scale of a column of numbers, and its cells in those units.

# Far outliers are clipped, so that no projection overflows float32.
LARGEST_CELL = 1e30
# Rows are standardised about this many cells at a time.
SLAB_CELLS = 2**20
# A value this many ranges away from all the others stands for "no data", however often it occurs.
NO_DATA_GAP = 1e6
_TRIMS = sorted(product(range(3), repeat=2), key=sum, reverse=True)[:-1]


def standardise(numbers: np.ndarray, centres: np.ndarray | float, scales: np.ndarray | float) -> np.ndarray:
    """Subtract in float64, so that a column near 1e9 keeps its small differences."""
    with np.errstate(over="ignore"):
        cells = numbers - centres
        cells /= scales
    return cells.clip(-LARGEST_CELL, LARGEST_CELL, out=cells).astype(np.float32, order="C")


def standardised_slabs(
    numbers: Any,
    slots: np.ndarray | None,
    centres: np.ndarray,
    scales: np.ndarray,
) -> Iterator[tuple[slice, np.ndarray]]:
    """The cells of some columns (None for all), a few rows at a time, so that sparse rows stay small."""
    step = max(1, SLAB_CELLS // max(1, len(centres)))
    for start in range(0, numbers.shape[0], step):
        rows = slice(start, start + step)
        slab = numbers[rows] if isinstance(numbers, np.ndarray) else numbers[rows].toarray()
        yield rows, standardise(slab if slots is None else slab[:, slots], centres, scales)


def mean_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, from exact sums. A spread of 0 is given as 1."""
    if not len(values) or values.min() == values.max():
        return float(values[0]) if len(values) else 0.0, 1.0
    # A power of two scales exactly, and keeps squares of the largest and smallest floats in range.
    exponent = math.frexp(np.abs(values).max())[1]
    scaled = np.ldexp(values, -exponent)
    mean = math.fsum(scaled.tolist()) / len(values)
    spread = math.sqrt(math.fsum(np.square(scaled - mean).tolist()) / len(values))
    return math.ldexp(mean, exponent), math.ldexp(spread, exponent) or 1.0


def cores(distinct: np.ndarray) -> Iterator[tuple[float, float, float]]:
    """The (low, high, gap) of sorted distinct values less up to two far ones at each end, narrowest first.

    `gap` is the distance to the nearest value that is left out, in units of the range that is kept.
    """
    for below, above in _TRIMS:
        if (n_left := len(distinct) - below - above) < 2:
            continue
        low, high = distinct.item(below), distinct.item(-1 - above)
        gap = min(
            low - distinct.item(below - 1) if below else math.inf,
            distinct.item(-above) - high if above else math.inf,
        )
        # The fewer values are left, the less their range says about the next one.
        if gap > max(10, 600 / n_left) * (high - low):
            yield low, high, gap / (high - low)


def without_outliers(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values` less the far ones that are rare in `rows`, a sample of the column, or that mean no data."""
    for low, high, gap in cores(np.unique(values)):
        if gap > NO_DATA_GAP or np.count_nonzero((rows < low) | (rows > high)) <= max(2, len(rows) // 100):
            return values[(low <= values) & (values <= high)]
    return values


# The ladder of cuts, and a node for an empty cell.

ABOVE, ABOVE_OR_EMPTY, BELOW, EMPTY = range(4)
"""What a node tests. An empty cell is neither above nor below a cut."""

# This much of a ladder follows the rows' quantiles; the rest is spread over the distinct values.
ROW_SHARE = 0.75
# Past this many spreads from zero, float32 would blur a column's values, so its median is subtracted first.
FAR_FROM_ZERO = 2**16
# In a table of thousands of columns, one that is 0 in all but this share of the rows gets so many cuts.
RARE_SHARE, RARE_CUTS = 0.01, 2


@dataclass(frozen=True, eq=False)
class Number(CellFeature):
    """A column's own numbers. Subclasses derive other numbers from a column.

    A cell is `(value - origin) / scale` as float32. With an origin of 0 and a power of two as the scale,
    a value and its float32 copy have the same cell, and so the same bits.
    """

    kind: ClassVar[str] = "number"
    array_types: ClassVar[dict[str, str]] = {"points": "u4", "cuts": "f8", "tests": "u1"}
    is_derived: ClassVar[bool] = False
    may_be_empty: ClassVar[bool] = True
    round_steps: ClassVar[np.ndarray] = np.array([float(f"1e{power}") for power in range(-307, 308)])

    origin: float
    scale: float
    median: float
    low: float
    high: float
    """The range of the values that it was fitted on."""
    cuts: np.ndarray
    tests: np.ndarray

    @property
    def name(self) -> str:
        is_plain = not self.is_derived and self.column.is_numeric
        return spell_name(self.column.name) if is_plain else super().name

    @property
    def n_nodes(self) -> int:
        return len(self.cuts)

    def values(self, block: Block, schema: Schema) -> np.ndarray:
        """The float64 value of each row. Only a derived feature is asked; the others are read together."""
        raise NotImplementedError

    def spell(self, value: float, tolerance: float = 0.0) -> str:
        return spell_number(value, tolerance)

    def fill_terms(self, terms: np.ndarray, thresholds: np.ndarray, keys: np.ndarray) -> None:
        terms["weight"] = np.array([1, 1, -1, 0], np.float32)[self.tests]
        terms["missing"] = np.array([-np.inf, np.inf, -np.inf, np.inf], np.float32)[self.tests]
        thresholds[:] = terms["weight"] * standardise(self.cuts, self.origin, self.scale)

    def rule(self, index: int, key: np.uint64) -> str:
        test, cut = self.tests[index], self.spell(float(self.cuts[index]))
        if test == EMPTY:
            return f"empty({self.name})"
        return f"{self.name} {'<' if test == BELOW else '>'} {cut}"

    def stand_ins(self, index: int) -> dict[str, str]:
        test, cut = self.tests[index], self.cuts.item(index)
        if test == EMPTY or not self.may_be_empty:
            return {}
        # Any value on the right side of the cut will do, and the median is the least surprising.
        if test == ABOVE_OR_EMPTY:
            value = self.median if self.median > cut else self.high
        else:
            value = cut if test == BELOW else min(self.median, cut)
        return {self.name: self.spell(value, min(abs(value - cut) / 2, self.scale / 100))}

    def is_consistent(self) -> bool:
        return (
            (self.is_derived or self.column.has_numbers)
            and len(self.cuts) == len(self.tests)
            and self.tests.max(initial=0) <= EMPTY
            and self.scale > 0
        )

    @classmethod
    def fit(
        cls, column: Column, rows: np.ndarray, budget: Budget, others: np.ndarray | None = None, **fields: Any
    ) -> Iterator[Fitted]:
        """Fit to the values of a sample of rows, and `others` that the column is known to hold."""
        filled = np.sort(rows[~np.isnan(rows)]) + 0.0
        values = np.unique(filled if others is None else np.concatenate([filled, others[~np.isnan(others)]]))
        if not len(values):
            return
        counts = np.diff(np.searchsorted(filled, values), append=len(filled))
        masses = ROW_SHARE * counts / max(1, len(filled)) + (1 - ROW_SHARE) / len(values)
        # Far values, such as 9999-12-31, get their cuts but do not set the scale or draw pairs to them.
        low, high, _ = next(cores(values), (-math.inf, math.inf, 0))
        usual = slice(np.searchsorted(values, low), np.searchsorted(values, high, "right"))
        ends, n_empty = np.cumsum(counts[usual]), len(rows) - len(filled)
        median = values[usual].item(np.searchsorted(ends, ends[-1] / 2))
        if not budget.known:
            near = values.clip(low - NO_DATA_GAP * (high - low), high + NO_DATA_GAP * (high - low))
            cuts, tests = cls._ladder(near, masses, median, n_empty, budget)
        elif known := budget.known_as(cls.kind):
            cuts, tests = cls._extension(values, counts, n_empty, known, budget)
        else:
            return
        points = _points(values[usual], masses[usual], budget.points)
        spread = mean_and_spread(points[len(points) // 20 : len(points) - len(points) // 20])[1]
        origin = median if abs(median) > FAR_FROM_ZERO * spread or cls.kind == "seconds" else 0.0
        scale = math.ldexp(1, min(1023, math.frexp(spread / math.sqrt(2))[1]))
        points = standardise(points, origin, scale).view(np.uint32)
        feature = cls(
            column, points, origin, scale, median, values.item(0), values.item(-1), cuts, tests, **fields
        )
        weight = diversity(np.append(counts, n_empty)) if len(cuts) else 0.0
        yield Fitted(feature, _order(tests), weight)

    @classmethod
    def _ladder(
        cls, values: np.ndarray, masses: np.ndarray, median: float, n_empty: int, budget: Budget
    ) -> tuple[np.ndarray, np.ndarray]:
        cuts = cls.choose_cuts(values, masses, budget)
        if not n_empty and not budget.was_empty:
            # An empty cell, which the sample did not have, counts as the median.
            return cuts, np.where(cuts < median, ABOVE_OR_EMPTY, ABOVE).astype(np.uint8)
        # Trees can then send empty cells to either side. The side changes with each doubling of the nodes.
        tests = np.empty(len(cuts), np.uint8)
        tests[coarse_to_fine(len(cuts))] = np.frexp(np.arange(len(cuts)) / max(1, len(cuts)))[1] % 2
        return _with_empty(cuts, tests, max(1, budget.fill // (8 if len(cuts) else 1)))

    @classmethod
    def _extension(
        cls, values: np.ndarray, counts: np.ndarray, n_empty: int, known: list["Number"], budget: Budget
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cuts past either end of the known range, and a node for empty cells if they are new."""
        low, high = min(old.low for old in known), max(old.high for old in known)
        n_rows, cuts, tests = int(counts.sum()) + n_empty, np.empty(0), np.empty(0, np.uint8)
        for test, edge, past in ((BELOW, low, values < low), (ABOVE, high, values > high)):
            step = values.item(-1) - high if test == ABOVE else low - values.item(0)
            if budget.is_small_batch and step < budget.least_step * (high - low):
                continue
            if (count := int(counts[past].sum())) > max(1, NOVEL_SHARE * n_rows):
                at = np.searchsorted(values[past], edge)
                masses = np.insert(counts[past] + 0.25, at, 0.25)
                more = cls.choose_cuts(
                    np.insert(values[past], at, edge), masses, budget.times(count / n_rows)
                )
                cuts, tests = np.append(cuts, more), np.append(tests, np.full(len(more), test, np.uint8))
        if n_empty > max(1, NOVEL_SHARE * n_rows) and not any(EMPTY in old.tests for old in known):
            return _with_empty(cuts, tests, max(1, budget.fill // 8))
        return cuts, tests

    @classmethod
    def choose_cuts(cls, values: np.ndarray, masses: np.ndarray, budget: Budget) -> np.ndarray:
        """Sorted cuts, each the roundest number in the middle half of a gap between two values."""
        gaps = _choose_gaps(masses, budget)
        below, above = values[gaps] / 2, values[gaps + 1] / 2  # halves cannot overflow
        steps = cls.round_steps[(np.searchsorted(cls.round_steps, above - below, "right") - 1).clip(0)]
        with np.errstate(over="ignore"):  # Two far values may be clipped to one, which leaves no gap.
            multiples, middles = np.rint((below + above) / steps), below + above
        # A tenth is not a float, so dividing by ten gives rounder results than multiplying by it.
        cuts = np.where(steps < 1, multiples / np.rint(1 / steps).clip(1), multiples * steps) + 0.0
        return np.where((values[gaps] < cuts) & (cuts < values[gaps + 1]), cuts, middles)


def fit_numbers(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.has_numbers and column.kind != "date":
        rows = survey.numbers(column)
        if not budget.fill and np.count_nonzero(rows) < RARE_SHARE * len(rows):
            budget = replace(budget, nodes=min(budget.nodes, RARE_CUTS))
        yield from Number.fit(column, rows, budget, survey.distinct_numbers(column))


def _choose_gaps(masses: np.ndarray, budget: Budget) -> np.ndarray:
    """Gap i lies between values i and i + 1. The chosen ones part the mass evenly."""
    n_gaps = len(masses) - 1
    if n_gaps <= budget.nodes:
        n_repeats = max(0, budget.fill * n_gaps // (n_gaps + 1) - n_gaps)
        ends = np.cumsum(masses[:-1] + masses[1:])
        repeats = np.searchsorted(ends, (np.arange(n_repeats) + 0.5) / max(1, n_repeats) * ends[-1:].sum())
        return np.sort(np.concatenate([np.arange(n_gaps), repeats]))
    # A frequent value needs one cut on each side, so the rest of its share goes to the other values.
    for _ in range(8):
        if masses.max() <= 1.1 * (most := np.cumsum(masses)[-1] / (budget.nodes + 1)):
            break
        masses = np.minimum(masses, most)
    ends = np.cumsum(masses)
    targets = np.arange(1, budget.nodes + 1) / (budget.nodes + 1) * ends[-1]
    return (np.searchsorted(ends - masses / 2, targets) - 1).clip(0, n_gaps - 1)


def _points(values: np.ndarray, masses: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced quantiles, interpolated between the values so that none falls exactly on one."""
    if len(values) == 1:
        return values
    centres = np.cumsum(masses) - masses / 2
    targets = centres[0] + (np.arange(count) + math.sqrt(0.2)) / count * (centres[-1] - centres[0])
    gaps = np.searchsorted(centres, targets) - 1
    shares = (targets - centres[gaps]) / (centres[gaps + 1] - centres[gaps])
    return values[gaps] * (1 - shares) + values[gaps + 1] * shares


def _with_empty(cuts: np.ndarray, tests: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.append(cuts, np.zeros(count)), np.append(tests, np.full(count, EMPTY, np.uint8))


def _order(tests: np.ndarray) -> np.ndarray:
    """The cuts from coarse to fine, with the nodes for empty cells spread among them."""
    n_cuts = int(np.count_nonzero(tests != EMPTY))
    if n_cuts == len(tests):
        return coarse_to_fine(n_cuts)
    empties = np.arange(n_cuts, len(tests))
    places = np.minimum(n_cuts, 1 + (empties - n_cuts) * n_cuts // len(empties))
    return np.insert(coarse_to_fine(n_cuts), places, empties)


# Whole numbers that are codes, such as products or postcodes: bits of a hash, which tell them apart.

HASH_BITS = 24
# With FEW_CODES or fewer, the cuts alone tell them apart. Fewer rows say too little about each code.
FEW_CODES, LEAST_CODES, LEAST_HASHED_ROWS = 30, 200, 4096
# Short of LEAST_CODES, the second differences of the counts must also sum to this share of the rows.
ROUGH = 0.7
# In a smooth distribution, the counts of neighbouring values differ by their sampling error. If the squares
# of the differences are this many times larger, the order of the values says little about them.
SPIKY = 3
# Amounts are spiky too where people round them, and then more than this share are multiples of five.
ROUND_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Hash(BitFeature):
    """Node i is bit i of the value's hash. An empty cell has none set."""

    kind: ClassVar[str] = "hash"

    @property
    def n_nodes(self) -> int:
        return 64

    def rule(self, index: int, key: np.uint64) -> str:
        return f"{self.name} >> {index} & 1"

    def is_consistent(self) -> bool:
        return self.column.has_numbers

    def encoder(self, indices: np.ndarray, keys: np.ndarray) -> Encode:
        return partial(self._encode, indices.astype(np.uint64))

    def _encode(self, indices: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        values = block.numbers[:, [schema.number_index[self.column.name]]]
        values = (values if isinstance(values, np.ndarray) else values.toarray()) + 0.0
        hashes = np.where(np.isnan(values), np.uint64(0), draws(values.view(np.uint64), 0))
        if indices[-1] == len(indices) - 1:
            return hashes
        places = np.arange(len(indices), dtype=np.uint64)
        return ((hashes >> indices & np.uint64(1)) << places).sum(axis=1, keepdims=True)


def _look_like_codes(values: np.ndarray, least: int) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    if not least < len(distinct) <= len(values) / 2 or (distinct != np.rint(distinct)).any():
        return False
    # The commonest value is left out, since many an amount is often 0.
    distinct, counts = (np.delete(array, counts.argmax()) for array in (distinct, counts))
    is_spiky = np.square(np.diff(counts)).sum() > SPIKY * 2 * counts.sum()
    if len(distinct) < LEAST_CODES:  # With so few values, a smooth distribution takes large steps too.
        is_spiky &= np.abs(np.diff(counts, 2)).sum() > ROUGH * counts.sum()
    return bool(is_spiky and counts[distinct % 5 == 0].sum() < ROUND_SHARE * counts.sum())


def fit_hashes(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind == "number" and not budget.known and budget.fill >= HASH_BITS:
        values = survey.numbers(column)
        least = FEW_CODES if survey.schema.rules.digit_codes else LEAST_CODES
        if len(values) >= LEAST_HASHED_ROWS and _look_like_codes(values[~np.isnan(values)], least):
            yield Fitted(Hash(column), np.arange(HASH_BITS))
