"""How many nodes each column of a mixed group gets, and in what order they come.

A group stores the outcome, so nothing here is part of the stored format.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bitstore.layer.comparisons import Comparisons, choose_comparisons
from bitstore.layer.encoders import ENCODERS
from bitstore.layer.encoders.base import Budget, Fitted
from bitstore.layer.encoders.categories import Levels
from bitstore.layer.encoders.numbers import RARE_SHARE, Number
from bitstore.layer.features import Feature
from bitstore.layer.survey import Survey
from bitstore.tables import Column

PAIR, COMPARISON = -1, -2
"""In place of a feature: a node on a random pair of features, or one that compares two."""

# The numbers and categories of a table share so many nodes of their own, within these bounds for each.
OWN_NODES, LEAST_NODES, MOST_NODES = 2048, 8, 256
# Its texts and sets share so many words, and its categories so many, with at least the last for each.
TERM_NODES, LEVEL_TERM_NODES, LEAST_TERMS = 4096, 512, 128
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


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    """Node i is node `indices[i]` of feature `owners[i]`, a pair or a comparison.

    Past those, each run of 64 nodes goes to the next entry of `cycle`. A pair draws its first feature
    by `lead_weights` and its second by `weights`.
    """

    own_features: tuple[Feature, ...]
    owners: np.ndarray
    indices: np.ndarray
    cycle: np.ndarray
    lead_weights: np.ndarray
    weights: np.ndarray
    comparisons: Comparisons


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


def budget_for(columns: Sequence[Column]) -> Budget:
    """The budget of each column of a table."""
    n_plain = sum(column.has_numbers or bool(column.levels) for column in columns)
    n_rich = sum(column.kind in ("text", "set", "vector") for column in columns)
    n_worded = sum(column.with_text for column in columns)
    fill = min(MOST_NODES, OWN_NODES // max(1, n_plain))
    # A node parts two rows about a third of the time.
    distance = (n_plain * fill + count_pairs(n_plain)) / 3
    return Budget(
        nodes=max(fill, min(LEAST_NODES, MOST_DEFAULT_NODES // max(1, n_plain))),
        fill=fill,
        points=int(np.clip(2**16 // max(1, n_plain), 8, 256)),
        terms=max(LEAST_TERMS, TERM_NODES // max(1, n_rich)),
        level_terms=max(LEAST_TERMS, LEVEL_TERM_NODES // max(1, n_worded)),
        distance=distance * max(2 / n_plain, 1 / 4) if n_plain else np.inf,
    )


def fit_column(column: Column, survey: Survey, budget: Budget) -> list[Fitted]:
    return [fitted for encoder in ENCODERS for fitted in encoder.fit(column, survey, budget)]


def lay_out(
    fitted: list[Fitted], survey: Survey, n_pairs: int, leading: Collection[str] | None = None
) -> Layout:
    """Order the nodes. One side of every pair reads a `leading` column, if those are named."""
    # The kernel that draws pairs needs the numbers first, and then the codes.
    fitted = sorted(
        fitted, key=lambda each: (not isinstance(each.feature, Number), not isinstance(each.feature, Levels))
    )
    features = tuple(each.feature for each in fitted)
    weights = np.ceil([each.weight * WEIGHT_UNIT for each in fitted]).astype(np.int64)
    is_leading = np.array([leading is None or feature.column.name in leading for feature in features], bool)
    lead_weights = weights * is_leading
    n_pairs = n_pairs if lead_weights.any() and np.count_nonzero(weights) > 1 else 0
    comparisons, order = choose_comparisons(
        features, survey, min(MOST_COMPARISONS, int(n_pairs * COMPARED_SHARE))
    )
    owners, indices = _rounds(fitted, order, n_pairs - len(order))

    # Past the default width, pairs go on in proportion to the columns that they read.
    endless = [at for at, each in enumerate(fitted) if each.continues]
    n_columns = -(-int(lead_weights.sum()) // WEIGHT_UNIT)
    cycle = [PAIR] * min(n_columns, 16 * len(endless) or 1) + endless
    return Layout(features, owners, indices, np.array(cycle, np.int32), lead_weights, weights, comparisons)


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
