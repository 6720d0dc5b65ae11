"""Fitting prediction intervals: small boosted trees learn the size of held-out residuals from the bits."""

import numpy as np

from bitstore.learners.boosting.gradient_boosting import Boosted, Pages, boost, paged
from bitstore.learners.boosting.losses import SquaredError
from bitstore.learners.boosting.settings import BoostParameters
from bitstore.learners.start import DatedNodes, Sample
from bitstore.learners.start.sample import correlations
from bitstore.learners.training_data import TrainingData
from bitstore.model.linear_part import VALUE, LinearPart, NumberTerms, read_cells
from bitstore.model.trees import Intervals, TreeEnsemble
from bitstore.runtime import Plan
from bitstore.runtime.parallel import locally

MOST_ROWS = 8192
FEWEST_FOR_TREES = 100
SIZE_TREES = BoostParameters(
    learning_rate=0.1, max_iter=128, max_leaf_nodes=6, min_samples_leaf=20, tol=0.003
)
POWERS = np.arange(0.5, 2.6, 0.25).tolist()
"""The learned sizes vary too little, so they are raised to one of these."""
RATES = (0.5, 1.0, 2.0, 4.0)
"""By how much of itself an interval may widen as time goes past its training range by that range's width."""
LEAST_RELEVANCE, FARTHEST = 0.1, 10


def _pinball_loss(sizes: np.ndarray, residuals: np.ndarray) -> float:
    """That of the 90 % bounds that are in proportion to these sizes."""
    excess = residuals - sizes * np.quantile(residuals / sizes, 0.9)
    return float(np.maximum(0.9 * excess, -0.1 * excess).mean())


def _horizons(sample: Sample, rows: np.ndarray, stretches: np.ndarray, plan: Plan) -> np.ndarray:
    """How far each held-out row lies past the times before its stretch, in widths of their range."""
    name, horizons = sample.moments[0], np.zeros(len(rows))
    for places, block in read_cells(sample.data.X[rows], sample.schema.select([name]), plan):
        horizons[places] = block.numbers[:, 0]
    for stretch in np.unique(stretches[rows]):
        own, seen = stretches[rows] == stretch, sample.numbers(name)[stretches[sample.rows] > stretch]
        low, high = np.fmin.reduce(seen, initial=np.inf), np.fmax.reduce(seen, initial=-np.inf)
        past = np.fmax(np.fmax(horizons[own] - high, low - horizons[own]), 0)
        horizons[own] = (past / (high - low)).clip(max=FARTHEST) if low < high else 0
    return horizons


def _beyond(sample: Sample, time_rate: float) -> LinearPart | None:
    """A factor of 1 inside the ranges of the time and of the numbers that matter, and of more outside."""
    names, ranges, rates = [], [], []
    some = slice(None, None, len(sample) // MOST_ROWS + 1)
    y = sample.data.y[sample.rows[some]]
    y = y / (np.abs(y).max() or 1)
    for name in sample.schema.number_index:
        x = sample.numbers(name)
        low, high = np.fmin.reduce(x), np.fmax.reduce(x)
        if not 1e-200 < high / 2 - low / 2 < 1e300 or name in sample.moments[1:]:
            continue
        shares = np.nan_to_num((x[some, None] - low) / (high - low), nan=0.5)
        relevance = float(correlations(shares, y)[0] ** 2)
        if name in sample.moments or relevance > LEAST_RELEVANCE:
            names.append(name)
            ranges.append((low, high))
            rates.append(time_rate if name in sample.moments else relevance)
    if not names:
        return None
    (low, high), is_time = np.transpose(ranges), np.isin(names, sample.moments)
    # Like columns leave their ranges together, so they share one rate.
    slopes = np.where(is_time, rates, 2 * np.array(rates) / max(1, np.sum(rates, where=~is_time))) / (
        high - low
    )
    terms = NumberTerms(
        *(2 * names, 2 * names, np.full(2 * len(names), VALUE, np.uint8), np.zeros(2 * len(names))),
        low=np.append(high, low - FARTHEST * (high - low)),
        high=np.append(high + FARTHEST * (high - low), low),
        centres=np.append(high, low),
        weights=np.append(slopes, -slopes)[:, None],
    )
    return LinearPart(np.ones(1), terms, [], [])


def fit_intervals(
    data: TrainingData,
    rows: np.ndarray,
    predicted: np.ndarray,
    sample: Sample | None,
    stretches: np.ndarray | None,
    plan: Plan,
    seed: int,
) -> Intervals:
    """From what was `predicted` for held-out rows. In time, that was from the earlier `stretches`."""
    rng = np.random.default_rng(seed)
    chosen = np.sort(rng.permutation(len(rows))[:MOST_ROWS])
    rows, predicted = rows[chosen], predicted[chosen]
    X, residuals = data.X[rows], np.abs(data.y[rows] - predicted).clip(max=1e300)
    offered = None if stretches is None else DatedNodes.of(data, sample).allowed()
    trees, logs = TreeEnsemble.constant(np.zeros(1)), np.zeros(len(rows))
    if len(rows) >= FEWEST_FOR_TREES and residuals.any():
        typical = float(np.median(residuals[residuals > 0]))
        # The added term keeps the logarithm from dwelling on residuals that are near zero by chance.
        sizes = np.log(residuals.clip(max=1e6 * typical) / typical + 0.5)
        halves, parts = rng.permutation(len(rows)) % 2, []
        ones, loss = np.ones(len(rows)), SquaredError(0.0, 1.0)

        def without(pages: Pages, half: int) -> Boosted:
            """A row's size must not have been learned from its own residual."""
            held = halves == half
            return boost(
                pages, sizes, ones, loss, SIZE_TREES, seed=seed + half, held_out=held, node_weights=offered
            )

        with locally(), paged(X, 1, plan) as pages:
            for fit in pages.map(without, range(2)):
                logs[fit.held_out] = fit.held_out_scores[:, 0]
                parts.append(fit.trees)
        power = min(
            POWERS, key=lambda power: _pinball_loss(np.exp(power * logs), residuals / residuals.max())
        )
        trees, logs = TreeEnsemble.concatenate(parts).scaled(power / 2), power * logs
    sizes, rate = np.exp(logs), RATES[0]
    if sample and sample.moments and stretches is not None and residuals.any():
        horizons = _horizons(sample, rows, stretches, plan)
        rate = min(
            RATES, key=lambda rate: _pinball_loss(sizes * (1 + rate * horizons), residuals / residuals.max())
        )
        sizes = sizes * (1 + rate * horizons)
    order, beyond = np.argsort(predicted, kind="stable"), _beyond(sample, rate) if sample else None
    return Intervals(trees, predicted[order], (residuals / sizes)[order], bool(data.y.min() >= 0), beyond)
