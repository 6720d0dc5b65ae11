"""The trees of the default model: several boosters, each without one fold, averaged.

Boosters of a few kinds first race on the same folds. The other folds then go to the kinds in proportion to
their weights in the best blend, so a kind that does not suit the table costs little.

In time, each booster foretells one of the latest stretches from the rows before it. The kinds that earn a
weight there are then fitted again on all the rows.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bitstore.learners.boosting import Boosted, BoostParameters, Pages, boost, paged
from bitstore.learners.boosting.settings import Settings
from bitstore.learners.default import target_means
from bitstore.learners.default.folded import N_FOLDS, FoldedData
from bitstore.learners.folds import recency, wins
from bitstore.learners.start import FittedStart, fit_start
from bitstore.matrix import BitMatrix
from bitstore.model.blend import TargetMeans, weighted_sum
from bitstore.model.linear_part import LinearPart
from bitstore.model.predictor import predict_blocks
from bitstore.model.trees import TreeEnsemble
from bitstore.runtime import Plan
from bitstore.runtime.threads import Threads

RACE_ROWS, MOST_RACED = 2000, 2
"""The kinds race on as many folds as it takes to hold out this many rows, and on this many at most."""
BAGGING_WORK, STOPPING_TREES = 10**8, 100
"""More folds get a booster until the rows times the trees reach this, with those grown only to stop."""
MODEL_BYTES = 2**26
LEAST_SHARE = 0.05
FAR_BEHIND, LARGE_ROWS = 2.0, 10_000
LEAST_START_GAIN = 0.0005
BREAK = 4.0
"""Times have changed if the latest stretch has this many times any other's loss, in many of its rows."""
BARE_MARGIN, BARE_LOSS = 0.02, 0.2
"""A start needs no trees if it is this close to their blend, and leaves this share of a constant's loss."""
MOST_START_OUTPUTS, START_CELLS = 16, 2**22
"""Past so many classes, or so many rows times classes, a linear start costs more than it gives."""
FORETOLD_LOSS = 0.1
"""As a share of a constant's loss."""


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
    started: bool = False
    """Whether it adds to a linear start."""
    has_trees: bool = True
    days: bool = False
    """In time, whether it may split on the day of the month."""
    recent: bool = False
    """In time, whether it may split on the time itself, and weighs old rows less."""


PLAIN = Kind(BoostParameters(), days=True)
SMOOTH = Kind(BoostParameters(min_samples_leaf=30, l2_regularization=20))
SHALLOW = Kind(BoostParameters(max_leaf_nodes=8, learning_rate=0.1), one_column=True)
MULTIPLICATIVE = Kind(BoostParameters(min_samples_leaf=10), log=True)
WITH_MEANS = Kind(BoostParameters(min_samples_leaf=15, l2_regularization=5), means=True)
STARTED = Kind(BoostParameters(min_samples_leaf=10, l2_regularization=10), started=True)
LOG_STARTED = replace(STARTED, log=True)
RECENT = [replace(kind, recent=True) for kind in (PLAIN, MULTIPLICATIVE, STARTED, LOG_STARTED)]
BARE = [replace(kind, has_trees=False) for kind in (STARTED, LOG_STARTED)]
KINDS = [PLAIN, SMOOTH, SHALLOW, MULTIPLICATIVE, WITH_MEANS, STARTED, LOG_STARTED, *RECENT, *BARE]
Job = tuple[Kind, int]
"""A kind of booster, and the fold that it holds out."""
Starts = dict[bool, FittedStart]
"""The linear starts, by whether their raw scores are logarithms."""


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
    start: FittedStart | None
    start_share: float
    """The weight of `start` in the blended scores."""
    log_start: LinearPart | None
    """What the `log_trees` add to."""
    recent_share: float


