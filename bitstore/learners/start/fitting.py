"""Fitting a linear start out of fold, and choosing its form on later rows."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from bitstore.io.arrays import collect, in_memory, is_on_disk, row_blocks
from bitstore.learners.folds import recency, wins
from bitstore.learners.start.design import NUMBER, TREND, Design
from bitstore.learners.start.sample import Sample
from bitstore.learners.start.solver import means_of, solve
from bitstore.learners.training_data import TrainingData
from bitstore.model.linear_part import LinearPart, map_cells
from bitstore.model.links import Link
from bitstore.runtime import Plan
from bitstore.tables import Block

N_PARTS = 4
"""The rows are dealt into parts, and each part's scores come from a fit without it."""
MARGIN = 0.15
"""A bolder form must lower the loss this much, or on every stretch. Trees can make up for a timid one."""
FOLLOWED = (0.0, 0.25, 0.5, 0.75, 1.0)
"""The shares of a trend that may be followed past the last training row."""


class _Form(NamedTuple):
    has_numbers: bool = True
    """Whether it reads other numbers than the time and the target's history."""
    has_levels: bool = True
    has_trend: bool = False
    forgets: bool = False
    """Whether old rows weigh less."""
    followed: float = 1.0


@dataclass(frozen=True, eq=False)
class FittedStart:
    linear: LinearPart
    scores: dict[int | None, np.ndarray]
    """The out-of-fold scores of all the rows: under None, and under each stretch of time from before it."""

    def before(self, stretch: int | None) -> np.ndarray:
        return self.scores.get(stretch, self.scores[None])


def start_bytes(data: TrainingData, n_sampled: int, n_outputs: int) -> int:
    """What a fit takes beside its sample and its scores."""
    n_models = N_PARTS * (2 if data.splitter.times is None else 4)
    return n_sampled and 2 * Sample.nbytes(data, n_sampled) + 36 * n_sampled * n_models * n_outputs + 2**24


def fit_start(
    sample: Sample,
    link: Link,
    n_outputs: int,
    folds: np.ndarray,
    stretches: range,
    seed: int,
    plan: Plan,
    is_cheap: bool = False,
) -> FittedStart | None:
    """In time, the `stretches` are those of the `folds` that are to be foretold from the rows before."""
    data, sample = sample.data, sample.without(sample.data.monotone) if sample.data.monotone else sample
    expected = _expected(data.y[sample.rows], link, n_outputs)
    design = Design.of(sample, link.name, expected, is_cheap)
    if not len(design.roles) and not design.parts:
        return None
    weights = data.weights[sample.rows] / data.weights.max()
    weights, own_folds, n_folds = (
        weights / weights.mean(),
        folds[sample.rows].astype(np.int64),
        folds.max() + 1,
    )
    n_parts = N_PARTS if stretches or n_outputs > 1 else 2 * N_PARTS  # as many as one vector holds
    if stretches:
        form, gain = _best_form(design, link.name, expected, weights, own_folds)
        if is_cheap and gain < 0.02:
            return None
        rng, sizes = np.random.default_rng(seed), (rows.stop - rows.start for rows in row_blocks(len(data)))
        parts = collect(rng.integers(n_parts, size=size, dtype=np.uint8) for size in sizes)
    else:  # The first folds are raced on, so theirs are the smallest parts.
        form, parts = _Form(), np.where(folds < n_parts, folds, n_parts - 1 - folds % n_parts)
    windows, by_fold = [*stretches, None], recency(folds) if form.forgets else np.ones(n_folds)
    is_before = np.array([np.arange(n_folds) > (-1 if each is None else each) for each in windows])
    factors = np.einsum("f,wf,pq->fpwq", by_fold, is_before, 1 - np.eye(n_parts)).reshape(
        n_folds * n_parts, -1
    )
    cells = own_folds * n_parts + parts[sample.rows]
    allowed = np.tile(_allowed(design, form), (factors.shape[1], 1))
    solution = solve(design, link.name, expected, weights, cells, factors / factors.max(axis=0), allowed)
    if not (np.isfinite(solution.dense).all() and np.isfinite(solution.sparse).all()):
        return None
    models = {}
    for at, window in enumerate(windows):
        if not (seen := is_before[at][own_folds]).any():
            return None
        own = (each[:, n_parts * at : n_parts * (at + 1)] for each in (solution.dense, solution.sparse))
        dense, sparse = (each.reshape(len(each), n_parts * n_outputs) for each in own)
        models[window] = design.linear_part(dense, sparse, seen, form.followed)
    del design, solution

    def scores_of(places: np.ndarray, block: Block) -> list[np.ndarray]:
        scores, own_parts, own_folds = [], parts[places], folds[places]
        for window, model in models.items():
            by_part = model.scores(block, sample.schema).reshape(len(block), n_parts, n_outputs)
            scores.append(by_part[np.arange(len(block)), own_parts].astype(np.float32))
            if window is not None:
                scores[-1][own_folds <= window] = by_part[own_folds <= window].mean(axis=1)
        return scores

    if (scores := map_cells(scores_of, data.X, sample.schema, plan)) is None:
        return None
    scores = scores if is_on_disk(data.y) else list(map(in_memory, scores))
    linear = models[None].mapped(np.tile(np.eye(n_outputs), (n_parts, 1)) / n_parts)
    return FittedStart(linear, dict(zip(windows, scores, strict=True)))


