"""What `evaluate` compares: candidates named by what sets them apart, and their paired differences."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from bitstore.errors import BitstoreError
from bitstore.learners.base import clone
from bitstore.learners.registry import check_parameter_names, parameter_paths
from bitstore.messages import option, quote
from bitstore.ranges import check_parameters
from bitstore.workflows.metrics import Outcomes, row_losses

MOST_CANDIDATES = 1000
_INDEPENDENT_BLOCKS, _TIME_BLOCKS = 1024, 20
_SHARED_TRAINING = 2.0
"""Each row also trains the other folds' models, which can double the variance of a difference over folds."""


@dataclass(frozen=True)
class Candidate:
    name: str
    learner: Any
    parameters: dict[str, Any]
    """The values that were tried for it."""


def candidates(learners: Sequence[tuple[str, Any]], tried: Mapping[str, Any]) -> list[Candidate]:
    """Each named learner with every combination of those tried values that it has a parameter for."""
    check_parameter_names(learners, tried)
    choices = {name: _values(name, values) for name, values in tried.items()}
    if (count := len(learners) * math.prod(map(len, choices.values()))) > MOST_CANDIDATES:
        raise BitstoreError(
            f"{option('try_')} makes {count:,} combinations, and the limit is {MOST_CANDIDATES:,}. Try fewer."
        )
    found = []
    for name, learner in learners:
        paths = parameter_paths(learner)
        own = [parameter for parameter in choices if parameter in paths]
        for values in itertools.product(*map(choices.__getitem__, own)):
            chosen = dict(zip(own, values, strict=True))
            variant = clone(learner).set_params(**{paths[key]: value for key, value in chosen.items()})
            check_parameters(variant)  # now, and not after the fits before it
            found.append(Candidate(name, variant, chosen))
    return [
        Candidate(name, each.learner, each.parameters)
        for name, each in zip(_names(found), found, strict=True)
    ]


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise BitstoreError(f"{option('try_')} takes a list of values for {quote(name)}, not {values!r}.")
    return list({repr(value): value for value in (_plain(value) for value in listed)}.values())


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _names(found: Sequence[Candidate]) -> list[str]:
    """A learner's name, and then the parameters in which it differs from others of that name."""
    settings = [_settings(each.learner) for each in found]
    names, seen = [], Counter[str]()
    for each, own in zip(found, settings, strict=True):
        others = [theirs for other, theirs in zip(found, settings, strict=True) if other.name == each.name]
        keys = dict.fromkeys([*each.parameters, *own])
        differing = (
            key for key in keys if key in own and any(theirs.get(key) != own[key] for theirs in others)
        )
        seen[name := " ".join([each.name, *(f"{key}={own[key]}" for key in differing)])] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _settings(learner: Any) -> dict[str, str]:
    values, paths = learner.get_params(), parameter_paths(learner)
    short = {name: path for name, path in paths.items() if "__" not in name and name != "memory"}
    wrapped = {"estimator": type(values["estimator"]).__name__} if "estimator" in values else {}
    return wrapped | {name: str(values[path]) for name, path in short.items()}


def blocks_of(units: np.ndarray, is_time: bool) -> np.ndarray:
    """For each test row, a block whose losses are about independent of the other blocks'.

    Rows of one unit share a block. Units of time are ranks, and neighbouring ones share a block too.
    """
    _, places, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if not is_time:
        return (places % _INDEPENDENT_BLOCKS).astype(np.int16)
    return ((np.cumsum(sizes) - sizes / 2) * _TIME_BLOCKS / len(units)).astype(np.int16)[places]


@dataclass(frozen=True)
class LossTotals:
    """A model's weighted losses, summed by block and by fold. That is all that a comparison needs."""

    weights: tuple[np.ndarray, np.ndarray]
    losses: dict[str, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, outcomes: Outcomes, blocks: np.ndarray, has_classes: bool) -> "LossTotals":
        assert outcomes.folds is not None
        weights, folds = (
            np.ones(len(outcomes)) if outcomes.weights is None else outcomes.weights,
            outcomes.folds,
        )

        def totals(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.bincount(blocks, values), np.bincount(folds, values)

        losses = row_losses(outcomes, has_classes)
        return cls(totals(weights), {name: totals(weights * values) for name, values in losses.items()})


def differences(models: Sequence[LossTotals]) -> tuple[str, list[dict[str, float | None]]]:
    """The loss that all the models have, and each one's less the best one's, with a 95 % interval.

    The interval is the wider of two. One comes from the blocks of test rows. The other comes from the folds,
    and so also covers the luck of each fit.
    """
    loss = next(name for name in models[0].losses if all(name in model.losses for model in models))
    weights = models[0].weights
    means = np.array([model.losses[loss][0].sum() for model in models]) / weights[0].sum()
    values, best = np.sqrt(means) if loss == "rmse" else means, int(means.argmin())
    inflation = _SHARED_TRAINING if np.count_nonzero(weights[1]) > 1 else 1.0
    found: list[dict[str, float | None]] = []
    for model, value in zip(models, values, strict=True):
        by_block, by_fold = map(np.subtract, model.losses[loss], models[best].losses[loss])
        margins = [_margin(by_block, weights[0], inflation), _margin(by_fold, weights[1], 1.0)]
        mean, margin = float(value - values[best]), max((m for m in margins if m is not None), default=None)
        if margin is None:  # one block says nothing of its spread
            found.append({"mean": mean, "low": None, "high": None})
            continue
        if loss == "rmse" and margin:  # a - b is (a² - b²) / (a + b)
            margin /= float(value + values[best])
        found.append({"mean": mean, "low": mean - margin, "high": mean + margin})
    return loss, found


def _margin(totals: np.ndarray, weights: np.ndarray, inflation: float) -> float | None:
    """Half the width of a cluster-robust t interval for a weighted mean, from the totals of its clusters."""
    totals, shares = totals[weights > 0] / weights.sum(), weights[weights > 0] / weights.sum()
    if len(shares) < 2:
        return None
    variance = np.sum((totals - shares * totals.sum()) ** 2 / (1 - shares))
    if not variance:  # The best model against itself, which need not wait for SciPy to load.
        return 0.0
    # Clusters of unequal weight count as fewer.
    freedom = max(1.0, 1 / np.sum(shares**2) - 1)
    return float(scipy.special.stdtrit(freedom, 0.975) * np.sqrt(inflation * variance))
