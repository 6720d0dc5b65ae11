"""Categories: a node for each frequent level, and random sets of levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bitstore.kernels.nodes import TERM, project_cells
from bitstore.kernels.simd import read_only
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import NOVEL_SHARE, Budget, CellFeature, Fitted, diversity, spell_name
from bitstore.layer.survey import Survey
from bitstore.schema import MISSING, UNSEEN, Column, Schema
from bitstore.tables import Block
from bitstore.tables.cells.levels import is_hidden

RANDOM_SET = -3
"""In place of a code: the node holds a random half of the levels."""

# Two levels differ in this share of a full ladder's nodes. Two numbers differ in a third, on average.
LEVEL_DISTANCE = 0.5
# Up to this many levels, a column fills its share by repeating their nodes.
FEW_LEVELS = 4
# Up to this many levels, each has a node of its own.
MANY_LEVELS = 20
# So many random sets tell any two levels apart, nearly surely.
LEAST_SETS = 32
# A level needs this many rows for a node of its own, unless the levels are few.
LEAST_ROWS = 3


@dataclass(frozen=True, eq=False)
class Levels(CellFeature):
    """Node i is 1 where the row's code is `codes[i]`."""

    kind: ClassVar[str] = "levels"
    array_types: ClassVar[dict[str, str]] = {"points": "u4", "codes": "i4"}

    codes: np.ndarray

    @property
    def name(self) -> str:
        name = spell_name(self.column.name)
        return f"word({name})" if self.column.is_numeric else name

    @property
    def n_nodes(self) -> int:
        return len(self.codes)

    def fill_terms(self, terms: np.ndarray, thresholds: np.ndarray, keys: np.ndarray) -> None:
        is_set = self.codes == RANDOM_SET
        terms["weight"], terms["high"], thresholds[:] = is_set, keys >> np.uint64(32), 0
        terms["low"] = np.where(is_set, keys.astype(np.uint32), self.codes.view(np.uint32))

    def projections(self, term: Any) -> np.ndarray:
        """A term's value for each level, for an empty cell and, last, for a level that it never saw."""
        codes = np.append(np.arange(len(self.column.levels)), [MISSING, UNSEEN]).astype(np.int32)
        return project_cells(read_only(codes.view(np.uint32), np.uint32), term, 0)

    def among(self, chosen: np.ndarray) -> str:
        """The test for the levels that are chosen, in the order of `projections`."""
        # Unseen levels cannot be listed, so the list is of the side that they are not on.
        others, names = bool(chosen[-1]), (*self.column.levels, "")
        levels = [names[code] for code in np.flatnonzero(chosen != others)]
        shown = [repr(level) for level in levels if not is_hidden(level)]
        shown += ["..."] * (len(shown) < len(levels))
        if not levels:
            return str(others)
        if len(levels) == 1:
            return f"{self.name} {'!=' if others else '=='} {shown[0]}"
        return f"{self.name} {'not in' if others else 'in'} [{', '.join(shown)}]"

    def rule(self, index: int, key: np.uint64) -> str:
        terms, thresholds = np.zeros(self.n_nodes, TERM), np.zeros(self.n_nodes, np.float32)
        self.fill_terms(terms, thresholds, np.full(self.n_nodes, key))
        return self.among(self.projections(terms[index]) > thresholds[index])

    def is_consistent(self) -> bool:
        return self.column.has_codes


@dataclass(frozen=True, eq=False)
class LevelCount(Number):
    """The number of the layer's rows that had the level; 1 for an unseen one. Only format 2 has these.

    The count includes test rows and later rows, so no new layer has it and no new model reads it.
    """

    kind: ClassVar[str] = "count"
    array_types: ClassVar[dict[str, str]] = {**Number.array_types, "counts": "f4"}
    is_derived: ClassVar[bool] = True
    may_be_empty: ClassVar[bool] = False

    counts: np.ndarray

    def values(self, block: Block, schema: Schema) -> np.ndarray:
        codes = block.codes[:, schema.code_index[self.column.name]]
        return self.counts[np.where(codes < len(self.column.levels), codes, UNSEEN)].astype(float)

    def is_consistent(self) -> bool:
        return (
            self.column.has_codes
            and len(self.counts) == len(self.column.levels) + 2
            and super().is_consistent()
        )


