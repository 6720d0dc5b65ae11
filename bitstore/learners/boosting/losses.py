"""The losses, and what raw scores stand for. Their derivatives are in `kernels/losses.py`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.losses import HUBER, LOGISTIC, PINBALL, POISSON, SQUARED, TWEEDIE
from bitstore.matrix import spans
from bitstore.messages import parameter
from bitstore.model.links import Link

TWEEDIE_POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}
"""The losses with a log link. Under each, a target's variance is proportional to this power of its mean."""
REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", *TWEEDIE_POWERS)
SAMPLE_ROWS = 2**18


class Loss(ABC):
    """A loss of raw scores, which are float32 of shape (rows, outputs)."""

    kind: ClassVar[int]
    """Its number among the kernels' losses."""
    largest_step: ClassVar[float] = np.inf
    """Newton's step overshoots where there is almost no curvature."""

    @property
    def n_outputs(self) -> int:
        return 1

    @abstractmethod
    def targets(self, y: np.ndarray) -> np.ndarray:
        """The targets as float32, in the units that the other methods take."""

    @abstractmethod
    def baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best constant scores."""

    @abstractmethod
    def pointwise(self, raw: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each row's loss, which is not negative."""

    @property
    @abstractmethod
    def link(self) -> Link:
        """What the raw scores stand for."""

    def predict(self, raw: np.ndarray) -> np.ndarray:
        """Probabilities or values, as float64."""
        return self.link.predict(raw)


