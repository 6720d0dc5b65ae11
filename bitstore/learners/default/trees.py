"""The trees of the default model: several boosters, each without one fold, averaged.

Boosters of a few kinds first race on the same folds. The other folds then go to the kinds in proportion to
their weights in the best blend, so a kind that does not suit the table costs little.
"""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np

from bitstore.learners.boosting import Boosted, BoostParameters, Pages, boost, paged
from bitstore.learners.boosting.settings import Settings
from bitstore.learners.default import target_means
from bitstore.learners.default.folded import N_FOLDS, FoldedData
from bitstore.matrix import BitMatrix
from bitstore.model.blend import TargetMeans, weighted_sum
from bitstore.model.predictor import predict_blocks
from bitstore.model.trees import TreeEnsemble
from bitstore.runtime import Plan

RACE_ROWS, MOST_RACED = 2000, 2
"""The kinds race on as many folds as it takes to hold out this many rows, and on this many at most."""
BAGGING_WORK, STOPPING_TREES = 10**8, 100
"""More folds get a booster until the rows times the trees reach this, with those grown only to stop."""
MODEL_BYTES = 2**26
LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Kind:
    """A kind of booster: its parameters, the nodes that it is offered, and its loss."""

    parameters: BoostParameters
    one_column: bool = False
    """Splits on one column alone find each column's own effect with less noise."""
    log: bool = False
    """Whether it has the Poisson loss, whose raw scores are logarithms."""
    means: bool = False
    """Whether it may split on target means."""


PLAIN = Kind(BoostParameters())
SMOOTH = Kind(BoostParameters(min_samples_leaf=30, l2_regularization=20))
SHALLOW = Kind(BoostParameters(max_leaf_nodes=8, learning_rate=0.1), one_column=True)
MULTIPLICATIVE = Kind(BoostParameters(min_samples_leaf=10), log=True)
WITH_MEANS = Kind(BoostParameters(min_samples_leaf=15, l2_regularization=5), means=True)
KINDS = (PLAIN, SMOOTH, SHALLOW, MULTIPLICATIVE, WITH_MEANS)


@dataclass(frozen=True, eq=False)
class Booster:
    kind: Kind
    fold: int
    trees: TreeEnsemble
    rates: tuple[float, ...]
    scores: np.ndarray
    """The raw scores of the sample's rows in its fold."""


@dataclass(frozen=True, eq=False)
class FittedTrees:
    """The averaged boosters, and out-of-fold raw scores for the ascending `rows` of the first folds."""

    means: TargetMeans | None
    trees: TreeEnsemble | None
    log_trees: TreeEnsemble | None
    weights: np.ndarray
    n_folds: int
    rows: np.ndarray
    scores: np.ndarray


def model_bytes(n_rows: int, n_outputs: int) -> int:
    """The boosters and their average. The last one to start may pass `MODEL_BYTES`."""
    one = Settings.of(PLAIN.parameters, n_rows, n_outputs)
    return 2 * min(one.model_bytes * 2 * N_FOLDS, MODEL_BYTES + one.model_bytes) + one.round_bytes


def working_bytes(X: BitMatrix, n_sampled: int, n_outputs: int) -> int:
    return target_means.working_bytes(n_sampled, n_outputs) + X.scratch


def _scores(block: BitMatrix, trees: TreeEnsemble, means: TargetMeans | None, fold: int) -> np.ndarray:
    words = block.words()
    return trees.raw_scores(words if means is None else np.hstack([words, means.encode(words, fold)]))


class _Fitter:
    """Fits boosters on bits that it has read once."""

    def __init__(self, folded: FoldedData, means: TargetMeans | None, deadline: float, plan: Plan) -> None:
        self.folded, self.means, self.deadline = folded, means, deadline
        self.plan = plan.reserve(means.nbytes if means else 0, "the target means")
        self.exits = ExitStack()
        self._pages: Pages | None = None

    @property
    def pages(self) -> Pages:
        if self._pages is None:
            X, n_outputs = self.folded.X, self.folded.loss.n_outputs
            folds = self.folded.folds
            extra = target_means.out_of_fold_words(self.means, X, folds) if self.means else None
            self._pages = self.exits.enter_context(paged(X, n_outputs, self.plan, extra))
        return self._pages

    def close(self) -> None:
        self.exits.close()
        self._pages = None

    def _boost(self, kind: Kind, fold: int | None, rates: tuple[float, ...] | None = None) -> Boosted:
        folded, offered = self.folded, np.ones(len(self.pages.node_weights))
        if kind.one_column and (own := folded.features[:, 1] < 0).any():
            offered[: len(own)] = own
        offered[64 * folded.X.n_words :] = kind.means
        seed = int(folded.random(4, KINDS.index(kind), N_FOLDS if fold is None else fold).integers(2**31))
        return boost(
            self.pages,
            folded.data.y,
            folded.data.weights,
            folded.poisson if kind.log and folded.poisson else folded.loss,
            kind.parameters,
            seed=seed,
            rates=rates,
            held_out=None if fold is None else folded.folds == fold,
            node_weights=offered,
            node_features=folded.wide_features,
            directions=folded.data.directions,
            deadline=self.deadline,
            checkpoint=folded.checkpoint,
        )

    def fit(self, kind: Kind, fold: int) -> Booster:
        folded, fit = self.folded, self._boost(kind, fold)
        scores = predict_blocks(
            _scores,
            folded.bits[folded.rows_of(fold)],
            fit.trees,
            self.means if kind.means else None,
            fold,
            plan=replace(self.plan, workers=1),
            result_bytes=4 * fit.trees.n_outputs,
            row_bytes=32 * (folded.X.n_words + fit.trees.n_outputs + 16),
            block_rows=2048,
            label=None,
        )
        return Booster(
            kind, fold, fit.trees, fit.rates, folded.links.from_log(scores) if kind.log else scores
        )

    def refit(self, booster: Booster) -> Booster:
        """The same booster on all the rows. It keeps the scores of the one that held some out."""
        trees = self._boost(booster.kind, None, booster.rates).trees
        return booster if time.monotonic() > self.deadline else replace(booster, trees=trees)


