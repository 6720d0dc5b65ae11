"""The `mixed` kind: every column has nodes of its own, and random pairs add the interactions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bitstore.kernels.draws import draws, node_keys
from bitstore.kernels.nodes import NO_COLUMN, draw_pairs
from bitstore.kernels.simd import read_only
from bitstore.layer.encoders import ENCODERS
from bitstore.layer.encoders.categories import Levels
from bitstore.layer.encoders.numbers import EMPTY, RARE_SHARE, Number, standardise
from bitstore.layer.features import Budget, CellFeature, Feature, Fitted, coarse_to_fine
from bitstore.layer.group import Arrays, NodeGroup, features_from_record, features_to_record, typed_arrays
from bitstore.layer.program import DRAWN, NodeTable
from bitstore.layer.summary import Summary
from bitstore.layer.survey import Survey, survey_table
from bitstore.runtime import Plan
from bitstore.schema import FULL, Column, Rules, Schema
from bitstore.tables import Table

# How many nodes each column of a mixed group gets, and in what order they come.
#
# A group stores the outcome, so nothing here is part of the stored format.

PAIR, COMPARISON = -1, -2
"""In place of a feature: a node on a random pair of features, or one that compares two."""

# The numbers and categories of a table share so many nodes of their own, within these bounds for each.
OWN_NODES, LEAST_NODES, MOST_NODES = 2048, 8, 256
# Its texts and sets share so many words, and its categories so many, with at least the last for each.
TERM_NODES, LEVEL_TERM_NODES, LEAST_TERMS = 4096, 1024, 128
# Format 2 gave its categories fewer words, and nodes for the counts of their levels.
FORMAT_2_LEVEL_TERM_NODES = 512
# A table of the usual length has so many pairs.
PAIRS_PER_COLUMN, MOST_PAIRS, USUAL_ROWS = 128, 2048, 2**14
# This share of them, and at most so many, may go to comparisons of like columns.
COMPARED_SHARE, MOST_COMPARISONS = 1 / 3, 512
# A table's default width stops here. Past this many columns, those that vary least get no nodes.
MOST_DEFAULT_NODES = 2**17
MOST_COLUMNS = 2**16
# So many of the columns that are nearly always 0 get nodes.
MOST_RARE_COLUMNS = 2**14
# The first round of nodes has about this many, or else one for each feature.
FIRST_ROUND = 128
# The weights of features in pairs are whole numbers up to this.
WEIGHT_UNIT = 64


def varying_columns(survey: Survey) -> list[Column]:
    """The columns worth fitting. A sparse table's column of zeros is not, nor the rarest of a vast one."""
    columns = survey.schema.columns
    if len(columns) <= MOST_COLUMNS // 16:
        return list(columns)
    # A column that is not a number is always kept.
    filled = (survey.rows.numbers != 0).sum(axis=0)
    scores = np.append(filled + (np.diff(survey.distinct.offsets) - 1).clip(0), np.iinfo(np.int64).max)
    scores = scores[[survey.schema.number_index.get(column.name, -1) for column in columns]]
    n_common = len(columns) - np.count_nonzero(filled < RARE_SHARE * len(survey.rows))
    count = min(MOST_COLUMNS, n_common + MOST_RARE_COLUMNS, np.count_nonzero(scores))
    best = np.argsort(-scores, kind="stable")[:count]
    return [columns[index] for index in np.sort(best).tolist()]


def count_pairs(n_columns: float, n_rows: int = USUAL_ROWS) -> int:
    """Pairs do not compress and trees need few, but they refine distances. So a short table gets more."""
    factor = min(2, max(0.75, math.sqrt(USUAL_ROWS / n_rows)))
    return int(factor * min(MOST_PAIRS, PAIRS_PER_COLUMN * n_columns))