@dataclass
class LogLoss(Loss):
    """Targets are the numbers of classes. Two classes have one output, the log-odds of the second."""

    n_classes: int
    kind = LOGISTIC
    largest_step = 4.0

    @property
    def n_outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    @property
    def link(self) -> Link:
        return Link("logit")

    def targets(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.float32)

    def baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mass = np.bincount(targets.astype(np.int64), weights, self.n_classes)
        logs = np.log(np.where(mass > 0, mass, weights.mean() / 2) / mass.sum())
        return logs[1:] - logs[0] if self.n_outputs == 1 else logs

    def pointwise(self, raw: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if self.n_outputs == 1:
            margins = raw[:, 0] * (2.0 * targets.astype(np.float64) - 1)
            return np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        return -np.log(self.predict(raw)[np.arange(len(raw)), targets.astype(np.int64)] + 1e-15)


@dataclass
class SquaredError(Loss):
    """Raw scores are `(value - center) / scale`, so that float32 holds targets of any magnitude."""

    center: float
    scale: float
    kind = SQUARED

    @property
    def link(self) -> Link:
        return Link("identity", self.center, self.scale)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return self.link.raw_scores(y)

    def baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.average(targets, weights=weights.astype(np.float64), keepdims=True)

    def pointwise(self, raw: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.square(targets - raw[:, 0], dtype=np.float64)


@dataclass
class PinballLoss(SquaredError):
    """The loss of a quantile. At 0.5 it is half the absolute error."""

    quantile: float
    kind = PINBALL

    def baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.quantile(targets, [self.quantile], method="inverted_cdf", weights=weights)

    def pointwise(self, raw: np.ndarray, targets: np.ndarray) -> np.ndarray:
        residuals = np.subtract(targets, raw[:, 0], dtype=np.float64)
        return np.maximum(self.quantile * residuals, (self.quantile - 1) * residuals)


@dataclass
class HuberLoss(SquaredError):
    """Squared for the share `quantile` of the residuals that are smallest, and absolute for the rest.

    That bound moves from tree to tree, so held-out rows are judged by their absolute error.
    """

    quantile: float
    kind = HUBER

    def baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.quantile(targets, [0.5], method="inverted_cdf", weights=weights)

    def pointwise(self, raw: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(np.subtract(targets, raw[:, 0], dtype=np.float64))


@dataclass
class PoissonLoss(Loss):
    """Half the Poisson deviance. Raw scores are `log(value / scale)`, and a negative target counts as 0."""

    scale: float
    kind = POISSON
    largest_step = 2.0
    power = 1.0

    @property
    def link(self) -> Link:
        return Link("log", scale=self.scale, bound=25.0)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return (y / self.scale).clip(0).astype(np.float32)

    def baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(np.average(targets, weights=weights.astype(np.float64), keepdims=True).clip(1e-9))

    def pointwise(self, raw: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return half_deviance(targets.astype(np.float64), raw[:, 0].astype(np.float64), self.power)


@dataclass
class TweedieLoss(PoissonLoss):
    """Half the Tweedie deviance, for a power above 1 and up to 2, which is the gamma distribution."""

    power: float
    kind = TWEEDIE


def half_deviance(y: np.ndarray, logs: np.ndarray, power: float) -> np.ndarray:
    """Half of each row's Tweedie deviance, given the logarithms of the predictions."""
    if power == 1:
        return y * (np.log(y + 1e-300) - logs) - y + np.exp(logs)
    if power == 2:
        return logs - np.log(y + 1e-300) + y * np.exp(-logs) - 1
    a, b = 1 - power, 2 - power
    return y**b / (a * b) - y * np.exp(a * logs) / a + np.exp(b * logs) / b


def regression_loss(
    name: str, y: np.ndarray, weights: np.ndarray, quantile: float | None = None, power: float | None = None
) -> SquaredError | PoissonLoss:
    """The loss of this name, in units that suit these targets."""
    if name == "quantile" and quantile is None:
        raise BitstoreError(
            f"The quantile loss needs a quantile between 0 and 1. Set {parameter('quantile')}."
        )
    if name not in ("quantile", "huber") and quantile is not None:
        raise BitstoreError(
            f"The {name} loss takes no quantile. Leave it out, or set {parameter('loss')} to quantile."
        )
    if (power := tweedie_power(name, power)) is not None:
        _check_targets(name, y, power)
        scale = power_mean(y, 0.0, weights, 1)
        return PoissonLoss(scale) if power == 1 else TweedieLoss(scale, power)
    if name == "squared_error":
        return squared_error(y, weights)
    sample, center = _sample_and_median(y)
    # A far outlier must not set the unit, or float32 would lose the other rows.
    distances = np.sort(np.abs(sample[sample != center] / 2 - center / 2))
    scale = float(distances[len(distances) // 2]) if len(distances) else power_mean(y, center, weights, 1)
    scale = scale or _negligible(center)
    if name == "huber":
        return HuberLoss(center, scale, float(quantile or 0.9))
    return PinballLoss(center, scale, float(quantile or 0.5))


def tweedie_power(name: str, power: float | None) -> float | None:
    """The power of a loss with a log link, or None for any other loss."""
    if power is None:
        return TWEEDIE_POWERS.get(name)
    if name != "tweedie":
        raise BitstoreError(
            f"The {name} loss takes no power. Leave it out, or set {parameter('loss')} to tweedie."
        )
    return float(power)


def _check_targets(name: str, y: np.ndarray, power: float) -> None:
    name = name if name == "gamma" else name.title()
    if y.min() < 0 or not y.any():
        raise BitstoreError(f"The {name} loss needs targets that are not negative, and not all zero.")
    if power == 2 and not y.all():
        raise BitstoreError(
            f"The {name} loss{' of power 2' * (name != 'gamma')} needs targets above zero, and some are "
            f"zero. Leave those rows out, or set {parameter('loss')} to tweedie, with a power below 2."
        )


def squared_error(y: np.ndarray, weights: np.ndarray) -> SquaredError:
    center = _sample_and_median(y)[1]
    return SquaredError(center, power_mean(y, center, weights, 2) or _negligible(center))


def _sample_and_median(y: np.ndarray) -> tuple[np.ndarray, float]:
    sample = np.sort(y[:: len(y) // SAMPLE_ROWS + 1])
    return sample, float(sample[len(sample) // 2])


def _negligible(center: float) -> float:
    """The unit for targets that are all the same."""
    return abs(center) * 1e-9 or 1.0


def power_mean(y: np.ndarray, center: float, weights: np.ndarray, power: int) -> float:
    """The weighted power mean of `|y - center|`, without overflow and without a copy of `y`."""
    unit = max(float(y.max()) / 2 - center / 2, center / 2 - float(y.min()) / 2)
    if not unit:
        return 0.0
    top = weights.max()
    parts = [
        (
            (np.abs((y[rows] / 2 - center / 2) / unit) ** power * (weights[rows] / top)).sum(),
            (weights[rows] / top).sum(),
        )
        for rows in spans(len(y), SAMPLE_ROWS)
    ]
    moment, mass = np.sum(parts, axis=0)
    return min(unit * max(float(moment / mass) ** (1 / power), 1e-9) * 2, 1e308)