def _extend(
    boosters: list[Booster], fitter: _Fitter, jobs: list[tuple[Kind, int]], most_work: float = math.inf
) -> None:
    """Add a booster for each job, until the time is up, or the trees take too much memory or work."""
    for job in jobs:
        size = sum(booster.trees.nbytes for booster in boosters)
        work = len(fitter.folded.data) * sum(len(booster.trees) + STOPPING_TREES for booster in boosters)
        if boosters and (time.monotonic() > fitter.deadline or size > MODEL_BYTES or work > most_work):
            return
        boosters.append(fitter.fit(*job))


def _shares(folded: FoldedData, boosters: list[Booster]) -> dict[Kind, float]:
    """The weights of the kinds, on the folds that all of them have run."""
    by_kind: dict[Kind, list[Booster]] = {}
    for booster in boosters:
        by_kind.setdefault(booster.kind, []).append(booster)
    n_folds = min(map(len, by_kind.values()))
    held_out = folded.held_out(np.concatenate([folded.rows_of(fold) for fold in range(n_folds)]))
    terms = [np.vstack([booster.scores for booster in own[:n_folds]]) for own in by_kind.values()]
    weights = held_out.fit_weights(terms, np.full(len(terms), 1 / len(terms)), total_sd=0.01)
    weights[weights < LEAST_SHARE * weights.max()] = 0
    return dict(zip(by_kind, weights / weights.sum(), strict=True))


def _out_of_fold(
    folded: FoldedData, boosters: list[Booster], shares: dict[Kind, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The ascending rows of the folds that have boosters, and their blended scores."""
    rows, scores = [], []
    for fold in sorted({booster.fold for booster in boosters if shares[booster.kind]}):
        own = [booster for booster in boosters if booster.fold == fold]
        weights = np.array([shares[booster.kind] for booster in own])
        rows.append(folded.rows_of(fold))
        scores.append(weighted_sum([booster.scores for booster in own], weights / weights.sum()))
    order = np.argsort(joined := np.concatenate(rows))
    return joined[order], np.vstack(scores)[order]


def _assign_folds(shares: dict[Kind, float], folds: range) -> list[tuple[Kind, int]]:
    """Each fold goes to the kind that is furthest behind its share."""
    owed, jobs = dict.fromkeys(shares, 0.0), []
    for fold in folds:
        owed = {kind: owed[kind] + share for kind, share in shares.items()}
        owed[kind := max(owed, key=owed.__getitem__)] -= 1
        jobs.append((kind, fold))
    return jobs


def _average(boosters: list[Booster], shares: dict[Kind, float]) -> TreeEnsemble | None:
    """The boosters of one kind weigh alike, and together they have the kind's share."""
    kinds = [booster.kind for booster in boosters]
    weights = np.array([shares[kind] / kinds.count(kind) for kind in kinds])
    parts = [
        booster.trees.scaled(weight / weights.sum())
        for booster, weight in zip(boosters, weights, strict=True)
    ]
    return TreeEnsemble.concatenate(parts) if parts else None


def fit_trees(folded: FoldedData, deadline: float, plan: Plan) -> FittedTrees:
    n_rows, n_folds = len(folded.data), folded.n_held_out
    raced = range(min(n_folds, MOST_RACED, -(-RACE_ROWS * folded.n_folds // n_rows)))
    kinds = [PLAIN, SMOOTH, SHALLOW, *[MULTIPLICATIVE] * bool(folded.poisson)]
    most_work = BAGGING_WORK * min(folded.loss.n_outputs, 4)  # many classes take more trees
    boosters: list[Booster] = []
    with ExitStack() as stack:
        fitter = stack.enter_context(closing(_Fitter(folded, None, deadline, plan)))
        _extend(boosters, fitter, [(kind, fold) for fold in raced for kind in kinds])
        factors, n_many = target_means.factors_of(folded)
        if n_many and time.monotonic() < deadline:
            fitter.close()  # free the pages, since choosing the target means needs their memory
            rows, scores = _out_of_fold(folded, boosters, _shares(folded, boosters))
            if means := target_means.fit_target_means(
                folded, factors, n_many, rows, folded.estimates(scores), plan
            ):
                fitter = stack.enter_context(closing(_Fitter(folded, means, deadline, plan)))
                _extend(boosters, fitter, [(WITH_MEANS, fold) for fold in raced])
        shares = _shares(folded, boosters)
        _extend(boosters, fitter, _assign_folds(shares, range(len(raced), n_folds)), most_work)
        rows, scores = _out_of_fold(folded, boosters, shares)
        boosters = [booster for booster in boosters if shares[booster.kind]]
        if folded.in_time:  # or else no booster would have learned from the latest rows
            boosters = [fitter.refit(booster) for booster in boosters]
    linear, logs = ([booster for booster in boosters if booster.kind.log == log] for log in (False, True))
    weights = [
        sum(map(shares.__getitem__, dict.fromkeys(each.kind for each in own)))
        for own in (linear, logs)
        if own
    ]
    return FittedTrees(
        means=target_means.for_new_rows(fitter.means) if fitter.means and shares.get(WITH_MEANS) else None,
        trees=_average(linear, shares),
        log_trees=_average(logs, shares),
        weights=np.array(weights),
        n_folds=len({booster.fold for booster in boosters}),
        rows=rows,
        scores=scores,
    )