def budget_for(columns: Sequence[Column], rules: Rules) -> Budget:
    """The budget of each column of a table."""
    n_plain = sum(column.has_numbers or bool(column.levels) for column in columns)
    n_rich = sum(column.kind in ("text", "set", "vector") for column in columns)
    n_worded = sum(column.with_text for column in columns)
    fill = min(MOST_NODES, OWN_NODES // max(1, n_plain))
    level_terms = LEVEL_TERM_NODES if rules.omits_counts else FORMAT_2_LEVEL_TERM_NODES
    # A node parts two rows about a third of the time.
    distance = (n_plain * fill + count_pairs(n_plain)) / 3
    return Budget(
        nodes=max(fill, min(LEAST_NODES, MOST_DEFAULT_NODES // max(1, n_plain))),
        fill=fill,
        points=int(np.clip(2**16 // max(1, n_plain), 8, 256)),
        terms=max(LEAST_TERMS, TERM_NODES // max(1, n_rich)),
        level_terms=max(LEAST_TERMS, level_terms // max(1, n_worded)),
        distance=distance * max(2 / n_plain, 1 / 4) if n_plain else np.inf,
    )


def fit_column(column: Column, survey: Survey, budget: Budget) -> list[Fitted]:
    return [fitted for fit in ENCODERS for fitted in fit(column, survey, budget)]


def _rounds(fitted: list[Fitted], compared: np.ndarray, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Each round doubles the nodes of every feature, and the pairs, so any prefix is nearly balanced.

    Within a round a feature's nodes lie together and in their own order, which makes the bits compress.
    """
    sizes = np.array([*(len(each.order) for each in fitted), len(compared), n_pairs])
    owners = np.repeat([*range(len(fitted)), COMPARISON, PAIR], sizes)
    indices = np.concatenate([*(each.order for each in fitted), compared, np.zeros(n_pairs, np.int64)])
    shares = (np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) / np.repeat(sizes, sizes)
    earliest = FIRST_ROUND / 2 / max(len(owners), FIRST_ROUND)
    rounds = np.frexp(np.maximum(shares, earliest))[1]
    # A prefix that ends inside a round keeps the features that vary most.
    priorities = np.array([*(-(each.weight or 1.0) for each in fitted), 0.0, 0.0])[owners]
    order = np.lexsort((indices, owners, priorities, rounds))
    return owners[order].astype(np.int32), indices[order].astype(np.int32)


# Nodes that compare two columns in their own units, such as `end - start > 3` or `paid - billed > -0.5`.
#
# A random line through two columns seldom has a slope of exactly 1, yet many targets turn on a difference.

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


WIDTH_STEP = 512
FEATURE_BYTES = 2000
_NO_COMPARISONS: Arrays = {"compared_sides": np.empty(0, np.int32), "compared_cuts": np.empty(0)}


def _default_width(n_listed: int) -> int:
    return min(MOST_DEFAULT_NODES, max(1, -(-n_listed // WIDTH_STEP)) * WIDTH_STEP)


@dataclass(frozen=True, eq=False, repr=False)
class MixedGroup(NodeGroup):
    """Node i is node `indices[i]` of feature `owners[i]`, a pair or a comparison.

    Past those, each run of 64 nodes goes to the next entry of `cycle`. A pair draws its first feature
    by `lead_weights` and its second by `weights`.
    """

    kind: ClassVar[str] = "mixed"
    rules: ClassVar[Rules] = FULL
    array_types: ClassVar[dict[str, str]] = {
        "owners": "i4",
        "indices": "i4",
        "cycle": "i4",
        "lead_weights": "i8",
        "weights": "i8",
    }

    own_features: tuple[Feature, ...]
    owners: np.ndarray
    indices: np.ndarray
    cycle: np.ndarray
    lead_weights: np.ndarray
    weights: np.ndarray
    comparisons: Comparisons

    @classmethod
    def fit(cls, table: Table, n_nodes: int | None, seed: int, scale: bool, plan: Plan) -> Self:
        n_features = min(MOST_COLUMNS, len(table.schema.columns))
        survey = survey_table(table, plan.reserve(FEATURE_BYTES * n_features, "the layer"))
        budget = budget_for(columns := varying_columns(survey), table.schema.rules)
        fitted = [each for column in columns for each in fit_column(column, survey, budget)]
        group = cls.of(fitted, survey, count_pairs(sum(each.weight for each in fitted), table.n_rows), seed)
        return group.resized(n_nodes or _default_width(group.n_nodes))

    @classmethod
    def of(
        cls,
        fitted: list[Fitted],
        survey: Survey,
        n_pairs: int,
        seed: int,
        leading: Collection[str] | None = None,
    ) -> Self:
        """The features' nodes, and pairs. One side of each pair reads a `leading` column, if given."""
        # The kernel that draws pairs needs the numbers first, and then the codes.
        fitted = sorted(
            fitted,
            key=lambda each: (not isinstance(each.feature, Number), not isinstance(each.feature, Levels)),
        )
        features = tuple(each.feature for each in fitted)
        weights = np.ceil([each.weight * WEIGHT_UNIT for each in fitted]).astype(np.int64)
        lead_weights = weights * np.array(
            [leading is None or f.column.name in leading for f in features], bool
        )
        n_pairs = n_pairs if lead_weights.any() and np.count_nonzero(weights) > 1 else 0
        comparisons, order = choose_comparisons(
            features, survey, min(MOST_COMPARISONS, int(n_pairs * COMPARED_SHARE))
        )
        owners, indices = _rounds(fitted, order, n_pairs - len(order))

        # Past the default width, pairs go on in proportion to the columns that they read.
        endless = [at for at, each in enumerate(fitted) if each.continues]
        n_columns = -(-int(lead_weights.sum()) // WEIGHT_UNIT)
        cycle = np.array([PAIR] * min(n_columns, 16 * len(endless) or 1) + endless, np.int32)
        common = (survey.schema, len(owners), seed, True, Summary.of(survey))
        return cls(*common, features, owners, indices, cycle, lead_weights, weights, comparisons)

    @property
    def has_default_width(self) -> bool:
        return self.n_nodes == _default_width(len(self.owners))

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.own_features

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([feature.n_nodes for feature in self.features], np.int64)

    @cached_property
    def _cell_features(self) -> list[CellFeature]:
        return [feature for feature in self.features if isinstance(feature, CellFeature)]

    @cached_property
    def _nodes_per_key(self) -> np.ndarray:
        return np.array([feature.nodes_per_key for feature in self.features], np.int64)

    def _own_keys(self, owners: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return draws(draws(self.seed, owners + 1), indices // self._nodes_per_key[owners])

    @cached_property
    def _own_nodes(self) -> tuple[np.ndarray, NodeTable]:
        """The nodes that the features with cells list, one after another, and where each list starts."""
        sizes = self._sizes[: len(self._cell_features)]
        starts, owners = np.append(0, np.cumsum(sizes)), np.repeat(np.arange(len(sizes)), sizes)
        table = NodeTable.blank(self._own_keys(owners, np.arange(len(owners)) - starts[owners]))
        for feature, own in zip(self._cell_features, map(slice, starts, starts[1:]), strict=False):
            feature.fill_terms(table.terms[own, 0], table.thresholds[own], table.keys[own])
        return starts, table

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offsets and the points of the features, and the cell of each number's median."""
        points = [feature.points for feature in self._cell_features]
        medians = [(f.median - f.origin) / f.scale for f in self._cell_features if isinstance(f, Number)]
        offsets = read_only(np.cumsum([0, *map(len, points)]), np.int64)
        return offsets, read_only(np.concatenate(points), np.uint32), np.array(medians, np.float32)

    def _locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The owner of each node, and its place in the owner's list."""
        n_listed = len(self.owners)
        if not len(self.cycle):
            return self.owners[nodes % n_listed], self.indices[nodes % n_listed]
        owners, indices, listed = np.empty_like(nodes), np.empty_like(nodes), nodes < n_listed
        owners[listed], indices[listed] = self.owners[nodes[listed]], self.indices[nodes[listed]]
        runs, places = np.divmod(nodes[~listed] - n_listed, 64)
        owners[~listed] = later = self.cycle[runs % len(self.cycle)]
        used = np.bincount(self.owners[self.owners >= 0], minlength=len(self.features))
        indices[~listed] = (used[later] + runs // len(self.cycle) * 64 + places) % self._sizes[later].clip(1)
        return owners, indices

    def describe(self, nodes: np.ndarray) -> NodeTable:
        table = NodeTable.blank(node_keys(self.seed, nodes))
        if not len(self.owners) and not len(self.cycle):
            return table
        owners, indices = self._locate(nodes)
        is_own, is_pair, is_comparison = owners >= 0, owners == PAIR, owners == COMPARISON
        starts, own = self._own_nodes
        on_cells = is_own & (owners < len(starts) - 1)
        places = starts[owners[on_cells]] + indices[on_cells]
        table.terms[on_cells], table.thresholds[on_cells] = own.terms[places], own.thresholds[places]
        table.features[:, 0], table.indices[:] = owners, np.where(is_own, indices, DRAWN)
        table.keys[is_own] = self._own_keys(owners[is_own], indices[is_own])
        if is_pair.any():
            pairs = self._draw_pairs(table.keys[is_pair])
            table.terms[is_pair], table.thresholds[is_pair] = pairs.terms, pairs.thresholds
        if is_comparison.any():
            compared = self.comparisons.describe(
                self.features, indices[is_comparison], table.keys[is_comparison]
            )
            table.terms[is_comparison], table.thresholds[is_comparison] = compared.terms, compared.thresholds
        return table

    def _draw_pairs(self, keys: np.ndarray) -> NodeTable:
        table, lead_ends, ends = NodeTable.blank(keys), np.cumsum(self.lead_weights), np.cumsum(self.weights)
        firsts = np.searchsorted(lead_ends, (draws(keys, 0) % np.uint64(lead_ends[-1])).astype(int), "right")
        # The second draw skips the first feature's stretch of the weights.
        own = self.weights[firsts]
        tickets = (draws(keys, 1) % (ends[-1] - own).clip(1).astype(np.uint64)).astype(int)
        seconds = np.searchsorted(ends, tickets + own * (tickets >= ends[firsts] - own), "right")
        table.features[:, 0], table.features[:, 1] = firsts, np.where(own < ends[-1], seconds, NO_COLUMN)
        offsets, points, medians = self._points
        draw_pairs(keys, len(medians), offsets, points, table.terms, table.thresholds)
        is_number = (table.features != NO_COLUMN) & (table.features < len(medians))
        table.terms["missing"][is_number] += (
            table.terms["weight"][is_number] * medians[table.features[is_number]]
        )
        return table

    def to_record(self) -> tuple[dict[str, Any], Arrays]:
        records, arrays = features_to_record(self.features, self.schema)
        arrays |= {f"compared_{name}": array for name, array in vars(self.comparisons).items() if len(array)}
        return {"features": records}, super().to_record()[1] | arrays

    @classmethod
    def fields_from(cls, record: dict[str, Any], arrays: Arrays, schema: Schema) -> dict[str, Any]:
        columns = [schema.columns[entry["column"]] for entry in record["features"]]
        features = features_from_record(record["features"], arrays, columns)
        compared = typed_arrays(_NO_COMPARISONS | arrays, {"compared_sides": "i4", "compared_cuts": "f8"})
        own = {"own_features": features, "comparisons": Comparisons(*compared.values())}
        return super().fields_from(record, arrays, schema) | own

    def is_consistent(self) -> bool:
        ranks = [(not isinstance(f, Number)) + (not isinstance(f, CellFeature)) for f in self.features]
        sides, n_compared = self.comparisons.sides, len(self.comparisons.cuts)
        used, sizes = np.append(self.owners, self.cycle), np.append(self._sizes, [n_compared, 1])
        has_points = np.array([isinstance(f, CellFeature) and len(f.points) > 0 for f in self.features], bool)
        return bool(
            all(feature.is_consistent() for feature in self.features)
            and ranks == sorted(ranks)
            and len(self.owners) == len(self.indices)
            and len(self.weights) == len(self.lead_weights) == len(self.features)
            and ((used >= COMPARISON) & (used < len(self.features))).all()
            and COMPARISON not in self.cycle
            and len(sides) == 2 * n_compared
            and ((sides >= 0) & (sides < ranks.count(0))).all()
            and sizes[used].all()
            and ((self.indices >= 0) & (self.indices < sizes[self.owners])).all()
            and (
                (self.lead_weights >= 0) & (self.lead_weights <= self.weights) & (self.weights < 2**32)
            ).all()
            and has_points[self.weights > 0].all()
            and (self.lead_weights.any() or PAIR not in used)
        )
