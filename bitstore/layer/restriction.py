"""What a model may use of a layer, and what it may keep.

A store's layer was fitted to all its rows and columns, and a model may be trained on only some. Which levels
and words have nodes of their own then tells how often they occur in the other rows, which may be test rows or
the future. And the layer holds values that the model's owner chose to leave out.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.arrays import ascends, row_numbers, thinned
from bitstore.kernels.bits import pick, transposed
from bitstore.kernels.nodes import NO_COLUMN
from bitstore.layer.encoders.categories import LEAST_ROWS, MANY_LEVELS, RANDOM_SET, LevelCount, Levels
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.encoders.text import Terms, least_rows
from bitstore.layer.features import NOVEL_SHARE
from bitstore.layer.layer import Layer, Original
from bitstore.layer.listed import ListedGroup, as_it_was
from bitstore.layer.program import DRAWN, NodeTable
from bitstore.layer.summary import Summary
from bitstore.layer.survey import Survey, sampled_rows, spread_rows, survey_rows
from bitstore.matrix import BitMatrix, as_array, map_blocks, positions_among, stop_of
from bitstore.messages import listing
from bitstore.runtime import Plan, tell
from bitstore.schema import BOOLEAN_LEVELS, Column, Schema
from bitstore.tables.cells.levels import hidden, is_hidden

# Levels and words are counted in this many of the training rows at most.
COUNTED_ROWS = 2**17
NODE_BYTES = 300
# A learner holds out this share of its latest rows, or some groups, which are here dealt into so many folds.
LATE_SHARE, GROUP_FOLDS = 0.1, 8
# So many of a store's first rows must be later than all training rows to count as their future.
LATER_SHARE = 0.01
# A column's levels belong to groups if there are nearly as many levels as pairs of a level and a group.
NESTED_SHARE = 0.95


def restrict(
    X: BitMatrix,
    plan: Plan,
    supervised: bool = True,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    private: bool = True,
) -> tuple[BitMatrix, Layer | None]:
    """The training bits without the nodes that would leak, and the layer that their model may keep.

    That layer has the identity and the node numbers of the bits' own, and gives the same bits for these
    nodes. It holds only the columns that they read, as the training rows have them. `groups` and `times` are
    the whole numbers by which the learner makes folds of its own. A model that is only scored need not be
    `private`, which saves reading the rows' cells.
    """
    if X.layer is None:
        return X, None
    X = _without_nested_levels(without_hindsight(X, times, plan), groups, plan)
    layer: Layer = X.layer.prefix(stop_of(X.nodes))
    rows = X.rows if ascends(X.rows) else np.unique(X.rows)
    saw_others, schema = _saw_other_rows(X, len(rows)), layer.schema_for(X.nodes)
    is_mixed = layer.kind == "mixed" or len(layer.groups) > 1
    has_counts = supervised and is_mixed and any(f.kind == LevelCount.kind for f in layer.features)
    has_folds = is_mixed and (groups is not None or times is not None)
    has_secrets = private and (saw_others or schema.columns != layer.schema.columns)
    if not (has_secrets or has_counts or has_folds or (saw_others and is_mixed)):
        return X, _without_unread(layer)

    original, schema = Original(layer.kind, layer.identities), _selected(schema, schema.columns)
    first, hides = layer.groups[0], private and saw_others
    survey = _survey(X, schema, rows, plan) if hides or (private and len(layer.groups) > 1) else None
    summary = Summary.of(survey) if survey else None if saw_others else first.summary
    seen = _seen_levels(schema, survey, default=not hides)
    if not is_mixed and first.schema == schema:  # its nodes take no room, so they all stay
        schema = _with_hidden_levels(schema, seen)
        group = replace(first, schema=schema, summary=summary and summary.select(schema))
        return X, Layer(schema, (group,), original)

    plan = plan.reserve(NODE_BYTES * X.n_nodes, "the model's layer")
    nodes = _Nodes(layer, np.unique(as_array(X.nodes)))
    is_kept = ~nodes.reading(LevelCount) if has_counts else np.ones(len(nodes.numbers), bool)
    if saw_others or has_folds:
        is_kept &= nodes.justified(X, seen, supervised, _Folds.of(len(X), groups, times), plan)
    if not is_kept.any():
        raise BitstoreError(
            f"These {len(X):,} rows have too few of the levels and words that the nodes test. Train on more "
            "rows, or with more nodes."
        )
    if not is_kept.all():
        X = X[:, np.isin(as_array(X.nodes), nodes.numbers[is_kept])]
    if not has_secrets and (is_kept.all() or not private):
        return X, _without_unread(layer)
    group = nodes.listed(is_kept, _with_hidden_levels(schema, seen) if hides else schema, summary, hides)
    return X, Layer(group.schema, (group,), original)


def without_columns(X: BitMatrix, names: Sequence[str]) -> BitMatrix:
    """Without the nodes that read any of these columns."""
    if not names or not (reads := X.layer.nodes_reading(names)[as_array(X.nodes)]).any():
        return X
    if reads.all():
        raise BitstoreError(f"Without {listing(names)} no node is left to learn from. Choose more columns.")
    return X[:, ~reads]


def without_hindsight(X: BitMatrix, times: np.ndarray | None, plan: Plan) -> BitMatrix:
    """Without the nodes that tell an appended row whether its level occurs at a later time.

    The first nodes of a store know only the levels of its first rows. That is the past of the appended rows,
    unless they were appended out of order.
    """
    if not (names := _grown_columns(X)) or not (leaks := _reading_levels(X, names)).any():
        return X
    assert X.origin
    n_first = min(X.layer.groups[0].summary.n_rows, len(X.origin.rows))
    if (is_first := row_numbers(X.rows) < n_first).all():
        return X
    is_older = times is not None and is_first.any() and _are_older(times[~is_first], times[is_first])
    if not is_older and (is_first.sum() >= n_first or not _stop_early(X, n_first, plan)):
        return X
    cause = (
        f"Rows were appended that are older than the store's first rows, so the bits of {listing(names)} "
        "tell which levels occur later."
    )
    if leaks.all():
        raise BitstoreError(f"{cause} Build the store again from all the files.")
    tell(f"{cause} The model does not read them. To use them, build the store again from all the files.")
    return X[:, ~leaks]


def _are_older(appended: np.ndarray, first: np.ndarray) -> bool:
    return bool(np.mean(appended < np.quantile(thinned(first), 1 - LATE_SHARE)) >= LATE_SHARE)


def _stop_early(X: BitMatrix, n_first: int, plan: Plan) -> bool:
    """Whether these rows end before the store's first rows do, as those of `day < 2024` may.

    Unless the store has a time, any date or number may be one.
    """
    assert X.origin
    whole = X.layer.schema
    clocks = tuple(c for c in whole.stored if c.is_numeric and whole.time in (None, c.name))
    if not clocks or whole.row_cells:
        return False
    schema, size = replace(whole, columns=clocks, carried=()), max(256, min(4096, 2**20 // len(clocks)))
    chosen = np.unique(X[spread_rows(len(X), size, 0)].source_rows()), spread_rows(n_first, size, 0)
    own, first = ([block.numbers for block in X.origin.blocks(schema, rows, plan)] for rows in chosen)
    if not own:
        return False
    # A sample's last value is exceeded by one row in as many as it has.
    own_cells = np.concatenate(own)
    least = LATER_SHARE + 10 / np.maximum(1, np.count_nonzero(~np.isnan(own_cells), axis=0))
    return bool(((np.concatenate(first) > np.fmax.reduce(own_cells)).mean(axis=0) > least).any())


def _without_nested_levels(X: BitMatrix, groups: np.ndarray | None, plan: Plan) -> BitMatrix:
    """The same for levels that each belong to one group. They say nothing else about a new group."""
    if groups is None or X.origin is None or not (names := _grown_columns(X)):
        return X
    schema, sample = X.layer.schema.select(names), spread_rows(len(X), COUNTED_ROWS, 0)
    rows, firsts = np.unique(X[sample].source_rows(), return_index=True)
    if not (blocks := [block.codes for block in X.origin.blocks(schema, rows, plan)]):
        return X
    nested = []
    for name, codes in zip(schema.code_index, np.concatenate(blocks).T, strict=True):
        pairs = np.unique(np.column_stack([codes, groups[sample[firsts]]])[codes >= 0], axis=0)
        nested += [name] * (len(np.unique(pairs[:, 0])) >= NESTED_SHARE * len(pairs))
    leaks = _reading_levels(X, nested)
    return X if leaks.all() else X[:, ~leaks]


def _grown_columns(X: BitMatrix) -> list[str]:
    """The columns to which appended rows have brought many levels."""
    first = X.layer.groups[0]
    if not (X.origin and (X.origin.own_rows or X.origin.store) and X.layer.has_rules and first.summary):
        return []
    now = X.layer.schema
    return [
        c.name for c in first.schema.columns if len(now.column(c.name).levels) > len(c.levels) + MANY_LEVELS
    ]


def _reading_levels(X: BitMatrix, names: list[str]) -> np.ndarray:
    columns = X.layer.schema.columns
    is_named = [f.kind == Levels.kind and columns[f.column].name in names for f in X.layer.features]
    return np.array([*is_named, False])[X.layer.node_features(X.nodes)].any(axis=1)


class _Folds(NamedTuple):
    """A sample of the training rows, and the fold of each. A learner may hold out any fold but 0."""

    rows: np.ndarray
    numbers: np.ndarray
    in_time: bool

    @classmethod
    def of(cls, n_rows: int, groups: np.ndarray | None, times: np.ndarray | None) -> "_Folds":
        rows = spread_rows(n_rows, COUNTED_ROWS, 0)
        if groups is not None:
            return cls(rows, 1 + groups[rows] % GROUP_FOLDS, False)
        if times is not None:
            late = times[rows] > np.quantile(times[rows], 1 - LATE_SHARE, method="lower")
            return cls(rows, late.astype(np.int64), True)
        return cls(rows, np.zeros(len(rows), np.int64), False)


def _saw_other_rows(X: BitMatrix, n_rows: int) -> bool:
    if X.origin is not None:
        return n_rows != X.origin.own_rows
    summary = X.layer.groups[0].summary
    return summary is not None and n_rows != summary.n_rows


def _without_unread(layer: Layer) -> Layer:
    """The same nodes, without what the schemas say of carried columns."""
    schemas = [layer.schema, *(group.schema for group in layer.groups)]
    if not any(schema.carried or schema.dtypes for schema in schemas):
        return layer
    groups = tuple(
        replace(group, schema=_selected(group.schema, group.schema.columns)) for group in layer.groups
    )
    return replace(layer, schema=_selected(layer.schema, layer.schema.columns), groups=groups)


def _selected(schema: Schema, columns: Sequence[Column]) -> Schema:
    """Of the other columns only the names stay, by which a table without a header is matched."""
    names = {column.name for column in columns}
    styles = {name: style for name, style in schema.styles.items() if name in names or name == schema.target}
    return replace(schema.select(()), columns=tuple(columns), styles=styles)


def _survey(X: BitMatrix, schema: Schema, rows: range | np.ndarray, plan: Plan) -> Survey | None:
    """A survey of a sample of the training rows, or None if their cells are not known."""
    if X.origin is None:
        return None
    known = X.origin.rows
    rows = rows if isinstance(known, range) and len(known) else np.intersect1d(as_array(rows), known)
    if not len(rows):
        return None
    places = sampled_rows(schema, len(rows))
    chosen = places + rows.start if isinstance(rows, range) else rows[places]
    return survey_rows(X.origin.blocks(schema, chosen, plan), schema, len(chosen))


def _seen_levels(schema: Schema, survey: Survey | None, default: bool) -> dict[str, np.ndarray]:
    """For each column with levels, the mask of those that the training rows are known to have."""
    return {
        column.name: survey.level_counts(column)[:-2] > 0 if survey else np.full(len(column.levels), default)
        for column in schema.columns
        if column.levels
    }


def _with_hidden_levels(schema: Schema, seen: dict[str, np.ndarray]) -> Schema:
    def hide(column: Column) -> Column:
        if column.name not in seen or seen[column.name].all():
            return column
        plain = {*column.null_means, *BOOLEAN_LEVELS}  # these say how the other cells are read
        levels = zip(column.levels, seen[column.name].tolist(), strict=True)
        kept = (
            text if is_seen or text in plain or is_hidden(text) else hidden(text) for text, is_seen in levels
        )
        return replace(column, levels=tuple(kept))

    return replace(schema, columns=tuple(map(hide, schema.columns)))


class _Nodes:
    """Some ascending nodes of a layer, in one table over the features of all its groups."""

    def __init__(self, layer: Layer, numbers: np.ndarray) -> None:
        self.layer, self.numbers = layer, numbers
        self.features, self.table = layer.describe(numbers)
        self.shares = np.zeros(len(numbers), np.float32)
        """After `justified`, the share of the training rows that have each word."""

    def reading(self, kind: type) -> np.ndarray:
        is_kind = np.array([*(isinstance(feature, kind) for feature in self.features), False])
        return is_kind[self.table.features].any(axis=1)

    def _own(self, owner: int) -> np.ndarray:
        return np.flatnonzero((self.table.features[:, 0] == owner) & (self.table.indices != DRAWN))

    def justified(
        self, X: BitMatrix, seen: dict[str, np.ndarray], supervised: bool, folds: _Folds, plan: Plan
    ) -> np.ndarray:
        """The mask of the nodes that the training rows justify, whichever fold is held out.

        A word needs the rows that it needs in any layer. Where only the frequent levels have nodes, a level
        keeps its node if it has more training rows than every level without one. The levels with nodes are
        then those with the most training rows, whatever the other rows hold.

        It also marks in `seen` the levels whose nodes are set.
        """
        is_term, codes = self.reading(Terms), np.full(len(self.numbers), RANDOM_SET)
        tests: dict[str, np.ndarray] = {}  # by column, the nodes that test for one level
        sets: dict[str, np.ndarray] = {}  # and the random sets, by which other levels are told apart
        for owner, feature in enumerate(self.features):
            if isinstance(feature, Levels) and feature.column.levels and len(own := self._own(owner)):
                name, codes[own] = feature.column.name, feature.codes[self.table.indices[own]]
                tests[name] = np.append(tests.get(name, own[:0]), own[codes[own] != RANDOM_SET])
                sets.setdefault(name, own[codes[own] == RANDOM_SET][:64])
        partial = [
            name
            for name, own in tests.items()
            if supervised and len(seen[name]) > max(MANY_LEVELS, len(np.unique(codes[own][codes[own] >= 0])))
        ]
        wanted = [tests[name] for name in tests if name in partial or not seen[name].all()]
        counted = np.unique(
            np.concatenate([np.flatnonzero(is_term), *wanted, *(sets[name] for name in partial)])
        )
        is_kept = np.ones(len(self.numbers), bool)
        if not len(counted):
            return is_kept

        sample = X[folds.rows, positions_among(X.nodes, self.numbers[counted])]
        columns = [[np.searchsorted(counted, nodes[name]) for nodes in (tests, sets)] for name in partial]
        plan = plan.reserve(24 * len(sample) * len(partial), "counting levels")
        step = plan.block_rows(32 * sample.n_words, 4096)
        counts, keys = np.zeros((1 + GROUP_FOLDS, len(self.numbers)), np.int64), []
        for _, part in map_blocks(
            _count, sample, columns, plan=plan, block_rows=step, per_row=(folds.numbers,)
        ):
            counts[:, counted] += part[0][:, : len(counted)]
            keys.append(part[1])

        totals, held = counts.sum(axis=0), counts[1:].max(axis=0)
        # What is new in the latest rows counts if it is common there, as it does for an append.
        is_news = folds.in_time & (held >= max(20, NOVEL_SHARE * np.count_nonzero(folds.numbers)))
        left, self.shares[:] = np.where(is_news, totals, totals - held), totals / len(sample)
        is_kept[is_term] = left[is_term] >= (least_rows(len(sample)) if supervised else 1)
        for name, own in tests.items():
            seen[name][codes[own][(totals[own] > 0) & (codes[own] >= 0)]] = True
        for name, parts in zip(partial, zip(*keys, strict=True), strict=True):
            others = np.unique(np.concatenate(parts), return_counts=True)[1]
            is_kept[tests[name]] = left[tests[name]] > others.max(initial=LEAST_ROWS - 1)
        return is_kept

    def listed(
        self, is_kept: np.ndarray, schema: Schema, summary: Summary | None, saw_others: bool
    ) -> ListedGroup:
        """A group of the kept nodes, with only the features and the columns that they read."""
        table = NodeTable(*(array[is_kept] for array in vars(self.table).values()))
        owners, shares = np.setdiff1d(table.features, NO_COLUMN), self.shares[is_kept]
        features = []
        for owner in owners.tolist():
            feature = self.features[owner]
            n_levels = None if feature.column.is_empty else len(feature.column.levels)
            feature = replace(feature, column=as_it_was(schema.column(feature.column.name), n_levels))
            if saw_others and isinstance(feature, Terms):
                own = np.flatnonzero(table.features[:, 0] == owner)
                used, firsts, table.indices[own] = np.unique(table.indices[own], True, True)
                feature = replace(
                    feature, terms=[feature.terms[at] for at in used], shares=shares[own[firsts]]
                )
            elif saw_others and isinstance(feature, Number):  # its extremes may be those of other rows
                middle = [feature.median, *feature.cuts.tolist()]
                feature = replace(feature, low=min(middle) - feature.scale, high=max(middle) + feature.scale)
            features.append(feature)
        is_read = table.features != NO_COLUMN
        table.features[is_read] = np.searchsorted(owners, table.features[is_read])

        names = {feature.column.name for feature in features}
        # A schema needs a column, even where every column was constant and no node reads one.
        columns = [c for c in schema.columns if c.name in names] or [as_it_was(schema.columns[0], None)]
        schema, layer = _selected(schema, columns), self.layer
        summary = summary.select(schema) if summary and names else None
        arrays = ListedGroup.arrays_of(self.numbers[is_kept], table)
        return ListedGroup(schema, layer.n_nodes, layer.seed, layer.scale, summary, tuple(features), **arrays)


def _count(
    words: np.ndarray, folds: np.ndarray, columns: list[list[np.ndarray]]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The (folds, nodes) numbers of rows and, for each column, a key for each row whose level has no node."""
    counts = np.zeros((1 + GROUP_FOLDS, 64 * words.shape[1]), np.int64)
    for fold in np.unique(folds):
        counts[fold] = np.bitwise_count(transposed(words[folds == fold])).sum(axis=1)
    keys = [pick(words, sets)[~pick(words, tests).any(axis=1)].ravel() for tests, sets in columns]
    # The sets are all 0 for any level that came after them.
    return counts, [key[key > 0] for key in keys]