def fit_levels(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if not column.has_codes:
        return
    counts = survey.level_counts(column).copy()
    counts[UNSEEN] = 0
    codes = np.append(np.arange(len(column.levels)), [UNSEEN, MISSING])
    by_count = codes[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]]
    # Where the column is also read as numbers or as words, its levels get half of the nodes.
    share = 0.5 if column.has_numbers or column.has_text else 1.0
    if budget.known:
        chosen = _new_levels(by_count, counts, budget)
    else:
        chosen = _levels(by_count, counts, budget.times(share))
    # The points are quantiles of the rows, as for a number.
    ends = np.cumsum(counts[by_count] + counts.sum() / max(1, len(by_count)) / 3)
    points = (
        by_count[np.searchsorted(ends, (np.arange(budget.points) + 0.5) / budget.points * ends[-1:])]
        if len(ends)
        else by_count
    )
    feature = Levels(column, np.unique(points).astype(np.int32).view(np.uint32), chosen.astype(np.int32))
    yield Fitted(feature, _order(chosen), share * diversity(counts) if len(chosen) else 0.0)

    # A layer of format 2 whose file is lost is fitted again, and must come out as it was.
    if not survey.schema.rules.omits_counts and len(by_count) > MANY_LEVELS and not budget.known:
        table = np.maximum(counts, 1).astype(np.float32)
        rows = table[survey.rows.codes[:, survey.schema.code_index[column.name]]].astype(float)
        for fitted in LevelCount.fit(column, rows, replace(budget.times(0.25), fill=0), counts=table):
            yield replace(fitted, weight=fitted.weight / 4)


def _levels(by_count: np.ndarray, counts: np.ndarray, budget: Budget) -> np.ndarray:
    if len(by_count) < 2:
        return by_count[:0]
    distance = LEVEL_DISTANCE * budget.fill
    if len(by_count) <= FEW_LEVELS:
        return np.tile(by_count, max(1, round(distance / 2)))
    frequent = by_count if len(by_count) <= MANY_LEVELS else by_count[counts[by_count] >= LEAST_ROWS]
    own = frequent[: max(budget.nodes, 4 * MANY_LEVELS)]
    # Two levels differ in their own two nodes, and in half of the sets.
    n_sets = max(int(2 * (distance - 2)), LEAST_SETS if len(own) < len(by_count) else 0)
    return np.append(own, np.full(n_sets, RANDOM_SET))


def _new_levels(by_count: np.ndarray, counts: np.ndarray, budget: Budget) -> np.ndarray:
    """Nodes for the frequent levels that have none, if together they are common enough."""
    known = budget.known_as(Levels.kind)
    nodes = [old.codes if old.n_nodes else old.points.view(np.int32) for old in known]
    covered = np.unique(np.concatenate([by_count[:0], *nodes]))
    new = by_count[~np.isin(by_count, covered)]
    # An old level is covered by the random sets, and where many levels lack a node, a small batch has a few
    # rows of some by chance. Such a level gets a node only once it is common by itself.
    is_old = new < min((len(old.column.levels) for old in known), default=0)
    is_crowded = budget.is_small_batch and len(counts) - len(covered) > MANY_LEVELS
    must_be_common = (new >= 0) & (is_old | is_crowded)
    new = new[counts[new] >= np.where(must_be_common, max(20, 5 * NOVEL_SHARE * counts.sum()), LEAST_ROWS)]
    new = new[: max(budget.nodes, MANY_LEVELS)]
    if (share := counts[new].sum() / max(1, counts.sum())) <= NOVEL_SHARE or not known:
        return new[:0]
    return np.resize(new, max(len(new), int(budget.fill * np.sqrt(share))))


def _order(codes: np.ndarray) -> np.ndarray:
    """The levels by their counts, with the random sets spread among them."""
    n_own = int(np.count_nonzero(codes != RANDOM_SET))
    places = [np.arange(count) / max(1, count) for count in (n_own, len(codes) - n_own)]
    return np.argsort(np.concatenate(places), kind="stable")
