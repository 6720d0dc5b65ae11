"""A pair node as a rule in the user's own column names and units.

A rule is a Python expression on one row. An empty category is '', `days(column, date)` counts days from
that date, and a name that is not an identifier stands in backticks.
"""

import keyword
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.pairs import NO_COLUMN, project_cell
from bitstore.layer.base import Layer
from bitstore.layer.pairs import PairsLayer
from bitstore.tables import MISSING, UNSEEN, Column

# How far float32 arithmetic may move a projection, as a share of its terms.
ROUNDING = 2.0**-22
# How closely a rule gives the stand-in for an empty number, in standard deviations.
STAND_IN_ERROR = 2e-5
DAY = 86_400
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
    if not isinstance(layer, PairsLayer):
        raise BitstoreError(
            f"A {layer.kind} node weighs every column, so it has no short rule. Build with --kind pairs."
        )
    if not 0 <= node < layer.n_nodes:
        raise BitstoreError(f"There is no node {node}: the layer has nodes 0 to {layer.n_nodes - 1}.")
    terms, thresholds = layer.draw(range(node, node + 1))
    used = [term for term in terms[0] if term["column"] != NO_COLUMN]
    numbers = [_Number(layer, term) for term in used if term["column"] < len(layer.centres)]
    categories = [_Category(layer, term) for term in used if term["column"] >= len(layer.centres)]
    threshold = float(thresholds[0])
    match numbers, categories:
        case [number], []:
            text = f"{number.name} {number.sign} {number.cut(threshold)}"
        case [number], [category]:
            cuts = [number.cut(threshold, value) for value in category.values]
            text = f"{number.name} {number.sign} {category.table(cuts)}"
        case [one, other], []:
            text = _line(one, other, threshold)
        case [], [category]:
            text = category.among(category.values > threshold)
        case _:
            few, many = sorted(categories, key=lambda category: len(category.values))
            text = _staircase(few, many, threshold)
    return Rule(node, text, {number.name: number.stand_in for number in numbers})


@dataclass(frozen=True)
class _Term:
    layer: PairsLayer
    term: Any

    @cached_property
    def column(self) -> Column:
        numeric_first = sorted(self.layer.schema.columns, key=lambda column: not column.is_numeric)
        return numeric_first[self.term["column"]]

    @property
    def name(self) -> str:
        name = self.column.name
        is_bare = name.isidentifier() and not keyword.iskeyword(name) and name != "days"
        return name if is_bare else f"`{name.replace('`', '``')}`"


class _Number(_Term):
    @property
    def slope(self) -> float:
        """The projection's change for one unit of the column."""
        return float(self.term["weight"]) / float(self.layer.scales[self.term["column"]])

    @property
    def sign(self) -> str:
        return ">" if self.term["weight"] > 0 else "<"

    @property
    def projections(self) -> np.ndarray:
        """Those of the values that thresholds are drawn from."""
        start, stop = self.layer.offsets[self.term["column"] :][:2]
        return self.layer.points[start:stop].view(np.float32) * self.term["weight"]

    @property
    def stand_in(self) -> str:
        return self._value(float(self.term["missing"]), STAND_IN_ERROR * abs(float(self.term["weight"])))

    def cut(self, threshold: float, beside: float = 0.0) -> str:
        """The value at which the projection, with another column's `beside` it, meets the threshold."""
        return self._value(threshold - float(beside), ROUNDING * (abs(threshold) + abs(float(beside))))

    def _value(self, projection: float, error: float) -> str:
        """The roundest value that projects to within `error`: for a row on the threshold, its own."""
        value = float(self.layer.centres[self.term["column"]]) + projection / self.slope
        tolerance = max(error / abs(self.slope), math.ulp(value))
        if self.column.kind != "date":
            return _roundest_number(value, tolerance)
        is_clock = self.layer.schema.styles.get(self.column.name) == "time of day" and 0 <= value < DAY
        return repr(_roundest_time(value, tolerance, is_clock))

    def counted_from(self, origin: str) -> tuple[str, float]:
        """The column less `origin`, and the projection's change for one unit of that."""
        if self.column.kind == "date":
            return f"days({self.name}, {origin})", self.slope * DAY
        shift = "" if origin == "0" else f" + {origin[1:]}" if origin[0] == "-" else f" - {origin}"
        return self.name + shift, self.slope


class _Category(_Term):
    @cached_property
    def values(self) -> np.ndarray:
        """The projection of each level, of an empty cell and, last, of a level that training never saw."""
        codes = np.array([*range(len(self.column.levels)), MISSING, UNSEEN], np.int32).view(np.uint32)
        scratch, n_numeric = np.empty(1, np.float32), len(self.layer.centres)
        return np.array([project_cell(code, self.term, n_numeric, scratch) for code in codes])

    def table(self, entries: list[Any]) -> str:
        known = zip((*self.column.levels, ""), entries, strict=False)
        listed = ", ".join(f"{level!r}: {entry}" for level, entry in known)
        return f"{{{listed}}}.get({self.name}, {entries[-1]})"

    def among(self, chosen: np.ndarray) -> str:
        # Unseen levels cannot be listed, so the list is of the side that they are not on.
        others = bool(chosen[-1])
        levels = [
            level for level, side in zip((*self.column.levels, ""), chosen, strict=False) if side != others
        ]
        if not levels:
            return str(others)
        if len(levels) == 1:
            return f"{self.name} {'!=' if others else '=='} {levels[0]!r}"
        return f"{self.name} {'not in' if others else 'in'} {levels!r}"


def _line(one: _Number, other: _Number, threshold: float) -> str:
    """Drawn through the point that gave the threshold, so that rows on that point fall as their bits do."""
    firsts, seconds = np.sort(one.projections).astype(float), other.projections.astype(float)
    above = np.searchsorted(firsts, threshold - seconds)
    nearby = firsts[np.clip([above - 1, above], 0, len(firsts) - 1)]
    pivot = seconds[np.abs(nearby + seconds - threshold).min(axis=0).argmin()]
    left, left_slope = one.counted_from(one.cut(threshold, pivot))
    right, right_slope = other.counted_from(other.cut(pivot))
    is_shifted = right != other.name and other.column.kind != "date"
    return f"{left} {one.sign} {-right_slope / left_slope:.5g} * {f'({right})' if is_shifted else right}"


def _staircase(few: _Category, many: _Category, threshold: float) -> str:
    """Each level of `few` lets through the levels of `many` from some rank on."""
    bars, heights = threshold - few.values, np.unique(many.values)
    steps = np.searchsorted(heights, bars, side="right")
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


def _roundest_number(value: float, tolerance: float) -> str:
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    roundest = next((number for number in candidates if abs(number - value) <= tolerance), value)
    return repr(roundest).removesuffix(".0")


def _roundest_time(seconds: float, tolerance: float, is_clock: bool) -> str:
    units = {"D": DAY, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
    near = (unit for unit, size in units.items() if abs(round(seconds / size) * size - seconds) <= tolerance)
    unit = next(near, "us")
    text = str(np.datetime64(round(seconds / units[unit]), unit))  # type: ignore[call-overload]
    return (text[11:] or "00:00") if is_clock else text.replace("T", " ")