def has_start(n_rows: int, n_outputs: int) -> bool:
    return n_outputs == 1 or (n_outputs <= MOST_START_OUTPUTS and n_rows * n_outputs <= START_CELLS)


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

    def __init__(
        self,
        folded: FoldedData,
        starts: Callable[[], Starts],
        means: TargetMeans | None,
        deadline: float,
        plan: Plan,
    ) -> None:
        self.folded, self.starts, self.means, self.deadline = folded, starts, means, deadline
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

    def map(self, fit: Callable[[Pages, Any], Booster], jobs: list[Any]) -> Iterator[Booster]:
        """Side by side, unless the fit may be cut short. Then it finishes one booster at a time."""
        if self.deadline < math.inf or self.folded.checkpoint is not None:
            return map(partial(fit, self.pages), jobs)
        return self.pages.map(fit, jobs)

    def _weights(self, kind: Kind, fold: int | None) -> np.ndarray:
        folded = self.folded
        if not folded.in_time or not (kind.recent or fold or folded.foreseen is not None):
            return folded.data.weights
        factors = recency(folded.folds) if kind.recent else np.ones(folded.n_folds)
        factors[: fold or 0] = 0  # the rows after the held-out ones
        weights = folded.data.weights * factors[folded.folds]
        if fold is not None and folded.foreseen is not None:
            weights[folded.folds == fold] *= folded.foreseen[fold, folded.data.y[folded.folds == fold]]
        return weights

    def _boost(
        self, pages: Pages, kind: Kind, fold: int | None, rates: tuple[float, ...] | None = None
    ) -> Boosted:
        if not kind.has_trees:
            return Boosted(TreeEnsemble.constant(np.zeros(1)), (), (), np.empty(0), np.empty(0))
        folded, offered = self.folded, np.ones(len(pages.node_weights))
        if kind.one_column and (own := folded.features[:, 1] < 0).any():
            offered[: len(own)] = own
        if folded.in_time:
            allowed = folded.dated.allowed(
                kind.days, folded.folds > (-1 if fold is None else fold) if kind.recent else None
            )
            if (offered[: len(allowed)] * allowed).any():
                offered[: len(allowed)] *= allowed
        offered[64 * folded.X.n_words :] = kind.means
        seed = int(folded.random(4, KINDS.index(kind), N_FOLDS if fold is None else fold).integers(2**31))
        return boost(
            pages,
            folded.data.y,
            self._weights(kind, fold),
            folded.poisson if kind.log and folded.poisson else folded.loss,
            kind.parameters,
            seed=seed,
            rates=rates,
            held_out=None if fold is None else folded.folds == fold,
            start=self.starts()[kind.log].before(fold) if kind.started else None,
            node_weights=offered,
            node_features=folded.wide_features,
            directions=folded.data.directions,
            offsets=folded.data.offsets,
            deadline=self.deadline,
            checkpoint=folded.checkpoint,
        )

    def fit(self, pages: Pages, job: Job) -> Booster:
        (kind, fold), folded, fit = job, self.folded, self._boost(pages, *job)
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
        if kind.started:
            scores += self.starts()[kind.log].before(fold)[folded.sample[folded.rows_of(fold)]]
        return Booster(
            kind, fold, fit.trees, fit.rates, folded.links.from_log(scores) if kind.log else scores
        )

    def refit(self, pages: Pages, booster: Booster) -> Booster:
        """The same booster on all the rows. It keeps the scores of the one that held some out."""
        trees = self._boost(pages, booster.kind, None, booster.rates).trees
        return booster if time.monotonic() > self.deadline else replace(booster, trees=trees)


def _extend(boosters: list[Booster], fitter: _Fitter, jobs: list[Job], most_work: float = math.inf) -> None:
    """Add a booster for each job, until the time is up, or the trees take too much memory or work."""
    while count := _n_affordable(fitter.folded, boosters, jobs, most_work):
        wave, jobs = jobs[:count], jobs[count:]
        fitted = fitter.map(fitter.fit, wave)
        for _ in wave:
            if boosters and time.monotonic() > fitter.deadline:
                return
            boosters.append(next(fitted))


def _n_affordable(folded: FoldedData, boosters: list[Booster], jobs: list[Job], most_work: float) -> int:
    """How many jobs may start at once, if each takes the most memory, and the usual trees of its kind."""
    n_rows, size = len(folded.data), sum(booster.trees.nbytes for booster in boosters)
    work = {
        kind: [n_rows * (len(booster.trees) + STOPPING_TREES) for booster in own]
        for kind, own in _by_kind(boosters).items()
    }
    spent = float(sum(map(sum, work.values())))
    for count, (kind, _) in enumerate(jobs):
        if size > MODEL_BYTES or spent > most_work:
            return count
        size += Settings.of(kind.parameters, n_rows, folded.loss.n_outputs).model_bytes
        spent += float(np.mean(work.get(kind, 0)))
    return len(jobs)


def _by_kind(boosters: list[Booster]) -> dict[Kind, list[Booster]]:
    by_kind: dict[Kind, list[Booster]] = {}
    for booster in boosters:
        by_kind.setdefault(booster.kind, []).append(booster)
    return by_kind


def _loss(folded: FoldedData, booster: Booster) -> float:
    return folded.held_out(folded.rows_of(booster.fold)).mean_loss(booster.scores)


