"""A node as a rule in the user's own column names and units.

A rule is a Python expression on one row; docs/spec/layer.md lists its functions. An empty category is '',
and a name that is not an identifier stands in backticks.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bitstore.kernels.nodes import NO_COLUMN
from bitstore.layer.encoders.categories import Levels
from bitstore.layer.encoders.dates import Seconds
from bitstore.layer.encoders.numbers import EMPTY, Number, standardise
from bitstore.layer.features import DAY, spell_number
from bitstore.layer.layer import Layer
from bitstore.layer.program import DRAWN
from bitstore.layer.summary import Summary
from bitstore.tables.cells.levels import is_hidden

# How far float32 arithmetic may move a projection, as a share of its terms.
ROUNDING = 2.0**-22
# How closely a rule gives the stand-in for an empty number, in standard deviations.
STAND_IN_ERROR = 2e-5
# Up to this many alternatives read better as such than as two tables of ranks.
MOST_ALTERNATIVES = 3


@dataclass(frozen=True)
class Rule:
    """The bit of `node` is 1 where `text` holds, once empty numbers have their values from `empty`."""

    node: int
    text: str
    empty: dict[str, str]

    @property
    def remark(self) -> str:
        stand_ins = ", ".join(f"{name} = {value}" for name, value in self.empty.items())
        return f"node {self.node}" + (f"; if empty: {stand_ins}" if stand_ins else "")

    def __str__(self) -> str:
        return f"{self.text}  # {self.remark}"


def rule_of(layer: Layer, node: int) -> Rule:
    [(number, _, own)] = layer.by_group(range(node, node + 1))
    features, table = layer.groups[number].features, layer.groups[number].describe(own)
    used = [(features[term["column"]], term) for term in table.terms[0] if term["column"] != NO_COLUMN]
    if (index := int(table.indices[0])) != DRAWN:
        return Rule(node, used[0][0].rule(index, table.keys[0]), used[0][0].stand_ins(index))
    numbers = [_Number(feature, term) for feature, term in used if isinstance(feature, Number)]
    categories = [_Category(feature, term) for feature, term in used if isinstance(feature, Levels)]
    threshold, summary = float(table.thresholds[0]), layer.groups[number].summary
    splits = [split for each in numbers if len(used) == 2 and (split := _TwoValues.of(each, summary))]
    numbers = [each for each in numbers if all(each is not split.number for split in splits)]
    if splits and numbers:
        text = splits[0].cases(numbers[0], threshold)
    else:
        text = _drawn_rule(numbers, [*categories, *splits], threshold)
    return Rule(
        node, text, {number.name: number.stand_in for number in numbers if number.feature.may_be_empty}
    )


def _drawn_rule(numbers: list["_Number"], categories: list[Any], threshold: float) -> str:
    match numbers, categories:
        case [], []:
            return "False"
        case [number], []:
            return f"{number.name} {number.sign} {number.cut(threshold)}"
        case [number], [category]:
            cuts = [number.cut(threshold, value) for value in category.values]
            return f"{number.name} {number.sign} {category.table(cuts)}"
        case [one, other], [] if one.slope == -other.slope > 0:
            return _difference(one, other, threshold)
        case [one, other], []:
            return _line(one, other, threshold)
        case [], [category]:
            return category.among(category.values > threshold)
    few, many = sorted(categories, key=lambda category: len(category.values))
    return _staircase(few, many, threshold)


@dataclass(frozen=True)
class _Number:
    feature: Number
    term: Any

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def is_time(self) -> bool:
        return isinstance(self.feature, Seconds) and self.feature.column.form != "duration"

    @property
    def slope(self) -> float:
        """The projection's change for one unit of the feature."""
        return float(self.term["weight"]) / self.feature.scale

    @property
    def sign(self) -> str:
        return ">" if self.term["weight"] > 0 else "<"

    @property
    def projections(self) -> np.ndarray:
        """Those of the points that thresholds are drawn from."""
        return self.feature.points.view(np.float32) * self.term["weight"]

    @property
    def stand_in(self) -> str:
        return self._value(float(self.term["missing"]), STAND_IN_ERROR * abs(float(self.term["weight"])))

    def cut(self, threshold: float, beside: float = 0.0) -> str:
        """The value at which the projection, with another feature's `beside` it, meets the threshold."""
        return self._value(threshold - float(beside), ROUNDING * (abs(threshold) + abs(float(beside))))

    def _value(self, projection: float, error: float) -> str:
        """The roundest value that projects to within `error`: for a row on the threshold, its own."""
        value = self.feature.origin + projection / self.slope
        return self.feature.spell(value, max(error / abs(self.slope), math.ulp(value)))

    def counted_from(self, origin: str) -> tuple[str, float]:
        """The feature less `origin`, and the projection's change for one unit of that."""
        if self.is_time:
            return f"days({self.name}, {origin})", self.slope * DAY
        shift = "" if origin == "0" else f" + {origin[1:]}" if origin[0] == "-" else f" - {origin}"
        return self.name + shift, self.slope


