"""Nodes that compare two columns in their own units, such as `end - start > 3` or `paid - billed > -0.5`.

A random line through two columns seldom has a slope of exactly 1, yet many targets turn on a difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bitstore.layer.encoders.base import Budget, coarse_to_fine
from bitstore.layer.encoders.numbers import EMPTY, Number
from bitstore.layer.features import Feature
from bitstore.layer.program import NodeTable
from bitstore.layer.scaling import standardise
from bitstore.layer.survey import Survey

# A column is compared with at most so many of the next ones, and in so many nodes with each.
NEIGHBOURS, LEAST_CUTS, MOST_CUTS = 16, 4, 32
# Columns are alike if their spreads are within this factor, and their medians within so many spreads.
ALIKE = 2
COMPARED_ROWS = 2048
# Where this share of the rows holds the same value twice, half of the nodes test for that.
EQUAL_SHARE = 0.05


@dataclass(frozen=True)
class Comparisons:
    """Node i is 1 where feature `sides[2 * i]` less feature `sides[2 * i + 1]` is above `cuts[i]`."""

    sides: np.ndarray
    cuts: np.ndarray

    def describe(self, features: Sequence[Any], indices: np.ndarray, keys: np.ndarray) -> NodeTable:
        """An empty cell counts as its column's median."""
        table, sides = NodeTable.blank(keys), self.sides.reshape(-1, 2)[indices]
        facts = [
            [(f.origin, f.scale, f.median) for f in (features[a], features[b])] for a, b in sides.tolist()
        ]
        origins, scales, medians = np.moveaxis(np.array(facts), 2, 0)
        units = scales.max(axis=1)
        table.features[:], table.terms["weight"] = sides, scales / units[:, None] * [1, -1]
        table.terms["missing"] = table.terms["weight"] * standardise(medians, origins, scales)
        table.thresholds[:] = standardise(self.cuts[indices], origins[:, 0] - origins[:, 1], units)
        return table


def choose_comparisons(
    features: Sequence[Feature], survey: Survey, count: int
) -> tuple[Comparisons, np.ndarray]:
    """Up to `count` comparisons, and their order from the most telling on."""
    pairs = _alike(features, survey)[: count // LEAST_CUTS]
    size = min(MOST_CUTS, count // max(1, len(pairs)))
    budget, step = Budget(size), -(-len(survey.rows) // COMPARED_ROWS)
    sides, cuts, ranks = [np.empty(0)], [np.empty(0)], [np.empty(0)]
    for (first, one), (second, other) in pairs:
        with np.errstate(over="ignore"):
            differences = survey.numbers(one.column)[::step] - survey.numbers(other.column)[::step]
        own = _cuts(type(one), differences[np.isfinite(differences)], budget)
        sides.append(np.tile([first, second], len(own)))
        cuts.append(own)
        ranks.append(np.argsort(coarse_to_fine(len(own))) / max(1, len(own)))
    order = np.argsort(np.concatenate(ranks), kind="stable")
    return Comparisons(np.concatenate(sides).astype(np.int32), np.concatenate(cuts)), order


def _alike(
    features: Sequence[Feature], survey: Survey
) -> list[tuple[tuple[int, Number], tuple[int, Number]]]:
    """The pairs of numbers or of dates on a like scale, with their places, the closest neighbours first."""
    numbers = [
        (place, feature)
        for place, feature in enumerate(features)
        if isinstance(feature, Number)
        and not feature.is_derived
        and feature.column.name in survey.schema.number_index
        and len({*feature.cuts[feature.tests != EMPTY].tolist()}) > 1
    ]
    spreads = np.array([_spread(feature) for _, feature in numbers])
    medians = np.array([feature.median / 2 for _, feature in numbers])  # halves cannot overflow
    forms = np.array([f"{feature.kind} {feature.column.form}" for _, feature in numbers])
    pairs = []
    for step in range(1, min(NEIGHBOURS + 1, len(numbers))):
        larger, smaller = (pick(spreads[:-step], spreads[step:]) for pick in (np.maximum, np.minimum))
        is_near = np.abs(medians[:-step] - medians[step:]) / ALIKE <= larger / 2
        found = np.flatnonzero((forms[:-step] == forms[step:]) & (larger / ALIKE <= smaller) & is_near)
        pairs += [(numbers[at], numbers[at + step]) for at in found.tolist()]
    return pairs


def _spread(feature: Number) -> float:
    """Half of the range of the middle two thirds of its points."""
    cells, skipped = feature.points.view(np.float32), len(feature.points) // 6
    return (cells.item(-1 - skipped) - cells.item(skipped)) / 2 * feature.scale


def _cuts(kind: type[Number], differences: np.ndarray, budget: Budget) -> np.ndarray:
    values, counts = np.unique(differences, return_counts=True)
    if len(values) < 2:
        return np.empty(0)
    if np.mean(differences == 0) < EQUAL_SHARE:
        return kind.choose_cuts(values, counts / len(differences), budget)
    zero, half = int(np.searchsorted(values, 0)), replace(budget, nodes=budget.nodes // 2)
    around = values[max(0, zero - 1) : zero + 2]
    beside_zero = np.resize(kind.choose_cuts(around, np.ones(len(around)), budget), half.nodes)
    return np.sort(np.append(kind.choose_cuts(values, counts / len(differences), half), beside_zero))