def _admitted(folded: FoldedData, by_kind: dict[Kind, list[Booster]]) -> list[Kind]:
    """The kinds that may be blended. Those that follow the latest rows must earn their place.

    A stretch shows just one way in which the latest rows can mislead, so a gain in the blend proves little.
    """
    recent, steady = ([kind for kind in by_kind if kind.recent == each] for each in (True, False))
    if not (recent and steady):
        return list(by_kind)
    losses = {kind: np.array([_loss(folded, booster) for booster in own]) for kind, own in by_kind.items()}
    best = min(steady, key=lambda kind: losses[kind].sum())
    # A break or a new class in the latest stretch is nothing that a held-out booster could have followed.
    by_row = (folded.held_out(folded.rows_of(each.fold)).losses(each.scores) for each in by_kind[best])
    latest, *earlier = np.array([[own.mean(), np.quantile(own, 0.75)] for own in by_row])
    if earlier and (latest > BREAK * np.max(earlier, axis=0)).all():
        return recent
    has_won = any(wins(losses[kind], losses[best], folded.data.classes is None) for kind in recent)
    return list(by_kind) if has_won or folded.foreseen is not None else steady


def is_foretold(folded: FoldedData, loss_share: float) -> bool:
    """Whether numbers in time follow from a start so closely that only parts with the start may be blended.

    The others cannot leave the range that they saw, and held-out stretches need not show what that costs.
    """
    return folded.in_time and folded.data.classes is None and loss_share < FORETOLD_LOSS


def _shares(folded: FoldedData, boosters: list[Booster]) -> dict[Kind, float]:
    """The weights of the kinds, on the folds that all of them have run."""
    by_kind = _by_kind(boosters)
    n_folds = min(map(len, by_kind.values()))
    held_out = folded.held_out(np.concatenate([folded.rows_of(fold) for fold in range(n_folds)]))
    terms = {kind: np.vstack([booster.scores for booster in own[:n_folds]]) for kind, own in by_kind.items()}
    kinds = _admitted(folded, {kind: own[:n_folds] for kind, own in by_kind.items() if kind.has_trees})
    started = [kind for kind in kinds if kind.started]
    if any(
        is_foretold(folded, held_out.mean_loss(terms[kind]) / (held_out.mean_loss(folded.baseline) or 1))
        for kind in started
    ):
        kinds = started

    def blend(kinds: list[Kind]) -> tuple[dict[Kind, float], float]:
        own = [terms[kind] for kind in kinds]
        weights = held_out.fit_weights(own, np.full(len(own), 1 / len(own)), total_sd=0.01)
        weights[weights < LEAST_SHARE * weights.max()] = 0
        weights /= weights.sum()
        return dict(zip(kinds, weights, strict=True)), held_out.mean_loss(weighted_sum(own, weights))

    shares, loss = blend(kinds)
    # A start makes a model read raw columns, so it goes where enough rows say that it adds nothing.
    others = [kind for kind in kinds if not kind.started]
    if not folded.in_time and len(held_out.y) >= RACE_ROWS and 0 < len(others) < len(kinds):
        plain, plain_loss = blend(others)
        shares = plain if loss > (1 - LEAST_START_GAIN) * plain_loss else shares
    # Where a start leaves nothing to learn, trees would only spoil it past the range of training.
    enough = min((1 + BARE_MARGIN) * loss, BARE_LOSS * held_out.mean_loss(folded.baseline))
    bare = {kind: held_out.mean_loss(terms[kind]) for kind in terms if not kind.has_trees}
    if bare and min(bare.values()) <= enough:
        shares = {min(bare, key=bare.__getitem__): 1.0}
    return dict.fromkeys(by_kind, 0.0) | shares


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


def _assign_folds(shares: dict[Kind, float], folds: range) -> list[Job]:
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


def _fit_starts(folded: FoldedData, deadline: float, plan: Plan) -> Starts:
    """A skewed target starts from its logarithm. In time, any target that has one tries both ways."""
    losses = {False: folded.loss} | ({True: folded.poisson} if folded.poisson else {})
    if folded.poisson and not folded.in_time:
        del losses[False]
    data = folded.data
    if folded.cells is None or data.offsets is not None or not has_start(len(data), folded.loss.n_outputs):
        return {}
    if time.monotonic() > deadline:
        return {}
    return {
        log: start
        for log, loss in losses.items()
        if (
            start := fit_start(
                folded.cells, loss.link, loss.n_outputs, folded.folds, folded.stretches, folded.seed, plan
            )
        )
    }


def _raced_kinds(folded: FoldedData, starts: Starts) -> list[Kind]:
    def suits(kind: Kind) -> bool:
        if kind.started and kind.log not in starts:
            return False
        if not kind.has_trees:
            linear = starts[kind.log].linear
            return folded.data.classes is None and (folded.in_time or not (linear.levels or linear.words))
        return not kind.means and (folded.in_time or not kind.recent) and bool(folded.poisson or not kind.log)

    return list(filter(suits, KINDS))