def _expected(y: np.ndarray, link: Link, n_outputs: int) -> np.ndarray:
    """The (rows, outputs) targets in the units of `means_of`."""
    if link.name == "logit":
        return (y[:, None] == np.arange(max(2, n_outputs))[-n_outputs:]).astype(np.float32)
    means = link.raw_scores(y) if link.name == "identity" else (y / link.scale).clip(0).astype(np.float32)
    return means[:, None]


def _allowed(design: Design, form: _Form) -> np.ndarray:
    numbers = ((design.roles != TREND) | form.has_trend) & ((design.roles != NUMBER) | form.has_numbers)
    return np.append(numbers, form.has_levels)


def _best_form(
    design: Design, link: str, expected: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[_Form, float]:
    """The form that best foretells the latest stretches, and the share of a constant's loss it removes."""
    stretches, by_fold = range(min(3, folds.max())), recency(folds)
    if not stretches:
        return _Form(), 0.0
    is_before = np.arange(len(by_fold)) > np.array(stretches)[:, None]
    trends, losses = design.dense[:, 1 + design.trends], dict[_Form, np.ndarray]()

    def measure(new: list[_Form]) -> None:
        factors = np.vstack([is_before * (by_fold if form.forgets else 1.0) for form in new]).T
        allowed = np.array([_allowed(design, form) for form in new]).repeat(len(stretches), axis=0)
        solution = solve(design, link, expected, weights, folds, factors / factors.max(axis=0), allowed)
        for model, (form, at) in enumerate(product(new, stretches)):
            rows = folds == at
            beyond = trends[rows] - trends[rows].clip(*design.trend_range(folds > at))
            ahead = beyond @ solution.dense[1 + design.trends, model]
            for share in FOLLOWED if form.has_trend else FOLLOWED[-1:]:
                means = means_of(solution.scores[rows, model] - (1 - share) * ahead, link)
                own = losses.setdefault(form._replace(followed=share), np.zeros(len(stretches)))
                own[at] = _loss(means, expected[rows], weights[rows], link)

    def winner(forms: list[_Form]) -> _Form:
        """The best of all those measured that win against the first of these."""
        if new := [form for form in forms if form not in losses]:
            measure(new)
        bolder = [form for form in losses if wins(losses[form], losses[forms[0]], link != "logit", MARGIN)]
        return min([forms[0], *bolder], key=lambda form: losses[form].sum())

    def in_time(has_numbers: bool, has_levels: bool) -> _Form:
        ways = product((False, True)[: 1 + len(design.trends)], (False, True))
        return winner([_Form(has_numbers, has_levels, *way) for way in ways])

    # Forward selection. The trend comes first, since without it the numbers that drift seem to do harm.
    best = in_time(False, bool(design.parts))
    others = [
        best._replace(has_numbers=bool((design.roles == NUMBER).any())),
        best._replace(has_levels=False),
    ]
    if (other := winner([*dict.fromkeys([best, *others])]))[:2] != best[:2]:
        best = in_time(other.has_numbers, other.has_levels)
    trivial = 0.0
    for at in stretches:
        mean = np.average(expected[folds > at], 0, weights[folds > at])
        trivial += _loss(mean, expected[folds == at], weights[folds == at], link)
    return best, 1 - losses[best].sum() / (trivial or 1)


def _loss(means: np.ndarray, expected: np.ndarray, weights: np.ndarray, link: str) -> float:
    if link != "logit":
        return float(weights @ np.square(means - expected, dtype=np.float64)[:, 0])
    own = 1 - np.abs(means - expected)[:, 0] if expected.shape[1] == 1 else (means * expected).sum(axis=1)
    return float(-weights @ np.log(own.clip(1e-6)))