@dataclass(frozen=True)
class _Category:
    feature: Levels
    term: Any

    @cached_property
    def values(self) -> np.ndarray:
        return self.feature.projections(self.term)

    def among(self, chosen: np.ndarray) -> str:
        return self.feature.among(chosen)

    def table(self, entries: list[Any]) -> str:
        known = zip((*self.feature.column.levels, ""), entries, strict=False)
        listed = ", ".join(f"{level!r}: {entry}" for level, entry in known if not is_hidden(level))
        return f"{{{listed}}}.get({self.feature.name}, {entries[-1]})"


@dataclass(frozen=True)
class _TwoValues:
    """A number that had two values in training, and so reads better as cases than as a line."""

    number: _Number
    tests: list[str]
    values: np.ndarray
    """The projection in each case."""

    @classmethod
    def of(cls, number: _Number, summary: Summary | None) -> "_TwoValues | None":
        feature, name = number.feature, number.feature.column.name
        n_cuts = (
            len(np.unique(feature.cuts[feature.tests != EMPTY]))
            if feature.n_nodes
            else len(feature.points) - 1
        )
        if n_cuts != 1 or feature.is_derived or summary is None or name not in summary.schema.number_index:
            return None
        ends = summary.ranges[summary.schema.number_index[name], :2]
        if not ends[0] < ends[1]:
            return None
        tests = [f"{number.name} == {feature.spell(end)}" for end in ends.tolist()]
        values = standardise(ends, feature.origin, feature.scale) * number.term["weight"]
        if feature.column.levels or summary.empty[summary.schema.columns.index(summary.schema.column(name))]:
            tests, values = [*tests, f"empty({number.name})"], np.append(values, number.term["missing"])
        return cls(number, tests, values)

    def among(self, chosen: np.ndarray) -> str:
        if chosen.all() or not chosen.any():
            return str(bool(chosen[0]))
        tests = [test for test, is_chosen in zip(self.tests, chosen, strict=True) if is_chosen]
        return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"

    def cases(self, other: _Number, threshold: float) -> str:
        return " or ".join(
            f"({test} and {other.name} {other.sign} {other.cut(threshold, value)})"
            for test, value in zip(self.tests, self.values, strict=True)
        )


def _difference(one: _Number, other: _Number, threshold: float) -> str:
    cut = threshold / one.slope + (one.feature.origin - other.feature.origin)
    tolerance = ROUNDING * abs(threshold) / one.slope + 4 * math.ulp(one.feature.origin or cut)
    if one.is_time:
        return f"days({one.name}, {other.name}) > {spell_number(cut / DAY, tolerance / DAY)}"
    return f"{one.name} - {other.name} > {spell_number(cut, tolerance)}"


def _line(one: _Number, other: _Number, threshold: float) -> str:
    """Drawn through the point that gave the threshold, so that rows on that point fall as their bits do."""
    firsts, seconds = np.sort(one.projections).astype(float), other.projections.astype(float)
    above = np.searchsorted(firsts, threshold - seconds)
    nearby = firsts[np.clip([above - 1, above], 0, len(firsts) - 1)]
    pivot = seconds[np.abs(nearby + seconds - threshold).min(axis=0).argmin()]
    left, left_slope = one.counted_from(one.cut(threshold, pivot))
    right, right_slope = other.counted_from(other.cut(pivot))
    is_shifted = right != other.name and not other.is_time
    return f"{left} {one.sign} {-right_slope / left_slope:.5g} * {f'({right})' if is_shifted else right}"


def _staircase(few: Any, many: Any, threshold: float) -> str:
    """Each level of `few` lets through the levels of `many` from some rank on."""
    heights, (lows, places) = np.unique(many.values), np.unique(few.values, return_inverse=True)
    # Summed in float32, as the kernel does, since a row may lie right on the threshold.
    steps = np.array([np.count_nonzero(heights + low <= threshold) for low in lows])[places]
    open_steps = np.unique(steps[steps < len(heights)])
    ranks = np.searchsorted(open_steps, np.searchsorted(heights, many.values), side="right")
    if len(open_steps) > MOST_ALTERNATIVES:
        return f"{many.table(ranks.tolist())} > {few.table(np.searchsorted(open_steps, steps).tolist())}"
    alternatives = []
    for rank, step in enumerate(open_steps):
        tests = [test for test in (few.among(steps == step), many.among(ranks > rank)) if test != "True"]
        joined = " and ".join(tests) or "True"
        alternatives.append(f"({joined})" if len(tests) > 1 and len(open_steps) > 1 else joined)
    return " or ".join(alternatives) or "False"