def _race(fitter: _Fitter, folds: range, foresee: Callable[[float], None]) -> list[Booster]:
    """Boosters of each kind on these folds. On a large table in time, a kind far behind stops early."""
    folded, boosters = fitter.folded, list[Booster]()

    def run(kinds: list[Kind], folds: range) -> None:
        done = {(booster.kind, booster.fold) for booster in boosters}
        _extend(
            boosters, fitter, [(kind, fold) for fold in folds for kind in kinds if (kind, fold) not in done]
        )
        boosters.sort(key=lambda booster: (booster.fold, KINDS.index(booster.kind)))

    run([PLAIN], folds[:1])
    foresee(folded.explained(folded.rows_of(0), boosters[0].scores))
    stops_early = folded.in_time and len(folded.data) > LARGE_ROWS
    first = folds[:1] if stops_early or fitter.deadline < math.inf else folds
    run(_raced_kinds(folded, {}), first)  # meanwhile the starts are fitted
    run(kinds := _raced_kinds(folded, fitter.starts()), first)
    if stops_early:
        losses = [_loss(folded, booster) for booster in boosters]
        best = min(loss for loss, each in zip(losses, boosters, strict=True) if each.kind.has_trees)
        boosters = [each for each, loss in zip(boosters, losses, strict=True) if loss <= FAR_BEHIND * best]
        kinds = [booster.kind for booster in boosters]
    run(kinds, folds)
    return boosters


def _refitted(fitter: _Fitter, boosters: list[Booster]) -> list[Booster]:
    """On all the rows. On a large table, a kind keeps only its booster with the median number of rounds."""
    if len(fitter.folded.data) > LARGE_ROWS:
        ordered = (sorted(own, key=lambda each: len(each.rates)) for own in _by_kind(boosters).values())
        boosters = [own[len(own) // 2] for own in ordered]
    return list(fitter.map(fitter.refit, boosters))


def _share_of(shares: dict[Kind, float], log: bool, started: bool = False) -> float:
    return sum(share for kind, share in shares.items() if kind.log == log and kind.started >= started)


def fit_trees(
    folded: FoldedData, deadline: float, plan: Plan, aside: Threads, foresee: Callable[[float], None]
) -> FittedTrees:
    """Other steps run `aside` while the boosters do. `foresee` hears how much the first booster explains."""
    n_rows, n_folds = len(folded.data), folded.n_held_out
    raced = folded.stretches or range(min(n_folds, MOST_RACED, -(-RACE_ROWS * folded.n_folds // n_rows)))
    most_work = BAGGING_WORK * min(folded.loss.n_outputs, 4)  # many classes take more trees
    with ExitStack() as stack:
        starts = stack.enter_context(aside.later(partial(_fit_starts, folded, deadline, plan)))
        factors_of = stack.enter_context(aside.later(partial(target_means.factors_of, folded)))
        if aside.count == 1:
            starts()  # before the pages take its memory
        fitter = stack.enter_context(closing(_Fitter(folded, starts, None, deadline, plan)))
        boosters = _race(fitter, raced, foresee)
        factors, n_many = factors_of()
        if n_many and time.monotonic() < deadline:
            fitter.close()  # free the pages, since choosing the target means needs their memory
            rows, scores = _out_of_fold(folded, boosters, _shares(folded, boosters))
            if means := target_means.fit_target_means(
                folded, factors, n_many, rows, folded.estimates(scores, rows), plan, aside
            ):
                fitter = stack.enter_context(closing(_Fitter(folded, starts, means, deadline, plan)))
                _extend(boosters, fitter, [(WITH_MEANS, fold) for fold in raced])
        shares = _shares(folded, boosters)
        _extend(boosters, fitter, _assign_folds(shares, range(len(raced), n_folds)), most_work)
        rows, scores = _out_of_fold(folded, boosters, shares)
        boosters = [booster for booster in boosters if shares[booster.kind]]
        if folded.in_time:  # or else no booster would have learned from the latest rows
            boosters = _refitted(fitter, boosters)
    linear, logs = ([booster for booster in boosters if booster.kind.log == log] for log in (False, True))
    start_share, log_share = (_share_of(shares, log, started=True) for log in (False, True))
    return FittedTrees(
        means=target_means.for_new_rows(fitter.means) if fitter.means and shares.get(WITH_MEANS) else None,
        trees=_average(linear, shares),
        log_trees=_average(logs, shares),
        weights=np.array([share for log in (False, True) if (share := _share_of(shares, log))]),
        n_folds=len({booster.fold for booster in boosters}),
        rows=rows,
        scores=scores,
        start=starts()[False] if start_share else None,
        start_share=start_share,
        log_start=starts()[True].linear.mapped(np.eye(1) * log_share / _share_of(shares, True))
        if log_share
        else None,
        recent_share=sum(share for kind, share in shares.items() if kind.recent),
    )
